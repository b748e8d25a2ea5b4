"""The manifests of a RUNS directory as frozen types. `catalog.schema` migrates them."""

from typing import Any

from msgspec import Struct, field, structs

from catalog.columns import LABEL
from catalog.schema import RegionSource, StudyInfo

_FORMAT_1_CONSTANTS: dict[str, dict[str, object]] = {
    "paper": {
        "learning_rate": 0.001,
        "decay_epoch": 25,
        "momentum": 0.9,
        "weight_decay": 0.001,
        "mean": (0.485, 0.456, 0.406),
        "std": (0.229, 0.224, 0.225),
    },
    "probe": {"penalty": 100.0},
}
"""Settings that format 1 used and did not record."""


class RecipeRecord(Struct, frozen=True, omit_defaults=True):
    """Every setting that a run's predictions depend on. None means that it does not apply."""

    name: str = field(name="recipe")
    model: str
    weights: str
    """A digest of the pretrained weights."""
    epochs: int | None = None
    tta: int | None = None
    batch_size: int | None = None
    seed: int | None = None
    learning_rate: float | None = None
    decay_epoch: int | None = None
    """After this epoch, the learning rate is divided by 10."""
    momentum: float | None = None
    weight_decay: float | None = None
    penalty: float | None = None
    """The probe's L2 penalty, on standardized features."""
    balance: str | None = None
    """The column that the loss weights make independent of the label."""
    input_size: int | tuple[int, int] | None = None
    """The side, or (height, width), that images are resized to. None keeps their size."""
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    """The normalization. A format-1 probe used its model's own, and did not record it."""
    channels: int | None = None
    positive_index: tuple[int, ...] | None = None
    activation: str | None = None
    """The function that turns the output of an external model into probabilities."""

    def __post_init__(self) -> None:
        for name, value in _FORMAT_1_CONSTANTS.get(self.name, {}).items():
            if getattr(self, name) is None:
                structs.force_setattr(self, name, value)


class RunManifest(Struct, frozen=True):
    """run.json."""

    study: StudyInfo
    recipe: RecipeRecord


class VariantManifest(Struct, frozen=True):
    """<variant>/variant.json. Format 1 has only the store id."""

    store_id: str = field(name="store")
    store_path: str | None = None
    """Where the store last was, relative to this file's directory."""
    columns_fingerprint: str | None = None
    """Of the store's columns and mask geometry when images.npz was written."""
    images_checksum: int | None = None
    region_source: RegionSource | None = None
    release: str | None = None
    """The version of this package that measured `leakage`."""
    leakage: dict[str, Any] | None = None
    """The JSON of `catalog.audits.leakage.Leakage`. None if the store has no mask geometry."""


class JobOutputs(Struct, frozen=True):
    """The CRC-32 of each file of a finished job."""

    predictions: int | None = None
    weights: int | None = None


class JobManifest(RecipeRecord, frozen=True, kw_only=True):
    """A job's settings.json, which detects files copied in from another job."""

    variant: str
    fold: int = field(name="number")
    target: str = LABEL
    tested_on: str | None = None
    study_id: str = field(name="study")
    store_ids: tuple[str, ...] = field(name="stores")
    outputs: JobOutputs | None = None
    """None in format 1, which recorded no checksums."""
