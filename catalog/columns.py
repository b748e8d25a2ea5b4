"""The columns of the images table. Any column not listed here is user metadata."""

import hashlib
import re
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

UNKNOWN = "unknown"
"""A missing text value. A missing number is NaN."""

IMAGE_ID = "image_id"
LABEL = "label"
FOLD = "fold"
PERSON = "person"
KIND = "kind"
VIEW = "view"
SEX = "sex"
AGE = "age"
PIXEL_SPACING = "pixel_spacing"
WIDTH = "width"
HEIGHT = "height"
ENCODING = "encoding"
GREY_RULE = "grey_rule"
MANUFACTURER = "manufacturer"
MANUFACTURER_MODEL = "manufacturer_model"
SCORE = "score"
MASK_SCORE = "mask_score"

TRAINING_ONLY_FOLD = -1
"""The fold of an official split's training images, which are never tested."""

HEADER_COLUMN_TYPES: dict[str, type] = {
    VIEW: str,
    SEX: str,
    AGE: float,
    PIXEL_SPACING: float,
    WIDTH: int,
    HEIGHT: int,
    ENCODING: str,
    GREY_RULE: str,
}
"""Metadata that every study has, in table order."""

STRUCTURAL_COLUMNS = (IMAGE_ID, LABEL, FOLD, PERSON, KIND, SCORE, MASK_SCORE)
"""Columns that identify, label, partition or score an image. They are never confounders."""

_SAFE_FILE_NAME = re.compile(r"(?!(image|geometry|file|allow_pickle)$)[a-z][a-z0-9_]{0,63}")


def list_metadata_columns(images: "pd.DataFrame") -> list[str]:
    """Return the header and user metadata columns of an images table."""
    return [str(name) for name in images.columns if name not in STRUCTURAL_COLUMNS]


def has_views(images: "pd.DataFrame") -> bool:
    """Return whether any image has a known view."""
    return bool((images[VIEW] != UNKNOWN).any())


def to_file_name(column: str) -> str:
    """Map a column name, which is arbitrary text, to a unique and safe path component."""
    if _SAFE_FILE_NAME.fullmatch(column):
        return column
    return f"column-{hashlib.sha256(column.encode()).hexdigest()[:12]}"
