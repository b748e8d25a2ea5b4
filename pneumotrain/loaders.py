"""Batches of uint8 images on the device, whether or not the whole variant fits there."""

import math
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from catalog.storage.image_array import RowIndices
from catalog.store import Store

BUFFER_SHARD_COUNT = 16
MAX_CPU_RESIDENT_BYTES = 2**30
MAX_GPU_RESIDENT_FRACTION = 0.3


class BatchLoader(Protocol):
    """A loader keeps no iteration state, so concurrent jobs share one."""

    image_size: int

    def group_rows(self, rows: RowIndices, rng: np.random.Generator | None) -> list[RowIndices]:
        """Partition `rows` into blocks that are cheap to read, shuffled if `rng` is given."""

    def iterate_batches(self, blocks: list[RowIndices], batch_sizes: list[int]) -> Iterator[Tensor]:
        """Yield the blocks' images in order, in batches of `batch_sizes`."""


class DeviceLoader:
    """Indexes images that are already on the device."""

    def __init__(self, images: Tensor) -> None:
        self.images, self.image_size = images, images.shape[1]

    def group_rows(self, rows: RowIndices, rng: np.random.Generator | None) -> list[RowIndices]:
        return [rng.permutation(rows) if rng else rows]

    def iterate_batches(self, blocks: list[RowIndices], batch_sizes: list[int]) -> Iterator[Tensor]:
        order = torch.from_numpy(np.concatenate(blocks)).to(self.images.device)
        return (self.images[rows] for rows in order.split(batch_sizes))


class StreamingLoader:
    """Reads shuffled shards through a buffer, while a thread prefetches the next buffer."""

    def __init__(
        self, store: Store, device: torch.device, shard_count: int = BUFFER_SHARD_COUNT
    ) -> None:
        self._array, self._device, self._shard_count = store.images, device, shard_count
        self.image_size = store.images.size

    def group_rows(self, rows: RowIndices, rng: np.random.Generator | None) -> list[RowIndices]:
        shard_positions = np.arange(len(self._array.shard_indices))
        if rng:
            shard_positions, rows = rng.permutation(shard_positions), rng.permutation(rows)
        block_indices = shard_positions[rows // self._array.layout.shard_rows] // self._shard_count
        return [rows[block_indices == index] for index in np.unique(block_indices)]

    def iterate_batches(self, blocks: list[RowIndices], batch_sizes: list[int]) -> Iterator[Tensor]:
        buffers = self._prefetch_blocks(blocks)
        buffer = next(buffers)
        for batch_size in batch_sizes:
            parts = [buffer[:batch_size]]
            buffer = buffer[batch_size:]
            while missing_count := batch_size - sum(map(len, parts)):
                buffer = next(buffers)
                parts.append(buffer[:missing_count])
                buffer = buffer[missing_count:]
            yield torch.cat(parts)

    def _prefetch_blocks(self, blocks: list[RowIndices]) -> Iterator[Tensor]:
        with ThreadPoolExecutor(1) as reader:
            future = reader.submit(self._read_block, blocks[0])
            for next_block in [*blocks[1:], None]:
                images = future.result()
                if next_block is not None:
                    future = reader.submit(self._read_block, next_block)
                yield images.to(self._device, non_blocking=True)

    def _read_block(self, rows: RowIndices) -> Tensor:
        images = torch.from_numpy(self._array.read_rows(rows))
        if self._device.type != "cuda":
            return images
        with torch.cuda.device(self._device):  # a new thread's current device is GPU 0
            return images.pin_memory()


def open_loader(store: Store, device: torch.device) -> BatchLoader:
    """Load the variant onto the device if it fits, or else stream it.

    The choice depends on total memory, not free memory, so a resumed job keeps its batch order.
    """
    array = store.images
    shape = (array.count, *array.image_shape)
    max_bytes: float = MAX_CPU_RESIDENT_BYTES
    if device.type == "cuda":
        total_bytes = torch.cuda.get_device_properties(device).total_memory
        max_bytes = MAX_GPU_RESIDENT_FRACTION * total_bytes
    if math.prod(shape) > max_bytes:
        return StreamingLoader(store, device)
    images = torch.empty(shape, dtype=torch.uint8, device=device)
    for shard_index in array.shard_indices:
        # A blocking copy, so every job's stream can read the result.
        images[array.get_shard_rows(shard_index)].copy_(torch.from_numpy(store.shard(shard_index)))
    return DeviceLoader(images)
