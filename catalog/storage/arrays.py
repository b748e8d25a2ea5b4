"""Zarr arrays with the codecs and key layout of every array in a store."""

from pathlib import Path
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, Crc32cCodec
from zarr.storage import StoreLike

ROW_DIMENSION = "row"


def create_array(store: StoreLike, **layout: Any) -> zarr.Array[Any]:
    """Create or replace an array. `layout` holds arguments of `zarr.create_array`."""
    return zarr.create_array(
        store,
        zarr_format=3,
        compressors=[BloscCodec(cname="lz4", clevel=1, shuffle="noshuffle"), Crc32cCodec()],
        # Flat keys save a cluster file system two directories for every shard.
        chunk_key_encoding={"name": "default", "separator": "."},
        config={"write_empty_chunks": True, "read_missing_chunks": False},
        overwrite=True,
        **layout,
    )


def write_small_array(path: Path, values: NDArray[Any], dimension_names: tuple[str, ...]) -> None:
    """Write an array as one chunk."""
    array = create_array(
        path,
        shape=values.shape,
        chunks=tuple(max(length, 1) for length in values.shape),
        dtype=str if values.dtype.kind in "OUT" else values.dtype,
        dimension_names=dimension_names,
    )
    array[...] = values


def read_small_array(path: Path) -> NDArray[Any]:
    """Read a whole array. Text is returned with a fixed-width dtype, which needs no pickling."""
    values = np.asarray(zarr.open_array(path, mode="r", zarr_format=3)[...])
    return np.array(values.tolist()) if values.dtype.kind in "OT" else values


def create_group(path: Path) -> None:
    """Create or replace an empty group."""
    zarr.create_group(path, zarr_format=3, overwrite=True)
