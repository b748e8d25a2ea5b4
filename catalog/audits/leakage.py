"""Mask leakage: whether a variant's masks reveal the label.

The rectangle test predicts the label from the rectangles alone. The swap test uses positives
only, and tells their own masks from masks sampled for the same lungs.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.audits.mask_classifier import Floats, score_out_of_fold
from catalog.audits.mask_features import describe_lungs, describe_placement, describe_rectangles
from catalog.columns import FOLD, LABEL, PERSON, VIEW
from catalog.lung_geometry import LungGeometry, get_chest_flags
from catalog.regions import MaskGeometry, Rectangles
from catalog.statistics.auc import Estimate, estimate_auc

if TYPE_CHECKING:
    from catalog.variants import Variant

LeakageVerdict = Literal["pass", "leak", "too few images to tell"]
SwapTestStatus = Literal["run", "not needed", "no lung table", "not chests"]

MARGIN = 0.45, 0.55
MIN_CLASS_COUNT = 20
"""With fewer test images of either class, a view is undecided."""
MAX_UNDECIDED_SHARE = 0.05
"""A pass may leave this share of each class undecided: rare views, and images that are no chest."""
MAX_CHEST_AUC = 0.9
"""Without a lung table, the most that lung size is assumed to explain."""
UNDECIDED: LeakageVerdict = "too few images to tell"


class Leakage(TypedDict):
    """The figures of both tests. The keys of each inner dictionary are views."""

    verdict: LeakageVerdict
    auc: Estimate | None
    """The rectangle test over all views."""
    within: dict[str, Estimate | None]
    verdicts: dict[str, LeakageVerdict]
    anatomy: dict[str, Estimate | None]
    """The swap test. Empty unless `swap_test` is `run`."""
    anatomy_verdicts: dict[str, LeakageVerdict]
    swap_test: SwapTestStatus
    non_chest_count: int | None
    is_baseline: bool
    """The mask outlines the anatomy, so `auc` is a baseline to beat and not a defect."""
    lung_size: Estimate | None
    """The AUC of the lungs' size and position alone, over all views."""


@dataclass(frozen=True)
class LeakageResult:
    summary: Leakage
    mask_scores: Floats
    """The out-of-fold score from the rectangles alone, for each image."""


@dataclass(frozen=True)
class _ViewResults:
    aucs: dict[str, Estimate | None]
    verdicts: dict[str, LeakageVerdict]


def measure_leakage(
    images: pd.DataFrame, geometry: MaskGeometry, variant: "Variant", size: int
) -> LeakageResult:
    """Run the rectangle test and, for a variant of sampled boxes, the swap test.

    Args:
        images: The variant's images, with `label`, `fold`, `person` and `view`.
        geometry: Its masks, with row indices into `images`.
        variant: Says whether the masks are sampled, or outline the anatomy.
        size: The side of a stored image, in pixels.
    """
    images = images[[LABEL, FOLD, PERSON, VIEW]].reset_index(drop=True)
    features = describe_rectangles(geometry.masks, len(images))
    mask_scores, auc = _cross_validate(images, features)
    rectangles = _test_views(images, features, MARGIN[0])
    lungs, lung_size, is_chest = geometry.lungs, None, np.ones(len(images), bool)
    if lungs is not None:
        is_chest = get_chest_flags(lungs)
        lung_size = _cross_validate(images, describe_lungs(lungs) * is_chest[:, None])[1]

    verdict = _combine_views(images, rectangles.verdicts)
    swap = _ViewResults({}, {})
    swap_status: SwapTestStatus = "not needed"
    # roi-shape has no baseline, since it is the baseline of the other ROI variants.
    is_baseline = variant.baseline is not None or variant.prerequisite == "roi"
    if is_baseline:
        is_leak = variant.baseline == "mask" and _exceeds_lung_size(verdict, auc, lung_size)
        verdict = "leak" if is_leak else "pass"
        if not is_leak:
            rectangles = _ViewResults(rectangles.aucs, dict.fromkeys(rectangles.verdicts, verdict))
    elif variant.prerequisite == "sampled" and np.ptp(features, axis=0).any():
        swap_verdict = UNDECIDED
        if lungs is None or geometry.swap_masks is None:
            swap_status = "no lung table"
        elif not is_chest[images[LABEL] == 1].any():
            swap_status = "not chests"
        else:
            swap_status = "run"
            swap = _run_swap_test(images, geometry.masks, geometry.swap_masks, lungs, size)
            swap_verdict = _combine_views(images, swap.verdicts, is_chest)
        if verdict == "pass" or swap_verdict == "leak":
            verdict = swap_verdict
    summary = Leakage(
        verdict=verdict,
        auc=auc,
        within=rectangles.aucs,
        verdicts=rectangles.verdicts,
        anatomy=swap.aucs,
        anatomy_verdicts=swap.verdicts,
        swap_test=swap_status,
        non_chest_count=None if lungs is None else int((~is_chest).sum()),
        is_baseline=is_baseline,
        lung_size=lung_size,
    )
    return LeakageResult(summary, mask_scores)


