"""Identifies and parses the label and class columns of a table."""

from collections.abc import Iterable

from catalog.errors import PneumoError
from pneumoprep.inputs.labels import ImageLabel
from pneumoprep.inputs.table import Column, Table
from pneumoprep.inputs.values import is_blank, is_uncertain, parse_boolean

_FALLBACK_CLASS_NAMES = ("finding_labels", "findings", "labels", "dx", "diagnosis")


def is_binary_column(column: Column) -> bool:
    """Return whether every cell is 1, 0, -1 (uncertain) or blank."""
    return all(
        is_blank(cell) or is_uncertain(cell) or parse_boolean(cell) is not None
        for cell in set(column.cells)
    )


def assign_class_role(table: Table, target_class: str | None, *, has_boxes: bool) -> Table:
    """Find the class column of a table that has none under a recognised name.

    A label column qualifies if it holds names, or the value `target_class`. A column such as `dx`
    qualifies if `target_class` is given, or if neither boxes nor a label column define the label.
    """
    if "class" in table.roles:
        return table
    if label_column := table.roles.get("label"):
        values = {cell.casefold() for cell in set(label_column.cells) if not is_blank(cell)}
        has_only_names = all(parse_boolean(v) is None and not is_uncertain(v) for v in values)
        if (values and has_only_names) or (target_class or "").strip().casefold() in values:
            return table.assign_role(label_column, "class")
    is_needed = target_class is not None or not (has_boxes or label_column)
    fallback = table.find_column(*_FALLBACK_CLASS_NAMES)
    return table.assign_role(fallback, "class") if fallback and is_needed else table


def parse_label_cell(table: Table, row: int) -> bool:
    """Parse a cell of the label column, which must be 0 or 1."""
    text = table.roles["label"].cells[row]
    if (label := parse_boolean(text)) is None:
        remedy = "" if is_blank(text) else " For a column of classes, give --class."
        raise PneumoError(
            f"{table.format_location(row)}: the label is {text!r}. Expected 0 or 1.{remedy}"
        )
    return label


def index_labels(table: Table, row_labels: Iterable[ImageLabel]) -> dict[str, ImageLabel]:
    """Key the rows' labels by image id, and refuse rows of one image that disagree."""
    labels: dict[str, ImageLabel] = {}
    for row, (key, label) in enumerate(zip(table.keys, row_labels, strict=True)):
        if labels.setdefault(key, label).label != label.label:
            raise PneumoError(
                f"{table.format_location(row)}: {key} has a different label on an earlier line. "
                "Remove the wrong one."
            )
    return labels
