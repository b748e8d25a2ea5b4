"""NIH ChestX-ray14's box table, which covers only some of each image's findings."""

from dataclasses import replace

from catalog.errors import format_count
from pneumoprep.inputs.discovery import find_sidecar_file
from pneumoprep.inputs.formats.box_table import read_box_table
from pneumoprep.inputs.formats.label_table import NIH_FINDING_TABLES
from pneumoprep.inputs.labels import select_target_class
from pneumoprep.inputs.layouts import LabelSet, LabelSource, Layout
from pneumoprep.inputs.table import Table, read_table
from pneumoprep.inputs.values import BLANKS, NEGATIVE_CLASSES, has_class

_PATIENT_PATTERN = r"(?:^|/)(\d{8})_\d{3}\.\w+$"


def read_nih_boxes(label_source: LabelSource) -> LabelSet | None:
    table = label_source.table
    if not (table and table.find_column("Image Index") and table.find_column("Finding Label")):
        return None
    classes = set(table.get_cells("class"))
    if "label" in table.roles or {name.casefold() for name in classes} & (
        NEGATIVE_CLASSES | BLANKS
    ):
        return None  # it lists its negatives, so it is not NIH's partial box table
    if not (label_set := read_box_table(label_source)):
        return None
    target = select_target_class(classes, label_source.target_class)
    tables, findings = label_set.metadata_tables, {}
    if findings_file := find_sidecar_file(label_source, NIH_FINDING_TABLES):
        findings_table = read_table(findings_file, {})
        findings = _read_findings(findings_table)
        columns = [c for c in findings_table.columns if c.name != "Finding Labels"]
        tables = [replace(findings_table, columns=columns), *tables]

    # Only some findings of an image have a box, so a box of another class does not make a negative.
    labels, unboxed_count = {}, 0
    for key, label in label_set.labels.items():
        if label.label or (key in findings and not has_class(findings[key], target)):
            labels[key] = label
        elif key in findings:
            unboxed_count += 1
        else:
            labels[key] = label._replace(label=None)
    notes = []
    if unboxed_count:
        notes.append(
            f"Left out {format_count(unboxed_count, 'positive')} with boxes only for other classes."
        )
    if any(label.label is None for label in labels.values()):
        notes.append(
            "An image with boxes only for other classes has an uncertain label, unless "
            "Data_Entry_2017_v2020.csv is beside the box table and lists it."
        )
    return LabelSet(labels, tables, _PATIENT_PATTERN, notes=notes)


def _read_findings(table: Table) -> dict[str, str]:
    column = table.find_column("Finding Labels")
    return dict(zip(table.keys, column.cells, strict=True)) if column else {}


LAYOUT = Layout(read_nih_boxes, priority=20)
