# Triton interprets a kernel's annotations, so its tensor parameters have none.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators
"""3x3 pooling: the maximum with stride 2 and no padding, and the mean with stride 1 and padding."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from pneumotrain.kernels.tiling import (
    Tiling,
    define_kernel,
    get_channels,
    get_pointers,
    list_matrix_arguments,
)

TILE_SIZE, WARP_COUNT = 2048, 8
MAX_GRID_HEIGHT = 65_535
"""CUDA's limit for axis 1 of a grid."""


def pool_maximum(inputs: Tensor, outputs: Tensor) -> Tensor:
    """Write each window's maximum to `outputs`, and return its position, from 0 to 8."""
    positions = outputs.new_empty(outputs.shape, dtype=torch.int8)
    _launch(_find_maxima, [outputs, inputs, positions], *inputs.shape[1:3])
    return positions


def add_maximum_gradient(
    positions: Tensor, output_gradient: Tensor, input_gradient: Tensor
) -> None:
    """Add the gradient of `pool_maximum` to `input_gradient`."""
    tensors = [input_gradient, output_gradient, positions]
    _launch(_add_window_gradients, tensors, *input_gradient.shape[1:3])


def pool_average(inputs: Tensor, outputs: Tensor, *, transposed: bool = False) -> None:
    """Write each window's mean to `outputs`, without the padding. `transposed` is the gradient."""
    _launch(_average_windows, [outputs, inputs], *inputs.shape[1:3], transposed)


def _launch(kernel: Any, tensors: list[Tensor], *arguments: object) -> None:
    tiling = Tiling.cover(tensors[0], TILE_SIZE)
    matrices = list_matrix_arguments(tensors)
    column_count, row_tile_count = tiling.grid
    depth = triton.cdiv(row_tile_count, MAX_GRID_HEIGHT)
    grid = column_count, triton.cdiv(row_tile_count, depth), depth
    sizes = tiling.row_count, *tiling.tile_shape
    kernel[grid](*matrices, *arguments, *sizes, num_warps=WARP_COUNT, enable_fp_fusion=True)


@triton.jit
def _get_rows(tile_rows: tl.constexpr):
    tile_index = tl.program_id(2) * tl.num_programs(1) + tl.program_id(1)
    return tile_index * tile_rows + tl.arange(0, tile_rows)[:, None]


@define_kernel
def _find_maxima(
    outputs,
    output_stride,
    inputs,
    input_stride,
    positions,
    position_stride,
    height: tl.constexpr,
    width: tl.constexpr,
    row_count,
    tile_rows: tl.constexpr,
    tile_channels: tl.constexpr,
):
    """The first position wins a tie, as in torch."""
    rows, channels = _get_rows(tile_rows), get_channels(tile_channels)
    pooled_height, pooled_width = (height - 1) // 2, (width - 1) // 2
    x, y = rows % pooled_width, rows // pooled_width % pooled_height
    corners = (rows // (pooled_width * pooled_height) * height + 2 * y) * width + 2 * x
    maxima = tl.full((tile_rows, tile_channels), float("-inf"), tl.float32)
    best = tl.zeros((tile_rows, tile_channels), tl.int32)
    for position in tl.static_range(9):
        input_rows = corners + position // 3 * width + position % 3
        pointers = get_pointers(inputs, input_stride, input_rows, channels)
        values = tl.load(pointers, rows < row_count).to(tl.float32)
        best = tl.where(values > maxima, position, best)
        maxima = tl.maximum(maxima, values, tl.PropagateNan.ALL)
    tl.store(get_pointers(outputs, output_stride, rows, channels), maxima, rows < row_count)
    tl.store(get_pointers(positions, position_stride, rows, channels), best, rows < row_count)


@define_kernel
def _add_window_gradients(
    outputs,
    output_stride,
    gradients,
    gradient_stride,
    positions,
    position_stride,
    height: tl.constexpr,
    width: tl.constexpr,
    row_count,
    tile_rows: tl.constexpr,
    tile_channels: tl.constexpr,
):
    """Each pixel lies in at most four windows, and receives the gradients of those that it won."""
    rows, channels = _get_rows(tile_rows), get_channels(tile_channels)
    pooled_height, pooled_width = (height - 1) // 2, (width - 1) // 2
    x, y, image = rows % width, rows // width % height, rows // (width * height)
    output_pointers = get_pointers(outputs, output_stride, rows, channels)
    sums = tl.load(output_pointers, rows < row_count).to(tl.float32)
    for window in tl.static_range(4):
        window_y, window_x = y // 2 - window // 2, x // 2 - window % 2
        inner_y, inner_x = y - 2 * window_y, x - 2 * window_x
        is_inside = (rows < row_count) & (inner_y < 3) & (inner_x < 3)
        is_inside &= (window_y >= 0) & (window_y < pooled_height)
        is_inside &= (window_x >= 0) & (window_x < pooled_width)
        windows = (image * pooled_height + window_y) * pooled_width + window_x
        best = tl.load(get_pointers(positions, position_stride, windows, channels), is_inside, -1)
        pointers = get_pointers(gradients, gradient_stride, windows, channels)
        gradient = tl.load(pointers, is_inside, 0.0).to(tl.float32)
        sums += tl.where(best == inner_y * 3 + inner_x, gradient, 0.0)
    tl.store(output_pointers, sums, rows < row_count)


@triton.jit
def _count_neighbours(coordinate, length: tl.constexpr):
    return tl.minimum(coordinate + 2, length) - tl.maximum(coordinate - 1, 0)


@define_kernel
def _average_windows(
    outputs,
    output_stride,
    inputs,
    input_stride,
    height: tl.constexpr,
    width: tl.constexpr,
    transposed: tl.constexpr,
    row_count,
    tile_rows: tl.constexpr,
    tile_channels: tl.constexpr,
):
    rows, channels = _get_rows(tile_rows), get_channels(tile_channels)
    x, y = rows % width, rows // width % height
    sums = tl.zeros((tile_rows, tile_channels), tl.float32)
    for position in tl.static_range(9):
        dy, dx = position // 3 - 1, position % 3 - 1
        is_inside = (rows < row_count) & (y + dy >= 0) & (y + dy < height)
        is_inside &= (x + dx >= 0) & (x + dx < width)
        pointers = get_pointers(inputs, input_stride, rows + dy * width + dx, channels)
        if transposed:
            count = _count_neighbours(y + dy, height) * _count_neighbours(x + dx, width)
        else:
            count = _count_neighbours(y, height) * _count_neighbours(x, width)
        sums += tl.load(pointers, is_inside, 0.0).to(tl.float32) * (1.0 / count)
    tl.store(get_pointers(outputs, output_stride, rows, channels), sums, rows < row_count)
