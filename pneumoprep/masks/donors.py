"""Donors: the positives whose boxes a sampler gives to other images.

A donor is in its recipient's fold, so training sees both or neither. Otherwise a model could
recognise a test image's boxes from their copies in the training folds.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.columns import FOLD, PERSON, VIEW
from catalog.geometry import Integers

NO_DONOR = -1
MAX_CANDIDATE_COUNT = 24
POSITIVES_PER_CANDIDATE = 3
"""More candidates in a small pool would give most recipients the same few donors."""


def choose_donors(
    images: pd.DataFrame,
    positives: Integers,
    recipients: Integers,
    rng: np.random.Generator,
    is_chest: NDArray[np.bool_] | None = None,
    lung_shapes: NDArray[np.float64] | None = None,
) -> Integers:
    """Return a positive of another patient for each recipient, or NO_DONOR if there is none.

    The donor has the recipient's fold, view and `is_chest`. Where no positive has, these
    conditions are dropped one by one, from the last.

    Args:
        images: The images table.
        positives: The rows that have boxes.
        recipients: The rows that need a donor.
        rng: Draws the candidates.
        is_chest: For each image, whether its lungs were found.
        lung_shapes: (len(images), d). If given, a chest takes the nearest of several candidates.
    """
    is_chest = np.zeros(len(images), bool) if is_chest is None else is_chest
    patients = pd.factorize(images[PERSON])[0]
    conditions = [images[FOLD].to_numpy(), pd.factorize(images[VIEW])[0], is_chest]
    donors = np.full(len(images), NO_DONOR)
    for pool, group in _iterate_pools(conditions, positives, recipients):
        pool = pool[np.argsort(patients[pool], kind="stable")]
        own_starts = np.searchsorted(patients[pool], patients[group])
        own_counts = np.searchsorted(patients[pool], patients[group], "right") - own_starts
        is_served = (donors[group] == NO_DONOR) & (own_counts < len(pool))
        group, own_starts, own_counts = (a[is_served] for a in (group, own_starts, own_counts))
        if not len(group):
            continue
        count = 1
        if lung_shapes is not None and is_chest[pool].all() and is_chest[group].all():
            count = np.clip(len(pool) // POSITIVES_PER_CANDIDATE, 1, MAX_CANDIDATE_COUNT)
        # Stratified uniform numbers use every positive about equally often.
        strata = rng.permuted(np.tile(np.arange(len(group)), (count, 1)), axis=1)
        uniform = (strata + rng.random(strata.shape)) / len(group)
        indices = (uniform * (len(pool) - own_counts)).astype(np.int64)
        candidates = pool[indices + own_counts * (indices >= own_starts)]
        donors[group] = candidates[0]
        if lung_shapes is not None:
            distances = np.square(lung_shapes[candidates] - lung_shapes[group]).sum(axis=2)
            donors[group] = candidates[distances.argmin(axis=0), np.arange(len(group))]
    return np.asarray(donors[recipients])


def _iterate_pools(
    conditions: list[NDArray[np.generic]], positives: Integers, recipients: Integers
) -> Iterator[tuple[Integers, Integers]]:
    """Yield the positives and recipients that agree in all `conditions`, then in ever fewer."""
    keys = pd.DataFrame(dict(enumerate([0, *conditions])))
    for length in range(len(conditions) + 1, 0, -1):
        codes = keys.groupby(list(range(length))).ngroup().to_numpy()
        pools = pd.Series(positives).groupby(codes[positives]).indices
        for code, indices in pd.Series(recipients).groupby(codes[recipients]).indices.items():
            if code in pools:
                yield positives[pools[code]], recipients[indices]
