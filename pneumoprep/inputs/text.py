"""Reads a table's file as bytes or JSON."""

import gzip
import io
import json
import zlib
from typing import Any

from catalog.errors import PneumoError
from pneumoprep.inputs.files import MAX_FILE_BYTES, BadFileError, SourceFile

MAX_ROWS = 2_000_000


def read_table_bytes(file: SourceFile) -> bytes:
    """Return the content of `file`, decompressed if its name ends in `.gz`."""
    try:
        content = file.read_bytes()
        if file.name.lower().endswith(".gz"):
            with gzip.open(io.BytesIO(content)) as stream:
                content = stream.read(MAX_FILE_BYTES + 1)
    except BadFileError as error:
        raise PneumoError(f"{file}: {error}. Check that this is the right table.") from error
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise PneumoError(f"{file} is not a valid gzip file ({error}). Copy it again.") from error
    require_size_limit(file, len(content))
    return content


def require_size_limit(file: SourceFile, decompressed_size: int) -> None:
    if decompressed_size > MAX_FILE_BYTES:
        raise PneumoError(
            f"{file} decompresses to more than the limit of {MAX_FILE_BYTES // 2**20} MB. "
            "Use a subset of it."
        )


def require_row_limit(file: SourceFile, row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise PneumoError(f"{file} is over the limit of {MAX_ROWS:,} rows. Use a subset of it.")


def read_utf8_bytes(file: SourceFile) -> bytes:
    """Return the content of `file`, which must be valid UTF-8."""
    content = read_table_bytes(file)
    message = f'{file} is not UTF-8 text. Save it as "CSV UTF-8" or as .xlsx.'
    try:
        content.decode()
    except UnicodeDecodeError as error:
        raise PneumoError(message) from error
    if b"\0" in content[:2]:  # ASCII saved as UTF-16 without a byte-order mark is valid UTF-8
        raise PneumoError(message)
    return content


def is_json(file: SourceFile) -> bool:
    return file.name.lower().endswith((".json", ".json.gz"))


def read_json(file: SourceFile) -> Any:
    try:
        return json.loads(read_utf8_bytes(file))
    except (ValueError, RecursionError) as error:
        raise PneumoError(f"{file} is not valid JSON ({error}). Export it again.") from error
