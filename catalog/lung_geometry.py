"""The columns of the `lungs` table: where the segmenter found each image's lungs.

Positions are fractions of the image. `right` and `left` are the patient's sides, so the right lung
is on the left of the image.
"""

import numpy as np
from numpy.typing import NDArray

type LungGeometry = NDArray[np.float32]
"""(n, len(LUNG_COLUMNS))."""

SIDES = ("right", "left")
BAND_COUNT = 4
"""Each lung's outline is sampled in this many horizontal bands of equal height."""

_LUNG_FIELDS = (
    *("x0", "y0", "x1", "y1", "area"),
    *(f"band{band}_{edge}" for band in range(BAND_COUNT) for edge in ("x0", "x1")),
)
LUNG_COLUMNS = ("is_chest", *(f"{side}_{name}" for side in SIDES for name in _LUNG_FIELDS))


def get_chest_flags(lungs: LungGeometry) -> NDArray[np.bool_]:
    """Return whether each image is an upright frontal chest. If not, its row has no meaning."""
    return lungs[:, 0] > 0


def get_lung_rectangles(lungs: LungGeometry) -> NDArray[np.float64]:
    """Return (n, 2, 4): x0, y0, x1, y1 around each lung."""
    return _split_sides(lungs)[..., :4]


def compute_lung_extent(lungs: LungGeometry) -> NDArray[np.float64]:
    """Return (n, 4): x0, y0, x1, y1 around both lungs."""
    rectangles = get_lung_rectangles(lungs)
    return np.hstack([rectangles[..., :2].min(axis=1), rectangles[..., 2:].max(axis=1)])


def get_lung_areas(lungs: LungGeometry) -> NDArray[np.float64]:
    """Return (n, 2): each lung's share of the image."""
    return _split_sides(lungs)[..., 4]


def get_lung_bands(lungs: LungGeometry) -> NDArray[np.float64]:
    """Return (n, 2, BAND_COUNT, 2): each lung's x0 and x1 in each band, from the top."""
    return _split_sides(lungs)[..., 5:].reshape(-1, 2, BAND_COUNT, 2)


def _split_sides(lungs: LungGeometry) -> NDArray[np.float64]:
    return lungs[:, 1:].reshape(-1, 2, len(_LUNG_FIELDS)).astype(np.float64)


def assign_sides(lungs: LungGeometry, boxes: NDArray[np.float64]) -> NDArray[np.int64]:
    """Return the index in `SIDES` of the lung nearest to each of (n, 4) boxes, one for each row."""
    rectangles = get_lung_rectangles(lungs)
    midlines = rectangles[:, :, ::2].mean(axis=(1, 2))
    return np.asarray(boxes[:, ::2].mean(axis=1) > midlines, np.int64)


def _interpolate_bands(
    lungs: LungGeometry, sides: NDArray[np.int64], y_ranges: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Return (n, 2): the x0 and x1 of the lung `sides` at the level of a box.

    `y_ranges` is (n, 2): the box's top and bottom, in fractions of that lung's height.
    """
    bands = get_lung_bands(lungs)[np.arange(len(lungs)), sides]
    levels = np.linspace(y_ranges[:, 0], y_ranges[:, 1], 5, axis=1)[:, 1:] * BAND_COUNT - 0.5
    distances = np.abs(levels.clip(0, BAND_COUNT - 1)[..., None] - np.arange(BAND_COUNT))
    return np.asarray(np.einsum("nb,nbe->ne", (1 - distances).clip(min=0).mean(axis=1), bands))


def to_lung_coordinates(
    lungs: LungGeometry, sides: NDArray[np.int64], boxes: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Express (n, 4) boxes in the lung `sides`: y in its height, x in its width at that level."""
    vertical = get_lung_rectangles(lungs)[np.arange(len(lungs)), sides, 1::2]
    y_ranges = (boxes[:, 1::2] - vertical[:, :1]) / np.diff(vertical)
    horizontal = _interpolate_bands(lungs, sides, y_ranges)
    x_ranges = (boxes[:, ::2] - horizontal[:, :1]) / np.diff(horizontal)
    return np.dstack([x_ranges, y_ranges]).reshape(-1, 4)


def from_lung_coordinates(
    lungs: LungGeometry, sides: NDArray[np.int64], coordinates: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Invert `to_lung_coordinates`."""
    vertical = get_lung_rectangles(lungs)[np.arange(len(lungs)), sides, 1::2]
    horizontal = _interpolate_bands(lungs, sides, coordinates[:, 1::2])
    x_ranges = horizontal[:, :1] + coordinates[:, ::2] * np.diff(horizontal)
    y_ranges = vertical[:, :1] + coordinates[:, 1::2] * np.diff(vertical)
    return np.dstack([x_ranges, y_ranges]).reshape(-1, 4)
