"""What tables record about each image besides its label."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from catalog import columns as study_columns
from catalog.errors import PneumoError, format_count, format_truncated_list
from pneumoprep.inputs.alignment import AlignedTable, align_table
from pneumoprep.inputs.extra_columns import UnusableColumnError, read_extra_column
from pneumoprep.inputs.fields import MAX_STORED_AGE, parse_age, parse_sex, parse_view
from pneumoprep.inputs.files import SourceFile, normalize_id
from pneumoprep.inputs.matching import get_suffix
from pneumoprep.inputs.roles import parse_column_names
from pneumoprep.inputs.splits import Partition, parse_split
from pneumoprep.inputs.table import Column, Table, read_table
from pneumoprep.inputs.values import UNKNOWN_VALUES

_RESERVED_NAMES = frozenset(
    value for name, value in vars(study_columns).items() if name.isupper() and type(value) is str
) - {study_columns.UNKNOWN}
"""Every column name that `catalog.columns` defines."""


@dataclass(frozen=True)
class Metadata:
    """Each list has one value for each image, with None for unknown."""

    views: list[str | None]
    sexes: list[str | None]
    ages: list[float | None]
    partitions: list[Partition | None]
    extra_columns: pd.DataFrame
    """Indexed by image id. Each column is float64 or str, with NaN for unknown."""
    notes: list[str]


class MetadataTable(NamedTuple):
    values: pd.DataFrame
    notes: list[str]


def read_metadata(
    path: str | Path, labels: "pd.Series[int]", columns: Mapping[str, str] | None = None
) -> MetadataTable:
    """Read a metadata table for the images of a finished study.

    Args:
        path: A delimited or .xlsx table with a row for every image.
        labels: The study's 0/1 labels, indexed by image id.
        columns: Column names by role, as for `--columns`.

    Returns:
        The usable columns, indexed like `labels`, as float64 or str with NaN for unknown, and
        notes on what was left out. A view, sex or age column is normalized and has that name.

    Raises:
        PneumoError: The table omits an image or has no usable column.
    """
    image_ids = [str(image_id) for image_id in labels.index]
    keys = [normalize_id(image_id) for image_id in image_ids]
    column_names = parse_column_names(columns or {})
    table = read_table(SourceFile.from_path(path), column_names, {get_suffix(k, 1) for k in keys})
    require_named_columns(column_names, [table])
    aligned = align_table(table, keys, keys)
    aligned.require_all_images(image_ids)
    metadata = collect_metadata([aligned], image_ids, [bool(label) for label in labels], None)
    fields = pd.DataFrame(
        {
            study_columns.VIEW: pd.Series(metadata.views, image_ids, dtype="str"),
            study_columns.SEX: pd.Series(metadata.sexes, image_ids, dtype="str"),
            study_columns.AGE: pd.Series(metadata.ages, image_ids, dtype="float64").clip(
                upper=MAX_STORED_AGE
            ),
        }
    )
    values = fields.dropna(axis="columns", how="all").join(metadata.extra_columns)
    notes = list(metadata.notes)
    if person := table.roles.get("person"):
        notes.append(f"Left out the column {person.name!r}: a finished study's folds are fixed.")
    if values.columns.empty:
        raise PneumoError(
            " ".join([f"{table.file} has no usable column besides the image id.", *notes])
        )
    return MetadataTable(values, notes)


def require_named_columns(column_names: Mapping[str, str], tables: Sequence[Table]) -> None:
    """Refuse a name in `--columns` that none of `tables` has."""
    for role, name in column_names.items():
        columns = (table.roles[role] for table in tables if role in table.roles)
        is_found = any(column.is_user_named for column in columns)
        if tables and not is_found and not any(table.find_column(name) for table in tables):
            raise PneumoError(
                f"--columns names {name!r} as {role}, but the header of {tables[0].file} is "
                f"{tables[0].format_header()}. Check the spelling."
            )


def collect_metadata(
    tables: Sequence[AlignedTable],
    image_ids: Sequence[str],
    labels: Sequence[bool],
    target_class: str | None,
) -> Metadata:
    """Parse every column but ids and patients. A later table's column replaces an earlier one's."""
    notes: list[str] = []
    unparsed: list[Column] = []

    def collect_field[T](role: str, parse: Callable[[str], T | None]) -> list[T | None]:
        values: list[T | None] = [None] * len(image_ids)
        for aligned in tables:
            if column := aligned.table.roles.get(role):
                is_parsed, note = _check_field(aligned, column, parse)
                notes.extend([note] if note else [])
                if is_parsed:
                    values = aligned.collect_values(column, parse)
                else:
                    unparsed.append(column)
        return values

    views, sexes = collect_field("view", parse_view), collect_field("sex", parse_sex)
    ages, partitions = collect_field("age", parse_age), collect_field("split", parse_split)
    extra_columns, left_out = {}, []
    for aligned in tables:
        name_counts = Counter(column.name for column in aligned.table.columns)
        for column in aligned.table.columns:
            has_role = column.role in ("id", "person", "view", "sex", "age")
            if has_role and not any(column is other for other in unparsed):
                continue
            try:
                values = read_extra_column(aligned, column, labels, target_class)
                if values is not None and name_counts[column.name] > 1:
                    raise UnusableColumnError("two columns have this name")
            except UnusableColumnError as reason:
                left_out.append(f"{column.name!r} ({reason})")
                continue
            if values is not None:
                extra_columns[_choose_name(column.name, notes)] = values.array
    if left_out:
        notes.append(f"Columns left out: {', '.join(dict.fromkeys(left_out))}.")
    frame = pd.DataFrame(extra_columns, index=pd.Index(list(image_ids), dtype="str"), copy=False)
    return Metadata(views, sexes, ages, partitions, frame, notes)


def _choose_name(name: str, notes: list[str]) -> str:
    if name not in _RESERVED_NAMES:
        return name
    notes.append(f"The column {name!r} is stored as 'table_{name}': the study has its own {name}.")
    return f"table_{name}"


def _check_field(
    aligned: AlignedTable, column: Column, parse: Callable[[str], object]
) -> tuple[bool, str | None]:
    """Return whether most values of `column` parse, and a note on those that do not."""
    rows = zip(column.cells, aligned.image_indices, strict=True)
    counts = Counter(cell for cell, index in rows if index is not None)
    known = {cell: count for cell, count in counts.items() if cell.casefold() not in UNKNOWN_VALUES}
    invalid = sorted(cell for cell in known if parse(cell) is None)
    if not invalid:
        return True, None
    invalid_count = sum(known[cell] for cell in invalid)
    problem = (
        f"{aligned.table.file.basename}: the column {column.name!r} has "
        f"{format_count(invalid_count, 'value')} not recognised as {column.role}"
    )
    examples = format_truncated_list([repr(cell[:30]) for cell in invalid])
    if invalid_count <= sum(known.values()) / 2:
        return True, f"{problem}: {examples}. Such values are unknown."
    if column.is_user_named:
        raise PneumoError(
            f"{problem}: {examples}. Correct them, or remove {column.role}={column.name} from "
            "--columns: every column is kept under its own name, and works with --by."
        )
    # The study stores its notes, and this column may hold anything, such as birth dates.
    return False, f"{problem}, so it is read as an ordinary metadata column."
