"""The images that a variant excludes, compared with the positives that it keeps."""

from typing import TypedDict

import pandas as pd

from catalog.columns import AGE, IMAGE_ID, LABEL, SEX, VIEW


class Profile(TypedDict):
    """The share of each view and sex, in descending order, and the median age."""

    view: dict[str, float]
    sex: dict[str, float]
    median_age: float | None


class DroppedImages(TypedDict):
    images: int
    image_ids: list[str]
    profile: Profile
    kept_positives: Profile


def profile_dropped_images(images: pd.DataFrame, kept: pd.DataFrame) -> DroppedImages:
    """Compare the rows of `images` that are not in `kept` with the positives in `kept`."""
    dropped = images.drop(index=kept.index.tolist())
    return DroppedImages(
        images=len(dropped),
        image_ids=dropped[IMAGE_ID].tolist(),
        profile=_compute_profile(dropped),
        kept_positives=_compute_profile(kept[kept[LABEL] == 1]),
    )


def compute_shares(values: "pd.Series[str]") -> dict[str, float]:
    """Return the share of each distinct value, in descending order."""
    return {str(value): share for value, share in values.value_counts(normalize=True).items()}


def _compute_profile(images: pd.DataFrame) -> Profile:
    ages = images[AGE].dropna()
    return Profile(
        view=compute_shares(images[VIEW]),
        sex=compute_shares(images[SEX]),
        median_age=float(ages.median()) if len(ages) else None,
    )
