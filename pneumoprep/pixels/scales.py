"""The scale of 16-bit images whose headers do not give the range in use.

Images of one real bit depth share one scale, so an image's content never sets its own contrast.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from pneumoprep.pixels.codecs import StoredValues
from pneumoprep.pixels.greyscale import Greyscale, Range
from pneumoprep.pixels.records import ValueRange

BORDER_SHARE = 0.02
"""Of each side. It is narrower than what `fixed-90` leaves visible."""
MIN_MISSING_BITS = 4
"""An image with this many bits fewer than the shared scale would keep 16 grey levels or fewer."""


@dataclass(frozen=True)
class GreyScales:
    """The stored values that map to black and white in the images that need a scale."""

    shared: Range | None = None
    by_image: Mapping[str, Range] = field(default_factory=dict)
    """By image id, for the images whose bit depth differs from that of the majority."""

    def get_scale(self, image_id: str) -> Range | None:
        return self.by_image.get(image_id, self.shared)


def sample_values(
    stored: StoredValues, greyscale: Greyscale, boxes: Iterable[Sequence[int]]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Sample a grid outside the boxes and the padding. Return all values, and the border's."""
    step = max(1, max(stored.shape[:2]) // 256)
    values = greyscale.unpack_values(stored[::step, ::step])
    is_used = ~greyscale.find_padding(values)
    for box in boxes:
        x0, y0, x1, y1 = (math.ceil(coordinate / step) for coordinate in box)
        is_used[y0:y1, x0:x1] = False
    is_border = is_used.copy()
    rows, columns = (max(1, int(BORDER_SHARE * side)) for side in values.shape[:2])
    is_border[rows:-rows, columns:-columns] = False
    return values[is_used], values[is_border]


def measure_range(values: NDArray[np.int64], border_values: NDArray[np.int64]) -> ValueRange:
    """The percentiles leave out burnt-in labels and lead markers."""
    low, high = np.percentile(values, [1, 99]) if values.size else (0, 0)
    is_border_flat = not border_values.size or not np.ptp(border_values)
    border_high = None if is_border_flat else int(np.percentile(border_values, 99))
    return ValueRange(int(low), int(high), border_high)


def compute_covering_scale(value_range: ValueRange) -> Range:
    """Return the narrowest range of whole bits, 8 or more, that holds `value_range`."""
    bottom = -(2 ** (-value_range.low - 1).bit_length()) if value_range.low < 0 else 0
    return bottom, 2 ** max(8, max(0, value_range.high).bit_length()) - 1


def choose_scales(ranges: Mapping[str, ValueRange]) -> GreyScales:
    """Choose the majority's scale, and further scales for images of clearly different depth.

    Args:
        ranges: By image id, for every image that needs a scale.
    """
    if not ranges:
        return GreyScales()
    scales = {image_id: compute_covering_scale(ranges[image_id]) for image_id in ranges}
    depths = {image_id: (top - bottom).bit_length() for image_id, (bottom, top) in scales.items()}
    # Exposure spreads one device's images over adjacent depths. A bit is added only if
    # `min_count` images need it: 1% and at least two, or one in a set of four or fewer.
    min_count = min(max(2, math.ceil(len(ranges) / 100)), math.ceil(len(ranges) / 4))
    min_depth, max_depth = _find_majority_depths(depths.values(), min_count)
    members = [scales[i] for i in scales if min_depth <= depths[i] <= max_depth + 1]
    rank = min(min_count, len(members))
    bottoms, tops = (sorted(ends) for ends in zip(*members, strict=True))
    shared = bottoms[rank - 1], tops[-rank]

    # A deeper image must be so at its border too: pixels that a mask can hide must not be able
    # to change the contrast of those that it leaves visible.
    deeper = {
        image_id: value_range
        for image_id, value_range in ranges.items()
        if depths[image_id] > max_depth + 1
        and (value_range.border_high is None or value_range.border_high > shared[1])
    }
    shallower = {
        image_id: value_range
        for image_id, value_range in ranges.items()
        if depths[image_id] < min_depth and value_range.low < value_range.high
    }
    by_image: dict[str, Range] = {}
    for group in (deeper, shallower):
        group_scales = choose_scales(group)
        by_image |= {image_id: group_scales.get_scale(image_id) or shared for image_id in group}
    return GreyScales(shared, by_image)


def _find_majority_depths(depths: Iterable[int], min_count: int) -> tuple[int, int]:
    """The lowest and highest depth that share the scale of the median image."""
    ordered = sorted(depths)
    counts, median = Counter(ordered), ordered[len(ordered) // 2]
    max_depth = median
    while counts[max_depth + 1] >= min_count:
        max_depth += 1
    min_depth = min(median, max_depth - MIN_MISSING_BITS + 1)
    while counts[min_depth] and counts[min_depth - 1]:
        min_depth -= 1
    return min_depth, max_depth
