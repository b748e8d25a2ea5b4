"""Annotated boxes, and their conversion to the pixels of an image file."""

import math
from collections.abc import Iterable
from typing import NamedTuple

type Corners = tuple[float, float, float, float]
type PixelCorners = tuple[int, int, int, int]
type Size = tuple[float, float]

MAX_COORDINATE = 1e6
EDGE_TOLERANCE = 0.01
"""The share of an image's side, and at least 1 px, by which a box may cross its edge."""


class Box(NamedTuple):
    """A rectangle with exclusive ends, as annotated."""

    corners: Corners
    source_location: str
    frame: Size | None = None
    """The image width and height that `corners` refer to. None is the size of the file."""
    dataset_extent: Size | None = None
    """The largest x and y of all boxes of the data set, if those are enough to test `frame`."""

    @property
    def pixel_corners(self) -> PixelCorners:
        return _round_outward(self.corners)


def _round_outward(corners: Iterable[float]) -> PixelCorners:
    x0, y0, x1, y1 = (round(value, 6) for value in corners)  # removes the float error of x + width
    return math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)


def resolve_boxes(boxes: Iterable[Box], width: int, height: int) -> list[PixelCorners]:
    """Scale boxes to a `width` x `height` file, round them outward and clip them.

    Returns:
        (x0, y0, x1, y1) for each box, with exclusive ends.
    """
    resolved = []
    sides = (width, height) * 2
    for box in boxes:
        frame_sides = (box.frame or (width, height)) * 2
        resolved.append(
            _round_outward(
                min(max(value * side / frame_side, 0), side)
                for value, side, frame_side in zip(box.corners, sides, frame_sides, strict=True)
            )
        )
    return resolved


def find_box_faults(boxes: Iterable[Box], file_name: str, width: int, height: int) -> list[str]:
    """Return an error message for each box that does not fit a `width` x `height` file."""
    faults = ((box, _describe_fault(box, file_name, width, height)) for box in boxes)
    return [f"{box.source_location}: {fault}" for box, fault in faults if fault]


def _describe_fault(box: Box, file_name: str, width: int, height: int) -> str | None:
    if width != height and box.frame == (height, width):
        return (
            f"the image is declared as {height} x {width}, but {file_name} is {width} x {height}. "
            "The boxes may refer to a rotated copy: correct the size or the file."
        )
    frame_width, frame_height = box.frame or (width, height)
    max_x, max_y = box.dataset_extent or (math.inf, math.inf)
    if max_x <= width <= frame_width / 1.5 and max_y <= height <= frame_height / 1.5:
        return (
            f"the image is declared as {frame_width:g} x {frame_height:g}, but {file_name} is "
            f"{width} x {height}, and every box of the data set fits the smaller size. If the "
            "boxes "
            "are already in the file's pixels, remove the declared sizes."
        )
    x0, y0, x1, y1 = (round(value, 6) for value in box.corners)
    for axis, start, end, side in (("x", x0, x1, frame_width), ("y", y0, y1, frame_height)):
        tolerance = max(1, EDGE_TOLERANCE * side)
        if -tolerance <= start < side and 0 < end <= side + tolerance:
            continue
        edge = f"ends at {axis}={end:g}" if end > side else f"starts at {axis}={start:g}"
        if box.frame:
            return (
                f"box {edge}, but the image is declared as {frame_width:g} x {frame_height:g}, "
                f"and {file_name} is {width} x {height}. Correct the box or the declared size."
            )
        return (
            f"box {edge}, but {file_name} is {side} {'wide' if axis == 'x' else 'high'} "
            f"({width} x {height}). Give boxes in the file's pixels, or add image_width and "
            "image_height columns with the size that they refer to."
        )
    return None


def merge_overlapping(boxes: Iterable[Box]) -> list[Box]:
    """Replace each set of overlapping boxes of one image by its bounding box."""
    merged: list[Box] = []
    for box in boxes:
        while other := next((other for other in merged if _has_overlap(box, other)), None):
            merged.remove(other)
            x0, y0, x1, y1 = zip(box.corners, other.corners, strict=True)
            box = box._replace(corners=(min(x0), min(y0), max(x1), max(y1)))
        merged.append(box)
    return merged


def _has_overlap(first: Box, second: Box) -> bool:
    a, b = first.pixel_corners, second.pixel_corners
    return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]
