"""ROC AUC within folds, with DeLong's variance clustered by patient (Obuchowski 1997).

Each fold has its own model, so a positive is compared only with negatives of its own fold.
"""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.statistics.intervals import Estimate as Estimate
from catalog.statistics.intervals import Statistic, cluster_by_patient, estimate_interval

type Strata = pd.Series[Any] | NDArray[Any] | None


def compute_auc(scored: pd.DataFrame, strata: Strata = None) -> Statistic | None:
    """Return the mean of the folds' AUCs, or None if no fold has a positive-negative pair.

    Args:
        scored: One row for each image, with `label`, `score`, `fold` and `person`. Rows of fold
            -1 are training images, and are ignored.
        strata: A stratum for each row. Only pairs within a stratum are counted.
    """
    is_tested = scored["fold"].to_numpy() >= 0
    blocks = assign_blocks(scored, strata)[is_tested]
    if not is_tested.all():
        scored = scored.loc[is_tested, ["label", "score", "fold", "person"]]
    concordant, pairs = _count_pairs(scored, blocks)
    if not pairs.any():
        return None
    folds = scored["fold"].to_numpy()
    fold_pairs = np.bincount(folds, pairs) / 2
    pair_weight = 1 / (np.maximum(fold_pairs[folds], 1) * np.count_nonzero(fold_pairs))
    has_pair = fold_pairs > 0
    value = float(np.mean(np.bincount(folds, concordant)[has_pair] / 2 / fold_pairs[has_pair]))
    # Centred on the mean over folds: a fold with one positive has no variance about its own AUC.
    influence = (concordant - value * pairs) * pair_weight
    return cluster_by_patient(scored, value, influence, pairs * pair_weight)


def estimate_auc(scored: pd.DataFrame, strata: Strata = None) -> Estimate | None:
    """Return the AUC of `scored` with its 95% CI. The arguments are those of `compute_auc`."""
    return estimate_interval(compute_auc(scored, strata))


def assign_blocks(scored: pd.DataFrame, strata: Strata) -> NDArray[np.int64]:
    """Return an index for each row that is equal for rows of one fold and one stratum."""
    folds = scored["fold"].to_numpy(np.int64) + 1
    codes = 0 if strata is None else pd.factorize(strata, use_na_sentinel=False)[0]
    return np.asarray(pd.factorize(folds + codes * (folds.max(initial=0) + 1))[0], np.int64)


def _count_pairs(
    scored: pd.DataFrame, blocks: NDArray[np.int64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Return, for each row, its concordant pairs (a tie counts half) and all its pairs."""
    is_positive = scored["label"].to_numpy(bool)
    ranks = np.unique(scored["score"].to_numpy(), return_inverse=True)[1]
    tie_groups = np.unique(blocks * len(ranks) + ranks, return_inverse=True)[1]
    concordant, pairs = np.zeros((2, len(ranks)))
    for rows in (is_positive, ~is_positive):
        tied, in_block = np.bincount(tie_groups, ~rows), np.bincount(blocks, ~rows)
        below = (tied.cumsum() - tied / 2)[tie_groups] - (in_block.cumsum() - in_block)[blocks]
        pairs[rows], concordant[rows] = in_block[blocks[rows]], below[rows]
    return np.where(is_positive, concordant, pairs - concordant), pairs
