# Triton interprets a kernel's annotations, so its tensor parameters have none.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators
"""A tensor as a matrix with one row for each pixel, divided into tiles."""

from dataclasses import dataclass
from typing import Self

import triton
import triton.language as tl
from torch import Tensor

define_kernel = triton.jit(do_not_specialize=["row_count"])
"""A decorator. Another batch size then needs no new compilation."""


@dataclass(frozen=True)
class Tiling:
    """Axis 0 of a kernel's grid selects a tile's channels, and axis 1 its rows."""

    row_count: int
    grid: tuple[int, int]
    tile_shape: tuple[int, int]

    @classmethod
    def cover(cls, tensor: Tensor, tile_size: int) -> Self:
        """Return the tiling of `tensor` with one program for each `tile_size` elements."""
        row_count, channel_count = tensor.shape[:3].numel(), tensor.shape[3]
        assert channel_count % 32 == 0
        tile_channels = 32 if channel_count % 64 else 64
        tile_rows = tile_size // tile_channels
        grid = channel_count // tile_channels, triton.cdiv(row_count, tile_rows)
        return cls(row_count, grid, (tile_rows, tile_channels))


def list_matrix_arguments(tensors: list[Tensor]) -> list[Tensor | int]:
    """Return the kernel arguments that describe each tensor as a matrix: a pointer and a stride."""
    arguments: list[Tensor | int] = []
    for tensor in tensors:
        matrix = tensor.view(-1, tensor.shape[3])
        assert matrix.stride(1) == 1
        arguments += matrix, matrix.stride(0)
    return arguments


@triton.jit
def get_channels(tile_channels: tl.constexpr):
    return tl.program_id(0) * tile_channels + tl.arange(0, tile_channels)


@triton.jit
def get_pointers(matrix, stride, rows, channels):
    """`rows` is a column of indices."""
    return matrix + rows.to(tl.int64) * stride + channels[None, :]
