"""Images as data URIs."""

import base64
import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from catalog.reporting.plots import HEAT_COLORS
from catalog.storage.image_array import Pixels

JPEG_QUALITY = 70
HEAT_MAP_SIZE = 288


def encode_picture(pixels: Pixels, max_size: int) -> str:
    """Return one grey or colour image as a JPEG of at most `max_size` pixels a side."""
    image = Image.fromarray(pixels)
    image.thumbnail((max_size, max_size), Image.Resampling.BOX)
    return _encode_image(image, "jpeg", quality=JPEG_QUALITY, optimize=True)


def encode_mask(mask: NDArray[np.bool_]) -> str:
    """Return a 1-bit PNG that is white where `mask` is true."""
    return _encode_image(Image.fromarray(mask), "png")


def encode_heat_map(values: NDArray[np.float64], limits: tuple[float, float]) -> str:
    """Return a PNG of `values`, with `limits` at the ends of the colour scale."""
    levels = np.rint(np.interp(values, limits, (0, 255))).astype(np.uint8)
    low, middle, high = HEAT_COLORS
    image = ImageOps.colorize(Image.fromarray(levels), low, high, middle)
    return _encode_image(image.resize((HEAT_MAP_SIZE,) * 2, Image.Resampling.NEAREST), "png")


def _encode_image(image: Image.Image, file_format: str, **options: int) -> str:
    buffer = io.BytesIO()
    image.save(buffer, file_format, **options)
    return f"data:image/{file_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
