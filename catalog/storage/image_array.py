"""The image array of a store, read and written one shard at a time.

zarr-python encodes and decodes each shard in memory. A shard's file is therefore read once, and the
bytes that pass the manifest's checksum are the bytes that are decoded.
"""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.core.buffer import Buffer, cpu
from zarr.storage import MemoryStore, StoreLike, StorePath

from catalog.errors import REPAIR_HINT, PneumoError
from catalog.schema import ArrayLayout
from catalog.storage.arrays import ROW_DIMENSION, create_array
from catalog.storage.atomic import write_atomically
from catalog.storage.digests import compute_checksum

type Pixels = NDArray[np.uint8]
"""(n, size, size) images, or (n, size, size, 3) in a colour study."""
type RowIndices = NDArray[np.int64]

CHUNKS_PER_SHARD = 8
MAX_CHUNK_ROWS = 16
MAX_CHUNK_BYTES = 1_500_000
# The fused pipeline takes about a third less CPU time. Zarr selects it by a global setting.
_FUSED_PIPELINE = {"codec_pipeline.path": "zarr.core.codec_pipeline.FusedCodecPipeline"}
_CONFIG_LOCK = threading.Lock()


def choose_layout(count: int, size: int, channel_count: int = 1) -> ArrayLayout:
    """Return the layout that gives shards of about 10 MB."""
    chunk_rows = min(MAX_CHUNK_ROWS, max(1, MAX_CHUNK_BYTES // (channel_count * size**2)))
    return ArrayLayout(count, size, chunk_rows * CHUNKS_PER_SHARD, 3 if channel_count == 3 else 1)


@dataclass(frozen=True)
class ImageArray:
    """A uint8 array of images, in shards that each have one writer."""

    path: Path
    layout: ArrayLayout
    checksums: Mapping[int, int] = field(default_factory=dict)
    """The expected CRC-32 by shard index. Other shards rely on their chunks' own CRC-32C."""

    @property
    def count(self) -> int:
        return self.layout.count

    @property
    def size(self) -> int:
        return self.layout.size

    @property
    def image_shape(self) -> tuple[int, ...]:
        return (self.size, self.size, 3) if self.layout.channels == 3 else (self.size, self.size)

    @property
    def shard_indices(self) -> range:
        return range(-(-self.count // self.layout.shard_rows))

    def get_shard_rows(self, shard_index: int) -> slice:
        start = shard_index * self.layout.shard_rows
        return slice(start, min(start + self.layout.shard_rows, self.count))

    def get_shard_path(self, shard_index: int) -> Path:
        return self.path / self._get_shard_key(shard_index)

    def restrict_to_rows(self, rows: RowIndices) -> Self:
        """Keep only the checksums that reading `rows` needs, so that a task stays small."""
        needed = np.unique(rows // self.layout.shard_rows).tolist()
        kept = {index: self.checksums[index] for index in needed if index in self.checksums}
        return replace(self, checksums=kept)

    def restrict_to_shard(self, shard_index: int) -> Self:
        return self.restrict_to_rows(np.array([self.get_shard_rows(shard_index).start]))

    def write_metadata(self) -> None:
        """Write the array's zarr.json, and leave any shards as they are."""
        documents: dict[str, Buffer] = {}
        _create_array(MemoryStore(documents), self.count, self.image_shape, self.layout.shard_rows)
        with write_atomically(self.path / "zarr.json") as temporary_path:
            temporary_path.write_bytes(documents["zarr.json"].to_bytes())

    def write_shard(self, shard_index: int, pixels: Pixels) -> int:
        """Write a shard atomically, without syncing it, and return its checksum."""
        buffers: dict[str, Buffer] = {}
        self._open_in_memory(buffers, len(pixels))[...] = pixels
        encoded = buffers[self._get_shard_key(0)].as_numpy_array().data
        with write_atomically(self.get_shard_path(shard_index), durable=False) as temporary_path:
            temporary_path.write_bytes(encoded)
        return compute_checksum(encoded)

    def read_shard(self, shard_index: int) -> Pixels:
        """Return a shard's images.

        Raises:
            PneumoError: The shard is missing or corrupt. Zarr would read a missing one as black.
        """
        path, rows = self.get_shard_path(shard_index), self.get_shard_rows(shard_index)
        buffers: dict[str, Buffer] = {}
        array = self._open_in_memory(buffers, rows.stop - rows.start)
        try:
            encoded, expected = path.read_bytes(), self.checksums.get(shard_index)
            if not encoded or (expected is not None and compute_checksum(encoded) != expected):
                raise ValueError("checksum mismatch")
            buffers[self._get_shard_key(0)] = cpu.Buffer.from_bytes(encoded)
            return np.asarray(array[...])
        except (FileNotFoundError, ValueError, RuntimeError) as error:
            raise PneumoError(
                f"{self.path.parent} is damaged. Missing or changed: {self.path.name}/{path.name}. "
                f"{REPAIR_HINT}"
            ) from error

    def read_rows(
        self, rows: RowIndices, read_shard: Callable[[int], Pixels] | None = None
    ) -> Pixels:
        """Return a copy of the images in `rows`, reading each shard once.

        Args:
            rows: Row indices, in any order.
            read_shard: A caching wrapper of `self.read_shard`, to share reads between calls.
        """
        pixels = np.empty((len(rows), *self.image_shape), np.uint8)
        shard_indices, offsets = np.divmod(rows, self.layout.shard_rows)
        for shard_index in np.unique(shard_indices).tolist():
            shard = (read_shard or self.read_shard)(shard_index)
            for index in np.flatnonzero(shard_indices == shard_index).tolist():
                pixels[index] = shard[offsets[index]]
        return pixels

    def is_shard_valid(self, shard_index: int) -> bool:
        try:
            self.read_shard(shard_index)
        except PneumoError:
            return False
        return True

    def _get_shard_key(self, shard_index: int) -> str:
        return f"c.{shard_index}" + ".0" * len(self.image_shape)

    def _open_in_memory(self, buffers: dict[str, Buffer], row_count: int) -> zarr.Array[Any]:
        template = _create_template(row_count, self.image_shape, self.layout.shard_rows)
        path = StorePath(MemoryStore(buffers))
        with _CONFIG_LOCK, zarr.config.set(_FUSED_PIPELINE):
            return zarr.Array(zarr.AsyncArray(template.metadata, path, template.config))


def _create_array(
    store: StoreLike, row_count: int, shape: tuple[int, ...], shard_rows: int
) -> zarr.Array[Any]:
    return create_array(
        store,
        shape=(row_count, *shape),
        dtype="uint8",
        chunks=(shard_rows // CHUNKS_PER_SHARD, *shape),
        shards=(shard_rows, *shape),
        dimension_names=(ROW_DIMENSION, "y", "x", "channel")[: 1 + len(shape)],
    )


@lru_cache(maxsize=32)
def _create_template(row_count: int, shape: tuple[int, ...], shard_rows: int) -> zarr.Array[Any]:
    """Creating an array takes over ten times as long as opening one from parsed metadata."""
    return _create_array(MemoryStore(), row_count, shape, shard_rows)
