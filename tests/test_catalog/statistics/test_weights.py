"""Balancing weights."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from catalog.errors import PneumoError
from catalog.statistics.weights import compute_balancing_weights


def create_images(counts):
    """`counts` gives each site's number of negatives and positives."""
    rows = [
        (site, label) for site in counts for label in (0, 1) for _ in range(counts[site][label])
    ]
    return pd.DataFrame(rows, columns=["site", "label"])


@given(st.lists(st.tuples(st.integers(5, 200), st.integers(5, 200)), min_size=2, max_size=5))
def test_weights_make_the_label_independent_and_keep_the_margins(counts):
    images = create_images({f"site {index}": pair for index, pair in enumerate(counts)})
    weights = compute_balancing_weights(images, "site")
    weighted = pd.crosstab(images["site"], images["label"], weights, aggfunc="sum").to_numpy()
    assert weighted.sum(axis=1) == pytest.approx(np.sum(counts, axis=1))
    assert weighted[:, 1] / weighted.sum(axis=1) == pytest.approx(images["label"].mean())


def test_a_few_unknown_values_keep_weight_one():
    images = create_images({"A": (30, 10), "B": (10, 30), "unknown": (2, 0)})
    weights = compute_balancing_weights(images, "site")
    assert weights[[0, 30, -1]] == pytest.approx([2 / 3, 2, 1])


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        ({"A": (30, 10), "B": (10, 0)}, "site = B include 0 positives"),
        ({"A": (4, 10), "B": (10, 10)}, "site = A include 4 negatives"),
        ({"A": (30, 10), "unknown": (10, 10)}, "fewer than two known values"),
    ],
)
def test_a_small_cell_is_refused_by_name(counts, message):
    with pytest.raises(PneumoError, match=message):
        compute_balancing_weights(create_images(counts), "site")
