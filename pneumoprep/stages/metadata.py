"""Adding metadata columns to the images table."""

import pandas as pd

from catalog.columns import IMAGE_ID, UNKNOWN
from catalog.errors import PneumoError, format_count, format_truncated_list
from catalog.study import Study
from pneumoprep.study_writer import OVERWRITE_HINT, StudyWriter


def add_metadata(writer: StudyWriter, study: Study, metadata: pd.DataFrame) -> Study:
    """Merge columns into the images table. The study id, and so its runs, stay valid."""
    images = merge_metadata(study.table("images"), metadata)
    return (
        study if images.equals(study.table("images")) else writer.update(study, {"images": images})
    )


def merge_metadata(images: pd.DataFrame, metadata: pd.DataFrame) -> pd.DataFrame:
    """Return `images` with the columns of `metadata`, which is indexed by image id.

    An existing column is filled only if it is wholly unknown. A run may have been trained on its
    values, so they never change.
    """
    images = images.copy(deep=False)
    for name, column in metadata.reindex(images[IMAGE_ID]).set_axis(images.index).items():
        is_number = pd.api.types.is_numeric_dtype(column)
        values = column.astype(float) if is_number else column.fillna(UNKNOWN).astype(str)
        if name not in images or not _is_known(images[name]).any():
            images[name] = values
        elif (is_changed := _is_known(values) & (values != images[name])).any():
            image_ids = images[IMAGE_ID][is_changed].tolist()
            raise PneumoError(
                f"The study already has a column {name!r}, with other values for "
                f"{format_count(len(image_ids), 'image')}: {format_truncated_list(image_ids)}. "
                f"Rename the new column, or build again. {OVERWRITE_HINT}"
            )
    return images


def _is_known(column: "pd.Series[float] | pd.Series[str]") -> "pd.Series[bool]":
    return column.notna() & (column != UNKNOWN)
