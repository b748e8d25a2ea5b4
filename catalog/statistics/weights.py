"""Training weights that make the label independent of a metadata column."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.columns import UNKNOWN
from catalog.errors import PneumoError
from catalog.statistics.strata import assign_strata

MIN_CELL_SIZE = 5


def compute_balancing_weights(images: pd.DataFrame, column: str) -> NDArray[np.float64]:
    """Return P(label) P(stratum) / P(label, stratum) for each image. The mean weight is 1.

    A continuous column is cut at its quartiles. Images whose value is unknown are balanced as a
    further stratum if they are enough, and otherwise keep weight 1.

    Args:
        images: The training images only, with `label` (0 or 1) and `column`.
        column: The name of the column to balance.

    Raises:
        PneumoError: `column` has under two known values, or one of them has fewer than
            `MIN_CELL_SIZE` positives or negatives.
    """
    codes, strata = pd.factorize(assign_strata(images[column]), sort=True)
    labels = images["label"].to_numpy(np.int64)
    counts = np.zeros((len(strata), 2))
    np.add.at(counts, (codes, labels), 1)
    is_known, is_small = np.asarray(strata != UNKNOWN), counts < MIN_CELL_SIZE
    if is_known.sum() < 2:
        raise PneumoError(
            f"Cannot balance {column!r}: it has fewer than two known values among the training "
            "images. Choose another column for --balance."
        )
    if cells := np.argwhere(is_small & is_known[:, None]).tolist():
        stratum, label = cells[0]
        raise PneumoError(
            f"Cannot balance {column!r}: the training images with {column} = {strata[stratum]} "
            f"include {counts[stratum, label]:.0f} {'positives' if label else 'negatives'}, and "
            f"each value needs {MIN_CELL_SIZE} of each label (cells too small: {len(cells)}). "
            "Merge rare values into a new column with `pneumoprep add --metadata`."
        )
    is_balanced = ~is_small.any(axis=1)
    observed, weights = counts[is_balanced], np.ones_like(counts)
    expected = np.outer(observed.sum(axis=1), observed.sum(axis=0)) / observed.sum()
    weights[is_balanced] = expected / observed
    return weights[codes, labels]
