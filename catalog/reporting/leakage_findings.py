"""The mask leakage tests as sentences."""

from collections.abc import Iterator, Mapping

from catalog.audits.leakage import MARGIN, Leakage
from catalog.audits.summary import Checks, VariantAudit
from catalog.reporting.audit_tables import has_constant_masks, list_views
from catalog.reporting.tables import format_estimate
from catalog.statistics.auc import Estimate
from catalog.variants import get_variant


def describe_leakage(checks: Checks) -> Iterator[str]:
    """Yield a sentence for each leaking variant, then one for each other outcome."""
    has_views = bool(list_views(checks))
    names_by_outcome: dict[str, list[str]] = {}
    for name, variant in checks["variants"].items():
        if variant["verdict"] == "leak":
            yield _describe_leak(name, variant, has_views)
        else:
            template = _choose_template(name, variant["leak"])
            names_by_outcome.setdefault(template, []).append(name)
    for template in sorted(names_by_outcome, key=lambda text: text.startswith("No mask leakage")):
        yield template.format(names=", ".join(names_by_outcome[template]))


def _describe_leak(name: str, variant: VariantAudit, has_views: bool) -> str:
    def format_aucs(aucs: Mapping[str, Estimate | None], verdicts: Mapping[str, str]) -> str:
        return " and ".join(
            format_estimate(aucs[view]) + (f" within {view}" if has_views else "")
            for view, verdict in verdicts.items()
            if verdict == "leak"
        )

    leakage, causes = variant["leak"], []
    if aucs := format_aucs(leakage["within"], leakage["verdicts"]):
        causes.append(f"its rectangles alone score {aucs}")
    if aucs := format_aucs(leakage["anatomy"], leakage["anatomy_verdicts"]):
        causes.append(f"their position on the lungs scores {aucs} in the swap test")
    cause = "; ".join(causes)
    if leakage["is_baseline"] and leakage["lung_size"]:
        cause += f", more than lung size alone at {format_estimate(leakage['lung_size'])}"
    sentence = (
        f"The masks of {name} give the label away: {cause}. A model's AUC on it cannot be "
        "attributed to the visible pixels."
    )
    if variant["provenance"].get("sampler", "anatomy") != "anatomy":
        sentence += " Build a new study with --sampler anatomy."
    return sentence


def _choose_template(name: str, leakage: Leakage) -> str:
    """Return the sentence on a variant that does not leak, with the field `names`."""
    margin = f"{MARGIN[0]} to {MARGIN[1]}"
    if has_constant_masks(leakage):
        return "No mask leakage in {names}: every image has the same mask, or none."
    if get_variant(name).prerequisite == "roi":
        return (
            "The outline of the region of interest is real anatomy, so it can predict the label "
            "in {names}. A model must beat its own AUC on the outline alone."
        )
    if leakage["is_baseline"]:
        lung_size = ""
        if leakage["lung_size"]:
            lung_size = f", and lung size alone {format_estimate(leakage['lung_size'])}"
        return (
            f"The rectangle of {{names}} alone scores {format_estimate(leakage['auc'])}"
            f"{lung_size}. That reflects anatomy, and is a baseline that a model must beat."
        )
    if leakage["verdict"] == "pass":
        return f"No mask leakage in {{names}}: the tests' intervals lie inside {margin}."
    cause = {
        "no lung table": "the swap test needs lung geometry, which this study lacks. Build a new "
        "study to run it",
        "not chests": "the swap test needs frontal chest radiographs",
    }.get(
        leakage["swap_test"],
        f"there are too few images, so an interval lies neither inside nor outside {margin}",
    )
    return f"Mask leakage is not ruled out in {{names}}: {cause}."
