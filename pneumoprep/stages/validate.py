"""Checks of the inputs against each other, and against the study that was built from them."""

from collections.abc import Collection, Sequence

from catalog.columns import IMAGE_ID
from catalog.errors import PneumoError, format_count, format_truncated_list
from catalog.study import Study
from pneumoprep.inputs.boxes import find_box_faults
from pneumoprep.inputs.dataset import Dataset, LabelledImage
from pneumoprep.inputs.files import BadFileError
from pneumoprep.pixels.records import NO_CHECKSUM, FileRecord, Header
from pneumoprep.study_writer import OVERWRITE_HINT
from pneumoprep.tasks import compute_content_checksum

type UsableImages = list[tuple[LabelledImage, Header]]
"""The images whose file could be read, each with its header."""


def select_usable_images(
    images: Sequence[LabelledImage], records: Sequence[FileRecord]
) -> UsableImages:
    return [
        (image, record.header)
        for image, record in zip(images, records, strict=True)
        if record.header is not None and record.problem is None
    ]


def require_positives(dataset: Dataset) -> None:
    if not any(image.label for image in dataset.images):
        raise PneumoError(
            f"The labels of {dataset.source} have no positive. Check the labels and --class, or "
            "name the --variants to build anyway."
        )


def list_box_faults(usable: UsableImages) -> list[str]:
    """Return a message for each box that does not fit its image."""
    return [
        fault
        for image, header in usable
        for fault in find_box_faults(image.boxes, image.file.basename, header.width, header.height)
    ]


def require_same_files(study: Study, images: Sequence[LabelledImage]) -> None:
    """Refuse files whose content has changed. Only files with a new size or mtime are read."""
    files = study.table("files")
    image_ids = files[IMAGE_ID].tolist()
    stamps = dict(zip(image_ids, files["stamp"].tolist(), strict=True))
    checksums = dict(zip(image_ids, files["checksum"].tolist(), strict=True))

    def read_checksum(image: LabelledImage) -> int:
        try:
            return compute_content_checksum(image.file.read_bytes())
        except BadFileError:
            return NO_CHECKSUM

    changed_names = [
        image.file.name
        for image in images
        if image.file.stamp != stamps[image.id] and read_checksum(image) != checksums[image.id]
    ]
    reject_changed_files(study, changed_names)


def reject_changed_files(study: Study, names: Collection[str]) -> None:
    if names:
        raise PneumoError(
            f"{format_count(len(names), 'image file')} changed since {study.path} was built: "
            f"{format_truncated_list(names)}. {OVERWRITE_HINT}"
        )
