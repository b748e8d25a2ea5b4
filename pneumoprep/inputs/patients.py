"""Decides which images belong to one patient."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pneumoprep.inputs.fields import parse_patient
from pneumoprep.inputs.files import SourceFile, normalize_id

type Grouping = Sequence[Hashable | None]
"""Each image's group according to one source, or None where that source does not know it."""

MIN_SHARED_FRACTION = 0.05
"""The share of file-name PatientIDs that must recur in other files for them to denote patients."""


class PatientImage(Protocol):
    @property
    def file(self) -> SourceFile: ...
    @property
    def patient(self) -> int | None: ...


class Patients(NamedTuple):
    numbers: NDArray[np.int64]
    """Opaque numbers from 0, in order of appearance. An ungrouped image has its own."""
    is_known: NDArray[np.bool_]
    """Whether a table or a header names the patient of the image, or of one of its duplicates."""


def assign_patients(
    images: Sequence[PatientImage],
    header_ids: Sequence[str],
    duplicate_groups: Iterable[int] | None = None,
) -> Patients:
    """Group images transitively: two are one patient's if any source says so.

    Args:
        images: The images, with their file and their patient according to the tables.
        header_ids: Each image's DICOM PatientID, or an empty string.
        duplicate_groups: A number for each image, equal for identical and near-identical images.
    """
    table_patients = [image.patient for image in images]
    header_patients = _select_header_patients(images, header_ids)
    groupings: list[Grouping] = [table_patients, header_patients]
    if duplicate_groups is not None:
        groupings.append([int(group) for group in duplicate_groups])
    numbers = merge_groupings(groupings, len(images))
    pairs = zip(table_patients, header_patients, strict=True)
    is_named = np.array([pair != (None, None) for pair in pairs], bool)
    return Patients(numbers, np.isin(numbers, numbers[is_named]))


def merge_groupings(groupings: Iterable[Grouping], image_count: int) -> NDArray[np.int64]:
    """Return the connected components of all groupings, numbered in order of appearance.

    Each grouping has its own namespace: patient 7 of one table is unrelated to 7 of another.
    """
    edges = []
    for grouping in groupings:
        first_indices: dict[Hashable, int] = {}
        for index, group in zip(range(image_count), grouping, strict=True):
            if group is not None and first_indices.setdefault(group, index) != index:
                edges.append((index, first_indices[group]))
    rows, columns = np.array(edges, np.int64).reshape(-1, 2).T
    graph = coo_array((np.ones(len(edges)), (rows, columns)), shape=(image_count, image_count))
    numbers: dict[int, int] = {}
    components = connected_components(graph, directed=False)[1].tolist()
    return np.array([numbers.setdefault(c, len(numbers)) for c in components], np.int64)


def _select_header_patients(
    images: Sequence[PatientImage], header_ids: Sequence[str]
) -> list[str | None]:
    """Return each PatientID, or None where it does not denote a patient."""
    patients = [parse_patient(header_id) for header_id in header_ids]
    counts = Counter(patient for patient in patients if patient)
    pairs = [(image, patient) for image, patient in zip(images, patients, strict=True) if patient]
    # An anonymiser may write any constant, which the tables then contradict.
    if len(counts) == 1 and len({image.patient for image, _ in pairs} - {None}) > 1:
        return [None] * len(patients)
    # RSNA's PatientID repeats the file name. So does a real one in P0.dcm, but P0_2.dcm shares it.
    file_name_ids = {
        p for image, p in pairs if normalize_id(p) == normalize_id(image.file.basename)
    }
    unshared_ids = {patient for patient in file_name_ids if counts[patient] == 1}
    if len(file_name_ids) - len(unshared_ids) >= MIN_SHARED_FRACTION * len(file_name_ids):
        return patients
    return [None if patient in unshared_ids else patient for patient in patients]
