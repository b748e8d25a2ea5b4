"""Reading the scores that another program computed, for `evaluate --predictions`."""

from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.columns import IMAGE_ID, SCORE
from catalog.errors import PneumoError, format_count, format_truncated_list
from catalog.runtime.logs import get_logger
from catalog.storage.tables import read_csv

VARIANT = "variant"
logger = get_logger(__name__)


def read_score_file(path: Path, default_variant: str) -> dict[str, "pd.Series[float]"]:
    """Return each variant's scores, indexed by image id.

    Args:
        path: A CSV file with the columns image_id, score and, optionally, variant.
        default_variant: The variant of a file with no such column.

    Raises:
        PneumoError: A column is missing, a score is not a finite number, or an image has two.
    """
    if not path.is_file():
        raise PneumoError(f"{path} is not a file. Check --predictions.")
    try:
        table = read_csv(path)
        scores = pd.to_numeric(table[SCORE], errors="coerce").astype(float)
    except (KeyError, ValueError) as error:
        cause = f"it has no column {error}" if isinstance(error, KeyError) else error
        raise PneumoError(
            f"{path} cannot be read ({cause}). Give a comma-separated UTF-8 file with the columns "
            "image_id, score and, optionally, variant."
        ) from error
    if table.empty:
        raise PneumoError(f"{path} has no rows. Give a score for each image.")
    if len(rows := np.flatnonzero(~np.isfinite(scores))):
        raise PneumoError(
            f"{path}, line {rows[0] + 2}: the score is {str(table[SCORE].iloc[rows[0]])!r}. "
            "Give a finite number for each image."
        )
    variants = table[VARIANT].astype(str).str.strip() if VARIANT in table else default_variant
    table = table.assign(score=scores, variant=variants)
    if len(repeated := table[table.duplicated([VARIANT, IMAGE_ID])]):
        raise PneumoError(
            f"{path} has several scores for {format_truncated_list(repeated[IMAGE_ID].unique())}. "
            "Give one row for each image and variant, with the variant in the column `variant`."
        )
    return {str(name): rows.set_index(IMAGE_ID)[SCORE] for name, rows in table.groupby(VARIANT)}


def align_scores(
    scores: "pd.Series[float]", image_ids: NDArray[np.str_], variant: str, path: Path
) -> NDArray[np.float64]:
    """Return the scores of `image_ids`, or raise `PneumoError` if `path` lacks any."""
    aligned = scores.reindex(image_ids)
    if len(missing := aligned.index[aligned.isna()]):
        raise PneumoError(
            f"{path} has no score for {format_count(len(missing), 'image')} of {variant}: "
            f"{format_truncated_list(missing)}. `pneumocatalog export --images` lists every id."
        )
    if extra_count := len(scores) - len(aligned):
        logger.warning(f"Ignored in {path}: {format_count(extra_count, 'id')} not in {variant}.")
    return np.asarray(aligned, np.float64)
