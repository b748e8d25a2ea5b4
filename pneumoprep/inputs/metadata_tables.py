"""Gathers every table that has metadata or patients for a data set."""

from collections.abc import Sequence

from catalog.errors import PneumoError, format_count
from pneumoprep.inputs.alignment import AlignedTable, align_table
from pneumoprep.inputs.discovery import find_sidecar_file
from pneumoprep.inputs.files import SourceFile, normalize_id
from pneumoprep.inputs.layouts import LabelSet, LabelSource
from pneumoprep.inputs.metadata import require_named_columns
from pneumoprep.inputs.patient_tables import PEOPLE_FILE_NAMES, read_people_table
from pneumoprep.inputs.table import Table, read_table
from pneumoprep.options import Labelling


def load_metadata_tables(
    label_source: LabelSource,
    label_set: LabelSet,
    labelling: Labelling,
    keys: Sequence[str],
    file_paths: Sequence[str],
) -> tuple[list[AlignedTable], list[str]]:
    """Return the tables in ascending precedence, aligned with the images, and notes.

    A table given by an option must list every image. One found beside the labels need not.
    """
    option_tables = _read_option_tables(label_source, labelling)
    sidecar_tables, notes = _read_people_sidecar(label_source, bool(labelling.people))
    label_tables = [label_source.table] if label_source.table else []
    require_named_columns(
        label_source.column_names, [*label_tables, *option_tables, *sidecar_tables]
    )
    has_boxes = any(label.boxes for label in label_set.labels.values())
    paths = [normalize_id(path) for path in file_paths]
    aligned_tables = []
    for table in (*sidecar_tables, *label_set.metadata_tables, *option_tables):
        is_required = any(table is option_table for option_table in option_tables)
        # Beside boxes, lesion_id numbers the boxes of one image.
        lesion = None if has_boxes or "person" in table.roles else table.find_column("lesion_id")
        if lesion and not lesion.role:
            table = table.assign_role(lesion, "person")
            notes.append(
                f"Images are grouped by {lesion.name}, which counts as the patient. Different "
                "lesions of one patient may be in different folds."
            )
        aligned = align_table(table, keys, paths)
        if is_required:
            aligned.require_all_images(keys)
        elif missing_count := len(keys) - len(set(aligned.image_indices) - {None}):
            notes.append(
                f"{table.file.basename} has no row for {format_count(missing_count, 'image')}."
            )
        aligned_tables.append(aligned)
    return aligned_tables, notes


def _read_option_tables(label_source: LabelSource, labelling: Labelling) -> list[Table]:
    column_names, basenames = label_source.column_names, label_source.basenames
    tables = []
    if labelling.metadata:
        table = read_table(SourceFile.from_path(labelling.metadata), column_names, basenames)
        if sum(bool(column.name) for column in table.columns) == 1:
            raise PneumoError(f"{table.file} has no column besides the image id. Check the table.")
        tables.append(table)
    if labelling.people:
        file = SourceFile.from_path(labelling.people)
        tables.append(read_people_table(file, column_names, basenames))
    return tables


def _read_people_sidecar(
    label_source: LabelSource, has_people_option: bool
) -> tuple[list[Table], list[str]]:
    if not (file := find_sidecar_file(label_source, PEOPLE_FILE_NAMES)):
        return [], []
    try:
        return [read_people_table(file, label_source.column_names, label_source.basenames)], []
    except PneumoError:
        if file.root != str(label_source.source.parent) and not has_people_option:
            raise
        # A file outside the source, or one that --people replaces, may be unrelated to the images.
        return [], [f"Ignored {file.basename}, which has no usable id and person columns."]
