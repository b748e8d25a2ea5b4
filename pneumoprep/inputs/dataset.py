"""Everything that is known before an image is opened: files, labels, boxes and metadata."""

from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from catalog.errors import PneumoError
from catalog.storage.digests import compute_fingerprint
from catalog.storage.paths import to_local_path
from pneumoprep.inputs.boxes import Box
from pneumoprep.inputs.discovery import find_label_file, list_label_names
from pneumoprep.inputs.files import (
    SourceFile,
    list_files,
    match_files,
    normalize_id,
    strip_extension,
)
from pneumoprep.inputs.labels import resolve_uncertain, select_negatives
from pneumoprep.inputs.layouts import LabelSet, LabelSource, load_layouts
from pneumoprep.inputs.matching import count_common_components, get_suffix, match_suffixes
from pneumoprep.inputs.metadata import collect_metadata
from pneumoprep.inputs.metadata_tables import load_metadata_tables
from pneumoprep.inputs.patient_tables import find_table_patients
from pneumoprep.inputs.roles import parse_column_names
from pneumoprep.inputs.splits import Split, find_split_directory, resolve_splits
from pneumoprep.inputs.table import read_table
from pneumoprep.inputs.text import is_json
from pneumoprep.options import Labelling


@dataclass(frozen=True, slots=True)
class LabelledImage:
    """One image and what the tables record about it. None is unknown."""

    id: str
    file: SourceFile
    label: bool
    boxes: tuple[Box, ...]
    """Empty for a negative, and for every image of a data set without boxes."""
    kind: str
    """positive, normal, not-normal or unknown."""
    patient: int | None = None
    """An opaque number, from all tables and path patterns together."""
    view: str | None = None
    sex: str | None = None
    age: float | None = None
    split: Split | None = None


@dataclass(frozen=True)
class Dataset:
    source: Path
    images: list[LabelledImage]
    """Sorted by id."""
    extra_columns: pd.DataFrame
    """The other metadata, indexed by image id: float64 or str, with NaN for unknown."""
    unlabelled_count: int
    has_rsna_labels: bool
    notes: list[str]
    """Sentences for the user, on images and columns that were left out."""

    def compute_fingerprints(self) -> dict[str, str]:
        """Return digests of the tables' content, independent of their file format.

        Studies store them, so their serialization must not change. Format 1 has the first three.
        """
        images = self.images
        return {
            "labels": compute_fingerprint(
                [(i.id, i.kind, [box.pixel_corners for box in i.boxes]) for i in images]
            ),
            "people": compute_fingerprint([-1 if i.patient is None else i.patient for i in images]),
            "metadata": compute_fingerprint(
                [[i.view and i.view.upper(), i.sex, i.age] for i in images]
            ),
            "splits": compute_fingerprint([image.split for image in self.images]),
            "declared image sizes": compute_fingerprint(
                [box.frame for image in self.images for box in image.boxes]
            ),
        }


def read_dataset(source: str | Path, labelling: Labelling) -> Dataset:
    """Read the labels and metadata of a data set, and match them to its files.

    Args:
        source: A directory or zip of images.
        labelling: Where the tables are and how to read them.

    Raises:
        PneumoError: A table is missing, malformed or inconsistent with the files.
    """
    source = to_local_path(source).absolute()
    files = list_files(source)
    label_source = _open_label_source(source, files, labelling)
    label_set = _read_labels(label_source)
    certain_labels, notes = resolve_uncertain(label_set.labels, labelling.uncertain)
    labels = select_negatives(certain_labels, labelling.negatives)
    if not labels:
        problem = f"{label_source.label_file} lists no usable image. Check the table."
        raise PneumoError(" ".join([problem, *notes]))

    file_by_key = match_files(labels, files, source)
    id_by_key = {key: _derive_image_id(key, file) for key, file in file_by_key.items()}
    keys = sorted(id_by_key, key=id_by_key.__getitem__)
    image_ids, image_files = [id_by_key[key] for key in keys], [file_by_key[key] for key in keys]
    is_positive = [bool(labels[key].label) for key in keys]

    paths = [file.name for file in image_files]
    tables, table_notes = load_metadata_tables(label_source, label_set, labelling, keys, paths)
    metadata = collect_metadata(tables, image_ids, is_positive, labelling.target_class)
    patients, patient_notes = find_table_patients(
        tables, paths, label_set.patient_pattern, labelling.patient_pattern
    )
    partitions = metadata.partitions
    if not any(partitions):
        partitions = [find_split_directory(path) for path in paths]
    fields = zip(
        patients,
        metadata.views,
        metadata.sexes,
        metadata.ages,
        resolve_splits(partitions),
        strict=True,
    )
    images = [
        LabelledImage(image_id, file, label, labels[key].boxes, labels[key].kind, *values)
        for key, image_id, file, label, values in zip(
            keys, image_ids, image_files, is_positive, fields, strict=True
        )
    ]
    uncertain_keys = label_set.labels.keys() - certain_labels.keys()
    return Dataset(
        source,
        images,
        metadata.extra_columns,
        unlabelled_count=_count_unlabelled(files, image_files, uncertain_keys),
        has_rsna_labels=label_set.is_rsna,
        notes=[*notes, *label_set.notes, *table_notes, *patient_notes, *metadata.notes],
    )


def _open_label_source(source: Path, files: list[SourceFile], labelling: Labelling) -> LabelSource:
    column_names = parse_column_names(labelling.columns)
    label_file = (
        SourceFile.from_path(labelling.labels)
        if labelling.labels
        else find_label_file(source, files, labelling.target_class)
    )
    basenames = {normalize_id(file.basename) for file in files}
    table = None
    if label_file and not is_json(label_file):
        table = read_table(label_file, column_names, basenames)
    return LabelSource(
        source, files, basenames, label_file, table, labelling.target_class, column_names
    )


def _read_labels(label_source: LabelSource) -> LabelSet:
    for layout in load_layouts():
        if (label_set := layout.read_labels(label_source)) is not None:
            return label_set
    if table := label_source.table:
        raise PneumoError(
            f"{table.file} has no label, class or box columns; its header is "
            f"{table.format_header()}. Name them with --columns: label=NAME for 0 and 1, "
            "class=NAME for class names, or x_min, y_min, x_max and y_max."
        )
    raise PneumoError(
        f"{label_source.source} has no class directories, and no label table under a known name "
        f"({', '.join(list_label_names())}). Give the table with --labels FILE."
    )


def _derive_image_id(key: str, file: SourceFile) -> str:
    """Return the part of the file's path that its key matched, in the file's spelling."""
    depth = count_common_components(key, normalize_id(file.name))
    return get_suffix(strip_extension(file.name), depth)


def _count_unlabelled(
    files: list[SourceFile], labelled_files: list[SourceFile], uncertain_keys: Collection[str]
) -> int:
    used = set(labelled_files)
    paths = [normalize_id(file.name) for file in files if file not in used and file.has_image_name]
    matches = match_suffixes(uncertain_keys, paths)
    return len(paths) - len({indices[0] for indices in matches.values()})
