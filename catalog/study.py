"""A read-only view of a study directory: study.json, the tables, and a store for each variant."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from msgspec import Struct

from catalog.columns import HEIGHT, IMAGE_ID, WIDTH
from catalog.errors import REPAIR_HINT, PneumoError
from catalog.geometry import Integers
from catalog.identity import require_same_study
from catalog.lung_geometry import LUNG_COLUMNS, LungGeometry
from catalog.schema import PendingStudyManifest, StudyInfo, StudyManifest
from catalog.storage.digests import compute_file_digest
from catalog.storage.manifests import read_manifest
from catalog.storage.paths import to_local_path
from catalog.storage.tables import read_parquet
from catalog.store import Store, get_store_path

MANIFEST_FILE = "study.json"
TABLE_NAMES = (
    "images",
    "boxes",
    "files",
    "duplicates",
    "lungs",
    "sampled",
    "swap",
    "chest",
    "roi",
    "masks",
)
REGIONS_DIRECTORY = "regions"
_REBUILD_HINT = "Restore it from a copy, or repeat the `pneumoprep build` command with --overwrite."


class _ManifestHeader(Struct):
    id: str | None = None


def read_study_manifest(directory: Path) -> StudyManifest | PendingStudyManifest:
    """Read study.json, which has no id until the build has written its tables."""
    path = directory / MANIFEST_FILE
    if read_manifest(path, _ManifestHeader, _REBUILD_HINT).id is None:
        return read_manifest(path, PendingStudyManifest, _REBUILD_HINT)
    return read_manifest(path, StudyManifest, _REBUILD_HINT)


def get_table_path(directory: Path, name: str) -> Path:
    return directory / f"{name}.parquet"


@dataclass(frozen=True)
class Study:
    """A study. `Study.open(directory).table("images")` gives a table as a pandas DataFrame."""

    path: Path
    manifest: StudyManifest
    tables_by_digest: dict[str, pd.DataFrame] = field(
        default_factory=dict, repr=False, compare=False
    )

    @classmethod
    def open(cls, study: "str | Path | Study") -> "Study":
        """Open a study.

        Args:
            study: The directory that `pneumoprep build` wrote, or an opened study.

        Raises:
            PneumoError: The directory is not a study, or its build has not written the tables.
        """
        if isinstance(study, Study):
            return study
        path = to_local_path(study)
        if not (path / MANIFEST_FILE).is_file():
            raise PneumoError(
                f"{path} is not a study: it has no {MANIFEST_FILE}. "
                "Give the directory that `pneumoprep build` wrote."
            )
        manifest = read_study_manifest(path)
        if isinstance(manifest, PendingStudyManifest):
            raise PneumoError(f"{path} is unfinished. Repeat the `pneumoprep build` command.")
        return cls(path, manifest)

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def info(self) -> StudyInfo:
        return self.manifest.info

    @property
    def size(self) -> int:
        """The side of stored images, in pixels."""
        return self.manifest.settings.size

    @property
    def variants(self) -> list[str]:
        return list(self.manifest.variants)

    def get_store_ids(self) -> dict[str, str]:
        return dict(self.manifest.variants)

    def has_table(self, name: str) -> bool:
        return name in self.manifest.tables

    def is_table_intact(self, name: str) -> bool:
        path = get_table_path(self.path, name)
        return path.is_file() and compute_file_digest(path) == self.manifest.tables.get(name)

    def table(self, name: str) -> pd.DataFrame:
        """Return a copy of a table, after checking its digest.

        Args:
            name: `images`, `boxes`, `masks`, or another table of docs/format.md.

        Raises:
            PneumoError: The study has no such table, or its file is missing or has changed.
        """
        if not self.has_table(name):
            names = ", ".join(self.manifest.tables)
            raise PneumoError(f"{self.path} has no table {name!r}. It has: {names}.")
        digest, path = self.manifest.tables[name], get_table_path(self.path, name)
        if digest not in self.tables_by_digest:
            if not self.is_table_intact(name):
                raise PneumoError(f"{path} is missing or has been changed. {REPAIR_HINT}")
            self.tables_by_digest[digest] = read_parquet(path)
        return self.tables_by_digest[digest].copy(deep=False)  # pandas copies on write

    def open_store(self, variant: str) -> Store:
        """Open a variant's store, and check that it belongs to this study."""
        store = Store.open(get_store_path(self.path, variant))
        require_same_study(self, store, REPAIR_HINT)
        if variant not in self.manifest.variants:
            raise PneumoError(
                f"{store.path} is not listed in {MANIFEST_FILE}. "
                f"Run `pneumoprep add --variants {variant}`, or delete it."
            )
        return store

    @property
    def roi_store_path(self) -> Path:
        """The store of `catalog.regions.RoiFlag` values behind the ROI variants."""
        return get_store_path(self.path / REGIONS_DIRECTORY, "roi")

    def open_roi_store(self) -> Store:
        store = Store.open(self.roi_store_path)
        require_same_study(self, store, REPAIR_HINT)
        return store

    def read_lung_geometry(self) -> LungGeometry:
        """Return the lungs table as an array, with a row for each image."""
        return self.table("lungs")[list(LUNG_COLUMNS)].to_numpy(np.float32)

    def get_masks(self, variant: str) -> pd.DataFrame:
        """Return a variant's rows of the masks table."""
        masks = self.table("masks")
        return masks[masks["variant"] == variant]

    def find_rows(self, table: pd.DataFrame) -> Integers:
        """Return the images table's row index for each row of a table with an image_id column."""
        image_ids = pd.Index(table[IMAGE_ID], dtype=object)
        return np.asarray(self._image_ids.get_indexer(image_ids), np.int64)

    def get_source_sizes(self, table: pd.DataFrame) -> Integers:
        """Return the (n, 2) source width and height for each row of such a table."""
        source_sizes: Integers = self.table("images")[[WIDTH, HEIGHT]].to_numpy(np.int64)
        return source_sizes[self.find_rows(table)]

    @cached_property
    def selected_images(self) -> dict[Hashable, pd.DataFrame]:
        """The cache of `Variant.select_images`. A study with other tables is another instance."""
        return {}

    @cached_property
    def _image_ids(self) -> "pd.Index[Any]":
        image_ids: pd.Index[Any] = pd.Index(self.table("images")[IMAGE_ID], dtype=object)
        return image_ids
