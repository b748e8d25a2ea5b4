"""Creating, resuming and repairing a store. Dask workers write its shards."""

import shutil
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec import structs

from catalog.columns import to_file_name
from catalog.errors import NewerFormatError, PneumoError
from catalog.regions import MaskGeometry
from catalog.schema import StoreManifest
from catalog.storage.arrays import ROW_DIMENSION, create_group, write_small_array
from catalog.storage.atomic import remove_partial_files, sync_path
from catalog.storage.digests import compute_checksum, compute_file_checksum
from catalog.storage.image_array import ImageArray
from catalog.storage.manifests import write_group_manifest
from catalog.store import (
    GEOMETRY_GROUP,
    IMAGE_ARRAY,
    IO_THREAD_COUNT,
    Store,
    get_shard_key,
    is_same_table,
)

# Syncing a shard as soon as it is written overlaps the disk's work with the workers'.
_SYNC_POOL = ThreadPoolExecutor(IO_THREAD_COUNT)


class StoreWriter:
    """A store with current columns and geometry, and the set of shards that it still lacks."""

    def __init__(
        self,
        path: Path,
        manifest: StoreManifest,
        images: pd.DataFrame,
        geometry: MaskGeometry | None = None,
    ) -> None:
        """Reuse the valid shards of the store at `path` if it has this id, or else replace it.

        Args:
            path: The `<variant>.zarr` directory.
            manifest: The store's identity and layout. Its columns and checksums are ignored.
            images: The store's rows of the images table.
            geometry: The input of the mask leakage tests.
        """
        existing = _open_reusable_store(path, manifest.id)
        if existing is None:
            _clear_directory(path)
        else:
            manifest = structs.replace(manifest, layout=existing.manifest.layout)
        self._path, self._syncs = path, list[Future[None]]()
        self.images = ImageArray(path / IMAGE_ARRAY, manifest.layout)
        self._shard_checksums = _find_valid_shards(existing) if existing else {}
        self.missing_shards = set(self.images.shard_indices) - self._shard_checksums.keys()
        if existing and _has_current_metadata(existing, images, geometry):
            self._manifest = existing.manifest
        else:
            self._manifest = self._write_metadata(manifest, images, geometry)
            self._write_manifest()

    def record_shard(self, shard_index: int, checksum: int) -> None:
        """Record a shard that a worker has written."""
        self.missing_shards.discard(shard_index)
        self._shard_checksums[shard_index] = checksum
        self._syncs.append(_SYNC_POOL.submit(sync_path, self.images.get_shard_path(shard_index)))

    def mark_complete(self) -> None:
        """Sync the shards, and only then record their checksums and that the store is complete."""
        assert not self.missing_shards
        if self._syncs or not self._manifest.complete:
            for sync in self._syncs:
                sync.result()
            remove_partial_files(self.images.path)
            sync_path(self.images.path)
            self._write_manifest()

    def _write_manifest(self) -> None:
        shard_checksums = {
            get_shard_key(self.images, shard_index): checksum
            for shard_index, checksum in self._shard_checksums.items()
        }
        self._manifest = structs.replace(
            self._manifest,
            checksums=dict(sorted({**self._manifest.checksums, **shard_checksums}.items())),
            complete=not self.missing_shards,
        )
        write_group_manifest(self._path, self._manifest)

    def _write_metadata(
        self, manifest: StoreManifest, images: pd.DataFrame, geometry: MaskGeometry | None
    ) -> StoreManifest:
        self.images.write_metadata()
        array_names = {str(column): to_file_name(str(column)) for column in images.columns}
        for column, name in array_names.items():
            write_small_array(self._path / name, images[column].to_numpy(), (ROW_DIMENSION,))
        geometry_arrays = geometry.to_arrays() if geometry else {}
        directories = [self._path / name for name in array_names.values()]
        if geometry_arrays:
            create_group(self._path / GEOMETRY_GROUP)
            directories.append(self._path / GEOMETRY_GROUP)
        for name, values in geometry_arrays.items():
            dimension_names = f"{name}_row", f"{name}_column"
            write_small_array(self._path / GEOMETRY_GROUP / name, values, dimension_names)
        paths = [path for directory in directories for path in (directory, *directory.rglob("*"))]
        list(_SYNC_POOL.map(sync_path, paths))
        checksums = {
            path.relative_to(self._path).as_posix(): compute_checksum(path.read_bytes())
            for path in (*paths, self.images.path / "zarr.json")
            if path.is_file()
        }
        return structs.replace(
            manifest,
            columns=array_names,
            geometry_arrays=tuple(geometry_arrays),
            checksums=checksums,
        )


def _open_reusable_store(path: Path, store_id: str) -> Store | None:
    try:
        store = Store.open_unchecked(path)
    except NewerFormatError:
        raise
    except PneumoError:
        return None
    return store if store.id == store_id else None


def _clear_directory(path: Path) -> None:
    """A link to an empty directory is written through. Any other link's target is left alone."""
    if path.is_symlink():
        if not path.is_dir() or any(path.iterdir()):
            path.unlink()
    elif path.exists():
        shutil.rmtree(path)


def _find_valid_shards(store: Store) -> dict[int, int]:
    """Return the checksum of each intact shard. An unfinished store has not recorded them all."""
    images = store.images
    unchecked = ImageArray(images.path, images.layout)
    paths = map(images.get_shard_path, images.shard_indices)
    with ThreadPoolExecutor(IO_THREAD_COUNT) as pool:
        checksums = dict(enumerate(pool.map(compute_file_checksum, paths)))
    return {
        index: checksum
        for index, checksum in checksums.items()
        if checksum is not None
        and (
            checksum == images.checksums[index]
            or (not store.manifest.complete and unchecked.is_shard_valid(index))
        )
    }


def _has_current_metadata(
    store: Store, images: pd.DataFrame, geometry: MaskGeometry | None
) -> bool:
    keys = [key for key in store.manifest.checksums if not key.startswith(f"{IMAGE_ARRAY}/c.")]
    if store.find_corrupt_keys(keys):
        return False
    stored_geometry = store.read_geometry()
    actual = stored_geometry.to_arrays() if stored_geometry else {}
    expected = geometry.to_arrays() if geometry else {}
    return (
        is_same_table(store.read_columns(), images)
        and actual.keys() == expected.keys()
        and all(np.array_equal(actual[name], expected[name], equal_nan=True) for name in actual)
    )
