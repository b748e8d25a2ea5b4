"""The RSNA Pneumonia Detection Challenge: a box table, and a table of each image's class."""

import re
from dataclasses import replace

from catalog.columns import UNKNOWN
from catalog.errors import PneumoError
from pneumoprep.inputs.discovery import find_sidecar_file
from pneumoprep.inputs.formats.box_table import read_box_table
from pneumoprep.inputs.labels import classify_negative
from pneumoprep.inputs.layouts import LabelSet, LabelSource, Layout
from pneumoprep.inputs.table import read_table

RSNA_LABELS = "stage_2_train_labels.csv"
RSNA_CLASSES = "stage_2_detailed_class_info.csv"

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def read_rsna(label_source: LabelSource) -> LabelSet | None:
    table = label_source.table
    if table is None:
        return None
    has_rsna_columns = bool(table.find_column("patientId") and table.find_column("Target"))
    class_file = find_sidecar_file(label_source, [RSNA_CLASSES])
    if not (has_rsna_columns or class_file) or not (label_set := read_box_table(label_source)):
        return None
    labels = dict(label_set.labels)
    if class_file:
        class_table = read_table(class_file, {})
        if "class" not in class_table.roles:
            raise PneumoError(
                f"{class_file} has no class column; its header is {class_table.format_header()}. "
                "Restore it from RSNA's download, or remove it."
            )
        for key, class_name in zip(class_table.keys, class_table.get_cells("class"), strict=True):
            if key in labels and labels[key].kind == UNKNOWN:
                labels[key] = labels[key]._replace(kind=classify_negative([class_name]))
    is_rsna = has_rsna_columns and all(map(_UUID.fullmatch, labels))
    return replace(label_set, labels=labels, is_rsna=is_rsna)


LAYOUT = Layout(read_rsna, priority=10, file_names=(RSNA_LABELS,))
