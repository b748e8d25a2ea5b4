"""Reduces box annotations, of any layout, to one label and one set of boxes for each image."""

from collections import defaultdict
from typing import NamedTuple

from catalog.errors import PneumoError
from pneumoprep.inputs.boxes import Box, PixelCorners, merge_overlapping
from pneumoprep.inputs.faults import raise_faults
from pneumoprep.inputs.labels import POSITIVE, ImageLabel, classify_negative, select_target_class
from pneumoprep.inputs.values import NEGATIVE_CLASSES, has_class

_MIN_BOXES_FOR_EXTENT = 10


class Annotation(NamedTuple):
    """One row of a box table, or one COCO annotation."""

    source_location: str
    key: str
    label: bool | None
    """None if the file has no label column, so that the class or the box decides."""
    class_name: str
    reader: str
    box: Box | None


def reduce_annotations(
    annotations: list[Annotation], target_class: str | None
) -> dict[str, ImageLabel]:
    """Label each image: it is positive if any reader drew a box of the target class on it.

    Args:
        annotations: The rows of the label file.
        target_class: `--class`. It may be None if all boxes have one class.

    Raises:
        PneumoError: The class is unknown or ambiguous, or rows are invalid or contradictory.
    """
    target = _select_target(annotations, target_class)
    rows_by_key = defaultdict(list)
    for annotation in annotations:
        rows_by_key[annotation.key].append(annotation)
    labels, faults = {}, []
    for key, rows in rows_by_key.items():
        try:
            labels[key] = _label_image(rows, target)
        except PneumoError as fault:
            faults.append(str(fault))
    raise_faults(faults)
    boxes = [box for label in labels.values() for box in label.boxes]
    if boxes and max(max(box.corners) for box in boxes) <= 2:
        raise PneumoError(
            f"{boxes[0].source_location}: every coordinate is at most 2, so the boxes look like "
            "fractions of the image, and x and y could be the centre or a corner. Give x_min, "
            "y_min, x_max and y_max, or boxes in pixels."
        )
    if len({box.corners for box in boxes}) < _MIN_BOXES_FOR_EXTENT:
        return labels
    extent = max(box.corners[2] for box in boxes), max(box.corners[3] for box in boxes)
    return {
        key: label._replace(boxes=tuple(box._replace(dataset_extent=extent) for box in label.boxes))
        for key, label in labels.items()
    }


def _select_target(annotations: list[Annotation], target_class: str | None) -> str | None:
    """Return the case-folded class of positives, or None if labels or boxes alone decide."""
    boxed = {a.class_name.casefold() for a in annotations if a.class_name and a.box}
    boxed -= NEGATIVE_CLASSES
    if target_class is not None or len(boxed) > 1:
        return select_target_class({a.class_name for a in annotations}, target_class)
    return boxed.pop() if boxed and annotations[0].label is None else None


def _label_image(rows: list[Annotation], target: str | None) -> ImageLabel:
    boxes: dict[PixelCorners, Box] = {}
    negative_rows, class_names = [], []
    for row in rows:
        if target is None:
            is_positive = row.box is not None if row.label is None else row.label
            class_names.append(row.class_name)
        elif row.box and not row.class_name:
            raise PneumoError(f"{row.source_location}: the box has no class. Name its class.")
        elif has_class(row.class_name, target):
            is_positive = row.label is not False
        else:
            class_names.append(row.class_name)
            continue
        if is_positive:
            box = _require_box(row)
            boxes.setdefault(box.pixel_corners, box)
        elif row.box:
            raise PneumoError(
                f"{row.source_location}: a negative has a box. Remove it, or correct the label."
            )
        else:
            negative_rows.append(row)
    if not boxes:
        return ImageLabel(False, classify_negative(class_names))
    has_several_readers = len({row.reader.casefold() for row in rows}) > 1
    if negative_rows and not has_several_readers:
        raise PneumoError(
            f"{negative_rows[0].source_location}: {rows[0].key} is negative here and positive on "
            "another line. Remove the wrong one."
        )
    merged = merge_overlapping(boxes.values()) if has_several_readers else boxes.values()
    return ImageLabel(True, POSITIVE, tuple(sorted(merged, key=lambda box: box.pixel_corners)))


def _require_box(row: Annotation) -> Box:
    if row.box is None:
        raise PneumoError(
            f"{row.source_location}: a positive has no box. Add its box, or remove the row. "
            "To use labels alone, remove the box columns."
        )
    x0, y0, x1, y1 = (round(value, 6) for value in row.box.corners)
    if x1 <= x0 or y1 <= y0:
        raise PneumoError(
            f"{row.source_location}: the box from ({x0:g}, {y0:g}) to ({x1:g}, {y1:g}) has no "
            "area. Correct it, and check that corners and sizes are not swapped."
        )
    return row.box
