"""Small synthetic data sets, independent readers of a study, and subprocess helpers."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import zarr
from pydicom import Dataset, FileMetaDataset, uid

SCRIPTS_DIRECTORY = Path(sys.executable).parent
TINY_MODEL = "test_resnet.r160_in1k"
RSNA_HEADER = "patientId,x,y,width,height,Target"


def create_dicom(pixels, photometric="MONOCHROME2", bits=None, **fields):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, photometric, bits or 8 * pixels.itemsize)
    dataset.SOPInstanceUID = dataset.file_meta.MediaStorageSOPInstanceUID = "1.2.3"
    dataset.update(fields)
    return dataset


def save_dicom(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def write_labels(directory, boxes_by_id):
    """Write labels.csv from each id's list of (x, y, width, height)."""
    rows = [
        f"{image_id},{','.join(map(str, box))},1" if box else f"{image_id},,,,,0"
        for image_id, boxes in boxes_by_id.items()
        for box in boxes or [None]
    ]
    (directory / "labels.csv").write_text("\n".join([RSNA_HEADER, *rows]) + "\n")


def write_noise_dataset(directory, image_count, side=24):
    """Write DICOMs of uniform noise. Every third one is positive."""
    rng = np.random.default_rng(0)
    boxes_by_id = {}
    for index in range(image_count):
        image_id, pixels = f"i{index:03}", rng.integers(1, 256, (side, side), np.uint8)
        dataset = create_dicom(pixels, ViewPosition=["AP", "PA"][index % 2])
        save_dicom(dataset, directory / f"{image_id}.dcm")
        boxes_by_id[image_id] = [(*rng.integers(3, 10, 2), 6, 7)] if index % 3 == 0 else []
    write_labels(directory, boxes_by_id)
    return directory


def load_images_with_zarr(study, variant):
    """Return a variant's images by id, read with zarr-python alone."""
    group = zarr.open_group(Path(study) / f"{variant}.zarr", mode="r")
    return dict(zip(group["image_id"][:].tolist(), group["image"][:], strict=True))


def load_all_arrays(study):
    """Return every array of every store in a comparable form. Bytes make NaN equal to itself."""
    return {
        (store.name, name): array[:].tolist() if array.dtype.kind in "OT" else array[:].tobytes()
        for store in Path(study).glob("*.zarr")
        for name, array in zarr.open_group(store, mode="r").arrays()
    }


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 3] ^= 4
    path.write_bytes(data)


def start_command(program, *arguments, **options):
    command = [SCRIPTS_DIRECTORY / program, *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, **{**pipes, **options})


def run_command(program, *arguments, status=0, **options):
    """Run an installed command. Return its stdout, or its stderr if `status` is not 0."""
    process = start_command(program, *arguments, **options)
    stdout, stderr = process.communicate(timeout=600)
    assert process.returncode == status, stderr
    assert "Traceback" not in stderr and "Error: unexpected" not in stderr, stderr
    assert "leaked" not in stderr, stderr
    return stderr if status else stdout


def create_environment_without_compilers(directory):
    """Return an environment in which torch finds no C compiler and no compilation cache."""
    names = "CC", "CXX", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"
    return {**os.environ, **{name: str(directory / name) for name in names}}


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, f"the condition was not met within {timeout} s"
        time.sleep(0.005)
    return result
