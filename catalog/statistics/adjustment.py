"""The AUC adjusted for metadata columns, and the reliance of a score on one."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtri
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import OneHotEncoder, SplineTransformer

from catalog.statistics.auc import compute_auc
from catalog.statistics.intervals import Statistic, subtract_paired
from catalog.statistics.matching import compute_matched_auc
from catalog.statistics.strata import (
    assign_strata,
    find_known_rows,
    is_continuous,
    split_by_prevalence,
)

MIN_EXACT_MATCH_COUNT = 4
"""A number is matched exactly if its median value has this many images in each fold."""
MAX_CATEGORY_COUNT = 32
"""The propensity model merges rarer strata, to bound its memory."""


@dataclass(frozen=True)
class Adjustment:
    """The result of adjusting, on the images whose values are all known."""

    auc: Statistic | None
    loss: Statistic | None
    """The plain AUC minus the adjusted one."""
    known_share: float


def compute_adjustment(
    scored: pd.DataFrame, metadata: pd.DataFrame, plain: Statistic | None = None
) -> Adjustment:
    """Return the AUC over the pairs of images that agree in every column of `metadata`.

    Categories are matched exactly, and numbers by `compute_matched_auc`. Unknown values are no
    stratum: their images are left out, since they can differ in the true value.

    Args:
        scored: The test images, with `label`, `score`, `fold` and `person`.
        metadata: The columns to adjust for, with the rows of `scored`.
        plain: `compute_auc(scored)`, if the caller has it already.
    """
    is_known = np.all([find_known_rows(column) for _, column in metadata.items()], axis=0)
    if not is_known.any():
        return Adjustment(None, None, 0.0)
    if not is_known.all():
        scored, metadata, plain = scored[is_known], metadata[is_known], None
    adjusted = _compute_adjusted_auc(scored, metadata)
    loss = subtract_paired(plain or compute_auc(scored), adjusted)
    return Adjustment(adjusted, loss, float(is_known.mean()))


def compute_stratum_aucs(
    scored: pd.DataFrame, column: "pd.Series[Any]"
) -> dict[str, Statistic | None]:
    """Return the AUC within each known value of `column`, or adjusted within each quartile."""
    is_known = find_known_rows(column)
    scored, column = scored[is_known], column[is_known]
    strata = sorted(
        column.groupby(assign_strata(column)).indices.items(),
        key=lambda item: column.iloc[item[1][0]],
    )
    return {
        str(name): _compute_adjusted_auc(scored.iloc[rows], column.iloc[rows].to_frame())
        for name, rows in strata
    }


def compute_reliance(scored: pd.DataFrame, column: "pd.Series[Any]") -> Statistic | None:
    """Return the AUC of the score for `column`, among images of one label.

    0.5 is no reliance. Above it, images with the values that go with positives score higher.
    """
    groups = split_by_prevalence(column, scored["label"])
    is_known = groups >= 0
    return compute_auc(scored.assign(label=groups)[is_known], scored["label"][is_known])


def compute_worst_group_auc(scored: pd.DataFrame, column: "pd.Series[Any]") -> Statistic | None:
    """Return the lowest AUC of one group's positives against one group's negatives.

    The groups are those of `split_by_prevalence`. A model that relies on the view is worst at
    ranking PA positives above AP negatives.
    """
    groups, is_positive = split_by_prevalence(column, scored["label"]), scored["label"] == 1
    aucs = [
        compute_auc(scored[groups == np.where(is_positive, positive_group, negative_group)])
        for positive_group, negative_group in np.ndindex(2, 2)
    ]
    return min(filter(None, aucs), key=lambda auc: auc.value, default=None)


def _compute_adjusted_auc(scored: pd.DataFrame, metadata: pd.DataFrame) -> Statistic | None:
    min_count = MIN_EXACT_MATCH_COUNT * scored["fold"].nunique()
    strata, covariates = np.zeros(len(scored), np.int64), []
    for _, column in metadata.items():
        if is_continuous(column) and column.value_counts().median() < min_count:
            covariates.append(column)
        else:
            strata = pd.factorize(strata * len(column) + pd.factorize(column)[0])[0]
    if not covariates or scored["label"].nunique() < 2:
        return compute_auc(scored, strata)
    if len(covariates) == 1:
        return compute_matched_auc(scored, covariates[0], strata)
    return compute_matched_auc(scored, _fit_propensity(scored, covariates, strata), strata)


def _fit_propensity(
    scored: pd.DataFrame, covariates: "list[pd.Series[float]]", strata: NDArray[np.int64]
) -> "pd.Series[float]":
    """Return the label's log odds. At equal odds, the covariates are independent of the label."""
    normal_scores = ndtri(pd.concat(covariates, axis=1).rank().to_numpy() / (len(scored) + 1))
    splines = SplineTransformer(n_knots=3).fit_transform(normal_scores)
    encoder = OneHotEncoder(max_categories=MAX_CATEGORY_COUNT, sparse_output=False)
    features = np.column_stack([normal_scores, splines, encoder.fit_transform(strata[:, None])])
    model = LogisticRegression(solver="newton-cholesky").fit(features, scored["label"])
    return pd.Series(model.decision_function(features))