def build_swap_samples(
    images: pd.DataFrame, masks: Rectangles, swap_masks: Rectangles, lungs: LungGeometry, size: int
) -> tuple[pd.DataFrame, Floats]:
    """Return each positive chest twice, with features: label 1 with its own masks, 0 with swapped.

    Both rows keep the image's fold and patient.
    """
    rows = np.unique(swap_masks.row_indices)
    rows = rows[get_chest_flags(lungs)[rows]]
    features = [
        np.hstack([describe_rectangles(m, len(images)), describe_placement(m, lungs, size)])[rows]
        for m in (masks, swap_masks)
    ]
    samples = images.iloc[np.tile(rows, 2)].assign(**{LABEL: np.repeat([1, 0], len(rows))})
    return samples.reset_index(drop=True), np.vstack(features)


def _run_swap_test(
    images: pd.DataFrame, masks: Rectangles, swap_masks: Rectangles, lungs: LungGeometry, size: int
) -> _ViewResults:
    # One-sided: no model trains on swap masks, so recognising their donors is harmless.
    return _test_views(*build_swap_samples(images, masks, swap_masks, lungs, size), min_auc=0)


def _cross_validate(samples: pd.DataFrame, features: Floats) -> tuple[Floats, Estimate | None]:
    scores = score_out_of_fold(features, samples[LABEL].to_numpy(), samples[FOLD].to_numpy())
    return scores, estimate_auc(samples.assign(score=scores))


def _test_views(samples: pd.DataFrame, features: Floats, min_auc: float) -> _ViewResults:
    """Test each view by itself: a model sees the view, whatever the masks are."""
    results = _ViewResults({}, {})
    for view, rows in samples.groupby(VIEW).indices.items():
        view_samples = samples.iloc[rows]
        auc = results.aucs[str(view)] = _cross_validate(view_samples, features[rows])[1]
        if not np.ptp(features[rows], axis=0).any():
            results.verdicts[str(view)] = "pass"
        elif view_samples[LABEL].nunique() == 2:
            results.verdicts[str(view)] = _decide_view(view_samples, auc, min_auc)
    return results


def _decide_view(samples: pd.DataFrame, auc: Estimate | None, min_auc: float) -> LeakageVerdict:
    class_counts = np.bincount(samples[LABEL][samples[FOLD] >= 0], minlength=2)
    if auc is None or class_counts.min() < MIN_CLASS_COUNT:
        return UNDECIDED
    if auc["low"] > MARGIN[1] or auc["high"] < min_auc:
        return "leak"
    return "pass" if min_auc <= auc["low"] < auc["high"] <= MARGIN[1] else UNDECIDED


def _combine_views(
    images: pd.DataFrame,
    verdicts: dict[str, LeakageVerdict],
    is_testable: NDArray[np.bool_] | bool = True,
) -> LeakageVerdict:
    """One leaking view is a leak. A pass needs passing views that hold nearly all of each class."""
    if "leak" in verdicts.values():
        return "leak"
    has_passed = images[VIEW].isin([view for view in verdicts if verdicts[view] == "pass"])
    undecided_shares = (~(has_passed & is_testable)).groupby(images[LABEL]).mean()
    return "pass" if undecided_shares.max() <= MAX_UNDECIDED_SHARE else UNDECIDED


def _exceeds_lung_size(
    verdict: LeakageVerdict, auc: Estimate | None, lung_size: Estimate | None
) -> bool:
    """Return whether chest rectangles reveal more than the lungs do, as supplied masks may."""
    bound = MAX_CHEST_AUC if lung_size is None else lung_size["high"]
    return verdict == "leak" and auc is not None and auc["low"] > bound
