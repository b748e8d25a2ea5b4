"""The rows of an .xlsx workbook."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from itertools import islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook

from catalog.errors import PneumoError
from pneumoprep.inputs.files import SourceFile
from pneumoprep.inputs.headers import MAX_TITLE_ROWS, NumberedRow, score_header, select_header
from pneumoprep.inputs.text import read_table_bytes, require_row_limit, require_size_limit


def read_workbook_rows(file: SourceFile, column_names: Mapping[str, str]) -> Iterator[NumberedRow]:
    """Yield the header and the rows below it, from the worksheet that names the most roles."""
    sheets = _open_sheets(file)
    require_row_limit(file, sum(sheet.total_height for sheet in sheets))
    rows_by_sheet = [_read_rows(sheet) for sheet in sheets]
    first_rows = [rows[:MAX_TITLE_ROWS] for rows in rows_by_sheet]
    scores = [max(score_header(row, column_names) for row in rows) for rows in first_rows]
    best_score = max(scores)
    if best_score and scores.count(best_score) > 1:
        names = [s.name for s, score in zip(sheets, scores, strict=True) if score == best_score]
        raise PneumoError(
            f"{file} has a table of images on several worksheets: {', '.join(names)}. "
            "Save the rows to use as one worksheet or as a CSV file."
        )
    index = scores.index(best_score)
    start = select_header(file, first_rows[index], column_names)
    yield from islice(enumerate(rows_by_sheet[index], 1), start, None)


def _open_sheets(file: SourceFile) -> list[CalamineSheet]:
    """Return the worksheets that have cells."""
    content = read_table_bytes(file)
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            require_size_limit(file, sum(entry.file_size for entry in archive.infolist()))
        with CalamineWorkbook.from_filelike(io.BytesIO(content)) as workbook:
            sheets = [
                workbook.get_sheet_by_name(name, load_merged_cells=True)
                for name in workbook.sheet_names
            ]
    except (zipfile.BadZipFile, CalamineError) as error:
        raise PneumoError(
            f"{file} cannot be read as a workbook ({error}). Save it again without a password, "
            'or as "CSV UTF-8".'
        ) from error
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise PneumoError(f"{file} is empty. Check that this is the right table.")
    return sheets


def _read_rows(sheet: CalamineSheet) -> list[list[str]]:
    """Return all rows as text. A cell merged over several rows has its value in each."""
    rows = [list(map(_format_cell, row)) for row in sheet.to_python(skip_empty_area=False)]
    for (first_row, column), (last_row, _) in sheet.merged_cell_ranges or ():
        if column < len(rows[0]):
            for row in rows[first_row : last_row + 1]:
                row[column] = rows[first_row][column]
    return rows


def _format_cell(value: object) -> str:
    """Return a cell as text. A workbook stores the id 17 as the float 17.0."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)
