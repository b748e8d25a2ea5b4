"""Typed tables. Cells keep their numbers; the terminal, HTML and exports each format them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from catalog.statistics.auc import Estimate
from catalog.statistics.baselines import ALL_COLUMNS, SAME_PATIENT

type Cell = str | int | float | Estimate | None
"""None is an undefined number, and is formatted as `n/a`."""


@dataclass(frozen=True)
class Column:
    """A column title, with the format specification of its floats and estimates."""

    title: str
    number_format: str = ".3f"


@dataclass(frozen=True)
class Table:
    """A table of results. It is false when it has no rows."""

    name: str
    """An identifier that is safe as a file name and as an HTML id."""
    title: str
    columns: Sequence[Column | str]
    """A string is a title with the default number format."""
    rows: Sequence[Sequence[Cell]]
    note: str = ""
    """How to read the table."""

    def __bool__(self) -> bool:
        return bool(self.rows)

    @property
    def header(self) -> list[str]:
        return [column.title for column in self._typed_columns]

    @property
    def _typed_columns(self) -> list[Column]:
        return [Column(column) if isinstance(column, str) else column for column in self.columns]

    def format_rows(self) -> list[list[str]]:
        """Return the rows as text, without the header."""
        formats = [column.number_format for column in self._typed_columns]
        return [
            [_format_cell(cell, spec) for cell, spec in zip(row, formats, strict=True)]
            for row in self.rows
        ]

    def to_frame(self) -> pd.DataFrame:
        """Return the unrounded cells. A column of estimates becomes value, low and high columns."""
        columns: list[pd.Series] = []
        for index, title in enumerate(self.header):
            cells = [row[index] for row in self.rows]
            if not any(isinstance(cell, dict) for cell in cells):
                columns.append(pd.Series(cells, name=title, dtype=object))
                continue
            estimates = pd.DataFrame([cell if isinstance(cell, dict) else {} for cell in cells])
            for key, suffix in (("value", ""), ("low", ", CI low"), ("high", ", CI high")):
                columns.append(estimates[key].rename(title.removesuffix(" (95% CI)") + suffix))
        return pd.concat(columns, axis=1)


def format_estimate(estimate: Estimate | None, number_format: str = ".3f") -> str:
    """Return text such as `0.755 (0.711 to 0.795)`. Use `+.3f` for a difference."""
    if estimate is None:
        return "n/a"
    value, low, high = estimate["value"], estimate["low"], estimate["high"]
    return f"{value:{number_format}} ({low:{number_format}} to {high:{number_format}})"


def format_table(table: Table) -> str:
    """Return the header and rows as aligned plain text, or an empty string if there is no row."""
    if not table:
        return ""
    rows = [table.header, *table.format_rows()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def build_baseline_table(
    baselines: Mapping[str, Estimate | None], variant: str | None = None
) -> Table:
    """Return the result of `compute_baselines` as a table, strongest column first."""
    titles = {
        ALL_COLUMNS: "all columns together",
        SAME_PATIENT: "patient id, if folds were drawn by image",
    }
    aucs = {name: auc for name, auc in baselines.items() if auc and name not in titles}
    columns = sorted(aucs, key=lambda name: -aucs[name]["value"])
    rows: list[list[Cell]] = [[name, aucs[name]] for name in columns]
    rows += [[title, baselines[name]] for name, title in titles.items() if name in baselines]
    images = f"the images of {variant}" if variant else "the study's images"
    note = f"The AUC that a model reaches from metadata alone, on {images}."
    return Table("baselines", "Metadata-only baselines", ["Predictor", "AUC (95% CI)"], rows, note)


def _format_cell(cell: Cell, number_format: str) -> str:
    match cell:
        case str():
            return cell
        case int():
            return f"{cell:,}"
        case float():
            return format(cell, number_format)
        case _:
            return format_estimate(cell, number_format)
