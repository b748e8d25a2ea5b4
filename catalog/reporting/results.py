"""The results of a run, assembled once for the terminal, the HTML report and the exports."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from catalog.analysis import analyse_predictions
from catalog.columns import FOLD, LABEL, SCORE
from catalog.evidence import choose_lead_variant
from catalog.predictions import is_frozen, load_predictions
from catalog.reporting import published, result_tables
from catalog.reporting.next_steps import list_next_steps
from catalog.reporting.tables import Table, build_baseline_table, format_table
from catalog.reporting.verdicts import NO_VERDICT_HEADLINE, VerdictText, describe_confounders
from catalog.result_schema import Results
from catalog.runs import Runs
from catalog.schema import StudyInfo
from catalog.statistics.verdicts import MARGIN, Verdict

INTERVAL_NOTE = "95% CIs use DeLong's variance, clustered by patient."
CROSS_VALIDATED_INTERVAL_NOTE = (
    "AUCs are means over folds. 95% CIs use DeLong's variance, clustered by patient, and doubled "
    "for the correlation between folds."
)
VERDICT_NOTE = (
    "Verdicts are Bonferroni-corrected for the number of variants. No-shortcut needs an upper "
    f"bound below {MARGIN}."
)
FROZEN_MODEL_NOTE = (
    "The model is frozen, and never saw a mask: a high score shows reliance, and a low one proves "
    "little. The study must not hold the model's training images."
)


@dataclass(frozen=True)
class RunResults:
    """Everything that is said about a run."""

    figures: Results
    """What `table --json` prints, with detectability only for the variant that is shown."""
    scores: dict[str, pd.DataFrame]
    """Each variant's `label`, `fold` and `score`, indexed by its rows. All fold 0 if frozen."""
    study_description: str
    model_description: str
    """A noun phrase that says which model was scored."""
    is_frozen: bool
    lead_variant: str | None
    """The variant that `verdict` and `headline` rest on. None if no variant has a verdict."""
    verdict: Verdict | None
    headline: str
    """One short sentence, without a full stop."""
    headline_caveats: list[str]
    """What weakens the headline, such as the count of images with no known patient."""
    verdict_sentences: dict[str, str]
    """For each variant that gets a verdict, with its caveats."""
    confounder_sentence: str
    """Empty if no column is significant."""
    sentences: list[str]
    """Missing folds, the verdicts, then the leading confounder."""
    next_steps: list[str]
    """Commands are in backticks."""
    tables: list[Table]
    """Those with rows, of aucs, confounders, strata, differences, targets, cross and baselines."""
    departures: list[str]
    """For RSNA, the settings that differ from the paper's."""
    notes: list[str]
    """The method of the intervals, then that of the verdicts."""


def assemble_results(runs: str | Path | Runs, by: str | None = None) -> RunResults:
    """Analyse a run, and build its tables and sentences. The arguments are those of `analyse`."""
    runs = Runs.open(runs)
    predictions = load_predictions(runs)
    figures = analyse_predictions(runs, predictions, by, lead_detectability_only=True)
    is_rsna, frozen = runs.info.dataset == "rsna", is_frozen(runs)
    texts, decisions = {}, {}
    for name, result in figures.items():
        if (verdict := result["verdict"]) and (evidence := result["evidence"]):
            region_source = runs.read_variant_manifest(name).region_source
            texts[name] = VerdictText(name, result, evidence, runs.info, frozen, region_source)
            decisions[name] = verdict, evidence["reason"]
    lead_variant = choose_lead_variant(decisions)
    lead = texts[lead_variant] if lead_variant else None
    shown_variant = lead_variant or next(iter(figures))
    tables = [
        result_tables.build_auc_table(figures, is_rsna),
        result_tables.build_confounder_table(shown_variant, figures[shown_variant]),
        result_tables.build_strata_table(figures),
        result_tables.build_difference_table(figures),
        result_tables.build_target_table(figures),
        result_tables.build_cross_table(figures, lead_variant),
        build_baseline_table(figures[shown_variant]["baselines"], shown_variant),
    ]
    verdict_sentences = {name: text.format_sentences() for name, text in texts.items()}
    confounder_sentence = describe_confounders(shown_variant, figures[shown_variant])
    sentences = [*_describe_missing_folds(figures, runs.variants), *verdict_sentences.values()]
    is_cross_validated = any(len(result["folds"]) > 1 for result in figures.values())
    return RunResults(
        figures=figures,
        scores={name: item.scored[[LABEL, FOLD, SCORE]] for name, item in predictions.items()},
        study_description=describe_study(runs.info),
        model_description=_describe_model(runs),
        is_frozen=frozen,
        lead_variant=lead_variant,
        verdict=lead.result["verdict"] if lead else None,
        headline=lead.format_headline() if lead else NO_VERDICT_HEADLINE,
        headline_caveats=lead.list_caveats() if lead else [],
        verdict_sentences=verdict_sentences,
        confounder_sentence=confounder_sentence,
        sentences=[*sentences, confounder_sentence] if confounder_sentence else sentences,
        next_steps=list_next_steps(lead),
        tables=[table for table in tables if table],
        departures=published.list_departures(runs.manifest) if is_rsna and not frozen else [],
        notes=[
            CROSS_VALIDATED_INTERVAL_NOTE if is_cross_validated else INTERVAL_NOTE,
            FROZEN_MODEL_NOTE if frozen else VERDICT_NOTE,
        ],
    )


def format_results(results: RunResults) -> str:
    """Return what `pneumotrain table` prints."""
    departures = ["This run differs from the paper in", *results.departures]
    parts = [
        " ".join([f"{results.headline}.", *results.headline_caveats]),
        f"Data: {results.study_description}.\nModel: {results.model_description}.",
        *(f"{t.title}\n{format_table(t)}\n{t.note}".strip() for t in results.tables),
        "\n  ".join(departures) if results.departures else "",
        "\n".join(f"- {sentence}" for sentence in results.sentences),
        "\n- ".join(["Next:", *results.next_steps]),
        "\n".join(results.notes),
    ]
    return "\n\n".join(filter(None, parts))


def describe_study(study: StudyInfo) -> str:
    """Return a noun phrase such as `770 RSNA images, 10 folds by patient`."""
    kind = {"synthetic": "synthetic images", "rsna": "RSNA images"}.get(study.dataset, "images")
    folds = {
        "person": f"{study.fold_count} folds by patient",
        "image": f"{study.fold_count} folds by image (one patient may be in several folds)",
        "split": "the data set's own training and test split",
    }[study.folds_by]
    unknown = ""
    if study.unknown_patient_count:
        unknown = f" ({study.unknown_patient_count:,} with no known patient)"
    return f"{study.image_count:,} {kind}{unknown}, {folds}"


def _describe_model(runs: Runs) -> str:
    recipe = runs.recipe
    if is_frozen(runs):
        return f"the frozen model {recipe.model}, scored on all images"
    if recipe.name == "probe":
        model = f"a logistic regression on frozen {recipe.model} features (recipe probe)"
    else:
        model = f"{recipe.model}, fine-tuned (recipe {recipe.name})"
    return f"{model}, with weights balanced for {recipe.balance}" if recipe.balance else model


def _describe_missing_folds(figures: Results, variants: list[str]) -> list[str]:
    return [
        f"{variant} is missing folds {', '.join(map(str, figures[variant]['missing_folds']))}."
        if variant in figures
        else f"{variant} is missing every fold."
        for variant in variants
        if variant not in figures or figures[variant]["missing_folds"]
    ]
