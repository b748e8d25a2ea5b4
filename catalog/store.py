"""One variant's store: a Zarr 3 group that stands alone.

Zarr reads a missing shard as zeros, which look exactly like a mask. The manifest therefore lists a
checksum for each file, and `Store` checks a file against it on every read.
"""

from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from numpy.typing import NDArray

from catalog.errors import REPAIR_HINT, PneumoError, format_truncated_list
from catalog.regions import MaskGeometry
from catalog.schema import StoreManifest, StudyInfo
from catalog.storage.arrays import read_small_array
from catalog.storage.digests import compute_file_checksum
from catalog.storage.image_array import ImageArray, Pixels
from catalog.storage.manifests import read_group_manifest
from catalog.storage.paths import to_local_path

type Columns = dict[str, NDArray[Any]]

IMAGE_ARRAY = "image"
GEOMETRY_GROUP = "geometry"
IO_THREAD_COUNT = 4


def get_store_path(study_directory: Path, variant: str) -> Path:
    return study_directory / f"{variant}.zarr"


def list_stored_variants(study_directory: Path) -> list[str]:
    return sorted(path.stem for path in study_directory.glob("*.zarr"))


def get_shard_key(images: ImageArray, shard_index: int) -> str:
    """Return a shard's key in `StoreManifest.checksums`."""
    return f"{IMAGE_ARRAY}/{images.get_shard_path(shard_index).name}"


def is_same_table(columns: Columns, images: pd.DataFrame) -> bool:
    """Return whether a store's columns equal these rows of the images table."""
    if list(columns) != list(images.columns):
        return False
    return pd.DataFrame(columns).astype(images.dtypes).equals(images.reset_index(drop=True))


@dataclass(frozen=True)
class Store:
    """A read-only view of a `<variant>.zarr` group."""

    path: Path
    manifest: StoreManifest

    @classmethod
    def open(cls, store: "str | Path | Store") -> "Store":
        """Open a complete store.

        Args:
            store: The group's directory, or an opened store.

        Raises:
            PneumoError: The store is missing, unfinished, damaged or renamed.
        """
        if isinstance(store, Store):
            return store
        store = cls.open_unchecked(to_local_path(store))
        if not store.manifest.complete:
            raise PneumoError(f"{store.path} is unfinished. Repeat the `pneumoprep build` command.")
        if store.path.suffix == ".zarr" and store.variant != store.path.stem:
            raise PneumoError(
                f"{store.path} holds the variant {store.variant}. Rename it {store.variant}.zarr."
            )
        return store

    @classmethod
    def open_unchecked(cls, path: Path) -> "Store":
        """Open a store that may be unfinished."""
        try:
            return cls(path, read_group_manifest(path, StoreManifest, REPAIR_HINT))
        except (FileNotFoundError, NotADirectoryError) as error:
            raise PneumoError(f"{path} is missing or unfinished. {REPAIR_HINT}") from error

    @property
    def id(self) -> str:
        return self.manifest.id

    @property
    def variant(self) -> str:
        return self.manifest.variant

    @property
    def info(self) -> StudyInfo:
        return self.manifest.study

    def get_store_ids(self) -> dict[str, str]:
        return {self.variant: self.id}

    @cached_property
    def images(self) -> ImageArray:
        """The image array, whose reads are checked against the manifest."""
        path, layout = self.path / IMAGE_ARRAY, self.manifest.layout
        unchecked = ImageArray(path, layout)
        checksums = {
            index: self.manifest.checksums.get(get_shard_key(unchecked, index), -1)
            for index in unchecked.shard_indices
        }
        return ImageArray(path, layout, checksums)

    def shard(self, shard_index: int) -> Pixels:
        """Return the uint8 images of one shard, after checking its checksum."""
        return self.images.read_shard(shard_index)

    def find_corrupt_keys(self, keys: Iterable[str] | None = None) -> list[str]:
        """Return those of `keys`, by default all, whose file is missing or has changed."""
        expected = self.manifest.checksums
        keys = list(expected if keys is None else keys)
        with ThreadPoolExecutor(IO_THREAD_COUNT) as pool:
            actual = pool.map(compute_file_checksum, [self.path / key for key in keys])
            return [
                key
                for key, checksum in zip(keys, actual, strict=True)
                if checksum != expected.get(key, -1)
            ]

    def require_intact(self, keys: Iterable[str] | None = None) -> None:
        """Raise `PneumoError` if `find_corrupt_keys` finds any."""
        if corrupt_keys := self.find_corrupt_keys(keys):
            raise PneumoError(
                f"{self.path} is damaged. Missing or changed: "
                f"{format_truncated_list(corrupt_keys)}. {REPAIR_HINT}"
            )

    def read_columns(self) -> Columns:
        """Return the variant's rows of the images table, by column name."""
        return {name: self._read_array(array) for name, array in self.manifest.columns.items()}

    def read_geometry(self) -> MaskGeometry | None:
        """Return the input of the mask leakage tests, or None for a store in format 1."""
        arrays = {
            name: self._read_array(f"{GEOMETRY_GROUP}/{name}")
            for name in self.manifest.geometry_arrays
        }
        return MaskGeometry.from_arrays(arrays) if arrays else None

    def _read_array(self, name: str) -> NDArray[Any]:
        self.require_intact(key for key in self.manifest.checksums if key.startswith(f"{name}/"))
        return read_small_array(self.path / name)
