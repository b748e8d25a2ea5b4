# Triton interprets a kernel's annotations, so its tensor parameters have none.
# mypy: allow-untyped-defs, allow-incomplete-defs, allow-untyped-calls, allow-untyped-decorators
"""BatchNorm followed by ReLU.

Each direction takes two kernels. In the first, each program sums its partition of the rows. In the
second, each program adds up the partitions' sums, and transforms its partition.
"""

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

# A launch's geometry sets the order of its sums, so it depends on the tensor's shape alone.
TILE_SIZE, WARP_COUNT, STAGE_COUNT = 8192, 16, 1
MAX_PROGRAM_COUNT, MIN_TILES_PER_PROGRAM = 132, 4


def normalize(layer: Any, inputs: Tensor, outputs: Tensor) -> Tensor | None:
    """Write `layer(inputs)` to `outputs`, for timm's `BatchNormAct2d` with a ReLU.

    Returns:
        In training mode, which also updates the layer's buffers: the batch's mean and 1 / std, as
        (2, channels). Otherwise None.
    """
    partial_sums = statistics = None
    if layer.training:
        partial_sums, statistics = _allocate_partial_sums(inputs), _allocate_sums(inputs, 2)
        _launch(_sum_moments, [inputs], partial_sums)
    buffers = layer.running_mean, layer.running_var, layer.num_batches_tracked
    parameters = layer.weight, layer.bias, *buffers, layer.eps, layer.momentum
    _launch(_normalize, [inputs, outputs], partial_sums, statistics, *parameters)
    return statistics


def backpropagate(
    layer: Any, inputs: Tensor, statistics: Tensor, output_gradient: Tensor, input_gradient: Tensor
) -> tuple[Tensor, Tensor]:
    """Write `input_gradient`, and return the gradients of the layer's weight and bias."""
    arguments = _allocate_partial_sums(inputs), statistics, layer.weight, layer.bias
    gradients = _allocate_sums(inputs), _allocate_sums(inputs)
    _launch(_sum_gradients, [inputs, output_gradient], *arguments)
    _launch(_backpropagate, [inputs, output_gradient, input_gradient], *arguments, *gradients)
    return gradients


def _choose_tiling(inputs: Tensor) -> Tiling:
    """Use few programs, so that other jobs' convolutions can run on the other multiprocessors."""
    tiling = Tiling.cover(inputs, TILE_SIZE)
    column_count, row_tile_count = tiling.grid
    partition_count = min(
        triton.cdiv(row_tile_count, MIN_TILES_PER_PROGRAM), MAX_PROGRAM_COUNT // column_count
    )
    return Tiling(tiling.row_count, (column_count, partition_count), tiling.tile_shape)


def _allocate_sums(inputs: Tensor, *shape: int) -> Tensor:
    return inputs.new_empty((*shape, inputs.shape[3]), dtype=torch.float32)


def _allocate_partial_sums(inputs: Tensor) -> Tensor:
    return _allocate_sums(inputs, _choose_tiling(inputs).grid[1], 2)


def _launch(kernel: Any, tensors: list[Tensor], *arguments: object) -> None:
    tiling = _choose_tiling(tensors[0])
    matrices = list_matrix_arguments(tensors)
    sizes = tiling.row_count, tensors[0].shape[3], *tiling.tile_shape, STAGE_COUNT
    kernel[tiling.grid](*matrices, *arguments, *sizes, num_warps=WARP_COUNT, enable_fp_fusion=True)


@triton.jit
def _store_partial_sums(partial_sums, channel_count, channels, first_terms, second_terms):
    pointers = partial_sums + tl.program_id(1) * 2 * channel_count + channels
    tl.store(pointers, tl.sum(first_terms, 0))
    tl.store(pointers + channel_count, tl.sum(second_terms, 0))


