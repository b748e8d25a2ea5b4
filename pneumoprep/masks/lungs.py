"""Lung maps, lung geometry and chest rectangles, from the segmenter's output."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from catalog.lung_geometry import (
    BAND_COUNT,
    LungGeometry,
    compute_lung_extent,
    get_chest_flags,
)
from catalog.lung_geometry import LUNG_COLUMNS as LUNG_COLUMNS
from catalog.storage.image_array import Pixels
from pneumoprep.masks.segmenter import INPUT_SIDE, Tensor, load_weights, run_network
from pneumoprep.pixels.resize import resize_image

BATCH_SIZE = 8
"""Small enough for the intermediate arrays to stay in the CPU's cache."""
PROBABILITY_FLOOR = 0.3
"""Lower probabilities count as no lung in the geometry."""
TAIL_SHARE = 0.005
"""The share of a lung beyond each edge of its rectangle, which makes it robust to stray pixels."""
MIN_LUNG_AREA = 0.005
"""A chest has two lungs, each of at least this share of the image."""
MIN_CHEST_LOGIT = 2
"""About even odds: training saw ten chests for each other image."""
CHEST_MARGINS = (-0.06, -0.06, 0.06, 0.13)
"""Added to x0, y0, x1, y1 around both lungs. The lung bases are the least certain edge."""

_EDGES = np.linspace(0, 1, INPUT_SIDE + 1, dtype=np.float32)


def segment_lungs(pixels: Pixels) -> Tensor:
    """Return the (n, 64, 64) probability of lung, which includes the heart's shadow.

    Args:
        pixels: (n, height, width) or (n, height, width, 3) images.
    """
    return np.concatenate([maps.sum(axis=1).clip(max=1) for maps, _ in _run_batches(pixels)])


def measure_lungs(pixels: Pixels) -> LungGeometry:
    """Return the `LUNG_COLUMNS` of each image. `pixels` is as for `segment_lungs`."""
    return np.concatenate([measure_lung_maps(*outputs) for outputs in _run_batches(pixels)])


def compute_chest_rectangles(lungs: LungGeometry) -> NDArray[np.float64]:
    """Return (n, 4) rectangles around both lungs, in fractions of the image.

    An image that is no frontal chest gets the whole image, since its lungs may be anywhere.
    """
    chests = np.clip(compute_lung_extent(lungs) + CHEST_MARGINS, 0, 1)
    return np.where(get_chest_flags(lungs)[:, None], chests, [0.0, 0.0, 1.0, 1.0])


def measure_lung_maps(maps: Tensor, chest_logits: Tensor) -> LungGeometry:
    """Return the `LUNG_COLUMNS` for the two outputs of `run_network`."""
    weights = np.clip((maps - PROBABILITY_FLOOR) / (1 - 2 * PROBABILITY_FLOOR), 1e-7, 1)
    x_ranges, y_ranges = _find_ranges(weights.sum(axis=2)), _find_ranges(weights.sum(axis=3))
    areas = weights.mean(axis=(2, 3))

    band_edges = np.linspace(y_ranges[..., 0], y_ranges[..., 1], BAND_COUNT + 1, axis=-1)[..., None]
    row_overlaps = np.minimum(band_edges[:, :, 1:], _EDGES[1:]) - np.maximum(
        band_edges[:, :, :-1], _EDGES[:-1]
    )
    bands = _find_ranges(row_overlaps.clip(min=1e-9).astype(np.float32) @ weights)

    is_chest = (
        (chest_logits > MIN_CHEST_LOGIT)
        & (areas.min(axis=1) >= MIN_LUNG_AREA)
        & (x_ranges[:, 0] < x_ranges[:, 1]).all(axis=1)
    )
    rectangles = np.stack([x_ranges, y_ranges], axis=-1).reshape(-1, 2, 4)
    sides = np.dstack([rectangles, areas, bands.reshape(len(maps), 2, -1)])
    return np.column_stack([is_chest, sides.reshape(len(maps), -1)]).astype(np.float32)


def _run_batches(pixels: Pixels) -> Iterator[tuple[Tensor, Tensor]]:
    for start in range(0, len(pixels), BATCH_SIZE):
        batch = np.stack([resize_image(i, INPUT_SIDE) for i in pixels[start : start + BATCH_SIZE]])
        if batch.ndim == 4:
            batch = np.rint(batch.mean(axis=3)).astype(np.uint8)
        yield run_network(batch, load_weights())


def _find_ranges(profiles: Tensor) -> NDArray[np.float64]:
    """Return (..., 2): the TAIL_SHARE and 1 - TAIL_SHARE quantiles along the last axis."""
    totals = profiles.cumsum(axis=-1, dtype=np.float64)[..., None, :]
    targets = totals[..., -1:] * np.array([[TAIL_SHARE], [1 - TAIL_SHARE]])
    # Each pixel contributes the part of its width that lies before the quantile.
    covered = np.clip((targets - totals) / profiles[..., None, :] + 1, 0, 1)
    return np.asarray(covered.mean(axis=-1))
