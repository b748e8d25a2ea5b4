"""Synthetic chest-like DICOMs in RSNA's layout, with a planted shortcut."""

from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, uid

from catalog.errors import PneumoError, require_between, require_one_of
from catalog.runtime.progress import create_progress_bar
from catalog.storage.image_array import Pixels
from catalog.storage.manifests import read_manifest, write_manifest
from catalog.storage.paths import to_local_path
from catalog.storage.tables import write_csv
from pneumoprep.inputs.formats.rsna import RSNA_CLASSES, RSNA_LABELS
from pneumoprep.options import Shortcut
from pneumoprep.pixels.dicom import SYNTHETIC_MANUFACTURER

SIDE = 512
POSITIVE_SHARE = 0.4
AGREEMENT_PROBABILITY = 0.95
"""The probability that the planted shortcut agrees with the label."""
_PIXEL_CENTRES = ((np.arange(SIDE) + 0.5) / SIDE).astype(np.float32)


class PhantomManifest(msgspec.Struct, frozen=True):
    """synthetic.json."""

    synthetic: bool
    images: int
    shortcut: str
    seed: int


def phantom(
    folder: str | Path, images: int = 300, shortcut: Shortcut = "border", seed: int = 0
) -> Path:
    """Write synthetic radiographs, with their labels, classes and patients.

    Args:
        folder: A new or empty directory, or one that the same arguments wrote.
        images: The number of images.
        shortcut: `border` draws a bright marker at the edge of most positives, whatever their
            view. `view` makes most positives AP, and the view shows at the edge. With `none`, only
            the opacities predict the label.
        seed: The random seed.

    Returns:
        The directory.

    Raises:
        PneumoError: If an argument is out of range, or the directory holds other files.
    """
    require_between("--images", images, 1, 100_000)
    require_between("--seed", seed, 0, 2**32 - 1)
    require_one_of("--shortcut", shortcut, get_args(Shortcut))
    directory, manifest = to_local_path(folder), PhantomManifest(True, images, shortcut, seed)
    manifest_path = directory / "synthetic.json"
    is_rerun = manifest_path.is_file() and read_manifest(manifest_path, PhantomManifest) == manifest
    if not is_rerun and directory.exists() and any(directory.iterdir()):
        raise PneumoError(f"{directory} holds other files. Give a new or empty directory.")
    write_manifest(manifest_path, manifest)
    image_directory = directory / "stage_2_train_images"
    image_directory.mkdir(exist_ok=True)

    rng = np.random.default_rng([seed, 3])
    labels = rng.permutation(images) < round(POSITIVE_SHARE * images)
    patients = rng.integers(images, size=images)
    rows: list[tuple[object, ...]] = []
    with create_progress_bar("Drawing synthetic images", images) as bar:
        for index, (label, patient) in enumerate(zip(labels.tolist(), patients, strict=True)):
            image_id = f"synthetic-{index:06}"
            is_planted = label == (rng.random() < AGREEMENT_PROBABILITY)
            is_ap = is_planted if shortcut == "view" else bool(rng.random() < 0.5)
            has_marker = is_planted and shortcut == "border"
            patient_rng = np.random.default_rng([seed, 4, int(patient)])
            pixels, boxes = _draw_image(patient_rng, rng, label, is_ap, has_marker)
            uid_entropy = f"{image_id} {msgspec.structs.asdict(manifest)}"
            dataset = _create_dataset(uid_entropy, image_id, pixels, is_ap, patient_rng)
            dataset.save_as(image_directory / f"{image_id}.dcm", enforce_file_format=True)
            rows += [(image_id, *box, int(label), patient) for box in boxes]
            if not label:
                rows.append((image_id, None, None, None, None, 0, patient))
            bar.update()

    table = pd.DataFrame(
        rows, columns=["patientId", "x", "y", "width", "height", "Target", "person"]
    )
    table["class"] = np.where(table["Target"], "Lung Opacity", "Normal")
    write_csv(directory / RSNA_CLASSES, table[["patientId", "class"]])
    write_csv(directory / "people.csv", table[["patientId", "person"]].drop_duplicates())
    write_csv(directory / RSNA_LABELS, table.drop(columns=["person", "class"]))
    return directory


