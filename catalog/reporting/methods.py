"""A methods paragraph with the settings of one run, and its references."""

from dataclasses import dataclass

from catalog.audits.summary import Checks
from catalog.columns import FOLD, LABEL, TRAINING_ONLY_FOLD
from catalog.distribution import DISTRIBUTION, get_version
from catalog.reporting.definitions import define_regions, describe_variant
from catalog.reporting.results import RunResults
from catalog.run_schema import RecipeRecord
from catalog.runs import Runs
from catalog.study import Study
from catalog.variants import get_variant

REFERENCES = {
    "Serrano and de Avila, 2021": (
        "Serrano LFH, de Avila SEF. Análise de Vieses em Modelos de Redes Neurais Profundas para "
        "Detecção de Pneumonia. Technical report IC-PFG-21-37, University of Campinas, 2021."
    ),
    "Bissoto et al., 2019": (
        "Bissoto et al. (De)Constructing Bias on Skin Lesion Datasets. CVPR Workshops, 2019."
    ),
    "DeLong": (
        "DeLong ER, DeLong DM, Clarke-Pearson DL. Comparing the Areas under Two or More Correlated "
        "Receiver Operating Characteristic Curves: A Nonparametric Approach. Biometrics, 1988."
    ),
    "Shih et al., 2019": (
        "Shih et al. Augmenting the National Institutes of Health Chest Radiograph Dataset with "
        "Expert Annotations of Possible Pneumonia. Radiology: Artificial Intelligence, 2019. "
        "doi:10.1148/ryai.2019180041."
    ),
    "Wang et al., 2017": (
        "Wang et al. ChestX-ray8: Hospital-scale Chest X-ray Database and Benchmarks on "
        "Weakly-Supervised Classification and Localization of Common Thorax Diseases. CVPR, 2017."
    ),
}
"""By the citation that the paragraph uses."""


@dataclass(frozen=True)
class Methods:
    paragraph: str
    references: list[str]


def describe_methods(study: Study, runs: Runs, results: RunResults, checks: Checks) -> Methods:
    """Describe the data, the variants, the model and the statistics of `runs`."""
    by = next(iter(results.figures.values()))["by"]
    sentences = [
        f"We tested for shortcuts with {DISTRIBUTION} {get_version()}, which masks parts "
        "of each image and scores a classifier on the rest (Serrano and de Avila, 2021; Bissoto "
        "et al., 2019).",
        _describe_data(study),
        *_describe_variants(study, list(results.figures), checks),
        f"The model was {results.model_description}{_format_settings(runs.recipe)}.",
        "" if results.is_frozen else _describe_split(study),
        "We report the area under the ROC curve (AUC) with its 95% confidence interval (CI).",
        f"Adjusted AUCs compare only images that agree in {by}." if by else "",
        *results.notes,
    ]
    paragraph = " ".join(filter(None, sentences))
    return Methods(paragraph, [text for key, text in REFERENCES.items() if key in paragraph])


def _describe_data(study: Study) -> str:
    info, positive_count = study.info, study.table("images")[LABEL].sum()
    kind = {
        "rsna": "radiographs of the RSNA Pneumonia Detection Challenge (Shih et al., 2019; Wang "
        "et al., 2017)",
        "synthetic": "synthetic images",
    }.get(info.dataset, "images")
    unknown = ""
    if info.unknown_patient_count:
        unknown = f" The patient was unknown for {info.unknown_patient_count:,} of them."
    return (
        f"The data were {info.image_count:,} {kind}, {positive_count:,} of them positive, stored "
        f"in {'colour' if info.settings.color else 'greyscale'} at {study.size} × {study.size} "
        f"pixels.{unknown}"
    )


def _describe_variants(study: Study, names: list[str], checks: Checks) -> list[str]:
    descriptions = [describe_variant(name, checks) for name in names]
    items = [f"{n} ({d[0].lower()}{d[1:]})" for n, d in zip(names, descriptions, strict=True)]
    sentences = [f"The variants were {', '.join(items)}.", *define_regions(names, study.manifest)]
    if any(get_variant(name).prerequisite == "sampled" for name in names):
        sentences.append(f"Boxes were sampled with --sampler {study.info.settings.sampler}.")
    dropped = [
        f"{count:,} from {name}"
        for name, variant in checks["variants"].items()
        if name in names and (count := variant["dropped"]["images"])
    ]
    if dropped:
        sentences.append(
            f"Positives with a box that might stay visible were excluded: {', '.join(dropped)}."
        )
    return sentences


def _describe_split(study: Study) -> str:
    info = study.info
    if info.folds_by == "split":
        training_count = (study.table("images")[FOLD] == TRAINING_ONLY_FOLD).sum()
        return (
            f"It was trained on each variant with the data set's own split: {training_count:,} "
            f"training and {info.image_count - training_count:,} test images."
        )
    unit = "patient" if info.folds_by == "person" else "image"
    return (
        f"It was trained and tested on each variant by stratified {info.fold_count}-fold "
        f"cross-validation with a split at {unit} level (seed {info.settings.seed})."
    )


def _format_settings(recipe: RecipeRecord) -> str:
    settings = {
        "input size": recipe.input_size,
        "channels": recipe.channels,
        "normalisation mean": recipe.mean,
        "normalisation SD": recipe.std,
        "positive outputs": recipe.positive_index,
        "L2 penalty": recipe.penalty,
        "epochs": recipe.epochs,
        "batch size": recipe.batch_size,
        "SGD learning rate": recipe.learning_rate,
        "learning rate divided by 10 after epoch": recipe.decay_epoch,
        "momentum": recipe.momentum,
        "weight decay": recipe.weight_decay,
        "test-time augmentations": recipe.tta,
        "training seed": recipe.seed,
    }
    items = [f"{name} {_format_value(v)}" for name, v in settings.items() if v is not None]
    return f", with {', '.join(items)}" if items else ""


def _format_value(value: float | tuple[float, ...]) -> str:
    return "/".join(map(_format_value, value)) if isinstance(value, tuple) else f"{value:.10g}"
