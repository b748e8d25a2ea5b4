"""Patients and folds. No patient, and no set of duplicate images, is split between folds."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from catalog.columns import IMAGE_ID, TRAINING_ONLY_FOLD
from catalog.errors import PneumoError, format_count, format_truncated_list
from catalog.geometry import Integers
from catalog.schema import FoldUnit, StudySettings
from catalog.statistics.folds import assign_folds
from pneumoprep.inputs.dataset import LabelledImage
from pneumoprep.inputs.patients import assign_patients
from pneumoprep.inputs.splits import require_usable_split
from pneumoprep.stages.validate import UsableImages

MAX_GROUP_FOLDS = 2
"""Duplicates may join patients into a group of at most this many folds' worth of images."""


@dataclass(frozen=True)
class Partition:
    patients: Integers
    """An opaque number for each image. Duplicates and images of one patient share one."""
    folds: Integers
    folds_by: FoldUnit
    unknown_patient_count: int
    cross_fold_duplicate_count: int


def partition_images(
    images: pd.DataFrame, usable: UsableImages, duplicate_groups: Integers, settings: StudySettings
) -> Partition:
    """Assign each image a patient and a fold.

    Args:
        images: The images table, for the labels and views that folds are stratified by.
        usable: The same images, with their headers.
        duplicate_groups: A number for each image, equal for duplicates.
        settings: The fold count, the unit and the seed.
    """
    labelled = [image for image, _ in usable]
    header_ids = [header.patient_id for _, header in usable]
    recorded = assign_patients(labelled, header_ids)
    patients = assign_patients(labelled, header_ids, duplicate_groups.tolist()).numbers
    if not _can_fill_folds(patients, recorded.numbers, settings.folds):
        # The duplicates then span folds, which every verdict takes into account.
        patients = recorded.numbers

    folds_by = settings.fold_by
    if folds_by == "split":
        folds = _keep_official_split(images, labelled, recorded.numbers)
    elif folds_by == "person":
        _require_enough_patients(patients, settings.folds)
        folds = assign_folds(images, patients, settings.folds, settings.seed)
        folds_by = "person" if recorded.is_known.any() else "image"
    else:
        rows = np.arange(len(images))
        groups = (
            duplicate_groups if _can_fill_folds(duplicate_groups, rows, settings.folds) else rows
        )
        folds = assign_folds(images, groups, settings.folds, settings.seed)
    return Partition(
        patients,
        folds,
        folds_by,
        unknown_patient_count=int((~recorded.is_known).sum()),
        cross_fold_duplicate_count=int(_spans_folds(duplicate_groups, folds).sum()),
    )


def _spans_folds(groups: Integers, folds: Integers) -> "pd.Series[bool]":
    return pd.Series(folds).groupby(groups).transform("nunique") > 1


def _can_fill_folds(joined: Integers, separate: Integers, fold_count: int) -> bool:
    """Return whether joining duplicates leaves enough groups, with none grown too large."""
    sizes, separate_sizes = (
        np.unique(groups, return_counts=True)[1] for groups in (joined, separate)
    )
    max_size = max(MAX_GROUP_FOLDS * len(joined) / max(fold_count, 4), int(separate_sizes.max()))
    return bool(len(sizes) >= min(fold_count, len(separate_sizes)) and sizes.max() <= max_size)


def _require_enough_patients(patients: Integers, fold_count: int) -> None:
    if (patient_count := len(np.unique(patients))) < min(fold_count, len(patients)):
        raise PneumoError(
            f"The {len(patients):,} images come from too few people ({patient_count}) for "
            f"{fold_count} folds. Give fewer --folds, the right --people, or --fold-by image."
        )


def _keep_official_split(
    images: pd.DataFrame, labelled: Sequence[LabelledImage], patients: Integers
) -> Integers:
    require_usable_split(labelled)
    folds = np.array([0 if image.split == "test" else TRAINING_ONLY_FOLD for image in labelled])
    is_shared = _spans_folds(patients, folds).to_numpy()
    if is_shared.any():
        test_ids = sorted(images[IMAGE_ID][is_shared & (folds == 0)])
        patient_count = len(np.unique(patients[is_shared]))
        raise PneumoError(
            f"The official split has {format_count(patient_count, 'patient')} in both its training "
            f"and its test set (test images: {format_truncated_list(test_ids)}). Remove those "
            "images from one set, or leave out --fold-by split."
        )
    return folds
