"""Training samples for the lung segmenter: loading, augmentation and synthetic images.

A sample is a (3, side, side) tensor in [0, 1]: the image, then the masks of the lungs on the left
and on the right of the image.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy import ndimage
from torch import Tensor
from torch.nn import functional

from pneumoprep.masks.segmenter import INPUT_SIDE

SOURCE_SIDE = 80
"""Samples are kept slightly larger than the network's input, so that zooming in stays sharp."""


def load_image(path: Path) -> Tensor:
    with Image.open(path) as image:
        return _resize(np.asarray(image.convert("L"), np.float32) / 255)


def load_samples(pairs: Iterable[tuple[Path, Path]]) -> Tensor:
    """Load (image, mask) files. A mask without two separate lungs is skipped."""
    samples = []
    for image_path, mask_path in pairs:
        with Image.open(mask_path) as file:
            mask = np.asarray(file.convert("L"))
        components, _ = ndimage.label(mask > mask.max() / 2)
        areas = np.bincount(components.ravel(), minlength=3)[1:]
        largest = np.argsort(-areas)[:2]
        if areas[largest[1]] < 0.2 * areas[largest[0]]:
            continue
        lungs = sorted((components == i + 1 for i in largest), key=lambda m: m.nonzero()[1].mean())
        samples.append(torch.stack([load_image(image_path), *map(_resize, lungs)]))
    return torch.stack(samples)


def _resize(array: np.ndarray) -> Tensor:
    image = Image.fromarray(array.astype(np.float32))
    return torch.tensor(np.array(image.resize((SOURCE_SIDE,) * 2, Image.Resampling.BILINEAR)))


def mirror_samples(samples: Tensor) -> Tensor:
    return samples[:, [0, 2, 1]].flip(3)


def _draw_uniform(count: int, low: float, high: float) -> Tensor:
    return torch.empty(count, 1, 1, 1).uniform_(low, high)


def _draw_flags(count: int, probability: float) -> Tensor:
    return _draw_uniform(count, 0, 1) < probability


def _draw_noise(count: int, cell_count: int, side: int = INPUT_SIDE, channels: int = 1) -> Tensor:
    coarse = torch.randn(count, channels, cell_count, cell_count)
    return functional.interpolate(coarse, side, mode="bilinear")


def _draw_ellipses(x: Tensor, y: Tensor, x_radius: Tensor, y_radius: Tensor) -> Tensor:
    """1 at each centre, falling to 0 at the rim."""
    axis = (torch.arange(SOURCE_SIDE) + 0.5) / SOURCE_SIDE
    return (1 - ((axis - x) / x_radius) ** 2 - ((axis[:, None] - y) / y_radius) ** 2).clamp(min=0)


def draw_phantoms(count: int) -> Tensor:
    """Schematic chests: two dark ellipses in a body, with a spine and a heart."""
    centre, offset = torch.full((count, 1, 1, 1), 0.5), _draw_uniform(count, 0.16, 0.22)
    radii = offset * _draw_uniform(count, 0.7, 0.85), _draw_uniform(count, 0.2, 0.33)
    lungs = torch.cat([_draw_ellipses(0.5 + s * offset, centre, *radii) for s in (-1, 1)], 1)
    body = 4 * _draw_ellipses(centre, centre + 0.15, 2.5 * offset, centre + 0.12)
    spine = _draw_ellipses(centre, centre, 0.08 * centre, centre + 0.1)
    heart = 2 * _draw_ellipses(centre + 0.05, centre + 0.14, 0.24 * centre, 0.22 * centre)
    image = 0.1 + 0.5 * body.clamp(max=1) - 0.36 * (3 * lungs.sum(1, keepdim=True)).clamp(max=1)
    image += _draw_uniform(count, 0, 0.3) * spine + _draw_uniform(count, 0, 0.3) * heart.clamp(0, 1)
    return torch.cat([image.clamp(0, 1), (10 * lungs).clamp(max=1)], 1)


