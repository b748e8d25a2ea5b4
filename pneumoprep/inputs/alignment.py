"""Aligns the rows of a table with the images of a data set."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from catalog.errors import PneumoError, format_truncated_list
from pneumoprep.inputs.matching import match_suffixes
from pneumoprep.inputs.table import Column, Table


class ConflictingRowsError(PneumoError):
    """Two rows of one image have different values in a column."""


@dataclass(frozen=True)
class AlignedTable:
    table: Table
    image_indices: list[int | None]
    """The image of each row, or None for a row of an image that is not in the data set."""
    image_count: int

    def collect_values[T](self, column: Column, parse: Callable[[str], T | None]) -> list[T | None]:
        """Return each image's parsed value, or None if it has no row with a value.

        Raises:
            ConflictingRowsError: Two rows of one image have different values.
        """
        parsed = {cell: parse(cell) for cell in set(column.cells)}
        values: list[T | None] = [None] * self.image_count
        for row, (index, cell) in enumerate(zip(self.image_indices, column.cells, strict=True)):
            if index is None or (value := parsed[cell]) is None:
                continue
            if values[index] is None:
                values[index] = value
            elif values[index] != value:
                raise ConflictingRowsError(
                    f"{self.table.format_location(row)}: the {column.name} of "
                    f"{self.table.keys[row]} is {cell!r} here and {values[index]!r} on an earlier "
                    "line. Remove the wrong one."
                )
        return values

    def require_all_images(self, image_ids: Sequence[str]) -> None:
        """Refuse a table that omits images: it is usually the wrong one, or has reformatted ids."""
        covered = set(self.image_indices)
        if missing := sorted(name for index, name in enumerate(image_ids) if index not in covered):
            raise PneumoError(
                f"{self.table.file} has no row for {len(missing):,} of the labelled images: "
                f"{format_truncated_list(missing)}. Add their rows, with empty cells for unknown "
                "values."
            )


def align_table(table: Table, keys: Sequence[str], paths: Sequence[str]) -> AlignedTable:
    """Match each row to an image: by its exact key, or else by the longest unique path suffix.

    Args:
        table: The table.
        keys: Each image's normalized id, as the labels spell it.
        paths: Each image's normalized path.

    Raises:
        PneumoError: The id of a row matches several images.
    """
    index_by_key = {key: index for index, key in enumerate(keys)}
    if not set(table.keys).issuperset(keys):
        for key, indices in match_suffixes(dict.fromkeys(table.keys), paths).items():
            if len(indices) > 1 and key not in index_by_key:
                raise PneumoError(
                    f"{table.format_location(table.keys.index(key))}: {key} matches several "
                    f"images: {format_truncated_list([paths[index] for index in indices])}. "
                    "Include the directories in the ids."
                )
            index_by_key.setdefault(key, indices[0])
    return AlignedTable(table, [index_by_key.get(key) for key in table.keys], len(keys))
