"""From a region of interest at any resolution to flags on the stored pixels."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from catalog.geometry import Integers, compute_filter_supports
from catalog.regions import RoiFlag
from catalog.storage.image_array import Pixels
from pneumoprep.pixels.resize import resize_image

type Mask = NDArray[np.bool_]

LUNG_MASK_SIDE = 128
MAX_SPECK_SHARE = 0.005
"""Detected components up to this share of the image are not lung."""


def threshold_lung_map(probabilities: NDArray[np.float32]) -> Mask:
    """Return the lungs in one of the segmenter's maps, upsampled for a smooth outline."""
    from skimage.morphology import remove_small_objects

    levels = np.rint(255 * probabilities).astype(np.uint8)
    mask = resize_image(levels, LUNG_MASK_SIDE) > 127
    return np.asarray(remove_small_objects(mask, max_size=int(MAX_SPECK_SHARE * mask.size)))


def dilate_mask(mask: Mask, percent: float) -> Mask:
    """Grow a mask by `percent` of each side of the image."""
    if not percent:
        return mask
    from skimage.morphology import isotropic_dilation

    return np.asarray(isotropic_dilation(mask, percent, spacing=[100 / n for n in mask.shape]))


def compute_roi_flags(mask: Mask, width: int, height: int, size: int) -> Pixels:
    """Return the (size, size) `RoiFlag` values of a mask stretched over a `width` x `height` image.

    A flag is set if the resize filter reads any source pixel that overlaps that side of the mask.
    """
    counts: NDArray[np.integer] = mask.view(np.uint8)
    window_lengths = []
    for source_length in (height, width):
        starts, stops = _map_filter_supports(source_length, len(counts), size)
        totals = np.zeros((len(counts) + 1, counts.shape[1]), np.int32)
        np.cumsum(counts, axis=0, dtype=np.int32, out=totals[1:])
        counts = (totals[stops] - totals[starts]).T
        window_lengths.append(stops - starts)
    is_inside, is_outside = counts > 0, counts < np.outer(*window_lengths)
    flags = is_inside * RoiFlag.INSIDE.value + is_outside * RoiFlag.OUTSIDE.value
    return np.ascontiguousarray(flags, np.uint8)


@lru_cache(maxsize=256)
def _map_filter_supports(
    source_length: int, mask_length: int, size: int
) -> tuple[Integers, Integers]:
    starts, stops = compute_filter_supports(source_length, size)
    return starts * mask_length // source_length, -(-stops * mask_length // source_length)
