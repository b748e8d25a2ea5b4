"""An image file that has been opened and not yet decoded."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pneumoprep.inputs.files import BadFileError
from pneumoprep.pixels.codecs import StoredValues
from pneumoprep.pixels.greyscale import Greyscale
from pneumoprep.pixels.records import Header

MAX_GREY_CHANNEL_SPREAD = 8
"""In 8-bit levels. Chroma quantisation and tinted exports stay below it."""
MAX_GREY_COLOR_SHARE = 0.001
"""The share of a grey image's pixels that may exceed `MAX_GREY_CHANNEL_SPREAD`."""
_LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # ITU-R BT.601
_BLOCK_ROWS = 64


@dataclass(frozen=True)
class SourceImage:
    header: Header
    greyscale: Greyscale
    decoder: Callable[[], StoredValues]
    half_scale_decoder: Callable[[], StoredValues | None] = lambda: None
    """Returns the means of 2x2 grey values, or None if the encoding has no shortcut to them."""

    def decode_channels(self) -> StoredValues:
        """Return the (height, width, channels) values in native byte order, alpha included.

        Raises:
            BadFileError: If the size of the pixel data differs from the header's.
        """
        values = np.atleast_3d(self.decoder())
        if values.shape[:2] != (self.header.height, self.header.width):
            raise BadFileError(
                f"its header says {self.header.width} x {self.header.height}, and its pixel data "
                f"is {values.shape[1]} x {values.shape[0]}"
            )
        return values.astype(values.dtype.newbyteorder("="), copy=False)

    def decode(self, color: bool = False) -> StoredValues:
        """Return (height, width) grey values, or (height, width, 3) if `color` and the file is RGB.

        Raises:
            BadFileError: If the image is in colour and `color` is false.
        """
        values = self.decode_channels()
        if values.shape[2] < 3:
            return values[..., 0]
        if color:
            return values[..., :3]
        if _has_color(values[..., :3]):
            raise BadFileError(COLOR_PROBLEM)
        return _compute_luma(values[..., :3])


COLOR_PROBLEM = "it is in colour; add --color to keep three channels"


def _has_color(rgb: StoredValues) -> bool:
    step = max(1, max(rgb.shape) // 256)
    planes = np.ascontiguousarray(np.moveaxis(rgb[::step, ::step], 2, 0))
    level = 2 ** max(0, int(planes.max()).bit_length() - 8)
    is_colored = np.ptp(planes, axis=0) > MAX_GREY_CHANNEL_SPREAD * level
    return bool(is_colored.mean() > MAX_GREY_COLOR_SHARE)


def _compute_luma(rgb: StoredValues) -> StoredValues:
    """Three equal channels give exactly their value. Blocks bound the float temporaries."""
    luma = np.empty(rgb.shape[:2], rgb.dtype)
    for start in range(0, len(rgb), _BLOCK_ROWS):
        block = rgb[start : start + _BLOCK_ROWS].astype(np.float32)
        luma[start : start + _BLOCK_ROWS] = np.rint(block @ _LUMA_WEIGHTS)
    return luma
