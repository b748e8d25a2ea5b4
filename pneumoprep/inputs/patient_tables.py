"""Patients according to tables and file paths."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from catalog.errors import PneumoError, format_count
from pneumoprep.inputs.alignment import AlignedTable
from pneumoprep.inputs.fields import parse_patient
from pneumoprep.inputs.files import SourceFile, normalize_id
from pneumoprep.inputs.matching import get_suffix
from pneumoprep.inputs.patients import Grouping, merge_groupings
from pneumoprep.inputs.roles import normalize_name
from pneumoprep.inputs.table import Column, Table, read_table
from pneumoprep.inputs.text import is_json, read_json

PEOPLE_FILE_NAMES = ("people.csv", "pneumonia-challenge-dataset-mappings_2018.json")


def read_people_table(
    file: SourceFile, column_names: Mapping[str, str], basenames: Collection[str]
) -> Table:
    """Read the id and person columns of a table, or RSNA's JSON mapping to the NIH images."""
    if is_json(file):
        return _read_rsna_mapping(file)
    table = read_table(file, column_names, basenames)
    if "person" not in table.roles:
        raise PneumoError(
            f"{file} has no person column; its header is {table.format_header()}. "
            "Name it with --columns person=NAME."
        )
    return replace(table, columns=[table.roles["id"], table.roles["person"]])


def _read_rsna_mapping(file: SourceFile) -> Table:
    try:
        records = read_json(file)
        image_ids = [record["subset_img_id"].strip() for record in records]
        patients = [record["img_id"].split("_")[0] for record in records]
    except (KeyError, TypeError, AttributeError) as error:
        raise PneumoError(
            f"{file} is not RSNA's mapping ({error!r}). Expected a list of records with "
            "subset_img_id and img_id; give any other patient table as CSV."
        ) from error
    columns = [Column("subset_img_id", image_ids, "id"), Column("img_id", patients, "person")]
    return Table(file, columns, list(range(1, len(records) + 1)))


def find_table_patients(
    tables: Sequence[AlignedTable],
    paths: Sequence[str],
    layout_pattern: str | None,
    user_pattern: str | None,
) -> tuple[list[int | None], list[str]]:
    """Return each image's patient number according to all tables and path patterns, and notes.

    Raises:
        PneumoError: `user_pattern` is invalid or matches none of `paths`.
    """
    groupings = list(filter(None, map(_collect_table_patients, tables)))
    notes = []
    if layout_pattern:
        groupings.append(_extract_path_patients(layout_pattern, paths))
    if user_pattern is not None:
        patients = _extract_path_patients(user_pattern, paths)
        if not any(patients):
            raise PneumoError(
                f"--patient-pattern '{user_pattern}' matches no file's path, such as {paths[0]}. "
                "Correct the pattern."
            )
        if unmatched_count := patients.count(None):
            notes.append(
                f"--patient-pattern does not match {format_count(unmatched_count, 'path')}."
            )
        groupings.append(patients)
    return _number_patients(groupings, len(paths)), notes


def _collect_table_patients(aligned: AlignedTable) -> Grouping | None:
    """Return each image's patient, or None if the table names no patients."""
    table = aligned.table
    if not (column := table.roles.get("person")):
        return None
    if normalize_name(column.name) == "patientid" and not column.is_user_named:
        # RSNA's patientId is an image id, also where another column has the file's path.
        pairs = zip(column.cells, table.keys, strict=True)
        is_image_id = all(normalize_id(cell) == get_suffix(key, 1) for cell, key in pairs)
        if is_image_id and len(set(column.cells)) == len(set(table.keys)):
            return None
    return aligned.collect_values(column, parse_patient)


def _extract_path_patients(pattern: str, paths: Sequence[str]) -> list[str | None]:
    """Return what `pattern` matches in each path: its first group, or else the whole match."""
    try:
        expression = re.compile(pattern)
    except re.error as error:
        raise PneumoError(
            f"--patient-pattern '{pattern}' is not a regular expression ({error}). "
            r"An example is 'patient(\d+)'."
        ) from error
    group = min(expression.groups, 1)
    matches = map(expression.search, paths)
    return [parse_patient(match[group] or "") if match else None for match in matches]


def _number_patients(groupings: Sequence[Grouping], image_count: int) -> list[int | None]:
    """Merge `groupings`, and number the patients from 1 in order of appearance."""
    numbers: dict[int, int] = {}
    return [
        numbers.setdefault(component, len(numbers) + 1)
        if any(grouping[index] is not None for grouping in groupings)
        else None
        for index, component in enumerate(merge_groupings(groupings, image_count).tolist())
    ]
