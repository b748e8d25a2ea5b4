"""From an opened image to its stored pixels, with checks that the result shows the image."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from pneumoprep.pixels.greyscale import Range
from pneumoprep.pixels.halving import can_resize_through_half, halve_image, resize_halved_image
from pneumoprep.pixels.loading import DECODER_VERSION
from pneumoprep.pixels.records import ValueRange
from pneumoprep.pixels.resize import resize_image
from pneumoprep.pixels.scales import compute_covering_scale, measure_range, sample_values
from pneumoprep.pixels.source_image import SourceImage

MAX_BLANK_LEVELS = 4
"""An image is blank if 98% of its pixels lie within this many consecutive grey levels."""


@dataclass(frozen=True)
class DecodeOptions:
    size: int
    color: bool = False
    decoder_version: int = DECODER_VERSION


@dataclass(frozen=True)
class Rendering:
    pixels: NDArray[np.uint8]
    """(size, size), or (size, size, 3) with `DecodeOptions.color`."""
    value_range: ValueRange | None
    """Set if the image needs a scale."""
    is_blank: bool
    problem: str | None
    """Set if the window or the scale has removed the content that the stored values hold."""


def render_image(
    image: SourceImage, boxes: Sequence[Sequence[int]], scale: Range | None, options: DecodeOptions
) -> Rendering:
    """Decode an image, map it to 8 bits and resize it.

    Args:
        image: The opened file.
        boxes: (x0, y0, x1, y1) in source pixels. The values inside them are not measured.
        scale: The stored values that are black and white if the header does not say. If it is
            None, the narrowest scale that covers the image is used.
        options: The stored size, the channels and the decoder version.
    """
    greyscale, width, height = image.greyscale, image.header.width, image.header.height
    is_halved = (
        options.decoder_version > 1
        and not options.color
        and can_resize_through_half(width, height, options.size)
    )
    if is_halved and greyscale.is_linear_8_bit and (half := image.half_scale_decoder()) is not None:
        pixels = resize_halved_image(greyscale.render(half, None), width, height, options.size)
        return Rendering(pixels, None, _is_blank(pixels), None)

    stored = image.decode(options.color)
    value_range = problem = None
    if greyscale.needs_scale:
        values, border_values = sample_values(stored, greyscale, boxes)
        value_range = measure_range(values, border_values)
        scale = scale or compute_covering_scale(value_range)
        if 2 * np.count_nonzero((values < scale[0]) | (values > scale[1])) > values.size:
            problem = (
                f"most of its values, which span {value_range.low} to {value_range.high}, lie "
                f"outside the scale of the other images, {scale[0]} to {scale[1]}"
            )
    levels = greyscale.render(stored, scale)
    if is_halved:
        pixels = resize_halved_image(halve_image(levels), width, height, options.size)
    else:
        pixels = resize_image(levels, options.size)
    is_blank = _is_blank(pixels)
    if is_blank and greyscale.voi:
        source_range = measure_range(*sample_values(stored, greyscale, boxes))
        if source_range.high - source_range.low >= MAX_BLANK_LEVELS:
            problem = (
                f"it renders blank: its values span {source_range.low} to {source_range.high}, "
                f"and its {greyscale.voi} maps nearly all of them to one grey level"
            )
    if options.color and pixels.ndim == 2:
        pixels = np.dstack([pixels] * 3)
    return Rendering(pixels, value_range, is_blank, problem)


def _is_blank(pixels: NDArray[np.uint8]) -> bool:
    step = max(1, len(pixels) // 32)
    levels = np.sort(pixels[::step, ::step], axis=None, kind="stable")
    tail_count = len(levels) // 100
    return bool(levels[-1 - tail_count] - levels[tail_count] < MAX_BLANK_LEVELS)
