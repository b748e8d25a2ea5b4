"""A table with one row for each box, as in RSNA, VinDr-CXR and most annotation tools."""

from catalog.errors import PneumoError
from pneumoprep.inputs.annotations import Annotation, reduce_annotations
from pneumoprep.inputs.boxes import Box
from pneumoprep.inputs.coordinates import FRAME_ROLES, has_box_columns, parse_boxes
from pneumoprep.inputs.label_columns import assign_class_role, parse_label_cell
from pneumoprep.inputs.labels import is_label_name
from pneumoprep.inputs.layouts import LabelSet, LabelSource, Layout
from pneumoprep.inputs.roles import BOX_ROLES
from pneumoprep.inputs.table import Column, Table
from pneumoprep.inputs.values import NEGATIVE_CLASSES, is_blank, parse_boolean


def read_box_table(label_source: LabelSource) -> LabelSet | None:
    if label_source.table is None or not has_box_columns(label_source.table):
        return None
    table = assign_class_role(label_source.table, label_source.target_class, has_boxes=True)
    boxes = parse_boxes(table)
    if "label" not in table.roles:
        _reject_unrecognised_labels(table, boxes)
    rows = zip(table.keys, table.get_cells("class"), table.get_cells("reader"), boxes, strict=True)
    annotations = [
        Annotation(
            table.format_location(row),
            key,
            parse_label_cell(table, row) if "label" in table.roles else None,
            "" if class_name == "-1" and not box else class_name,  # part of a placeholder row
            reader,
            box,
        )
        for row, (key, class_name, reader, box) in enumerate(rows)
    ]
    labels = reduce_annotations(annotations, label_source.target_class)
    metadata = table.drop_roles("label", "class", "reader", *BOX_ROLES, *FRAME_ROLES)
    return LabelSet(labels, [metadata])


def _reject_unrecognised_labels(table: Table, boxes: list[Box | None]) -> None:
    """Refuse a table in which a column with no role marks an image with no box as positive."""
    boxed_keys = {key for key, box in zip(table.keys, boxes, strict=True) if box}
    unboxed_rows = [row for row, key in enumerate(table.keys) if key not in boxed_keys]
    for column in table.columns:
        if column.role:
            continue
        boxed_values = {cell for cell, box in zip(column.cells, boxes, strict=True) if box}
        positive_values = _infer_positive_values(column, boxed_values)
        marked_rows = [row for row in unboxed_rows if column.cells[row] in positive_values]
        if marked_rows and (len(marked_rows) < len(unboxed_rows) or is_label_name(column.name)):
            raise PneumoError(
                f"{table.format_location(marked_rows[0])}: {column.name} is "
                f"{column.cells[marked_rows[0]]!r}, as on the rows with a box, but this image has "
                f"no box and would be negative ({len(marked_rows):,} such rows). If {column.name} "
                "is the label, add the boxes or remove the rows. If it is not, add a column "
                "`label` of 0 and 1."
            )


def _infer_positive_values(column: Column, boxed_values: set[str]) -> set[str]:
    """Return the values that mean positive, if `column` looks like a label column."""
    values = {value for value in set(column.cells) if not is_blank(value)}
    if all(parse_boolean(value) is not None for value in values):
        true_values = set(filter(parse_boolean, values))
        is_label = boxed_values <= true_values if boxed_values else is_label_name(column.name)
        return true_values if is_label else set()
    negative_values = {value for value in values if value.casefold() in NEGATIVE_CLASSES}
    if (negative_values or is_label_name(column.name)) and boxed_values <= values - negative_values:
        return boxed_values
    return set()


LAYOUT = Layout(
    read_box_table, priority=30, file_names=("labels.csv", "train.csv", "annotations_train.csv")
)
