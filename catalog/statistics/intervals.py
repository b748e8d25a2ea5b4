"""Confidence intervals from influence values, clustered by patient."""

from dataclasses import dataclass, replace
from typing import Self, TypedDict

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

ALPHA = 0.05
CROSS_FOLD_VARIANCE_FACTOR = 2
"""Each fold's model trains on the other folds' test images, so the folds' AUCs are correlated.

At chance, two images of different folds enter the mean AUC twice with the same sign: once with
each as the test image. A variance that holds the models fixed counts the two terms as
independent, and is half the true one. Away from chance the factor is conservative.
"""
_TOLERANCE = 1e-9


class Estimate(TypedDict):
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Statistic:
    """An AUC or a difference of two, with what its interval needs. `a - b` is paired by patient."""

    value: float
    influence: "pd.Series[float]"
    """Each patient's contribution to the error of `value`. The squares sum to its variance."""
    patient_count: int
    """Patients in the smaller class that are in at least one pair."""
    degrees_of_freedom: float
    max_sample_size: float | None
    """For an AUC, caps value * (1 - value) / variance. None for a difference."""

    def __sub__(self, other: Self) -> Self:
        return replace(
            self,
            value=self.value - other.value,
            influence=self.influence.sub(other.influence, fill_value=0),
            patient_count=min(self.patient_count, other.patient_count),
            degrees_of_freedom=min(self.degrees_of_freedom, other.degrees_of_freedom),
            max_sample_size=None,
        )

    def estimate(self, comparison_count: int = 1) -> Estimate:
        """Return the 95% CI, Bonferroni-corrected for `comparison_count` simultaneous claims.

        An AUC gets a Wilson score interval, which stays within [0, 1] and keeps a width at 1.
        """
        value, minimum = self.value, -1.0 if self.max_sample_size is None else 0.0
        if self.degrees_of_freedom < 1 - _TOLERANCE:
            return Estimate(value=value, low=minimum, high=1.0)
        quantile = stdtrit(self.degrees_of_freedom, 1 - ALPHA / 2 / comparison_count)
        variance = np.square(self.influence.to_numpy()).sum() * (1 + 1 / self.degrees_of_freedom)
        if self.max_sample_size is None:
            center, radius = value, quantile * np.sqrt(variance)
        elif np.sqrt(variance) < _TOLERANCE and abs(value - 0.5) < _TOLERANCE:
            return Estimate(value=0.5, low=0.5, high=0.5)  # all scores are tied
        else:
            spread = value * (1 - value)
            ratio = quantile**2 * max(variance / max(spread, _TOLERANCE), 1 / self.max_sample_size)
            center = (value + ratio / 2) / (1 + ratio)
            radius = np.sqrt(ratio * spread + ratio**2 / 4) / (1 + ratio)
        low, high = np.clip([center - radius, center + radius], [minimum, value], [value, 1])
        return Estimate(value=value, low=float(low), high=float(high))


def estimate_interval(statistic: Statistic | None) -> Estimate | None:
    """Return the 95% CI of `statistic`, or None if it is undefined."""
    return statistic.estimate() if statistic else None


def subtract_paired(first: Statistic | None, second: Statistic | None) -> Statistic | None:
    """Return `first - second`, or None if either is undefined."""
    return first - second if first and second else None


def cluster_by_patient(
    scored: pd.DataFrame, value: float, influence: NDArray[np.float64], weights: NDArray[np.float64]
) -> Statistic:
    """Return an AUC as a `Statistic`.

    Args:
        scored: The test images, with `label`, `fold` and `person`.
        value: The AUC.
        influence: Each row's contribution to the error of `value`, with the models held fixed.
        weights: The total weight of the pairs that each row is in.
    """
    codes, patients = pd.factorize(scored["person"])
    is_positive = scored["label"].to_numpy(bool)
    by_image = [weights * is_positive, weights * ~is_positive]
    by_patient = [np.bincount(codes, class_weights) for class_weights in by_image]
    factor = CROSS_FOLD_VARIANCE_FACTOR if np.ptp(scored["fold"].to_numpy()) else 1
    return Statistic(
        value=value,
        influence=pd.Series(np.bincount(codes, influence) * np.sqrt(factor), patients),
        patient_count=min(int(np.count_nonzero(class_weights)) for class_weights in by_patient),
        degrees_of_freedom=min(map(_compute_effective_count, by_patient)) - 1,
        # At chance, m untied images of the smaller class give a variance of at least 1 / (12 m).
        max_sample_size=3 * min(map(_compute_effective_count, by_image)) / factor,
    )


def _compute_effective_count(weights: NDArray[np.float64]) -> float:
    """Return Kish's effective sample size."""
    return float(weights.sum() ** 2 / np.square(weights).sum())
