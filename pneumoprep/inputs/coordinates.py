"""Parses the box columns of a table."""

import math
import re

from catalog.errors import PneumoError
from pneumoprep.inputs.boxes import MAX_COORDINATE, Box, Size
from pneumoprep.inputs.roles import BOX_ROLES
from pneumoprep.inputs.table import Table
from pneumoprep.inputs.values import MAYBE_THOUSANDS, is_blank, normalize_number

FRAME_ROLES = ("image_width", "image_height")

_PLACEHOLDERS = {(0, 0, 0, 0), (0, 0, 1, 1), (-1, -1, -1, -1)}
"""What detection frameworks write for an image with no box."""
_FRACTION_SCALE = 10_000
"""The side of the frame that fractional coordinates are converted to, before any rounding."""


def has_box_columns(table: Table) -> bool:
    """Return whether `table` describes boxes. Width and height alone are the image's size."""
    roles = table.roles.keys() & BOX_ROLES
    return (
        len(roles) > 2
        or roles >= {"x_min", "y_min"}
        or any(table.roles[role].is_user_named for role in roles)
    )


def parse_boxes(table: Table) -> list[Box | None]:
    """Return each row's box, or None where its cells are blank or a placeholder."""
    has_corners = table.roles.keys() >= {"x_max", "y_max"}
    roles = ("x_min", "y_min", *(("x_max", "y_max") if has_corners else ("width", "height")))
    if missing := [role for role in roles if role not in table.roles]:
        raise PneumoError(
            f"{table.file} has no column for {', '.join(missing)}; its header is "
            f"{table.format_header()}. With --columns ROLE=NAME, name x_min and y_min, and "
            "either x_max and y_max or width and height."
        )
    boxes: list[Box | None] = []
    for row, cells in enumerate(zip(*_parse_numbers(table, roles), strict=True)):
        values = tuple(value for value in cells if value is not None)
        if not values or values in _PLACEHOLDERS:
            boxes.append(None)
        elif len(values) == 4:
            x, y, third, fourth = values
            corners = (x, y, third, fourth) if has_corners else (x, y, x + third, y + fourth)
            boxes.append(Box(corners, table.format_location(row)))
        else:
            raise PneumoError(
                f"{table.format_location(row)}: the box has {len(values)} of its 4 numbers. "
                "Give all four, or none for an image with no box."
            )
    _reject_rotation(table, boxes)
    if has_corners and all(max(box.corners) <= 1 + 1e-3 for box in boxes if box):
        return [box and _scale_fractions(box) for box in boxes]
    frames = _parse_frames(table, boxes, has_corners)
    return [box and box._replace(frame=frame) for box, frame in zip(boxes, frames, strict=True)]


def _scale_fractions(box: Box) -> Box:
    x0, y0, x1, y1 = (value * _FRACTION_SCALE for value in box.corners)
    return Box((x0, y0, x1, y1), box.source_location, (_FRACTION_SCALE, _FRACTION_SCALE))


def _parse_frames(table: Table, boxes: list[Box | None], has_corners: bool) -> list[Size | None]:
    """Return the image size that each row declares.

    Beside corners, `width` and `height` are the size of the image unless they equal the box's.
    """
    if table.roles.keys() >= {*FRAME_ROLES}:
        return _parse_sizes(table, FRAME_ROLES)
    if has_corners and table.roles.keys() >= {"width", "height"}:
        sizes = _parse_sizes(table, ("width", "height"))
        if not all(_is_box_size(box, size) for box, size in zip(boxes, sizes, strict=True) if box):
            return sizes
    return [None] * len(boxes)


def _is_box_size(box: Box, size: Size | None) -> bool:
    x0, y0, x1, y1 = box.corners
    return size is None or (abs(x1 - x0 - size[0]) <= 2 and abs(y1 - y0 - size[1]) <= 2)


def _parse_sizes(table: Table, roles: tuple[str, str]) -> list[Size | None]:
    return [
        (width, height) if width and height and min(width, height) > 0 else None
        for width, height in zip(*_parse_numbers(table, roles), strict=True)
    ]


def _reject_rotation(table: Table, boxes: list[Box | None]) -> None:
    """Refuse rotated boxes: tools rotate about different pivots, and a table does not say which."""
    if not (column := table.find_column("rotation", "angle")):
        return
    rotated = [
        (box, cell)
        for box, cell in zip(boxes, column.cells, strict=True)
        if not is_blank(cell) and cell.strip("-0.,")
    ]
    # A column with values on rows that have no box describes the image.
    if rotated and all(box for box, _ in rotated) and (first_box := rotated[0][0]):
        raise PneumoError(
            f"{first_box.source_location}: the box has {column.name} {rotated[0][1]}, and the "
            "table does not define its pivot. Give axis-aligned boxes, or export COCO JSON."
        )


def _parse_numbers(table: Table, roles: tuple[str, ...]) -> list[list[float | None]]:
    """Parse columns of pixel coordinates, with None for a blank cell."""
    decimal_marks = {
        match[1]
        for role in BOX_ROLES
        for text in table.get_cells(role)
        if (match := re.fullmatch(r"-?\d*([.,])\d+", text)) and not MAYBE_THOUSANDS.fullmatch(text)
    }

    def parse_number(text: str, role: str, row: int) -> float | None:
        if is_blank(text):
            return None
        if MAYBE_THOUSANDS.fullmatch(text) and text[-4] not in decimal_marks:
            raise PneumoError(
                f"{table.format_location(row)}: {role} is {text}, where {text[-4]!r} could mark "
                "decimals or thousands. Save the table without thousands separators."
            )
        try:
            value = float(normalize_number(text).replace(",", "."))
        except ValueError:
            value = math.nan
        if not abs(value) < MAX_COORDINATE:
            raise PneumoError(
                f"{table.format_location(row)}: {role} is {text!r}. Expected a number of pixels."
            )
        return value

    return [
        [parse_number(text, role, row) for row, text in enumerate(table.get_cells(role))]
        for role in roles
    ]
