"""One 3,000 x 3,000 image in each encoding, to 299 px grey, beside plain pydicom.

python benchmarks/encodings_3000.py RADIOGRAPH.dcm. pydicom gets whichever plug-ins are installed,
its own `apply_voi_lut`, and Pillow's resize.
"""

import io
import sys
import timeit
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from PIL import Image
from pydicom import uid
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from pneumoprep.pixels.loading import open_image
from pneumoprep.pixels.rendering import DecodeOptions, render_image

ENCODERS = {
    uid.ExplicitVRLittleEndian: None,
    uid.DeflatedExplicitVRLittleEndian: None,
    uid.RLELossless: None,
    uid.JPEGExtended12Bit: partial(imagecodecs.jpeg8_encode, level=90, bitspersample=12),
    uid.JPEGLosslessSV1: partial(imagecodecs.jpeg8_encode, lossless=True, bitspersample=12),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: partial(imagecodecs.jpeg2k_encode, codecformat="j2k", bitspersample=12),
}


def encode_dicom(pixels, syntax):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(pixels, "MONOCHROME2", 12)
    dataset.WindowCenter, dataset.WindowWidth = 2000, 3800
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    elif encode := ENCODERS[syntax]:
        dataset.PixelData = pydicom.encaps.encapsulate([bytes(encode(pixels))])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(file := io.BytesIO(), enforce_file_format=True)
    return file.getvalue()


def read_with_pneumoprep(data):
    return render_image(open_image(data), [], None, DecodeOptions(299)).pixels


def read_with_pydicom(data):
    dataset = pydicom.dcmread(io.BytesIO(data))
    windowed = apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset)
    grey = Image.fromarray((windowed * (255 / 4095)).astype(np.uint8))
    return np.array(grey.resize((299, 299), Image.Resampling.BILINEAR))


def measure_milliseconds(read, data):
    return 1000 * min(timeit.repeat(partial(read, data), number=1, repeat=3))


def main():
    source = open_image(Path(sys.argv[1]).read_bytes()).decode().astype(np.float32)
    smooth = np.array(Image.fromarray(source * 4000 / source.max()).resize((3000, 3000)))
    noise = np.random.default_rng(0).normal(0, 12, smooth.shape)
    pixels = np.clip(smooth + noise, 0, 4095).astype(np.uint16)
    for syntax in ENCODERS:
        data = encode_dicom(pixels, syntax)
        elapsed = measure_milliseconds(read_with_pneumoprep, data)
        try:
            peer = measure_milliseconds(read_with_pydicom, data)
            comparison = f"pydicom {peer:5.0f} ms, {peer / elapsed:.1f} x"
        except RuntimeError:
            comparison = "pydicom has no plug-in for it"
        print(f"{syntax.name[:42]:<43}{elapsed:5.0f} ms; {comparison}")


if __name__ == "__main__":
    main()
