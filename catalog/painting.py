"""Pixel operations as values, and the plan that derives a variant from `original`."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from catalog.regions import Region
from catalog.storage.image_array import Pixels, RowIndices

BLUR_RADIUS_SIGMAS = 4


class Operation(Protocol):
    tolerance: ClassVar[int]
    """Grey levels by which another processor may round a visible pixel differently."""

    @property
    def identity(self) -> float | str:
        """The operation and its parameters, for the store id."""

    def apply(self, images: Pixels, region: Region, source_rows: RowIndices) -> None:
        """Modify `images` in place."""


@dataclass(frozen=True)
class Blackout:
    """Paints the region black."""

    tolerance: ClassVar[int] = 0

    @property
    def identity(self) -> float:
        return 0

    def apply(self, images: Pixels, region: Region, source_rows: RowIndices) -> None:
        region.fill(images, source_rows, 0)


@dataclass(frozen=True)
class BlurVisible:
    """Paints the region black, and replaces the rest by a Gaussian mean of visible pixels only."""

    sigma_percent: float
    tolerance: ClassVar[int] = 1

    @property
    def identity(self) -> float:
        return self.sigma_percent

    def apply(self, images: Pixels, region: Region, source_rows: RowIndices) -> None:
        region.fill(images, source_rows, 0)
        visible_masks = np.ones(images.shape[:3], np.uint8)
        region.fill(visible_masks, source_rows, 0)
        for image, visible in zip(images, visible_masks, strict=True):
            kernel, gain = _compute_blur_weights(len(image), self.sigma_percent, visible.tobytes())
            for channel in np.moveaxis(np.atleast_3d(image), 2, 0):
                channel[:] = np.rint((kernel @ channel @ kernel) * gain)


@lru_cache(maxsize=4)
def _compute_blur_weights(
    size: int, sigma_percent: float, visible_bytes: bytes
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    offsets = np.subtract.outer(np.arange(size), np.arange(size))
    distances = np.abs(offsets) / (sigma_percent / 100 * size)
    weights = np.where(distances <= BLUR_RADIUS_SIGMAS, np.exp(-(distances**2) / 2), 0)
    kernel = weights.astype(np.float32)
    visible = np.frombuffer(visible_bytes, np.uint8).reshape(size, size)
    gain = visible / np.maximum(kernel @ visible @ kernel, 1e-6)
    return kernel, gain.astype(np.float32)


@dataclass(frozen=True)
class Silhouette:
    """Paints the region white, and everything else black."""

    tolerance: ClassVar[int] = 0

    @property
    def identity(self) -> str:
        return "silhouette"

    def apply(self, images: Pixels, region: Region, source_rows: RowIndices) -> None:
        images[:] = 0
        region.fill(images, source_rows, 255)


@dataclass(frozen=True)
class ShufflePixels:
    """Permutes each image's pixels with a permutation of its own. A pixel keeps its channels."""

    seed: int
    tolerance: ClassVar[int] = 0

    @property
    def identity(self) -> str:
        return f"shuffle {self.seed}"

    def apply(self, images: Pixels, region: Region, source_rows: RowIndices) -> None:
        for image, source_row in zip(images, source_rows.tolist(), strict=True):
            pixels = image.reshape(len(image) ** 2, -1)
            # `verify` repeats this, and only RandomState's stream is fixed across NumPy versions.
            order = np.random.RandomState([self.seed, source_row]).permutation(len(pixels))
            pixels[:] = pixels.take(order, axis=0)


@dataclass(frozen=True)
class MaskPlan:
    """How consecutive rows of a variant are derived from `original`."""

    source_rows: RowIndices
    """The row of `original` for each row, ascending."""
    region: Region
    operation: Operation

    def select_rows(self, rows: slice | RowIndices) -> "MaskPlan":
        """Return the plan for some of the variant's rows, which must ascend."""
        source_rows = self.source_rows[rows]
        return replace(self, source_rows=source_rows, region=self.region.select_rows(source_rows))

    def apply(self, originals: Pixels) -> Pixels:
        """Modify and return `originals`, a copy of the rows `source_rows` of `original`."""
        self.operation.apply(originals, self.region, self.source_rows)
        return originals

    def render_region(self, size: int) -> NDArray[np.bool_]:
        """Return the region as (rows, size, size) masks."""
        masks = np.zeros((len(self.source_rows), size, size), np.uint8)
        self.region.fill(masks, self.source_rows, 1)
        return masks.view(bool)