@triton.jit
def _add_partial_sums(partial_sums, channel_count, channels):
    first_terms = tl.zeros((64, channels.shape[0]), tl.float32)
    second_terms = tl.zeros_like(first_terms)
    for start in range(0, tl.num_programs(1), 64):
        partitions = start + tl.arange(0, 64)[:, None]
        pointers = get_pointers(partial_sums, 2 * channel_count, partitions, channels)
        first_terms += tl.load(pointers, partitions < tl.num_programs(1), 0.0)
        second_terms += tl.load(pointers + channel_count, partitions < tl.num_programs(1), 0.0)
    return tl.sum(first_terms, 0), tl.sum(second_terms, 0)


@define_kernel
def _sum_moments(
    inputs,
    input_stride,
    partial_sums,
    row_count,
    channel_count,
    tile_rows: tl.constexpr,
    tile_channels: tl.constexpr,
    stage_count: tl.constexpr,
):
    """Sum the differences from the first row, since a large mean would cancel the variance."""
    channels = get_channels(tile_channels)
    origin = tl.load(inputs + channels[None, :]).to(tl.float32)
    sums = tl.zeros((tile_rows, tile_channels), tl.float32)
    square_sums = tl.zeros_like(sums)
    first_row, step = tl.program_id(1) * tile_rows, tl.num_programs(1) * tile_rows
    for start in tl.range(first_row, row_count, step, num_stages=stage_count):
        rows = start + tl.arange(0, tile_rows)[:, None]
        rows = tl.where(rows < row_count, rows, 0)  # the first row adds 0 to both sums
        values = tl.load(get_pointers(inputs, input_stride, rows, channels))
        differences = values.to(tl.float32) - origin
        sums += differences
        square_sums += differences * differences
    _store_partial_sums(partial_sums, channel_count, channels, sums, square_sums)


@triton.jit
def _update_moving_average(pointers, values, momentum):
    averages = tl.load(pointers)
    tl.debug_barrier()  # several threads hold each channel, and all must read before one writes
    tl.store(pointers, averages + momentum * (values - averages))


@define_kernel
def _normalize(
    inputs,
    input_stride,
    outputs,
    output_stride,
    partial_sums,
    statistics,
    weight,
    bias,
    running_mean,
    running_variance,
    batch_count,
    epsilon,
    momentum,
    row_count,
    channel_count,
    tile_rows: tl.constexpr,
    tile_channels: tl.constexpr,
    stage_count: tl.constexpr,
):
    channels = get_channels(tile_channels)
    gain, shift = tl.load(weight + channels), tl.load(bias + channels)[None, :]
    if partial_sums is None:
        mean = tl.load(running_mean + channels)
        inverse_std = tl.rsqrt(tl.load(running_variance + channels) + epsilon)
    else:
        origin = tl.load(inputs + channels).to(tl.float32)
        sums, square_sums = _add_partial_sums(partial_sums, channel_count, channels)
        offset = sums / row_count
        variance = tl.maximum(square_sums / row_count - offset * offset, 0.0, tl.PropagateNan.ALL)
        mean, inverse_std = origin + offset, tl.rsqrt(variance + epsilon)
        if tl.program_id(1) == 0:
            tl.store(statistics + channels, mean)
            tl.store(statistics + channel_count + channels, inverse_std)
            _update_moving_average(running_mean + channels, mean, momentum)
            unbiased_variance = variance * row_count / (row_count - 1)
            _update_moving_average(running_variance + channels, unbiased_variance, momentum)
            if tl.program_id(0) == 0:
                tl.store(batch_count, tl.load(batch_count) + 1)
    centre, scale = mean[None, :], (gain * inverse_std)[None, :]
    first_row, step = tl.program_id(1) * tile_rows, tl.num_programs(1) * tile_rows
    for start in tl.range(first_row, row_count, step, num_stages=stage_count):
        rows = start + tl.arange(0, tile_rows)[:, None]
        values = tl.load(get_pointers(inputs, input_stride, rows, channels), rows < row_count)
        results = (values.to(tl.float32) - centre) * scale + shift
        results = tl.maximum(results, 0.0, tl.PropagateNan.ALL)
        tl.store(get_pointers(outputs, output_stride, rows, channels), results, rows < row_count)


