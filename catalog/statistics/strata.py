"""Strata: the values of a metadata column as a small set of named categories."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.columns import UNKNOWN

BIN_COUNT = 4


def find_known_rows(column: "pd.Series[Any]") -> NDArray[np.bool_]:
    """Return True for each row whose value is neither missing nor `unknown`."""
    return np.asarray(column.notna() & (column != UNKNOWN), np.bool_)


def is_continuous(column: "pd.Series[Any]", bin_count: int = BIN_COUNT) -> bool:
    """Return whether `column` is numeric with more than `2 * bin_count` distinct values."""
    return pd.api.types.is_numeric_dtype(column) and column.nunique() > 2 * bin_count


def assign_strata(column: "pd.Series[Any]", bin_count: int = BIN_COUNT) -> "pd.Series[str]":
    """Return a stratum name for each row; a missing value gets `unknown`.

    A continuous `column` is cut at its quantiles. Cutting midranks keeps equal values together,
    and gives a skewed column at least two bins.
    """
    if is_continuous(column, bin_count):
        bins = (column.rank() - 0.5) * bin_count // column.count()
        ranges = column.groupby(bins).agg(["min", "max"])
        column = bins.map({key: _format_range(low, high) for key, low, high in ranges.itertuples()})
    codes, values = pd.factorize(column)
    names = np.array([*map(_format_value, values), UNKNOWN], object)
    return pd.Series(names[codes], column.index, dtype=str)


def split_by_prevalence(column: "pd.Series[Any]", labels: "pd.Series[int]") -> NDArray[np.int64]:
    """Split `column` into the two groups that differ in their share of positives.

    A continuous column is cut at its median. Otherwise the values whose prevalence is above the
    overall one form a group.

    Returns:
        For each row, 1 in the group of higher prevalence, 0 in the other, -1 if unknown.
    """
    is_known = find_known_rows(column)
    codes = pd.factorize(assign_strata(column[is_known], 2 if is_continuous(column) else 8))[0]
    groups = np.full(len(column), -1)
    if len(codes):
        known_labels = labels.to_numpy()[is_known]
        prevalence = np.bincount(codes, known_labels) / np.bincount(codes)
        is_higher = prevalence > known_labels.mean()
        is_higher[prevalence.argmax()] = True  # equal prevalences must still give two groups
        groups[is_known] = is_higher[codes]
    return groups


def _format_value(value: object) -> str:
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def _format_range(low: float, high: float) -> str:
    """Use 6 significant digits, or all where 6 would give two bins one name."""
    digits = 6 if high - low > 1e-4 * abs(high) else 15
    return f"{low:.{digits}g}" if low == high else f"{low:.{digits}g} to {high:.{digits}g}"
