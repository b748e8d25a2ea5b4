"""The rows of delimited text, below any title lines."""

import csv
import io
from collections.abc import Iterator, Mapping
from itertools import islice

from catalog.errors import PneumoError
from pneumoprep.inputs.files import SourceFile
from pneumoprep.inputs.headers import MAX_TITLE_ROWS, NumberedRow, select_header
from pneumoprep.inputs.text import read_utf8_bytes, require_row_limit

_DELIMITERS = ",;\t|"
_MAX_HEADER_LENGTH = 100_000


def read_delimited_rows(file: SourceFile, column_names: Mapping[str, str]) -> Iterator[NumberedRow]:
    """Yield the header and the rows below it, each with its line number."""
    content = read_utf8_bytes(file)
    require_row_limit(file, max(content.count(b"\n"), content.count(b"\r")))
    stream = io.TextIOWrapper(
        io.BytesIO(content), "utf-8-sig"
    )  # StringIO takes 4 bytes a character
    first_lines = [line[:_MAX_HEADER_LENGTH] for line in islice(stream, MAX_TITLE_ROWS)]
    candidates = [
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        for line in first_lines
        for delimiter in _DELIMITERS
    ]
    start, delimiter_index = divmod(select_header(file, candidates, column_names), len(_DELIMITERS))
    stream.seek(0)
    reader = csv.reader(
        islice(stream, start, None), delimiter=_DELIMITERS[delimiter_index], skipinitialspace=True
    )
    try:
        for cells in reader:
            yield start + reader.line_num, cells
    except csv.Error as error:
        raise PneumoError(
            f"{file} line {start + reader.line_num}: {error}. Correct or remove that row."
        ) from error
