"""A table with one column for each finding, as in CheXpert: 1, 0, -1 (uncertain) or blank."""

from dataclasses import replace

from catalog.columns import UNKNOWN
from catalog.errors import PneumoError, format_truncated_list
from pneumoprep.inputs.label_columns import assign_class_role, index_labels, is_binary_column
from pneumoprep.inputs.labels import NORMAL, NOT_NORMAL, POSITIVE, ImageLabel
from pneumoprep.inputs.layouts import LabelSet, LabelSource, Layout
from pneumoprep.inputs.table import Column, Table
from pneumoprep.inputs.values import is_blank, is_uncertain, parse_boolean

_CHEXPERT_PATIENT_PATTERN = r"(?:^|/)(patient\d+)/study\d+/"


def read_finding_columns(label_source: LabelSource) -> LabelSet | None:
    table, target_class = label_source.table, label_source.target_class
    if table is None or (target := _find_target_column(table, target_class)) is None:
        return None
    no_finding = table.find_column("No Finding")
    kinds = [UNKNOWN] * len(target.cells)
    if no_finding:
        kinds = [NORMAL if parse_boolean(cell) else NOT_NORMAL for cell in no_finding.cells]
    labels = index_labels(
        table, (_parse_finding(table, target, row, kind) for row, kind in enumerate(kinds))
    )
    columns = [c for c in table.columns if c is not target and c is not no_finding]
    notes = []
    if no_finding:
        columns = [_fill_finding(c) if not c.role and is_binary_column(c) else c for c in columns]
        notes.append(f"Left out the column {no_finding.name!r}: it is derived from the labels.")
    metadata = _add_lateral_views(replace(table, columns=columns))
    return LabelSet(labels, [metadata], _CHEXPERT_PATIENT_PATTERN, notes=notes)


def _find_target_column(table: Table, target_class: str | None) -> Column | None:
    """Return the column that `target_class` names, or None if the table has another layout."""
    column = table.find_column(target_class) if target_class else None
    if column and not column.role:
        return column
    if assign_class_role(table, target_class, has_boxes=False).roles.keys() & {"label", "class"}:
        return None
    findings = [c.name for c in table.columns if c.name and not c.role and is_binary_column(c)]
    if not findings:
        return None
    problem = f"has no class {target_class!r}" if target_class else "has no label column"
    raise PneumoError(
        f"{table.file} {problem}. Choose a column with --class: "
        f"{format_truncated_list(findings, 40)}."
    )


def _parse_finding(table: Table, column: Column, row: int, negative_kind: str) -> ImageLabel:
    cell = column.cells[row]
    if is_uncertain(cell):
        return ImageLabel(None, negative_kind)
    label = False if is_blank(cell) else parse_boolean(cell)
    if label is None:
        raise PneumoError(
            f"{table.format_location(row)}: {column.name} is {cell!r}. Expected 1, 0, -1 or an "
            "empty cell. For a column of classes, use --columns class=NAME."
        )
    return ImageLabel(label, POSITIVE if label else negative_kind)


def _fill_finding(column: Column) -> Column:
    """Recode another finding as metadata: blank is absent, and uncertain is unknown."""
    if all(map(is_blank, set(column.cells))):
        return column
    codes = {
        cell: "" if is_uncertain(cell) else "1" if parse_boolean(cell) else "0"
        for cell in set(column.cells)
    }
    return replace(column, cells=[codes[cell] for cell in column.cells])


def _add_lateral_views(table: Table) -> Table:
    """Fill the view from `Frontal/Lateral`: CheXpert's `AP/PA` is blank for lateral images."""
    view, orientation = table.roles.get("view"), table.find_column("Frontal/Lateral")
    if not (view and orientation):
        return table
    cells = [
        plane if plane.casefold() == "lateral" else cell
        for cell, plane in zip(view.cells, orientation.cells, strict=True)
    ]
    return replace(
        table, columns=[replace(c, cells=cells) if c is view else c for c in table.columns]
    )


LAYOUT = Layout(read_finding_columns, priority=60)
