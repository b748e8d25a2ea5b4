"""The out-of-fold loop."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

type RowMask = NDArray[np.bool_]
type FitPredict = Callable[[RowMask, RowMask], NDArray[np.float64]]
"""Fits a model on the first mask's rows, and returns its scores for the second mask's rows."""


def predict_out_of_fold(
    fit_predict: FitPredict,
    labels: NDArray[np.int64],
    folds: NDArray[np.int64],
    thread_count: int = 1,
) -> NDArray[np.float64]:
    """Score each fold with a model that was fitted on all other rows.

    Args:
        fit_predict: Called once for each fold, with the training mask and the test mask.
        labels: The class of each row, or (rows, targets) for a model of several targets.
        folds: The fold of each row. Rows of fold -1 are only trained on.
        thread_count: The number of folds that are fitted concurrently.

    Returns:
        Scores shaped as `labels`. They are 0 in fold -1, and after training on one class.
    """
    scores = np.zeros(labels.shape)

    def score_fold(fold: int) -> None:
        is_test = folds == fold
        if len(np.unique(labels[~is_test])) >= 2:
            scores[is_test] = fit_predict(~is_test, is_test)

    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(score_fold, np.unique(folds[folds >= 0])))
    return scores
