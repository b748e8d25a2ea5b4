"""The table of results, as text."""

from pathlib import Path

from catalog.reporting.results import assemble_results, format_results
from catalog.runs import Runs


def table(runs: str | Path | Runs, by: str | None = None) -> str:
    """Return what `pneumotrain table` prints. `catalog.analyse` gives the same figures as data.

    Args:
        runs: A RUNS directory.
        by: The column to stratify by; by default the view, if the study has views.

    Raises:
        PneumoError: `runs` holds no finished fold or is damaged, or `by` is not a column.
    """
    return format_results(assemble_results(runs, by))
