"""Resizing through half scale, which a JPEG decoder can produce for less than the full image.

A half-scale pixel is the mean of 2x2 source pixels. The triangle filter that follows has a radius
of half a source pixel less than that of `resize_image`, so no stored pixel depends on a source
pixel that `catalog.geometry.to_stored` does not count. Every encoding takes this path at the same
sizes, so the filter cannot reveal an image's encoding.
"""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

MIN_SCALE = 3
"""Source pixels for each stored pixel. Below it, halving first would alias."""
MAX_SCALE = 16
"""Above it, the weights would be too coarse."""
_WEIGHT_STEPS = 256
"""With weights in 256ths every sum is exact in float32, so all processors give the same pixels."""
_BLOCK_ROWS = 16

type Block = tuple[slice, slice, NDArray[np.float32]]
"""Output rows, input rows, and the weights between them."""


def can_resize_through_half(width: int, height: int, size: int) -> bool:
    return all(MIN_SCALE * size <= side <= MAX_SCALE * size for side in (width, height))


def halve_image(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the means of 2x2 pixels. An odd side repeats its last pixel, as JPEG encoders do."""
    if any(side % 2 for side in pixels.shape):
        pixels = np.pad(pixels, [(0, side % 2) for side in pixels.shape], "edge")
    row_sums = np.add(pixels[::2], pixels[1::2], dtype=np.uint16)
    sums = row_sums[:, ::2] + row_sums[:, 1::2]
    sums += 1 + (sums >> 2 & 1)  # ties round to even, so that the mean has no bias
    return np.asarray(sums >> 2, np.uint8)


def resize_halved_image(
    halved: NDArray[np.uint8], width: int, height: int, size: int
) -> NDArray[np.uint8]:
    """Stretch the half-scale version of a `width` x `height` image to `size` on each side."""
    resized_rows = np.empty((size, halved.shape[1]), np.float32)
    for outputs, inputs, weights in _compute_blocks(height, size):
        np.matmul(weights, halved[inputs].astype(np.float32), out=resized_rows[outputs])
    transposed = np.empty((size, size), np.float32)
    for outputs, inputs, weights in _compute_blocks(width, size):
        np.matmul(weights, resized_rows[:, inputs].T, out=transposed[outputs])
    return np.rint(transposed, out=transposed).astype(np.uint8).T


@lru_cache(maxsize=16)
def _compute_blocks(source_length: int, size: int) -> list[Block]:
    """The filter along one axis is a banded matrix; these are the dense blocks of its band."""
    scale, halved_length = source_length / size, math.ceil(source_length / 2)
    span = min(halved_length, math.ceil((_BLOCK_ROWS + 1) * scale / 2) + 1)
    outputs = np.arange(size)[:, None]
    block_starts = outputs - outputs % _BLOCK_ROWS
    first_inputs = ((block_starts - 0.5) * scale / 2).astype(int).clip(0, halved_length - span)
    distances = np.abs((outputs + 0.5) * scale - (2 * (first_inputs + np.arange(span)) + 1))
    totals = np.maximum(scale - 0.5 - distances, 0).cumsum(axis=1)
    # Rounding the running totals keeps the sum of each row at exactly 1.
    steps = np.diff(np.rint(_WEIGHT_STEPS * totals / totals[:, -1:]), axis=1, prepend=0)
    weights = (steps / _WEIGHT_STEPS).astype(np.float32)
    block_rows = [slice(start, start + _BLOCK_ROWS) for start in range(0, size, _BLOCK_ROWS)]
    return [
        (rows, slice(first, first + span), weights[rows])
        for rows, first in zip(block_rows, first_inputs[::_BLOCK_ROWS, 0].tolist(), strict=True)
    ]
