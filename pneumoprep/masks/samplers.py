"""Boxes for negatives, which have none of their own, and the swap boxes that test them."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd

from catalog.columns import LABEL
from catalog.geometry import Integers
from catalog.lung_geometry import LungGeometry
from catalog.schema import SamplerFit
from pneumoprep.masks.anatomy import AnatomySampler
from pneumoprep.masks.box_sets import BoxSet
from pneumoprep.masks.mixtures import JointSampler, PaperSampler


class BoxSampler(Protocol):
    fit: SamplerFit

    def sample_negatives(self, rows: Integers, rng: np.random.Generator) -> BoxSet:
        """Return boxes for each of `rows`."""

    def sample_positives(self, rows: Integers, rng: np.random.Generator) -> BoxSet:
        """Return the boxes that `rows` would get as negatives. No patient is its own donor."""


SAMPLERS: dict[str, Callable[[pd.DataFrame, BoxSet, LungGeometry], BoxSampler]] = {
    "anatomy": AnatomySampler,
    "joint": JointSampler,
    "paper": PaperSampler,
}


class SampledBoxes(NamedTuple):
    """Both tables have image_id, x0, y0, x1, y1 in source pixels, origin and source."""

    sampled: pd.DataFrame
    """The boxes of every negative."""
    swap: pd.DataFrame
    """Sampled boxes for the positives. They are never painted: the swap test reads them."""
    fit: SamplerFit


def sample_boxes(
    images: pd.DataFrame, boxes: pd.DataFrame, lungs: LungGeometry, sampler: str, seed: int
) -> SampledBoxes:
    """Sample boxes for every image. Without annotated boxes, both tables are empty.

    Args:
        images: The images table.
        boxes: The annotated boxes, in source pixels.
        lungs: The `LUNG_COLUMNS` of each image. Only `anatomy` reads them.
        sampler: A key of `SAMPLERS`.
        seed: Equal arguments give equal boxes.
    """
    annotated = BoxSet.from_table(images, boxes)
    if boxes.empty:
        return SampledBoxes(annotated.to_table(images), annotated.to_table(images), SamplerFit())
    box_sampler = SAMPLERS[sampler](images, annotated, lungs)
    negatives = np.flatnonzero(images[LABEL] == 0)
    sampled = box_sampler.sample_negatives(negatives, np.random.default_rng([seed, 2]))
    swap = box_sampler.sample_positives(np.unique(annotated.rows), np.random.default_rng([seed, 5]))
    return SampledBoxes(sampled.to_table(images), swap.to_table(images), box_sampler.fit)
