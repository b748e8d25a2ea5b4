"""Gathering the evidence for each variant's verdict from a RUNS directory."""

from collections.abc import Mapping
from dataclasses import replace

from catalog.columns import FOLD, HEIGHT, LABEL, PERSON, WIDTH
from catalog.predictions import Predictions, is_frozen
from catalog.runs import Runs
from catalog.statistics.auc import compute_auc
from catalog.statistics.intervals import Statistic, subtract_paired
from catalog.statistics.verdicts import Evidence, Leakage, Reason, Verdict
from catalog.variants import get_variant

MASK_BASELINE, SHAPE_BASELINE = "mask", "roi-shape"
_CLAIM_ORDER = ("border", "chest", "roi", "boxes")
_LEAKAGE_VERDICTS: dict[str, Leakage] = {"pass": "pass", "leak": "leak"}


def gather_evidence(runs: Runs, predictions: dict[str, Predictions], variant: str) -> Evidence:
    """Return the input of `decide_verdict` for `variant`, given the whole run's predictions."""
    variant_predictions, info = predictions[variant], runs.info
    images = variant_predictions.cohort.images
    positive_count = int(images[LABEL].sum())
    dropped_count = info.image_count - len(images)
    evidence = Evidence(
        auc=variant_predictions.auc,
        leakage=get_leakage(runs, variant, variant_predictions),
        baseline_gains=_compute_baseline_gains(predictions, variant, is_frozen(runs)),
        dropped_share=dropped_count / (dropped_count + positive_count),
        missing_fold_count=info.fold_count - len(variant_predictions.finished_folds),
        is_frozen=is_frozen(runs),
        comparison_count=sum(get_variant(name).claim is not None for name in runs.variants),
    )
    if evidence.is_frozen:  # it was trained on no fold, so it has memorised none
        return evidence
    smaller_class_count = int(variant_predictions.scored[LABEL].value_counts().min())
    is_shared = (
        images.groupby(PERSON)[FOLD].transform("nunique").loc[variant_predictions.scored.index] > 1
    )
    return replace(
        evidence,
        duplicate_share=(info.cross_fold_duplicate_count or 0) / smaller_class_count,
        has_shared_patients=bool(is_shared.any()),
        unshared_auc=compute_auc(variant_predictions.scored[~is_shared])
        if is_shared.any()
        else None,
    )


def get_leakage(runs: Runs, variant: str, predictions: Predictions) -> Leakage:
    """Return the mask leakage verdict that the run recorded, or that follows from the variant."""
    if (recorded := runs.read_leakage(variant)) is not None:
        return _LEAKAGE_VERDICTS.get(recorded["verdict"], "unknown")
    # Format 1 recorded none. It rounded a fixed square for each source size.
    has_one_size = (predictions.cohort.images[[WIDTH, HEIGHT]].nunique() == 1).all()
    is_square = get_variant(variant).square_percent is not None
    return "pass" if is_square and has_one_size else "unknown"


def choose_lead_variant(decisions: Mapping[str, tuple[Verdict, Reason]]) -> str | None:
    """Return the variant whose verdict stands for the run, or None if no variant has one.

    One `shortcut` decides. Otherwise any `inconclusive` outranks `no-shortcut`, unless its cause
    is the variant's own masks. Among equals, the variant that hides the most leads.
    """

    def get_sort_key(name: str) -> tuple[int, int, int]:
        (verdict, reason), variant = decisions[name], get_variant(name)
        rank = ("shortcut", "inconclusive", "no-shortcut").index(verdict)
        is_invalid = reason in ("mask-leakage", "unknown-leakage")
        claim_rank = _CLAIM_ORDER.index(variant.claim)
        return 3 if is_invalid else rank, claim_rank, -(variant.square_percent or 0)

    return min(decisions, key=get_sort_key, default=None)


def _compute_baseline_gains(
    predictions: dict[str, Predictions], variant: str, is_frozen_model: bool
) -> dict[str, Statistic | None]:
    variant_predictions, baseline = predictions[variant], get_variant(variant).baseline
    gains: dict[str, Statistic | None] = {}
    if baseline == SHAPE_BASELINE:
        shape = predictions.get(SHAPE_BASELINE)
        is_complete = (
            shape is not None and shape.finished_folds == variant_predictions.finished_folds
        )
        gains[SHAPE_BASELINE] = (
            variant_predictions.compute_difference(shape) if shape and is_complete else None
        )
    # A frozen model's score on roi-shape is no upper bound on what the outline reveals.
    if baseline == MASK_BASELINE or (baseline and is_frozen_model):
        gains[MASK_BASELINE] = None
        if variant_predictions.mask_scores is not None:
            masks_only = variant_predictions.cohort.images.assign(
                score=variant_predictions.mask_scores
            ).loc[variant_predictions.scored.index]
            gains[MASK_BASELINE] = subtract_paired(variant_predictions.auc, compute_auc(masks_only))
    return gains
