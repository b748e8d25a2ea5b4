"""Stratified folds that keep each group of images, such as a patient's, in one fold."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray


def assign_folds(
    images: pd.DataFrame, groups: NDArray[np.int64], fold_count: int, seed: int
) -> NDArray[np.int64]:
    """Return a fold for each image, stratified by label and view.

    Greedy assignment: in descending size, each group goes to the fold with the lowest count of
    its (label, view) strata.

    Args:
        images: One row for each image, with `label` (0 or 1) and `view`.
        groups: A group id for each row. A group is never split.
        fold_count: The number of folds.
        seed: Seeds the order of groups of equal size.
    """
    rng = np.random.default_rng([seed, 1])
    strata = images.groupby(["label", "view"]).ngroup().to_numpy()
    group_indices = np.unique(groups, return_inverse=True)[1]
    group_counts = np.zeros((group_indices.max() + 1, strata.max() + 3))
    # The last two columns count labels, so that rare views cannot leave a fold without positives.
    np.add.at(group_counts, (group_indices, strata), 1)
    np.add.at(group_counts, (group_indices, images["label"].to_numpy() - 2), 1)
    group_shares = group_counts / np.maximum(group_counts.sum(axis=0), 1)

    shuffled = rng.permutation(len(group_counts))
    fold_counts = np.zeros((fold_count, group_counts.shape[1]))
    group_folds = np.empty(len(group_counts), np.int64)
    for group in shuffled[np.argsort(-group_counts[shuffled].sum(axis=1), kind="stable")]:
        group_folds[group] = fold = (fold_counts @ group_shares[group]).argmin()
        fold_counts[fold] += group_counts[group]
    return group_folds[group_indices]
