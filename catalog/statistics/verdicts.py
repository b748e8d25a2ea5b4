"""The rules that turn estimates into verdicts, for the terminal, the JSON and the report."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from catalog.statistics.adjustment import Adjustment
from catalog.statistics.intervals import Estimate, Statistic

Verdict = Literal["shortcut", "no-shortcut", "inconclusive"]
Leakage = Literal["pass", "leak", "unknown"]
Reason = Literal[
    "missing-folds",
    "too-few-patients",
    "mask-leakage",
    "unknown-leakage",
    "missing-baseline",
    "within-baseline",
    "shared-patients",
    "above-threshold",
    "within-bias-bound",
    "frozen-model",
    "below-chance",
    "within-margin",
    "wide-interval",
]
Confounding = Literal["all", "part", "at-least-part", "not-all", "inconclusive"]
"""How much of a shortcut a confounder is shown to explain."""

CHANCE = 0.5
MARGIN = 0.55
"""An AUC counts as chance only if its whole interval is below this."""
MIN_PATIENT_COUNT = 20
"""Of each class. With fewer, the variance estimate is too noisy for a claim."""
MIN_KNOWN_SHARE = 0.9
"""A confounder that is known for fewer of the images is never said to explain everything."""


@dataclass(frozen=True)
class Evidence:
    """Everything that the verdict on one variant depends on."""

    auc: Statistic
    leakage: Leakage = "pass"
    baseline_gains: Mapping[str, Statistic | None] = field(default_factory=dict)
    """The AUC minus each baseline that it must beat. None if that baseline is unavailable."""
    dropped_share: float = 0
    """The share of the study's positives that the variant drops."""
    duplicate_share: float = 0
    """Images with a duplicate in another fold, as a share of the smaller class."""
    has_shared_patients: bool = False
    """Whether a known patient is in both a training fold and a test fold."""
    unshared_auc: Statistic | None = None
    """If so, the AUC on the images of the other patients."""
    missing_fold_count: int = 0
    is_frozen: bool = False
    comparison_count: int = 1
    """The number of variants in the run that get a verdict."""

    @property
    def threshold(self) -> float:
        """The highest AUC that selection and duplicates can give without any shortcut.

        Dropping the lowest-scoring share s of the positives raises a chance AUC by s / 2, and so
        does memorising a share s of one class.
        """
        return min(1.0, CHANCE + (self.dropped_share + self.duplicate_share) / 2)

    @property
    def interval(self) -> Estimate:
        """The AUC's interval, corrected so that the error rate holds for the whole run."""
        return self.auc.estimate(self.comparison_count)

    def exceeds(self, statistic: Statistic | None, bound: float) -> bool:
        """Return whether the corrected interval of `statistic` is above `bound`."""
        return exceeds_bound(statistic, bound, self.comparison_count)


def exceeds_bound(statistic: Statistic | None, bound: float, comparison_count: int) -> bool:
    """Return whether `statistic` has enough patients and a corrected interval above `bound`."""
    return (
        statistic is not None
        and statistic.patient_count >= MIN_PATIENT_COUNT
        and statistic.estimate(comparison_count)["low"] > bound
    )


def decide_verdict(evidence: Evidence) -> tuple[Verdict, Reason]:
    """Return the verdict on a variant that hides the disease, and the rule that decided it."""
    if evidence.leakage == "leak":
        return "inconclusive", "mask-leakage"
    if evidence.missing_fold_count:
        return "inconclusive", "missing-folds"
    if evidence.auc.patient_count < MIN_PATIENT_COUNT:
        return "inconclusive", "too-few-patients"
    if evidence.leakage == "unknown":
        return "inconclusive", "unknown-leakage"
    interval = evidence.interval
    if interval["low"] > evidence.threshold:
        if None in evidence.baseline_gains.values():
            return "inconclusive", "missing-baseline"
        if not all(evidence.exceeds(gain, 0) for gain in evidence.baseline_gains.values()):
            return "inconclusive", "within-baseline"
        if evidence.has_shared_patients and not evidence.exceeds(
            evidence.unshared_auc, evidence.threshold
        ):
            return "inconclusive", "shared-patients"
        return "shortcut", "above-threshold"
    if interval["low"] > CHANCE:
        return "inconclusive", "within-bias-bound"
    if evidence.is_frozen:
        return "inconclusive", "frozen-model"
    if interval["high"] < CHANCE:
        return "inconclusive", "below-chance"
    if _is_within_margin(interval):
        return "no-shortcut", "within-margin"
    return "inconclusive", "wide-interval"


def decide_confounding(evidence: Evidence, adjustment: Adjustment) -> Confounding:
    """Return how much of a shortcut the adjusted columns are shown to explain."""
    if adjustment.auc is None:
        return "inconclusive"
    explains = evidence.exceeds(adjustment.loss, 0)
    if evidence.exceeds(adjustment.auc, evidence.threshold):
        return "part" if explains else "not-all"
    if not explains:
        return "inconclusive"
    adjusted = adjustment.auc.estimate(evidence.comparison_count)
    is_chance = adjusted["low"] <= CHANCE and _is_within_margin(adjusted)
    return "all" if is_chance and adjustment.known_share >= MIN_KNOWN_SHARE else "at-least-part"


def _is_within_margin(interval: Estimate) -> bool:
    """An estimate below chance is noise, so it must not pull a wide interval under the margin."""
    return interval["high"] + max(CHANCE - interval["value"], 0) < MARGIN
