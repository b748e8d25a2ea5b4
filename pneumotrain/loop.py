"""The training loop of the `paper` recipe. It depends on a loader and labels, not on a store."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from catalog.storage.image_array import RowIndices
from pneumotrain import augment
from pneumotrain.cuda_graphs import CudaGraphRunner, DeviceTimer
from pneumotrain.loaders import BatchLoader
from pneumotrain.network import Network


def compute_batch_sizes(image_count: int, batch_size: int) -> list[int]:
    """A last batch of one image would break BatchNorm, so it is merged into the previous one."""
    full_count, remainder = divmod(image_count, batch_size)
    if remainder == 1 and full_count:
        return [batch_size] * (full_count - 1) + [batch_size + 1]
    return [batch_size] * full_count + [remainder] * (remainder > 0)


@dataclass(frozen=True)
class FineTuneSettings:
    """The fields of `RecipeRecord` that fine-tuning requires."""

    epochs: int
    tta: int
    batch_size: int
    seed: int
    learning_rate: float
    decay_epoch: int
    momentum: float
    weight_decay: float

    def get_learning_rate(self, epoch: int) -> float:
        """Epochs count from 1."""
        return self.learning_rate if epoch <= self.decay_epoch else self.learning_rate / 10


@dataclass(frozen=True)
class TrainingSet:
    loader: BatchLoader
    rows: RowIndices
    labels: NDArray[np.int64]
    """For every row of the loader."""
    loss_weights: NDArray[np.float32] | None = None
    """For every row of the loader."""


@dataclass(frozen=True)
class Step:
    image_count: int
    loss_sum: Tensor
    """It stays on the device, since reading it would synchronize the host."""
    data_timer: DeviceTimer


class Trainer:
    """SGD on one network. On a GPU, use it inside a `JobStream`."""

    def __init__(self, network: Network, settings: FineTuneSettings) -> None:
        self.network, self._batch_size = network, settings.batch_size
        self.optimizer = torch.optim.SGD(
            network.model.parameters(),
            settings.learning_rate,
            settings.momentum,
            weight_decay=settings.weight_decay,
            fused=True,
        )
        # Fused SGD would leave these uninitialized if fp16 overflowed in the first step.
        for parameter in network.model.parameters():
            self.optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        self.scaler = torch.amp.GradScaler(
            network.device.type, enabled=network.autocast_dtype == torch.float16
        )
        self._graph: CudaGraphRunner | None = None

    def has_finite_state(self) -> bool:
        """Overflow in BatchNorm's running statistics would otherwise show only at test time."""
        state = self.network.model.state_dict().values()
        tensors = [tensor for tensor in state if tensor.is_floating_point()]
        return bool(torch.nn.utils.get_total_norm(tensors).isfinite())

    def train_epoch(
        self,
        data: TrainingSet,
        learning_rate: float,
        rng: np.random.Generator,
        skip_count: int = 0,
    ) -> Iterator[Step]:
        """Yield the steps of one pass over `data`, after the first `skip_count` shuffled images.

        The order, labels and augmentations are copied to the device first, so no step blocks.
        """
        device, loader = self.network.device, data.loader
        blocks = loader.group_rows(data.rows, rng)
        order = np.concatenate(blocks)[skip_count:]
        coefficients = augment.sample_coefficients(len(data.rows), loader.image_size, rng)
        columns = [coefficients[skip_count:], torch.from_numpy(data.labels[order])]
        if data.loss_weights is not None:
            columns.append(torch.from_numpy(data.loss_weights[order]))
        batch_sizes = compute_batch_sizes(len(order), self._batch_size)
        column_batches = [column.to(device).split(batch_sizes) for column in columns]
        offsets = np.cumsum([0, *map(len, blocks[:-1])])
        blocks = [
            block[max(0, skip_count - offset) :]
            for block, offset in zip(blocks, offsets, strict=True)
        ]
        image_batches = loader.iterate_batches(blocks, batch_sizes)
        self._set_learning_rate(learning_rate)
        self.network.model.train()
        for batch in zip(*column_batches, strict=True):
            with DeviceTimer(device) as data_timer:
                images = next(image_batches)
            if self._graph is not None and len(images) == self._batch_size:
                loss_sum = self._graph.run(self._run_step, images, *batch)
            else:
                loss_sum = self._run_step(images, *batch)
            yield Step(len(images), loss_sum, data_timer)

    def _set_learning_rate(self, learning_rate: float) -> None:
        """A CUDA graph captures the learning rate, so a new rate needs a new graph."""
        group = self.optimizer.param_groups[0]
        if self.network.is_gpu and (self._graph is None or group["lr"] != learning_rate):
            self._graph = CudaGraphRunner()
        group["lr"] = learning_rate

    def _run_step(
        self, images: Tensor, coefficients: Tensor, labels: Tensor, weights: Tensor | None = None
    ) -> Tensor:
        self.optimizer.zero_grad()
        # Run a partial batch eagerly: a new shape would trigger recompilation.
        is_partial = len(images) != self._batch_size
        logits = self.network.compute_logits(images, coefficients, eager=is_partial)
        if weights is None:
            loss = functional.cross_entropy(logits, labels)
        else:
            loss = (functional.cross_entropy(logits, labels, reduction="none") * weights).mean()
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        return loss.detach() * len(images)