def draw_non_chest(chest: Tensor) -> Tensor:
    """One sample that is no upright frontal chest, synthetic or derived from the sample `chest`."""
    image = chest[None, :1]
    match int(torch.randint(8, ())):
        case 0:
            image = image.rot90(int(torch.randint(1, 4, ())), (2, 3))
        case 1 | 2:  # One hemithorax over the whole width resembles a lateral view.
            columns = chest[int(torch.randint(1, 3, ()))].amax(0).gt(0.5).nonzero()
            image = image[..., max(int(columns.min()) - 10, 0) : int(columns.max()) + 8]
        case 3:
            x, y = torch.randint(SOURCE_SIDE - 24, (2,))
            image = image[..., y : y + 24, x : x + 24]
        case 4:
            image = 1 - image
        case 5:
            noise = _draw_noise(1, int(2 ** float(_draw_uniform(1, 0, 6.5))), SOURCE_SIDE)
            image = (noise * _draw_uniform(1, -4, 1.5).exp()).sigmoid()
        case _:
            n = int(torch.randint(1, 4, ()))
            centres, radii = _draw_uniform(2 * n, 0.3, 0.7), _draw_uniform(2 * n, 0.08, 0.5)
            blobs = _draw_ellipses(*centres.chunk(2), *radii.chunk(2))
            blobs = blobs * (1 + 0.4 * _draw_noise(n, 8, SOURCE_SIDE)) * _draw_uniform(n, 1, 6)
            shading = (blobs.clamp(0, 1) * _draw_uniform(n, -0.5, 0.3)).sum(0, keepdim=True)
            image = _draw_uniform(1, 0.4, 0.8) + shading
    image = functional.interpolate(image, (SOURCE_SIDE,) * 2, mode="bilinear").clamp(0, 1)
    return torch.cat([image[0], torch.zeros_like(chest[1:])])


def augment_samples(samples: Tensor) -> Tensor:
    """Vary framing, exposure and opacities, and resample to INPUT_SIDE."""
    n = len(samples)
    samples = torch.where(_draw_flags(n, 0.2), mirror_samples(samples), samples)
    angle, aspect = torch.randn(n) * 0.09, (torch.randn(n) * 0.08).exp()
    zoom, shift = 0.85 + 0.45 * torch.rand(n) + 0.8 * torch.rand(n) ** 6, torch.randn(2, n) * 0.09
    matrix = [zoom * aspect * angle.cos(), -zoom / aspect * angle.sin(), shift[0] * zoom]
    matrix += [zoom * aspect * angle.sin(), zoom / aspect * angle.cos(), shift[1] * zoom**2]
    shape = [n, 3, INPUT_SIDE, INPUT_SIDE]
    grid = functional.affine_grid(torch.stack(matrix, 1).view(n, 2, 3), shape, False)
    grid = grid + 0.035 * _draw_noise(n, 4, channels=2).permute(0, 2, 3, 1)
    samples = functional.grid_sample(samples, grid, padding_mode="border", align_corners=False)
    in_frame = torch.maximum(grid[..., 0].abs(), grid[..., 1].abs())[:, None] <= 1
    image, lungs = samples[:, :1], samples[:, 1:] * in_frame

    # Opacities, from haze to the white-out of a lung, tend to the local soft-tissue brightness.
    density = _draw_noise(n, 5) * 0.5 + torch.empty(n, 2, 1, 1).uniform_(-1.3, 1.1)
    opacity = (density.clamp(0, 1) * lungs).sum(1, keepdim=True) * _draw_flags(n, 0.6)
    tissue = -functional.max_pool2d(-functional.max_pool2d(image[..., ::4, ::4], 5, 1, 2), 5, 1, 2)
    tissue = functional.interpolate(tissue, INPUT_SIDE, mode="bilinear")
    image = image + opacity * (tissue - image).clamp(min=0) * _draw_uniform(n, 0.6, 1.05)
    # Air beside the neck and arms, and gas below the diaphragm, are dark but are not lung.
    near_lung = functional.max_pool2d(functional.avg_pool2d(lungs.sum(1, keepdim=True), 4), 3, 1, 1)
    near_lung = functional.interpolate(near_lung, INPUT_SIDE, mode="bilinear")
    air = 3 * (_draw_noise(n, 7) - 4 * near_lung - _draw_uniform(n, 0, 3))
    image = image * (1 - air.clamp(0, 1) * _draw_uniform(n, 0.5, 1))

    image = image.clamp(1e-3, 1) ** _draw_uniform(n, -0.6, 0.6).exp()
    image = image * (1 + 0.1 * _draw_noise(n, 3)) + _draw_uniform(n, 0, 0.025) * _draw_noise(n, 32)
    is_collimated = ~in_frame & _draw_flags(n, 0.6)
    image = torch.where(is_collimated, _draw_flags(n, 0.1).float(), image.clamp(0, 1))
    return torch.cat([image, lungs], 1)
