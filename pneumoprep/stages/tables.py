"""From labels, headers and decoded images to the manifest and the first tables of a study."""

import platform
from collections.abc import Sequence
from importlib.metadata import version

import msgspec
import numpy as np
import pandas as pd

from catalog import columns
from catalog.columns import FOLD, HEIGHT, IMAGE_ID, KIND, LABEL, PERSON, UNKNOWN, WIDTH
from catalog.errors import PneumoError
from catalog.geometry import CORNER_COLUMNS
from catalog.schema import SamplerFit, StudyManifest, StudySettings
from catalog.storage.digests import compute_fingerprint
from pneumoprep.inputs.boxes import resolve_boxes
from pneumoprep.inputs.dataset import Dataset, LabelledImage
from pneumoprep.inputs.faults import raise_faults
from pneumoprep.inputs.fields import MAX_STORED_AGE
from pneumoprep.stages.decode import DecodedImages
from pneumoprep.stages.lungs import ImageAnalysis, build_lungs_table
from pneumoprep.stages.metadata import merge_metadata
from pneumoprep.stages.partition import partition_images
from pneumoprep.stages.validate import UsableImages, list_box_faults, select_usable_images
from pneumoprep.study_writer import Tables
from pneumoprep.tasks import DECODER_VERSION

SOURCE_TABLES = ("images", "boxes", "files", "duplicates")
"""The tables that only the source files can restore."""
RSNA_SIDE = 1024
_RECORDED_LIBRARIES = (
    "pneumo-shortcuts cykooz.resizer distributed imagecodecs numpy pandas pydicom scikit-learn "
    "simplejpeg zarr"
)


def build_tables(
    dataset: Dataset,
    ordered_images: Sequence[LabelledImage],
    decoded: DecodedImages,
    analysis: ImageAnalysis,
    settings: StudySettings,
) -> tuple[StudyManifest, Tables]:
    """Return the manifest of a study with no variants, its `SOURCE_TABLES` and `lungs`."""
    usable = select_usable_images(ordered_images, decoded.records)
    if not usable:
        raise PneumoError(f"No file of {dataset.source} can be used. Check the path.")
    raise_faults(list_box_faults(usable))
    is_usable = np.array([record.problem is None for record in decoded.records])
    images = merge_metadata(_build_images_table(usable), dataset.extra_columns)
    duplicate_groups = analysis.duplicate_groups[is_usable]
    partition = partition_images(images, usable, duplicate_groups, settings)
    images.insert(2, FOLD, partition.folds)
    images.insert(3, PERSON, partition.patients)
    records = list(zip(ordered_images, decoded.records, strict=True))
    files = pd.DataFrame(
        [(image.id, record.stamp, record.checksum) for image, record in records],
        columns=[IMAGE_ID, "stamp", "checksum"],
    )
    boxes = _build_boxes_table(usable)
    lungs = build_lungs_table(images, analysis.lungs[is_usable])

    inputs = dataset.compute_fingerprints()
    inputs["images"] = compute_fingerprint(files["checksum"].tolist())
    definition = [msgspec.to_builtins(settings), inputs, DECODER_VERSION, images[FOLD].tolist()]
    is_synthetic = any(header.synthetic for _, header in usable)
    is_rsna = dataset.has_rsna_labels and (images[[WIDTH, HEIGHT]] == RSNA_SIDE).all(axis=None)
    manifest = StudyManifest(
        id=compute_fingerprint(definition),
        settings=settings,
        dataset="synthetic" if is_synthetic else "rsna" if is_rsna else "other",
        image_count=len(images),
        people_known=partition.unknown_patient_count < len(images),
        folds_by=partition.folds_by,
        has_boxes=bool(len(boxes)),
        unknown_patient_count=partition.unknown_patient_count,
        cross_fold_duplicate_count=partition.cross_fold_duplicate_count,
        inputs=inputs,
        libraries={
            "python": platform.python_version(),
            **{name: version(name) for name in _RECORDED_LIBRARIES.split()},
        },
        decoder_version=DECODER_VERSION,
        grey_scale=decoded.grey_scales.shared,
        image_grey_scales=dict(decoded.grey_scales.by_image),
        unlabelled_count=dataset.unlabelled_count,
        skipped={image.id: record.problem for image, record in records if record.problem},
        sampler=SamplerFit(),
        notes=(*dataset.notes, *decoded.notes),
        tables={},
        variants={},
    )
    duplicates = images[[IMAGE_ID]].assign(group=duplicate_groups)
    return manifest, {
        "images": images,
        "boxes": boxes,
        "files": files,
        "duplicates": duplicates[duplicates["group"].duplicated(keep=False)],
        "lungs": lungs,
    }


def _build_images_table(usable: UsableImages) -> pd.DataFrame:
    """Return the images table without folds and patients. A table's value outranks a header's."""
    table = pd.DataFrame(
        {
            IMAGE_ID: [image.id for image, _ in usable],
            LABEL: np.array([image.label for image, _ in usable], np.int64),
        }
    )
    for name, column_type in columns.HEADER_COLUMN_TYPES.items():
        values = [
            getattr(header, name) if (value := getattr(image, name, None)) is None else value
            for image, header in usable
        ]
        column = pd.Series(values, dtype=object)
        table[name] = (column.fillna(UNKNOWN) if column_type is str else column).astype(column_type)
    table[columns.AGE] = table[columns.AGE].clip(upper=MAX_STORED_AGE)
    table[KIND] = [image.kind for image, _ in usable]
    device_columns = {
        columns.MANUFACTURER: [header.manufacturer or UNKNOWN for _, header in usable],
        columns.MANUFACTURER_MODEL: [header.model or UNKNOWN for _, header in usable],
    }
    return table.assign(**{n: v for n, v in device_columns.items() if set(v) != {UNKNOWN}})


def _build_boxes_table(usable: UsableImages) -> pd.DataFrame:
    rows = [
        (image.id, *corners)
        for image, header in usable
        for corners in resolve_boxes(image.boxes, header.width, header.height)
    ]
    table = pd.DataFrame(rows, columns=[IMAGE_ID, *CORNER_COLUMNS])
    return table.astype({IMAGE_ID: str, **dict.fromkeys(CORNER_COLUMNS, np.int64)})
