"""What Dask workers run after decoding. Each task is the only writer of its shards."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

from catalog.geometry import Integers
from catalog.painting import MaskPlan
from catalog.storage.digests import compute_checksum
from catalog.storage.image_array import ImageArray, RowIndices
from pneumoprep.inputs.files import SourceFile
from pneumoprep.masks.lungs import segment_lungs
from pneumoprep.masks.mask_files import compute_bounding_box, read_mask
from pneumoprep.masks.roi import Mask, compute_roi_flags, dilate_mask, threshold_lung_map
from pneumoprep.tasks import ShardAnalysis, analyse_pixels


@dataclass(frozen=True)
class PaintTask:
    """Write one shard of each of several variants, reading their source shards once."""

    source: ImageArray
    targets: list[tuple[ImageArray, int, MaskPlan]]
    """The array, shard index and plan of each shard to write."""

    def __call__(self) -> list[int]:
        """Return the checksum of each target."""
        read_shard = cache(self.source.read_shard)
        return [
            array.write_shard(
                shard_index, plan.apply(self.source.read_rows(plan.source_rows, read_shard))
            )
            for array, shard_index, plan in self.targets
        ]


def analyse_shard(array: ImageArray, shard_index: int) -> ShardAnalysis:
    return analyse_pixels(array.read_shard(shard_index))


def bound_mask_files(files: list[SourceFile]) -> NDArray[np.float64]:
    """Return each mask's bounding box, in fractions of the image."""
    return np.array([compute_bounding_box(read_mask(file)) for file in files])


@dataclass(frozen=True)
class SuppliedMasks:
    files: list[SourceFile]

    def __iter__(self) -> Iterator[Mask]:
        return map(read_mask, self.files)


@dataclass(frozen=True)
class DetectedLungs:
    original: ImageArray
    rows: RowIndices
    is_chest: NDArray[np.bool_]

    def __iter__(self) -> Iterator[Mask]:
        """Where no lungs are found, the region is the whole image: it might hold the disease."""
        lung_maps = segment_lungs(self.original.read_rows(self.rows))
        for lung_map, is_chest in zip(lung_maps, self.is_chest, strict=True):
            mask = threshold_lung_map(lung_map)
            yield mask if is_chest and mask.any() else np.ones_like(mask)


@dataclass(frozen=True)
class RoiTask:
    """Compute one shard of `RoiFlag` values, and write it if `write` is set."""

    masks: Iterable[Mask]
    source_sizes: Integers
    dilation_percent: float
    array: ImageArray
    shard_index: int
    write: bool

    def __call__(self) -> tuple[NDArray[np.float64], int | None]:
        """Return each region's bounding box, area share and checksum, and the shard's checksum."""
        flags, measurements = [], []
        for mask, (width, height) in zip(self.masks, self.source_sizes.tolist(), strict=True):
            mask = dilate_mask(mask, self.dilation_percent)
            flags.append(compute_roi_flags(mask, width, height, self.array.size))
            checksum = compute_checksum(flags[-1].data)
            measurements.append([*compute_bounding_box(mask), mask.mean(), checksum])
        return np.array(measurements), (
            self.array.write_shard(self.shard_index, np.stack(flags)) if self.write else None
        )
