"""Encoding small images, and rendering them without a study."""

import io

import numpy as np
from pydicom import Dataset
from pydicom.encaps import encapsulate

from pneumoprep.pixels.loading import DECODER_VERSION, open_image

RAMP_12_BIT = np.arange(4096, dtype=np.uint16).reshape(32, 128)
RAMP_8_BIT = np.rint(RAMP_12_BIT / 4095 * 255).astype(np.uint8)


def encode_dicom(dataset):
    file = io.BytesIO()
    dataset.save_as(file, enforce_file_format=True)
    return file.getvalue()


def set_compressed_frame(dataset, syntax, frame):
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.PixelData = encapsulate([bytes(frame)])
    dataset["PixelData"].VR, dataset["PixelData"].is_undefined_length = "OB", True
    return dataset


def render(source, scale=None, color=False, decoder_version=DECODER_VERSION):
    """Return the 8-bit levels of a data set or a file's bytes, at the source size."""
    data = encode_dicom(source) if isinstance(source, Dataset) else bytes(source)
    image = open_image(data, decoder_version)
    return image.greyscale.render(image.decode(color), scale).astype(int)


def create_noise(bits, seed=0, side=32):
    """Return 16-bit words that use `bits` bits."""
    return np.random.default_rng(seed).integers(0, 2**bits, (side, side), np.uint16)
