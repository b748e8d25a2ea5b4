"""The results of `table --json` and `compare --json` as types. docs/results.md defines the keys."""

from typing import TypedDict

from catalog.statistics.baselines import Baselines
from catalog.statistics.confounders import Confounder
from catalog.statistics.intervals import Estimate
from catalog.statistics.verdicts import Confounding, Leakage, Reason, Verdict


class PartialEstimate(Estimate):
    """An estimate, with the number of folds that it rests on."""

    folds: int


class VerdictEvidence(TypedDict):
    """Why a variant got its verdict."""

    reason: Reason
    interval: Estimate
    """The AUC's interval, corrected for `comparison_count` variants."""
    comparison_count: int
    threshold: float
    dropped_share: float
    baseline_gains: dict[str, Estimate | None]
    unknown_patient_count: int | None
    """The study's images with no known patient. None if the run does not record it."""


class JointAdjustment(TypedDict):
    """The AUC adjusted for the leading significant confounders together."""

    columns: list[str]
    adjusted: Estimate | None
    confounding: Confounding | None


class VariantResult(TypedDict):
    """The figures of one variant."""

    auc_mean: float
    auc_std: float
    folds: list[float]
    fold_numbers: list[int]
    missing_folds: list[int]
    images: int
    auc: Estimate
    verdict: Verdict | None
    evidence: VerdictEvidence | None
    mask_leakage: Leakage
    folds_by: str
    by: str | None
    within: dict[str, Estimate | None]
    adjusted: Estimate | None
    explained: Estimate | None
    known_share: float | None
    confounding: Confounding | None
    reliance: Estimate | None
    confounders: list[Confounder]
    joint: JointAdjustment | None
    differences: dict[str, Estimate | None]
    baselines: Baselines
    view_auc: PartialEstimate | None
    targets: dict[str, PartialEstimate | None]
    cross: dict[str, PartialEstimate | None]


type Results = dict[str, VariantResult]


class RunMetrics(TypedDict):
    """What `compare` measures."""

    auc: Estimate | None
    adjusted: Estimate | None
    worst_group: Estimate | None
    reliance: Estimate | None
    within: dict[str, Estimate | None]


class VariantComparison(RunMetrics):
    """Run B minus run A for one variant, with each run's own values in `a` and `b`."""

    images: int
    by: str | None
    a: RunMetrics
    b: RunMetrics


type Comparison = dict[str, VariantComparison]
