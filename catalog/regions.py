"""The part of each image that a variant hides: rectangles, or a pixel mask.

`source_rows` are always ascending row indices of the `original` variant.
"""

from dataclasses import dataclass, replace
from enum import IntFlag
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from catalog.geometry import Integers
from catalog.storage.image_array import ImageArray, Pixels, RowIndices


class Region(Protocol):
    def select_rows(self, source_rows: RowIndices) -> "Region":
        """Return the part of the region that `source_rows` need."""

    def fill(self, images: Pixels, source_rows: RowIndices, value: int) -> None:
        """Set the region's pixels to `value`, in the images of `source_rows`."""

    def to_bytes(self) -> bytes:
        """Return bytes that identify the region, for the store id."""


@dataclass(frozen=True)
class Rectangles:
    """Any number of rectangles for each image, in stored pixels."""

    row_indices: RowIndices
    """The image of each rectangle, ascending."""
    corners: Integers

    def select_rows(self, source_rows: RowIndices) -> "Rectangles":
        kept = slice(*np.searchsorted(self.row_indices, [source_rows[0], source_rows[-1] + 1]))
        return Rectangles(self.row_indices[kept], self.corners[kept])

    def fill(self, images: Pixels, source_rows: RowIndices, value: int) -> None:
        starts = np.searchsorted(self.row_indices, source_rows).tolist()
        stops = np.searchsorted(self.row_indices, source_rows, "right").tolist()
        for image, start, stop in zip(images, starts, stops, strict=True):
            for x0, y0, x1, y1 in self.corners[start:stop].tolist():
                image[y0:y1, x0:x1] = value

    def to_bytes(self) -> bytes:
        return self.row_indices.tobytes() + self.corners.tobytes()


class RoiFlag(IntFlag):
    """Which source pixels a stored pixel is computed from. On the outline, both are set."""

    INSIDE = 1
    OUTSIDE = 2


@dataclass(frozen=True)
class PixelMask:
    """The stored pixels that have `flag` set in an array of `RoiFlag` values."""

    flags: ImageArray
    flag: RoiFlag
    id: str

    def select_rows(self, source_rows: RowIndices) -> "PixelMask":
        return replace(self, flags=self.flags.restrict_to_rows(source_rows))

    def fill(self, images: Pixels, source_rows: RowIndices, value: int) -> None:
        images[(self.flags.read_rows(source_rows) & self.flag.value).astype(bool)] = value

    def to_bytes(self) -> bytes:
        return f"{self.id} {self.flag.value}".encode()


@dataclass(frozen=True)
class MaskGeometry:
    """What the mask leakage tests read. Row indices count the variant's own rows."""

    masks: Rectangles
    """The painted rectangles; for a pixel mask, its bounding box."""
    swap_masks: Rectangles | None = None
    """For a variant of sampled boxes: what it would paint on each positive, given sampled boxes."""
    lungs: NDArray[np.float32] | None = None
    """The numeric columns of the `lungs` table, for each row."""

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        """Return 2-D arrays by field name. A rectangle is its row index, then its corners."""
        return {
            name: np.column_stack([value.row_indices, value.corners])
            if isinstance(value, Rectangles)
            else value
            for name, value in vars(self).items()
            if value is not None
        }

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray[Any]]) -> "MaskGeometry":
        """Invert `to_arrays`."""
        rectangles = {
            name: Rectangles(array[:, 0], array[:, 1:])
            for name, array in arrays.items()
            if name != "lungs"
        }
        return cls(**rectangles, lungs=arrays.get("lungs"))
