"""The AUC adjusted for a continuous covariate.

Bins leave residual confounding: within a quartile of age, older patients are still more often
positive. Here each image is paired with its nearest neighbours in the covariate, and a regression
over the pairs extrapolates their concordance to a covariate gap of zero.
"""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.statistics.auc import Strata, assign_blocks
from catalog.statistics.intervals import Statistic, cluster_by_patient

MIN_NEIGHBOR_COUNT, MAX_NEIGHBOR_COUNT = 2, 10
"""Neighbours on each side of an image. Between the limits, it is a sixth of the image's block."""
MIN_PAIR_COUNT = 10


def compute_matched_auc(
    scored: pd.DataFrame, covariate: "pd.Series[float]", strata: Strata = None
) -> Statistic | None:
    """Return the AUC among images of equal `covariate`, or None if the classes do not overlap.

    Args:
        scored: The test images, with `label`, `score`, `fold` and `person`.
        covariate: A number for each row, none missing. Only its ranks are used.
        strata: A stratum for each row. Only pairs within a stratum are counted.
    """
    quantiles = np.asarray(covariate.rank(pct=True), np.float64)
    positive, negative = _pair_neighbors(
        scored["label"].to_numpy(bool), quantiles, assign_blocks(scored, strata)
    )
    if len(positive) < MIN_PAIR_COUNT:
        return None
    scores = scored["score"].to_numpy(np.float64)
    concordance = (np.sign(scores[positive] - scores[negative]) + 1) / 2
    gap = quantiles[positive] - quantiles[negative]
    position = quantiles[positive] + quantiles[negative] - 1
    # The sign term absorbs a score that is a monotone function of the covariate, the linear term
    # a noisy one, and their products with the position a U-shaped one.
    terms = [np.sign(gap), gap / (np.abs(gap).max() or 1)]
    design = np.column_stack([np.ones(len(gap)), *terms, *(term * position for term in terms)])
    inverse = np.linalg.pinv(design.T @ design, rcond=1e-10, hermitian=True)
    weights = design @ inverse[0]
    if not np.isclose(weights.sum(), 1):  # every gap has one sign, so the intercept is undefined
        return None
    coefficients = inverse @ (design.T @ concordance)
    residuals = concordance - design @ coefficients
    residuals *= np.sqrt(len(design) / (len(design) - design.shape[1]))

    def sum_by_row(pair_values: NDArray[np.float64]) -> NDArray[np.float64]:
        rows = np.concatenate([positive, negative])
        return np.asarray(np.bincount(rows, np.tile(pair_values, 2), len(scored)), np.float64)

    value = float(np.clip(coefficients[0], 0, 1))
    influence = sum_by_row(weights * residuals)
    return cluster_by_patient(scored, value, influence, sum_by_row(np.abs(weights)))


def _pair_neighbors(
    is_positive: NDArray[np.bool_], quantiles: NDArray[np.float64], blocks: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the row indices of the positive and the negative of each pair."""
    # Ties are shuffled, since rows can be sorted by label.
    order = np.lexsort((np.random.default_rng(0).permutation(len(blocks)), quantiles, blocks))
    max_lags = np.maximum(np.bincount(blocks) // 6, MIN_NEIGHBOR_COUNT)[blocks]
    positives, negatives = [], []
    for lag in range(1, MAX_NEIGHBOR_COUNT + 1):
        lower, upper = order[:-lag], order[lag:]
        is_pair = (blocks[lower] == blocks[upper]) & (is_positive[lower] != is_positive[upper])
        is_pair &= lag <= max_lags[lower]
        positives.append(np.where(is_positive[lower], lower, upper)[is_pair])
        negatives.append(np.where(is_positive[lower], upper, lower)[is_pair])
    return np.concatenate(positives), np.concatenate(negatives)
