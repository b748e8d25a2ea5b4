"""Fitting tables to the width of a page."""

from dataclasses import replace
from itertools import batched

from catalog.reporting.tables import Table

MAX_COLUMN_COUNT = 7


def split_columns(table: Table, max_column_count: int = MAX_COLUMN_COUNT) -> list[Table]:
    """Split `table` into parts of similar width, which each repeat its first column."""
    other_count = len(table.columns) - 1
    part_count = -(-other_count // (max_column_count - 1))
    return [
        replace(
            table,
            columns=[table.columns[index] for index in (0, *indices)],
            rows=[[row[index] for index in (0, *indices)] for row in table.rows],
        )
        for indices in batched(range(1, other_count + 1), -(-other_count // part_count))
    ]
