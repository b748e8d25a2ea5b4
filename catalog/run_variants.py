"""What a RUNS directory keeps of each variant's store, so that its results need no study."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
from msgspec import structs

from catalog.audits.leakage import Leakage, measure_leakage
from catalog.columns import MASK_SCORE, to_file_name
from catalog.distribution import get_version
from catalog.errors import PneumoError
from catalog.run_schema import VariantManifest
from catalog.storage.digests import compute_file_checksum, compute_fingerprint
from catalog.storage.manifests import read_manifest, write_manifest
from catalog.storage.tables import read_npz, write_npz
from catalog.store import IMAGE_ARRAY, Store
from catalog.variants import get_variant

VARIANT_FILE = "variant.json"
IMAGES_FILE = "images.npz"
REPAIR_HINT = "Repeat the `pneumotrain` command that wrote it, which repairs it."
_DELETE_HINT = "Delete it and repeat the `pneumotrain` command."
_COLUMN_NAMES_KEY = "column-names"
"""Column names are arbitrary text, so the archive lists them apart from its keys."""


def read_variant_manifest(directory: Path) -> VariantManifest:
    return read_manifest(directory / VARIANT_FILE, VariantManifest, _DELETE_HINT)


def register_store(directory: Path, store: Store) -> None:
    """Record the store's columns and mask leakage, unless the record is current and intact."""
    recorded = read_variant_manifest(directory) if (directory / VARIANT_FILE).exists() else None
    store_path = os.path.relpath(store.path.parent.resolve() / store.path.name, directory.resolve())
    if (
        recorded
        and recorded.release == get_version()
        and recorded.columns_fingerprint == _compute_columns_fingerprint(store)
        and recorded.images_checksum == compute_file_checksum(directory / IMAGES_FILE)
    ):
        manifest = structs.replace(recorded, store_path=store_path)
    else:
        manifest = _write_images(directory, store, store_path)
    if manifest != recorded:
        write_manifest(directory / VARIANT_FILE, manifest)


def read_variant_images(directory: Path) -> pd.DataFrame:
    """Return the variant's images table, with the store's current columns if it is reachable."""
    manifest, path = read_variant_manifest(directory), directory / IMAGES_FILE
    if manifest.images_checksum not in (None, compute_file_checksum(path)):
        raise PneumoError(f"{path} is missing or damaged. {REPAIR_HINT}")
    columns = read_npz(path, REPAIR_HINT)
    if _COLUMN_NAMES_KEY in columns:
        names = columns[_COLUMN_NAMES_KEY].tolist()
        columns = {name: columns[to_file_name(name)] for name in names}
    if manifest.store_path is not None:
        with suppress(PneumoError, OSError):  # the study may have been moved, deleted or replaced
            store = Store.open(directory / manifest.store_path)
            has_changed = _compute_columns_fingerprint(store) != manifest.columns_fingerprint
            if store.id == manifest.store_id and has_changed:
                columns.update(store.read_columns())
    return pd.DataFrame(columns)


def read_variant_leakage(directory: Path) -> Leakage | None:
    document = read_variant_manifest(directory).leakage
    try:
        return None if document is None else msgspec.convert(document, Leakage)
    except msgspec.ValidationError as error:
        raise PneumoError(
            f"{directory / VARIANT_FILE} is damaged ({error}). {_DELETE_HINT}"
        ) from error


def _write_images(directory: Path, store: Store, store_path: str) -> VariantManifest:
    columns, leakage = store.read_columns(), None
    if (geometry := store.read_geometry()) is not None:
        variant = get_variant(store.variant)
        result = measure_leakage(pd.DataFrame(columns), geometry, variant, store.images.size)
        columns[MASK_SCORE], leakage = result.mask_scores, dict(result.summary)
    arrays = {to_file_name(name): values for name, values in columns.items()}
    write_npz(directory / IMAGES_FILE, {**arrays, _COLUMN_NAMES_KEY: np.array(list(columns))})
    return VariantManifest(
        store.id,
        store_path,
        _compute_columns_fingerprint(store),
        compute_file_checksum(directory / IMAGES_FILE),
        store.manifest.region_source,
        get_version(),
        leakage,
    )


def _compute_columns_fingerprint(store: Store) -> str:
    checksums = {
        key: checksum
        for key, checksum in store.manifest.checksums.items()
        if not key.startswith(f"{IMAGE_ARRAY}/")
    }
    return compute_fingerprint([store.manifest.columns, checksums])
