"""Rectangles, as (n, 4) integer arrays of x0, y0, x1, y1 with the ends excluded.

`source_sizes` is always (n, 2): the width and height of each rectangle's source image.
"""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    import pandas as pd

type Integers = NDArray[np.int64]

CORNER_COLUMNS = ["x0", "y0", "x1", "y1"]


def get_corners(table: "pd.DataFrame") -> Integers:
    """Return the rectangles of a table that has the corner columns."""
    return table[CORNER_COLUMNS].to_numpy(np.int64)


def assign_corners(table: "pd.DataFrame", rectangles: Integers) -> "pd.DataFrame":
    """Return `table` with its corner columns set to `rectangles`."""
    return table.assign(**dict(zip(CORNER_COLUMNS, rectangles.T, strict=True)))


def clip_rectangles(rectangles: NDArray[Any], source_sizes: Integers) -> Integers:
    return np.asarray(np.clip(rectangles, 0, np.tile(source_sizes, 2)).astype(np.int64))


def scale_outward(fractions: NDArray[Any], source_sizes: Integers) -> Integers:
    """Convert rectangles in fractions of the image to source pixels, rounding outward."""
    pixels = np.round(fractions * np.tile(source_sizes, 2), 6)
    return clip_rectangles(
        np.hstack([np.floor(pixels[:, :2]), np.ceil(pixels[:, 2:])]), source_sizes
    )


def compute_centred_squares(area_percent: float, source_sizes: Integers) -> Integers:
    """Return squares of `area_percent`, scaled with each axis. On 1,024 px, 70 gives [84, 940)."""
    margins = np.rint(source_sizes * (1 - np.sqrt(area_percent / 100)) / 2).astype(np.int64)
    return np.hstack([margins, source_sizes - margins])


def centre_squares_on(
    rectangles: Integers, area_percent: float, source_sizes: Integers
) -> Integers:
    """Centre such a square on each rectangle. It is clipped to the image, and not shifted."""
    squares = compute_centred_squares(area_percent, source_sizes)
    sides = squares[:, 2:] - squares[:, :2]
    starts = (rectangles[:, :2] + rectangles[:, 2:] - sides) // 2
    return clip_rectangles(np.hstack([starts, starts + sides]), source_sizes)


def is_inside(inner: Integers, outer: Integers) -> NDArray[np.bool_]:
    """Return whether each `inner` rectangle lies wholly inside its `outer` rectangle."""
    inside = (outer[:, :2] <= inner[:, :2]) & (inner[:, 2:] <= outer[:, 2:])
    return np.asarray(inside.all(axis=1))


def to_stored(rectangles: Integers, source_sizes: Integers, size: int) -> Integers:
    """Return every stored pixel that the resize filter computes from a pixel in the rectangle.

    The filter is a triangle with a radius of max(scale, 1) source pixels. Lengths are multiplied
    by 2 * size, which makes them integers and the result exact.
    """
    radii = 2 * np.maximum(source_sizes, size)
    first_centres = (2 * rectangles[:, :2] + 1) * size
    last_centres = (2 * rectangles[:, 2:] - 1) * size
    starts = (first_centres - radii - source_sizes) // (2 * source_sizes) + 1
    stops = -((source_sizes - last_centres - radii) // (2 * source_sizes))
    return np.clip(np.hstack([starts, stops]), 0, size)


def compute_filter_supports(source_length: int, size: int) -> tuple[Integers, Integers]:
    """Invert `to_stored` on one axis: the source pixels [start, stop) behind each stored pixel."""
    source_pixels = np.arange(source_length)[:, None] + np.array([0, 0, 1, 1])
    stored = to_stored(source_pixels, np.full((1, 2), source_length), size)
    indices = np.arange(size)
    return stored[:, 2].searchsorted(indices, "right"), stored[:, 0].searchsorted(indices, "right")


def compute_complements(rectangles: Integers, source_sizes: Integers) -> Integers:
    """Return (n, 4, 4): the top, bottom, left and right strips around each rectangle."""
    (x0, y0, x1, y1), (width, height) = rectangles.T, source_sizes.T
    zero = np.zeros_like(x0)
    strips = (
        (zero, zero, width, y0),
        (zero, y1, width, height),
        (zero, y0, x0, y1),
        (x1, y0, width, y1),
    )
    return np.moveaxis(np.array(strips), 2, 0)


def compute_footprints(rectangles: Integers, source_sizes: Integers, size: int) -> Integers:
    """Return the stored pixels that each source rectangle overlaps."""
    starts = rectangles[:, :2] * size // source_sizes
    return np.hstack([starts, -(-rectangles[:, 2:] * size // source_sizes)])


def compute_areas(rectangles: Integers) -> Integers:
    return np.asarray((rectangles[:, 2:] - rectangles[:, :2]).prod(axis=1))
