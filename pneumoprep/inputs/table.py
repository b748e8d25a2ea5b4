"""A table of text cells, with its columns identified by role."""

import sys
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, repeat
from unicodedata import normalize

from catalog.errors import PneumoError
from pneumoprep.inputs.delimited import read_delimited_rows
from pneumoprep.inputs.files import SourceFile, normalize_id
from pneumoprep.inputs.headers import NumberedRow
from pneumoprep.inputs.matching import get_suffix
from pneumoprep.inputs.roles import assign_roles, expand_brackets, normalize_name
from pneumoprep.inputs.workbook import read_workbook_rows


@dataclass(frozen=True)
class Column:
    name: str
    cells: list[str]
    role: str | None = None
    is_user_named: bool = False
    """Whether `--columns` gave it its role."""


@dataclass(frozen=True)
class Table:
    file: SourceFile
    columns: list[Column]
    line_numbers: list[int]

    @cached_property
    def roles(self) -> dict[str, Column]:
        return {column.role: column for column in self.columns if column.role}

    @cached_property
    def keys(self) -> list[str]:
        """The normalized image id of each row."""
        return [normalize_id(cell) for cell in self.roles["id"].cells]

    def format_location(self, row: int) -> str:
        return f"{self.file} line {self.line_numbers[row]}"

    def format_header(self) -> str:
        return ", ".join(column.name for column in self.columns if column.name)

    def find_column(self, *names: str) -> Column | None:
        """Return the column with the first of `names` that the header has."""
        by_name = {normalize_name(column.name): column for column in self.columns}
        return next(filter(None, (by_name.get(normalize_name(name)) for name in names)), None)

    def get_cells(self, role: str) -> list[str]:
        """Return the cells of the column with `role`, or empty cells if there is none."""
        return self.roles[role].cells if role in self.roles else [""] * len(self.line_numbers)

    def drop_roles(self, *roles: str) -> "Table":
        return replace(self, columns=[c for c in self.columns if c.role not in roles])

    def assign_role(self, column: Column, role: str) -> "Table":
        """Return a copy in which `column` has `role`, and no other column has it."""
        columns = [
            replace(c, role=role if c is column else None if c.role == role else c.role)
            for c in self.columns
        ]
        return replace(self, columns=columns)


def read_table(
    file: SourceFile, column_names: Mapping[str, str], basenames: Collection[str] = ()
) -> Table:
    """Read a delimited or .xlsx table.

    Args:
        file: The table.
        column_names: Column names by role, which take precedence over the recognised names.
        basenames: The normalized names of the images. If the recognised id column has none of
            them and another candidate does, that candidate is the id column.

    Raises:
        PneumoError: The table has no id column, no rows or a malformed row.
    """
    read_rows = read_workbook_rows if file.name.lower().endswith(".xlsx") else read_delimited_rows
    rows = read_rows(file, column_names)
    header = _clean_cells(next(rows)[1])
    line_numbers, cells = _read_columns(file, header, rows)
    roles = _assign_roles_by_content(header, cells, column_names, basenames)
    names = expand_brackets(header)
    name_counts = Counter(map(normalize_name, names))
    for index in roles.values():
        if name_counts[normalize_name(names[index])] > 1:
            raise PneumoError(f"{file} has two columns named {header[index]!r}. Remove one.")
    if "" in cells[roles["id"]]:
        raise PneumoError(
            f"{file} line {line_numbers[cells[roles['id']].index('')]}: {header[roles['id']]} is "
            "empty. Correct or remove that row."
        )
    role_by_index = {index: role for role, index in roles.items()}
    columns = []
    for index, name in enumerate(names):
        role = role_by_index.get(index)
        user_name = normalize_name(column_names.get(role, "")) if role else ""
        is_user_named = bool(user_name) and user_name in map(normalize_name, (name, header[index]))
        columns.append(Column(name, cells[index], role, is_user_named))
    return Table(file, columns, line_numbers)


def _clean_cells(cells: list[str]) -> list[str]:
    """Normalize and intern cells. Most columns repeat a few values, so interning saves memory."""
    return [sys.intern(normalize("NFKC", cell).rstrip("\0").strip()) for cell in cells]


def _read_columns(
    file: SourceFile, header: list[str], rows: Iterator[NumberedRow]
) -> tuple[list[int], list[list[str]]]:
    line_numbers = []
    columns: list[list[str]] = [[] for _ in header]
    for line_number, raw_cells in rows:
        cells = _clean_cells(raw_cells)
        if not any(cells) or cells == header:
            continue
        if any(cells[len(header) :]):
            raise PneumoError(
                f"{file} line {line_number}: {len(cells)} cells under a header of {len(header)}. "
                "Correct or remove that row."
            )
        line_numbers.append(line_number)
        for column, cell in zip(columns, chain(cells, repeat("")), strict=False):
            column.append(cell)
    if not line_numbers:
        raise PneumoError(f"{file} has a header and no rows. Check that it was saved completely.")
    return line_numbers, columns


def _assign_roles_by_content(
    header: list[str],
    cells: list[list[str]],
    column_names: Mapping[str, str],
    basenames: Collection[str],
) -> dict[str, int]:
    """Assign roles, skipping id candidates that name no image, such as a row number `id`."""
    default_roles = roles = assign_roles(header, column_names)
    if not basenames or normalize_name(column_names.get("id", "")) == normalize_name(
        header[roles["id"]]
    ):
        return roles
    remaining = list(header)
    while "id" in roles:
        if any(get_suffix(normalize_id(cell), 1) in basenames for cell in cells[roles["id"]]):
            return roles
        remaining[roles["id"]] = ""
        roles = assign_roles(remaining, column_names)
    return default_roles
