"""Scoring images with test-time augmentation."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from catalog.storage.image_array import RowIndices
from pneumotrain import augment
from pneumotrain.loaders import BatchLoader
from pneumotrain.network import Network

MAX_GPU_COPIES_PER_PASS = 10
"""Inference keeps no activations, so about ten batches fit in the memory of one training batch."""


def predict_batches(
    network: Network,
    loader: BatchLoader,
    rows: RowIndices,
    batch_size: int,
    tta_count: int,
    rng: np.random.Generator,
) -> Iterator[Tensor]:
    """Yield each batch's mean positive-class probabilities, as float64 on the device.

    Args:
        network: The model.
        loader: The source of the images.
        rows: The rows to score, in ascending order.
        batch_size: The number of distinct images in a forward pass.
        tta_count: Augmented copies of each image; 0 scores the image unchanged.
        rng: The source of the augmentations.
    """
    network.model.eval()
    batch_sizes = [len(part) for part in np.array_split(rows, math.ceil(len(rows) / batch_size))]
    # Rounding depends on the batch shape and equal images must tie, so every pass has one shape.
    # On a GPU that shape is also the same in every fold, so it is compiled once.
    padded_size = batch_size if network.is_gpu else batch_sizes[0]
    copy_count = max(tta_count, 1)
    max_copies_per_pass = MAX_GPU_COPIES_PER_PASS if network.is_experimental else 1
    pass_count = math.ceil(copy_count / max_copies_per_pass)
    copies_per_pass = math.ceil(copy_count / pass_count)
    for images in loader.iterate_batches(loader.group_rows(rows, None), batch_sizes):
        inputs = torch.cat([_pad_cyclically(images, padded_size)] * copies_per_pass)
        pass_coefficients: list[Tensor | None] = [None]
        if tta_count:
            sampled = augment.sample_coefficients(
                tta_count * batch_sizes[0], loader.image_size, rng
            )
            sampled = sampled.to(network.device).unflatten(0, (tta_count, -1))
            sampled = _pad_cyclically(sampled.transpose(0, 1), padded_size).transpose(0, 1)
            sampled = _pad_cyclically(sampled, pass_count * copies_per_pass)
            pass_coefficients = list(sampled.reshape(pass_count, -1, 2, 4).contiguous())
        probabilities: list[Tensor] = []
        for coefficients in pass_coefficients:
            with torch.no_grad():
                logits = network.compute_logits(inputs, coefficients)
            probabilities += logits.double().softmax(dim=1)[:, 1].split(padded_size)
        # Add the copies in order: a parallel reduction could round equal images differently.
        total = sum(probabilities[1:copy_count], start=probabilities[0])
        yield total[: len(images)] / copy_count


def _pad_cyclically(tensor: Tensor, length: int) -> Tensor:
    return tensor[torch.arange(length, device=tensor.device) % len(tensor)]
