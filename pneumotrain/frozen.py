"""Batched inference with a frozen network, on stored pixels."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from catalog.storage.image_array import Pixels
from pneumotrain.models import InputSize

type Network = Callable[[Tensor], Tensor]
"""Maps a batch of uint8 stored pixels to a tensor with one row for each image."""

MAX_CPU_BATCH_SIZE = 16
MAX_CPU_BATCH_PIXELS = 8 * 160**2
"""Above this, activations leave the CPU cache, and their allocation page-faults in every batch."""


def choose_cpu_batch_size(input_size: InputSize) -> int:
    """Return the batch size for one CPU core, given the model's input size in pixels."""
    pixel_count = np.broadcast_to(input_size, 2).prod()
    return int(np.clip(MAX_CPU_BATCH_PIXELS // pixel_count, 1, MAX_CPU_BATCH_SIZE))


@dataclass(frozen=True)
class FrozenNetwork:
    network: Network
    device: torch.device
    batch_size: int
    is_thread_safe: bool = False
    """If so, each CPU core runs its own batches, which scales better than splitting each layer."""

    def __call__(self, images: Pixels) -> NDArray[np.float32]:
        """Return the network's output for each image."""
        if len(images) > 1 and all(np.array_equal(image, images[0]) for image in images[1:]):
            return self(images[:1]).repeat(len(images), axis=0)
        batches = torch.from_numpy(images).split(self.batch_size)
        if self.device.type != "cpu" or not self.is_thread_safe:
            return torch.cat([self._run_batch(batch) for batch in batches]).cpu().numpy()
        thread_count = torch.get_num_threads()
        try:
            with ThreadPoolExecutor(thread_count, "inference", torch.set_num_threads, (1,)) as pool:
                return torch.cat(list(pool.map(self._run_batch, batches))).numpy()
        finally:
            torch.set_num_threads(thread_count)

    @torch.no_grad()
    def _run_batch(self, batch: Tensor) -> Tensor:
        # Kernels round differently for each batch size, and equal images must get equal outputs.
        padding = batch[:1].expand(self.batch_size - len(batch), *batch.shape[1:])
        return self.network(torch.cat([batch, padding]).to(self.device))[: len(batch)].float()
