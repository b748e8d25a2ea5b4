"""Metadata-only baselines: the AUC that is reachable without pixels."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder

from catalog.columns import list_metadata_columns
from catalog.statistics.auc import compute_auc
from catalog.statistics.cross_validation import RowMask, predict_out_of_fold
from catalog.statistics.folds import assign_folds
from catalog.statistics.intervals import Estimate, Statistic, estimate_interval
from catalog.statistics.strata import assign_strata

ALL_COLUMNS = "all header fields"
SAME_PATIENT = "same person (folds drawn by image)"
BIN_COUNT = 10
MAX_CATEGORY_COUNT = 100
"""The regression on all columns merges a column's rarer values, since its cost is cubic in them."""
MAX_CLASS_SIZE = 20_000
"""That regression is fitted on a sample of a larger class."""

type Baselines = dict[str, Estimate | None]


def compute_baselines(images: pd.DataFrame) -> Baselines:
    """Return the AUC of each metadata column that varies, of all together, and of the patient id.

    Args:
        images: Rows of a study's images table.
    """
    return {name: estimate_interval(auc) for name, auc in compute_baseline_aucs(images).items()}


def compute_baseline_aucs(images: pd.DataFrame) -> dict[str, Statistic | None]:
    """Return the statistics behind `compute_baselines`."""
    images = images.reset_index(drop=True)
    # A missing value is a category here: that a field is empty can itself predict the label.
    codes = pd.DataFrame(
        {
            name: pd.factorize(assign_strata(images[name], BIN_COUNT))[0]
            for name in list_metadata_columns(images)
        }
    )
    codes = codes.loc[:, codes.any()]
    images = images[["label", "fold", "person"]]
    scores = {str(name): _predict_prevalence(images, codes[name]) for name in codes}
    if len(codes.columns) > 1:
        scores[ALL_COLUMNS] = _predict_from_all_columns(images, codes)
    aucs = {name: compute_auc(images.assign(score=score)) for name, score in scores.items()}
    if images["person"].duplicated().any():
        unstratified = images.assign(view=0)
        folds = assign_folds(unstratified, np.arange(len(images)), images["fold"].nunique(), seed=0)
        by_image = images.assign(fold=folds)
        score = _predict_prevalence(by_image, images["person"])
        aucs[SAME_PATIENT] = compute_auc(by_image.assign(score=score))
    return aucs


def _predict_prevalence(images: pd.DataFrame, key: "pd.Series[Any]") -> NDArray[np.float64]:
    """Return the prevalence among the training rows of equal `key`, shrunk to the overall one."""
    codes, labels = pd.factorize(key)[0], images["label"].to_numpy()

    def fit_predict(train: RowMask, test: RowMask) -> NDArray[np.float64]:
        positive_counts, counts = np.bincount(codes, labels * train), np.bincount(codes, train)
        return np.asarray((positive_counts + labels[train].mean()) / (counts + 1))[codes[test]]

    return predict_out_of_fold(fit_predict, labels, images["fold"].to_numpy())


def _predict_from_all_columns(images: pd.DataFrame, codes: pd.DataFrame) -> NDArray[np.float64]:
    features = OneHotEncoder(max_categories=MAX_CATEGORY_COUNT).fit_transform(codes.to_numpy())
    labels = images["label"].to_numpy()

    def fit_predict(train: RowMask, test: RowMask) -> NDArray[np.float64]:
        rng = np.random.default_rng(0)
        by_class = [rng.permutation(np.flatnonzero(train & (labels == value))) for value in (0, 1)]
        rows = np.concatenate([class_rows[:MAX_CLASS_SIZE] for class_rows in by_class])
        model = LogisticRegression(solver="newton-cholesky").fit(features[rows], labels[rows])
        return np.asarray(model.decision_function(features[test]))

    return predict_out_of_fold(fit_predict, labels, images["fold"].to_numpy())
