"""Turning a column of the images table into the two classes that a model learns."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.columns import LABEL, UNKNOWN

EXCLUDED = -1


def encode_targets(images: pd.DataFrame, target: str) -> NDArray[np.int64]:
    """Return each image's class: 1, 0, or `EXCLUDED` if its value is unknown or in neither class.

    For a text column, the two most common values are the classes, and the first by name is 1. A
    numeric column is split at its median, and the higher values are 1.
    """
    values = images[target]
    if target == LABEL:
        return values.to_numpy(np.int64)
    if pd.api.types.is_numeric_dtype(values):
        numbers = values.astype(float)
        median = numbers.median()
        is_high = numbers > median if (numbers > median).any() else numbers >= median
        return np.where(numbers.isna(), EXCLUDED, is_high).astype(np.int64)
    counts = values[values != UNKNOWN].value_counts().sort_index()
    classes = sorted(counts.nlargest(2).index)
    return np.select([values.isin(classes[:1]), values.isin(classes[1:])], [1, 0], EXCLUDED)
