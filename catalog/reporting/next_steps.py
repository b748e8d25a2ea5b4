"""What to do next, given the verdict that stands for a run."""

import shlex

from catalog.reporting.verdicts import VerdictText
from catalog.statistics.verdicts import Reason

_MORE_DATA = "Add images, above all of the rarer class: the interval is too wide for a verdict."
_REMEDIES: dict[Reason, str] = {
    "missing-folds": "Repeat the `pneumotrain` command to finish the missing folds.",
    "too-few-patients": _MORE_DATA,
    "wide-interval": _MORE_DATA,
    "mask-leakage": "Run `pneumocatalog audit STUDY` to see how the masks leak, and use fixed-90.",
    "unknown-leakage": "Train on fixed-90 in a newly built study: its one mask cannot leak.",
    "missing-baseline": "Run the baseline too: roi-shape, or this variant in a newly built study.",
    "within-baseline": "Train on fixed-90, whose mask is the same for every image.",
    "shared-patients": "Build the study again with `--fold-by person`.",
    "within-bias-bound": "Run `pneumocatalog audit STUDY` to see the dropped and duplicate images.",
    "below-chance": "Run `pneumocatalog audit STUDY`, and compare the folds' metadata.",
    "frozen-model": "Test the data set itself with `pneumotrain run STUDY RUNS2 --recipe probe`.",
    "within-margin": "This holds for one model and the visible region. Confirm on external data.",
}


def list_next_steps(lead: VerdictText | None) -> list[str]:
    """Return advice for the lead variant's verdict. Commands are in backticks."""
    if lead is None:
        return ["Run a variant that hides the disease, such as fixed-90."]
    steps = []
    if lead.evidence["unknown_patient_count"]:
        steps.append("Build the study again with `--people FILE`, for a patient-level split.")
    if lead.result["verdict"] != "shortcut":
        return [_REMEDIES[lead.evidence["reason"]], *steps]
    steps.append(f"Locate the signal: `pneumotrain locate STUDY RUNS --variants {lead.variant}`.")
    columns = [entry["column"] for entry in lead.result["confounders"] if entry["significant"]]
    if not columns:
        steps.append(
            "No column is shown to explain it. Add candidates such as the site or the scanner: "
            "`pneumoprep add STUDY --metadata FILE`."
        )
    elif lead.result["by"] == columns[0] and None in lead.result["within"].values():
        steps.append(
            f"Collect images of both labels at every {columns[0]}: where one is missing, no "
            "weights can balance them."
        )
    elif lead.is_frozen:
        steps.append(
            f"Retrain the model with labels balanced for {columns[0]}, and evaluate again."
        )
    else:
        steps.append(
            f"Reduce it: repeat the run into RUNS2 with `--balance {shlex.quote(columns[0])}`, "
            "then `pneumotrain compare RUNS RUNS2`."
        )
    if not lead.is_frozen:
        steps.append("Test whether your own model uses it: `pneumotrain evaluate`.")
    return steps
