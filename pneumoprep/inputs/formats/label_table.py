"""A table without boxes: a 0/1 label column, or a class column as in NIH and HAM10000."""

from collections import defaultdict

from catalog.columns import UNKNOWN
from pneumoprep.inputs.label_columns import assign_class_role, index_labels, parse_label_cell
from pneumoprep.inputs.labels import (
    POSITIVE,
    ImageLabel,
    classify_negative,
    label_by_class,
    select_target_class,
)
from pneumoprep.inputs.layouts import LabelSet, LabelSource, Layout
from pneumoprep.inputs.table import Table
from pneumoprep.inputs.values import has_class, is_blank, is_uncertain

NIH_FINDING_TABLES = ("data_entry_2017_v2020.csv", "data_entry_2017.csv")


def read_label_table(label_source: LabelSource) -> LabelSet | None:
    if label_source.table is None:
        return None
    target_class = label_source.target_class
    table = assign_class_role(label_source.table, target_class, has_boxes=False)
    if "label" in table.roles and target_class is None:
        labels = index_labels(table, (_parse_row(table, row) for row in range(len(table.keys))))
        return LabelSet(labels, [table.drop_roles("label", "reader")])
    if not table.roles.keys() & {"label", "class"}:
        return None
    labels = _label_by_classes(table, target_class)
    return LabelSet(labels, [table.drop_roles("class", "reader")])


def _parse_row(table: Table, row: int) -> ImageLabel:
    label = None if is_uncertain(table.roles["label"].cells[row]) else parse_label_cell(table, row)
    class_names = [table.roles["class"].cells[row]] if "class" in table.roles else []
    return ImageLabel(label, POSITIVE if label else classify_negative(class_names))


def _label_by_classes(table: Table, target_class: str | None) -> dict[str, ImageLabel]:
    """Label an image positive if any of its rows lists the class. With no class it is uncertain."""
    cells = [
        "" if is_blank(cell) and cell.casefold() != "none" else cell
        for cell in table.get_cells("class")
    ]
    target = select_target_class(set(cells), target_class)
    rows_by_key = defaultdict(list)
    for row, key in enumerate(table.keys):
        rows_by_key[key].append(row)
    # With one row for each image and class, the label column says whether that class is present.
    is_long_format = "label" in table.roles and len(rows_by_key) < len(cells)
    labels = {}
    for key, rows in rows_by_key.items():
        target_rows = [row for row in rows if has_class(cells[row], target)]
        if target_rows and is_long_format:
            row_labels = [_parse_row(table, row) for row in target_rows]
            labels[key] = next((label for label in row_labels if label.label), row_labels[0])
        elif class_names := sorted({cells[row] for row in rows} - {""}):
            labels[key] = label_by_class(
                cells[target_rows[0]] if target_rows else "|".join(class_names), target
            )
        else:
            labels[key] = ImageLabel(None, UNKNOWN)
    return labels


LAYOUT = Layout(
    read_label_table, priority=70, file_names=(*NIH_FINDING_TABLES, "ham10000_metadata.csv")
)
