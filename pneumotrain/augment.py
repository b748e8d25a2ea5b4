"""The paper's flips, crop and rotation, as one batched warp with parameters for each image."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

CROP_AREA_RANGE = (0.75, 1.0)
MAX_CROP_ASPECT_RATIO = 4 / 3
CROP_ATTEMPT_COUNT = 10
MAX_ROTATION_DEGREES = 45
CPU_CHUNK_SIZE = 4
"""Images per warp on a CPU, so that the intermediate tensors stay in its cache."""


@dataclass(frozen=True)
class AugmentationParameters:
    """One row for each image, with torchvision's conventions."""

    flips: NDArray[np.bool_]
    """Horizontal and vertical."""
    crops: NDArray[np.int64]
    """Left, top, width and height, in pixels of the flipped image."""
    degrees: NDArray[np.float64]
    """Anticlockwise."""


def sample_parameters(count: int, size: int, rng: np.random.Generator) -> AugmentationParameters:
    """Sample as RandomResizedCrop does: the first of ten crops that fits, or the whole image."""
    area = rng.uniform(*CROP_AREA_RANGE, (count, CROP_ATTEMPT_COUNT, 1))
    ratio = MAX_CROP_ASPECT_RATIO ** rng.uniform(-1, 1, (count, CROP_ATTEMPT_COUNT, 1))
    candidates = np.rint(size * np.sqrt(area * ratio ** np.array([1, -1]))).astype(np.int64)
    candidates = np.concatenate([candidates, np.full((count, 1, 2), size)], axis=1)
    sides = candidates[np.arange(count), (candidates <= size).all(axis=2).argmax(axis=1)]
    crops = np.hstack([rng.integers(size - sides + 1), sides])
    flips = rng.random((count, 2)) < 0.5
    return AugmentationParameters(flips, crops, rng.uniform(-1, 1, count) * MAX_ROTATION_DEGREES)


def compute_coefficients(parameters: AugmentationParameters, size: int) -> Tensor:
    """Return (count, 2, 4): for x and for y, a row of the rotation, a scale and a shift."""
    cos, sin = np.cos(np.radians(parameters.degrees)), np.sin(np.radians(parameters.degrees))
    sign = np.where(parameters.flips, -1, 1)
    start, sides = parameters.crops[:, :2], parameters.crops[:, 2:]
    columns = (
        np.stack([cos, sin], axis=1),
        np.stack([-sin, cos], axis=1),
        sign * sides / size,
        sign * ((2 * start + sides) / size - 1),
    )
    return torch.from_numpy(np.stack(columns, axis=2)).float()


def sample_coefficients(count: int, size: int, rng: np.random.Generator) -> Tensor:
    """Return random coefficients for `warp_images`."""
    return compute_coefficients(sample_parameters(count, size, rng), size)


def warp_images(images: Tensor, coefficients: Tensor) -> Tensor:
    """Warp (n, size, size) or (n, size, size, 3) uint8 images to floats of that shape and range.

    Each output pixel is mapped back through the rotation, the crop and the flips, in coordinates
    from -1 to 1, and the image is sampled once. Pixels outside the rotated crop are black.
    """
    if not images.is_cpu:
        return _warp_chunk(images, coefficients)
    chunks = zip(images.split(CPU_CHUNK_SIZE), coefficients.split(CPU_CHUNK_SIZE), strict=True)
    return torch.cat([_warp_chunk(*chunk) for chunk in chunks])


def _warp_chunk(images: Tensor, coefficients: Tensor) -> Tensor:
    size = images.shape[1]
    axis = torch.linspace(1 / size - 1, 1 - 1 / size, size, device=images.device)
    x_gain, y_gain, scale, shift = coefficients[..., None, None].unbind(2)
    crop_coordinates = x_gain * axis + y_gain * axis[:, None]
    is_inside = crop_coordinates.abs().amax(dim=1, keepdim=True) <= 1
    # Clamp to the centres of the crop's outermost pixels, as a resize of the crop does.
    limit = 1 - 1 / (size * scale.abs())
    grid = crop_coordinates.clamp_(-limit, limit).mul_(scale).add_(shift).permute(0, 2, 3, 1)
    channels = images.reshape(len(images), size, size, -1).permute(0, 3, 1, 2).float()
    warped = functional.grid_sample(channels, grid, align_corners=False).mul_(is_inside)
    return warped.permute(0, 2, 3, 1).reshape(images.shape)