def _draw_ellipse(
    x: float, y: float, half_width: float, half_height: float, edge_share: float
) -> NDArray[np.float32]:
    """1 inside an ellipse, falling to exactly 0 over the outer `edge_share` of its area."""
    radius = ((_PIXEL_CENTRES - x) / half_width) ** 2 + (
        (_PIXEL_CENTRES[:, None] - y) / half_height
    ) ** 2
    return np.asarray(np.clip((1 - radius) / edge_share, 0, 1), np.float32)


def _draw_image(
    patient_rng: np.random.Generator,
    rng: np.random.Generator,
    is_positive: bool,
    is_ap: bool,
    has_marker: bool,
) -> tuple[Pixels, list[tuple[int, ...]]]:
    """`patient_rng` draws the anatomy that all images of one patient share."""
    chest_width, lung_height = patient_rng.uniform(0.9, 1.05), patient_rng.uniform(0.24, 0.29)
    x, y = rng.normal(0.5, 0.012, 2)
    lung_xs = x - 0.19 * chest_width, x + 0.19 * chest_width
    lungs = sum(
        _draw_ellipse(lung_x, y, 0.15 * chest_width, lung_height, 0.35) for lung_x in lung_xs
    )
    ribs = np.sin(
        55 * (_PIXEL_CENTRES[:, None] - y - 0.9 * (_PIXEL_CENTRES - x) ** 2)
        + patient_rng.uniform(0, 6)
    )
    image = (
        0.1
        + 0.5 * _draw_ellipse(x, y + 0.15, 0.48 * chest_width, 0.62, 0.25)
        + lungs * (0.04 * ribs - 0.36)
    )
    image += 0.15 * _draw_ellipse(x, y, 0.04, 0.6, 0.8)
    image += 0.25 * _draw_ellipse(x + 0.05, y + 0.14, 0.13 if is_ap else 0.11, 0.11, 0.6)

    boxes = []
    for lung_x in rng.permutation(lung_xs)[: rng.integers(1, 3) * is_positive]:
        centre = np.array([lung_x + rng.normal(0, 0.015), y + rng.uniform(-0.14, 0.14)])
        half_sides = np.array([rng.uniform(0.07, 0.11), rng.uniform(0.08, 0.15)])
        opacity = rng.uniform(0.3, 0.6, (SIDE // 8, SIDE // 8)).repeat(8, 0).repeat(8, 1)
        image += opacity * _draw_ellipse(centre[0], centre[1], half_sides[0], half_sides[1], 0.6)
        start, stop = np.floor((centre - half_sides) * SIDE), np.ceil((centre + half_sides) * SIDE)
        boxes.append(tuple(int(value) for value in (*start, *(stop - start))))

    marker_width = SIDE // 45  # narrower than what fixed-90 leaves visible
    if is_ap:
        image[SIDE // 8 : SIDE // 2, :marker_width] = 0.8
    if has_marker:
        image[:marker_width, SIDE // 2 : -SIDE // 8] = 1
    image = image * rng.uniform(0.9, 1.1) + 0.015 * rng.standard_normal(image.shape, np.float32)
    return np.rint(255 * np.clip(image, 0, 1)).astype(np.uint8), boxes


def _create_dataset(
    uid_entropy: str, image_id: str, pixels: Pixels, is_ap: bool, patient_rng: np.random.Generator
) -> Dataset:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    for keyword in ("SOPInstanceUID", "SeriesInstanceUID", "StudyInstanceUID"):
        setattr(dataset, keyword, uid.generate_uid(entropy_srcs=[uid_entropy, keyword]))
    dataset.Modality = "CR"
    dataset.Manufacturer = SYNTHETIC_MANUFACTURER
    dataset.ImageComments = "A synthetic image. It shows no person."
    dataset.PatientID = dataset.PatientName = image_id
    dataset.PatientSex = str(patient_rng.choice(["F", "M"]))
    dataset.PatientAge = f"{patient_rng.integers(18, 90):03}Y"
    dataset.ViewPosition = "AP" if is_ap else "PA"
    dataset.PixelSpacing = [0.7, 0.7]
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8, generate_instance_uid=False)
    return dataset
