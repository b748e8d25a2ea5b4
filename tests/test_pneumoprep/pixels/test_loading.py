"""File formats and colour spaces."""

import io
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from fixtures import create_dicom
from image_fixtures import RAMP_8_BIT, RAMP_12_BIT, render, set_compressed_frame
from PIL import ExifTags, Image
from pydicom import uid

from pneumoprep.inputs.files import BadFileError

GREY_AS_RGB = np.dstack([RAMP_8_BIT] * 3)
COLORED = np.dstack([RAMP_8_BIT, 255 - RAMP_8_BIT, RAMP_8_BIT // 2])


def encode_with_pillow(pixels, file_format, **options):
    Image.fromarray(pixels).save(file := io.BytesIO(), file_format, **options)
    return file.getvalue()


def encode_ybr_dicom(rgb, syntax, encode=None):
    ybr = np.array(Image.fromarray(rgb).convert("YCbCr"))
    dataset = create_dicom(ybr, "YBR_FULL")
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    return set_compressed_frame(dataset, syntax, encode(ybr)) if encode else dataset


def encode_palette_dicom(rgb, entry_multiplier):
    palette, indices = np.unique(rgb.reshape(-1, 3), axis=0, return_inverse=True)
    dataset = create_dicom(255 - indices.reshape(rgb.shape[:2]).astype(np.uint8), "PALETTE COLOR")
    for color, entries in zip(("Red", "Green", "Blue"), palette[::-1].T, strict=True):
        dataset.add_new(f"{color}PaletteColorLookupTableDescriptor", "US", [256, 0, 16])
        data = (entries.astype("<u2") * entry_multiplier).tobytes()
        dataset.add_new(f"{color}PaletteColorLookupTableData", "OW", data)
    return dataset


RGB_ENCODERS = {
    "RGB DICOM": lambda rgb: create_dicom(rgb, "RGB"),
    "YBR": lambda rgb: encode_ybr_dicom(rgb, uid.ExplicitVRLittleEndian),
    "YBR RLE": lambda rgb: encode_ybr_dicom(rgb, uid.RLELossless),
    "YBR JPEG-LS": lambda rgb: encode_ybr_dicom(rgb, uid.JPEGLSLossless, imagecodecs.jpegls_encode),
    "YBR lossless JPEG": lambda rgb: encode_ybr_dicom(
        rgb, uid.JPEGLosslessSV1, lambda ybr: imagecodecs.jpeg8_encode(ybr, lossless=True)
    ),
    "YBR JPEG": lambda rgb: encode_ybr_dicom(
        rgb, uid.JPEGBaseline8Bit, lambda _: imagecodecs.jpeg8_encode(rgb, 100, subsampling="444")
    ),
    "16-bit palette": lambda rgb: encode_palette_dicom(rgb, 257),
    "8-bit palette declared as 16": lambda rgb: encode_palette_dicom(rgb, 1),
    "PNG with alpha": lambda rgb: encode_with_pillow(np.dstack([rgb, RAMP_8_BIT]), "PNG"),
    "JPEG": lambda rgb: encode_with_pillow(rgb, "JPEG", quality=100, subsampling=0),
    "TIFF": lambda rgb: encode_with_pillow(rgb, "TIFF", compression="tiff_lzw"),
    "BMP": lambda rgb: encode_with_pillow(rgb, "BMP"),
    "WebP": lambda rgb: encode_with_pillow(rgb, "WEBP", lossless=True),
}


@pytest.mark.parametrize("encoding", RGB_ENCODERS)
def test_three_channels_are_grey_or_need_the_color_option(encoding):
    encode = RGB_ENCODERS[encoding]
    tolerance = 4 if "YBR" in encoding or "JPEG" in encoding else 0
    assert np.abs(render(encode(GREY_AS_RGB)) - RAMP_8_BIT).max() <= min(tolerance, 1)
    assert np.abs(render(encode(COLORED), color=True) - COLORED).max() <= tolerance
    with pytest.raises(BadFileError, match="in colour; add --color"):
        render(encode(COLORED))


@pytest.mark.parametrize(
    "name",
    [
        "SC_jpeg_no_color_transform",
        "SC_jpeg_no_color_transform_2",
        "SC_rgb_dcmtk_+eb+cy+s2",
        "SC_ybr_full_422_uncompressed",
        "examples_jpeg2k",
    ],
)
def test_color_files_agree_with_pydicom(name):
    """These files are installed with pydicom."""
    path = Path(pydicom.__file__).parent / f"data/test_files/{name}.dcm"
    assert np.array_equal(render(path.read_bytes(), color=True), pydicom.dcmread(path).pixel_array)


def test_a_slight_tint_is_grey_and_a_colored_patch_is_not():
    pixels = GREY_AS_RGB // 2 + np.array([0, 2, 5], np.uint8)
    pixels[0, 0] = 255, 0, 0
    expected = np.array(Image.fromarray(pixels).convert("L"))
    assert np.abs(render(encode_with_pillow(pixels, "PNG")) - expected).max() <= 1
    pixels[:4, :4] = 255, 0, 0
    with pytest.raises(BadFileError, match="--color"):
        render(encode_with_pillow(pixels, "PNG"))


def test_the_size_limit_counts_pixels_and_not_values():
    data = imagecodecs.jpeg8_encode(np.full((4200, 4200, 3), 90, np.uint8))
    assert np.array_equal(np.unique(render(data)[::50]), [90])


@pytest.mark.parametrize("byte_order", "<>")
def test_16_bit_tiff_keeps_its_values(byte_order):
    data = encode_with_pillow(RAMP_12_BIT.astype(f"{byte_order}u2"), "TIFF")
    assert np.array_equal(render(data, (0, 4095)), RAMP_8_BIT)


@pytest.mark.parametrize("pixels", [RAMP_8_BIT, RAMP_8_BIT.astype(np.uint16) * 257])
def test_a_white_is_zero_tiff_is_inverted_once(pixels):
    data = imagecodecs.tiff_encode(pixels, photometric="miniswhite")
    assert np.array_equal(render(data, (0, 65535)), 255 - RAMP_8_BIT)


def test_unsupported_rasters_are_refused_by_cause():
    second_page = Image.fromarray(RAMP_8_BIT)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for cause, data in {
        "multi-frame": encode_with_pillow(
            RAMP_8_BIT, "TIFF", save_all=True, append_images=[second_page]
        ),
        "floating-point": encode_with_pillow(RAMP_8_BIT.astype(np.float32), "TIFF"),
        "EXIF orientation is 6": encode_with_pillow(RAMP_8_BIT, "JPEG", exif=exif),
    }.items():
        with pytest.raises(BadFileError, match=cause):
            render(data)
