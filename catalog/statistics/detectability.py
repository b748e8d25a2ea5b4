"""How well each metadata column can be read off a variant's features."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

from catalog.statistics.auc import Estimate, estimate_auc
from catalog.statistics.cross_validation import RowMask, predict_out_of_fold
from catalog.statistics.strata import split_by_prevalence

MAX_IMAGE_COUNT = 2400
"""A larger study is sampled. That bounds time and memory, and gives a CI of about ±0.03."""
FOLD_COUNT = 3


def estimate_detectability(
    images: pd.DataFrame, metadata: pd.DataFrame, features: NDArray[np.float32]
) -> dict[str, Estimate | None]:
    """Return the out-of-fold AUC for each column, from one multi-target ridge regression.

    The two classes are those of `split_by_prevalence`. Only images of one label are compared, so
    a column does not count as visible merely because the label is.

    Args:
        images: One row for each image, with `label`, `fold` and `person`.
        metadata: The columns to predict, with the rows of `images`.
        features: (images, features). It can be a memory map; only the sampled rows are read.
    """
    if metadata.empty:
        return {}
    rows = np.sort(np.random.default_rng(0).permutation(len(images))[:MAX_IMAGE_COUNT])
    groups = np.column_stack(
        [split_by_prevalence(column, images["label"])[rows] for _, column in metadata.items()]
    )
    images, inputs = images.iloc[rows], _standardize(features[rows])
    labels, folds = images["label"].to_numpy(), images["fold"].to_numpy()
    folds = np.where(folds < 0, folds, folds % FOLD_COUNT)

    def fit_predict(train: RowMask, test: RowMask) -> NDArray[np.float64]:
        targets = pd.DataFrame(groups[train]).where(groups[train] >= 0)
        targets = (targets - targets.groupby(labels[train]).transform("mean")).fillna(0)
        model = Ridge(alpha=inputs.shape[1]).fit(inputs[train], targets.to_numpy(np.float32))
        return np.reshape(model.predict(inputs[test]), (test.sum(), -1))

    scores = predict_out_of_fold(fit_predict, groups, folds, thread_count=FOLD_COUNT)
    return {
        str(name): estimate_auc(
            images.assign(label=group, score=score, fold=folds)[group >= 0], labels[group >= 0]
        )
        for name, group, score in zip(metadata, groups.T, scores.T, strict=True)
    }


def _standardize(features: NDArray[np.float32]) -> NDArray[np.float32]:
    """Constant features become exactly 0, so that identical images get tied scores."""
    centered = features - features[0]
    return np.asarray(centered / np.maximum(centered.std(axis=0), 1e-12), np.float32)
