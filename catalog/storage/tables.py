"""Tables as Parquet, as NumPy archives, and as CSV in which text stays text in a spreadsheet."""

import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.columns import IMAGE_ID
from catalog.errors import PneumoError
from catalog.storage.atomic import write_atomically

_FORMULA_START = re.compile(r"^(?=[=+\-@\t\r'])")


def format_csv(table: pd.DataFrame) -> str:
    """Format as CSV. Text that starts like a formula, or with `'`, gains a leading `'`."""
    escaped = table.assign(
        **{
            str(name): column.str.replace(_FORMULA_START, "'", regex=True)
            for name, column in table.items()
            if pd.api.types.is_string_dtype(column)
        }
    )
    header = [_FORMULA_START.sub("'", str(name)) for name in table.columns]
    return escaped.to_csv(index=False, header=header, lineterminator="\n")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Write `format_csv(table)` atomically."""
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(format_csv(table).encode())


def read_csv(path: Path) -> pd.DataFrame:
    """Read a table with an image_id column that `write_csv` wrote."""
    table = pd.read_csv(path, dtype={IMAGE_ID: str}, keep_default_na=False)
    return table.assign(image_id=table[IMAGE_ID].str.removeprefix("'"))


def write_parquet(path: Path, table: pd.DataFrame) -> None:
    with write_atomically(path) as temporary_path:
        table.to_parquet(temporary_path, index=False)


def read_parquet(path: Path) -> pd.DataFrame:
    return pd.read_parquet(path)


def write_npz(path: Path, arrays: Mapping[str, NDArray[Any]]) -> None:
    """Write arrays atomically. Map user text in a key with `catalog.columns.to_file_name`."""
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)


def read_npz(path: Path, hint: str) -> dict[str, NDArray[Any]]:
    """Read every array of an archive.

    Raises:
        PneumoError: The file is missing or fails its checksums. The message ends with `hint`.
    """
    try:
        with np.load(path) as archive:
            return dict(archive)
    except (FileNotFoundError, EOFError, ValueError, zipfile.BadZipFile) as error:
        raise PneumoError(f"{path} is missing or damaged. {hint}") from error
