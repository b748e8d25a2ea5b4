"""Patients whose images are in more than one fold."""

from typing import NotRequired, TypedDict

import pandas as pd

from catalog.columns import FOLD, PERSON
from catalog.schema import StudyInfo


class PatientCounts(TypedDict):
    """The optional keys are present if `known` is true."""

    known: bool
    unknown_images: int | None
    """Images with no known patient. None if format 1 did not record it."""
    people: NotRequired[int]
    in_several_folds: NotRequired[int]
    their_images: NotRequired[int]


def count_patients(images: pd.DataFrame, info: StudyInfo) -> PatientCounts:
    """Count the patients of an images table, and those who span folds."""
    if not info.people_known:
        return PatientCounts(known=False, unknown_images=len(images))
    spans_folds = images.groupby(PERSON)[FOLD].transform("nunique") > 1
    return PatientCounts(
        known=True,
        unknown_images=info.unknown_patient_count,
        people=images[PERSON].nunique(),
        in_several_folds=images[PERSON][spans_folds].nunique(),
        their_images=int(spans_folds.sum()),
    )
