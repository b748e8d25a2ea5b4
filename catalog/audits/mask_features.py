"""What the mask leakage tests show to their classifier: one row of numbers for each image."""

import numpy as np

from catalog import lung_geometry
from catalog.audits.mask_classifier import Floats
from catalog.geometry import Integers
from catalog.lung_geometry import LungGeometry
from catalog.regions import Rectangles


def describe_rectangles(masks: Rectangles, image_count: int) -> Floats:
    """Return the count, total area and extent of each image's rectangles, and the outer two."""
    rows, corners, firsts, lasts = _sort_rectangles(masks)
    each = _describe_boxes(corners)
    extents = np.hstack(
        [np.minimum.reduceat(corners[:, :2], firsts), np.maximum.reduceat(corners[:, 2:], firsts)]
    )
    areas = (corners[:, 2:] - corners[:, :2]).prod(axis=1)
    columns = np.column_stack(
        [
            lasts - firsts + 1,
            np.sqrt(np.add.reduceat(areas, firsts)),
            _describe_boxes(extents),
            *_select_outer(each, firsts, lasts),
        ]
    )
    return _scatter_rows(columns, rows[firsts], image_count)


def describe_placement(masks: Rectangles, lungs: LungGeometry, size: int) -> Floats:
    """Return the position of the outer two rectangles relative to the lungs, and the lungs.

    Args:
        masks: Rectangles in stored pixels.
        lungs: The geometry of every image.
        size: The side of a stored image.
    """
    rows, corners, firsts, lasts = _sort_rectangles(masks)
    boxes, box_lungs = corners / size, lungs[rows]
    sides = lung_geometry.assign_sides(box_lungs, boxes)
    rectangles = lung_geometry.get_lung_rectangles(box_lungs)
    chests = lung_geometry.compute_lung_extent(box_lungs)
    in_outline = _describe_boxes(lung_geometry.to_lung_coordinates(box_lungs, sides, boxes))
    in_lung = _describe_boxes(_to_relative(boxes, rectangles[np.arange(len(rows)), sides]))
    others = np.column_stack([in_lung[:, ::2], _describe_boxes(_to_relative(boxes, chests)), sides])
    columns = np.hstack([*_select_outer(in_outline, firsts, lasts), others[firsts], others[lasts]])
    return np.hstack([_scatter_rows(columns, rows[firsts], len(lungs)), describe_lungs(lungs)])


def describe_lungs(lungs: LungGeometry) -> Floats:
    """Return the position, size and area of each lung and of both together."""
    rectangles = lung_geometry.get_lung_rectangles(lungs)
    boxes = lung_geometry.compute_lung_extent(lungs), rectangles[:, 0], rectangles[:, 1]
    areas = lung_geometry.get_lung_areas(lungs)
    return np.hstack([*map(_describe_boxes, boxes), areas, np.diff(areas)])


def _sort_rectangles(masks: Rectangles) -> tuple[Integers, Floats, Integers, Integers]:
    """Return rows and corners, sorted by image and x0, and each image's first and last index."""
    order = np.lexsort((*masks.corners.T[::-1], masks.row_indices))
    rows = masks.row_indices[order]
    _, firsts, counts = np.unique(rows, return_index=True, return_counts=True)
    return rows, masks.corners[order].astype(np.float64), firsts, firsts + counts - 1


def _describe_boxes(corners: Floats) -> Floats:
    """Return the corners, sides and centre, with x and y alternating."""
    starts, stops = corners[:, :2], corners[:, 2:]
    return np.hstack([corners, stops - starts, (starts + stops) / 2])


def _select_outer(values: Floats, firsts: Integers, lasts: Integers) -> list[Floats]:
    """The difference matters: annotated pairs are level with each other."""
    return [values[firsts], values[lasts], values[lasts] - values[firsts]]


def _to_relative(boxes: Floats, frames: Floats) -> Floats:
    return np.asarray(
        (boxes - np.tile(frames[:, :2], 2)) / np.tile(frames[:, 2:] - frames[:, :2], 2)
    )


def _scatter_rows(values: Floats, rows: Integers, image_count: int) -> Floats:
    features = np.zeros((image_count, values.shape[1]))
    features[rows] = values
    return features
