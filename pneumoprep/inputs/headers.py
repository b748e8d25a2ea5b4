"""Finds the header among the first rows of a table."""

from collections.abc import Mapping, Sequence

from catalog.errors import PneumoError
from pneumoprep.inputs.files import SourceFile
from pneumoprep.inputs.roles import assign_roles

type NumberedRow = tuple[int, list[str]]

MAX_TITLE_ROWS = 50


def score_header(cells: Sequence[str], column_names: Mapping[str, str]) -> int:
    """Return the number of roles that `cells` name, or 0 if none of them is the image id."""
    roles = assign_roles(cells, column_names)
    return len(roles) if "id" in roles else 0


def select_header(
    file: SourceFile, candidates: list[list[str]], column_names: Mapping[str, str]
) -> int:
    """Return the index of the candidate row that names the most roles.

    Raises:
        PneumoError: No candidate has a column of image ids.
    """
    scores = [score_header(cells, column_names) for cells in candidates]
    if not (best_score := max(scores, default=0)):
        first_row = next((",".join(cells) for cells in candidates if any(cells)), "")
        raise PneumoError(
            f"{file} has no header with a column of image ids; it starts with "
            f"{first_row[:200]!r}. Name the columns, as in --columns id=Scan,x_min=Left."
        )
    # A title such as "Image, labels" can tie with the header, which comes later and may repeat.
    tied = [cells for cells, score in zip(candidates, scores, strict=True) if score == best_score]
    return candidates.index(tied[-1])