@triton.jit
def _load_transform(statistics, weight, bias, channel_count, channels):
    """Return the forward pass's mean, scale and shift, as rows."""
    columns = channels[None, :]
    scale = tl.load(weight + columns) * tl.load(statistics + channel_count + columns)
    return tl.load(statistics + columns), scale, tl.load(bias + columns)


@triton.jit
def _load_terms(input_pointers, gradient_pointers, is_valid, mean, scale, shift):
    """Return the centred inputs, and the gradient before the ReLU."""
    centred = tl.load(input_pointers, is_valid, 0.0).to(tl.float32) - mean
    gradient = tl.load(gradient_pointers, is_valid, 0.0).to(tl.float32)
    return centred, tl.where(centred * scale + shift > 0, gradient, 0.0)


@define_kernel
def _sum_gradients(
    inputs,
    input_stride,
    gradients,
    gradient_stride,
    partial_sums,
    statistics,
    weight,
    bias,
    row_count,
    channel_count,
    tile_rows: tl.constexpr,
    tile_channels: tl.constexpr,
    stage_count: tl.constexpr,
):
    channels = get_channels(tile_channels)
    mean, scale, shift = _load_transform(statistics, weight, bias, channel_count, channels)
    sums = tl.zeros((tile_rows, tile_channels), tl.float32)
    product_sums = tl.zeros_like(sums)
    first_row, step = tl.program_id(1) * tile_rows, tl.num_programs(1) * tile_rows
    for start in tl.range(first_row, row_count, step, num_stages=stage_count):
        rows = start + tl.arange(0, tile_rows)[:, None]
        input_pointers = get_pointers(inputs, input_stride, rows, channels)
        gradient_pointers = get_pointers(gradients, gradient_stride, rows, channels)
        centred, gradient = _load_terms(
            input_pointers, gradient_pointers, rows < row_count, mean, scale, shift
        )
        sums += gradient
        product_sums += gradient * centred
    _store_partial_sums(partial_sums, channel_count, channels, sums, product_sums)


@define_kernel
def _backpropagate(
    inputs,
    input_stride,
    gradients,
    gradient_stride,
    outputs,
    output_stride,
    partial_sums,
    statistics,
    weight,
    bias,
    weight_gradient,
    bias_gradient,
    row_count,
    channel_count,
    tile_rows: tl.constexpr,
    tile_channels: tl.constexpr,
    stage_count: tl.constexpr,
):
    channels = get_channels(tile_channels)
    mean, scale, shift = _load_transform(statistics, weight, bias, channel_count, channels)
    inverse_std = tl.load(statistics + channel_count + channels)
    sums, product_sums = _add_partial_sums(partial_sums, channel_count, channels)
    if tl.program_id(1) == 0:
        tl.store(weight_gradient + channels, product_sums * inverse_std)
        tl.store(bias_gradient + channels, sums)
    intercept = (sums / row_count)[None, :]
    slope = (product_sums * inverse_std * inverse_std / row_count)[None, :]
    first_row, step = tl.program_id(1) * tile_rows, tl.num_programs(1) * tile_rows
    for start in tl.range(first_row, row_count, step, num_stages=stage_count):
        rows = start + tl.arange(0, tile_rows)[:, None]
        input_pointers = get_pointers(inputs, input_stride, rows, channels)
        gradient_pointers = get_pointers(gradients, gradient_stride, rows, channels)
        centred, gradient = _load_terms(
            input_pointers, gradient_pointers, rows < row_count, mean, scale, shift
        )
        results = (gradient - intercept - slope * centred) * scale
        tl.store(get_pointers(outputs, output_stride, rows, channels), results, rows < row_count)
