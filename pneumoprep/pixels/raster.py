"""Opening a PNG, JPEG, TIFF, BMP or WebP file."""

import io
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import imagecodecs
import numpy as np
from PIL import ExifTags, Image, JpegImagePlugin, PngImagePlugin

from pneumoprep.inputs.files import BadFileError
from pneumoprep.pixels import codecs
from pneumoprep.pixels.greyscale import Greyscale
from pneumoprep.pixels.records import Header
from pneumoprep.pixels.source_image import SourceImage

_PNG_BIT_DEPTH_OFFSET = 24  # Pillow reports 16-bit colour as 8-bit
_TIFF_WHITE_IS_ZERO = 0


def open_raster(data: bytes) -> SourceImage | None:
    """Open the file if it starts with the signature of a supported format."""
    if data.startswith(b"\x89PNG"):
        return _open_png(data)
    if data.startswith(b"\xff\xd8\xff"):
        return _open_jpeg(data)
    if re.match(rb"II[*+]\0|MM\0[*+]|BM|RIFF....WEBP", data, re.DOTALL):
        return _open_with_pillow(data)
    return None


def _open_png(data: bytes) -> SourceImage:
    image = PngImagePlugin.PngImageFile(io.BytesIO(data))
    _check_shape(image)
    image.verify()
    bits = max(8, data[_PNG_BIT_DEPTH_OFFSET])
    decoder = partial(imagecodecs.png_decode, data)
    return _wrap_image(image, f"PNG {bits}-bit", Greyscale(bits), decoder)


def _open_jpeg(data: bytes) -> SourceImage:
    image = JpegImagePlugin.JpegImageFile(io.BytesIO(data))
    shape = _check_shape(image)
    decoder = partial(codecs.decode_jpeg, data, shape)
    _require_upright(image)
    if not codecs.has_end_marker(data):
        decoder()  # only decoding tells a missing marker from a truncated file
    return replace(
        _wrap_image(image, "JPEG", Greyscale(8), decoder),
        half_scale_decoder=partial(codecs.decode_jpeg_at_half_scale, data, shape),
    )


def _open_with_pillow(data: bytes) -> SourceImage:
    image = Image.open(io.BytesIO(data), formats=["TIFF", "BMP", "WEBP"])
    _check_shape(image)
    _require_upright(image)
    if (frame_count := getattr(image, "n_frames", 1)) > 1:
        raise BadFileError(f"it is multi-frame ({frame_count} frames), and only one is supported")
    if image.mode in ("I", "F"):
        raise BadFileError("its pixels are signed, 32-bit or floating-point; save it as 16-bit PNG")
    if image.mode.startswith("I;16"):
        # Pillow inverts a WhiteIsZero TIFF only at 8 bits or fewer.
        photometric = image.getexif().get(ExifTags.Base.PhotometricInterpretation)
        greyscale = Greyscale(16, inverted=photometric == _TIFF_WHITE_IS_ZERO)
        return _wrap_image(image, f"{image.format} 16-bit", greyscale, partial(np.asarray, image))
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    encoding = f"{image.format} 8-bit"
    return _wrap_image(image, encoding, Greyscale(8), lambda: np.asarray(image.convert(mode)))


def _check_shape(image: Image.Image) -> codecs.Shape:
    shape = image.height, image.width, len(image.getbands())
    codecs.require_supported_shape(shape)
    return shape


def _require_upright(image: Image.Image) -> None:
    if (orientation := image.getexif().get(ExifTags.Base.Orientation, 1)) > 1:
        raise BadFileError(
            f"its EXIF orientation is {orientation}, so boxes and masks could refer to the "
            "rotated or the unrotated pixels; save it upright"
        )


def _wrap_image(
    image: Image.Image,
    encoding: str,
    greyscale: Greyscale,
    decoder: Callable[[], codecs.StoredValues],
) -> SourceImage:
    header = Header(image.width, image.height, encoding, greyscale.rule)
    return SourceImage(header, greyscale, decoder)
