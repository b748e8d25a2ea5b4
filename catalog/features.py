"""The probe's cached features, tied to the weights and the store that produced them."""

import math
from pathlib import Path

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from catalog.errors import NewerFormatError, PneumoError
from catalog.runs import FEATURES_FILE, Runs
from catalog.storage.digests import compute_file_digest
from catalog.storage.manifests import read_manifest, write_manifest

type Features = NDArray[np.float32]
"""(n, feature count), with the rows of `Runs.read_images`."""

MANIFEST_FILE = "features.json"


class FeaturesManifest(Struct, frozen=True):
    """<variant>/features.json. Format 1 has none."""

    model: str
    weights: str
    input_size: int | tuple[int, int] | None
    store_id: str
    shape: tuple[int, ...]
    digest: str
    """The SHA-256 of the features file."""


def read_features(runs: str | Path | Runs, variant: str) -> Features | None:
    """Return a variant's features, as a read-only memory map.

    Returns:
        None if they are absent, unrecorded or damaged, or come from other weights or another store.
    """
    runs = Runs.open(runs)
    path = runs.path / variant / FEATURES_FILE
    try:
        manifest = read_manifest(path.with_name(MANIFEST_FILE), FeaturesManifest)
        if manifest != _create_manifest(runs, variant, manifest.shape):
            return None
    except NewerFormatError:
        raise
    except (FileNotFoundError, PneumoError):
        return None
    # A safetensors file with one tensor ends with its data, so the catalog needs no parser.
    offset = path.stat().st_size - math.prod(manifest.shape) * np.float32().itemsize
    return np.asarray(np.memmap(path, np.float32, "r", offset, manifest.shape))


def record_features(runs: Runs, variant: str, shape: tuple[int, ...]) -> None:
    """Record that the variant's features file was computed with `runs.recipe`."""
    write_manifest(runs.path / variant / MANIFEST_FILE, _create_manifest(runs, variant, shape))


def _create_manifest(runs: Runs, variant: str, shape: tuple[int, ...]) -> FeaturesManifest:
    return FeaturesManifest(
        model=runs.recipe.model,
        weights=runs.recipe.weights,
        input_size=runs.recipe.input_size,
        store_id=runs.read_variant_manifest(variant).store_id,
        shape=shape,
        digest=compute_file_digest(runs.path / variant / FEATURES_FILE),
    )
