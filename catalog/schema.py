"""The manifests of studies and stores as frozen types, and the migration of every manifest."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from catalog.errors import NewerFormatError

FORMAT_VERSION = 2

type PositiveInt = Annotated[int, Meta(gt=0)]
DatasetKind = Literal["rsna", "synthetic", "other"]
FoldUnit = Literal["person", "image", "split"]
RegionSource = Literal["detected", "supplied"]


class StudySettings(Struct, frozen=True, omit_defaults=True):
    """The options that, with the inputs, define a study."""

    size: PositiveInt
    sampler: str
    folds: PositiveInt
    fold_by: FoldUnit
    seed: int
    color: bool = False

    @property
    def channel_count(self) -> int:
        return 3 if self.color else 1


class StudyInfo(Struct, frozen=True, kw_only=True):
    """What every store and run records of its study."""

    id: str
    settings: StudySettings
    dataset: DatasetKind
    image_count: PositiveInt = field(name="images")
    people_known: bool
    """Whether the patient of at least one image is known."""
    folds_by: FoldUnit
    """The unit that the folds keep whole: `image` if no patient is known."""
    has_boxes: bool
    unknown_patient_count: int | None
    """Images with no known patient. None if format 1 did not record it."""
    cross_fold_duplicate_count: int | None
    """Images with a duplicate in another fold. None if format 1 did not record it."""

    @property
    def fold_count(self) -> int:
        """The number of tested folds."""
        return 1 if self.folds_by == "split" else self.settings.folds


class Distribution(Struct, frozen=True):
    """A Gaussian mixture that a sampler fitted."""

    weights: list[float]
    means: list[list[float]]
    covariances: list[list[list[float]]]


class SamplerFit(Struct, frozen=True):
    distributions: dict[str, Distribution] = field(default_factory=dict)


class RoiSettings(Struct, frozen=True):
    source: RegionSource
    dilation_percent: float


class PendingStudyManifest(Struct, frozen=True):
    """study.json until the tables are written."""

    settings: StudySettings
    inputs: dict[str, str]
    awaiting_correction: bool = False
    """The build asked for other inputs or settings, so the next one may change them."""


class StudyManifest(StudyInfo, frozen=True, kw_only=True):
    """study.json."""

    inputs: dict[str, str]
    """A fingerprint of each input: labels, people, metadata and images."""
    libraries: dict[str, str]
    decoder_version: int
    """Selects the rules that turn source files into pixels, so a repair gives the same pixels."""
    grey_scale: tuple[int, int] | None
    unlabelled_count: int = field(name="unlabelled")
    skipped: dict[str, str]
    """The cause for each image id that --skip-bad left out."""
    sampler: SamplerFit
    tables: dict[str, str]
    """The SHA-256 of each table."""
    variants: dict[str, str]
    """The store id of each variant."""
    image_grey_scales: dict[str, tuple[int, int]] = field(default_factory=dict)
    """The scale of each image that does not use `grey_scale`."""
    notes: tuple[str, ...] = ()
    """What the build left out or assumed, as sentences."""
    format_1_variants: tuple[str, ...] = ()
    """Variants that keep format 1's masks: a square for each source size, and its chests."""
    blur: float | None = None
    chest: RegionSource | None = None
    roi: RoiSettings | None = None

    @property
    def info(self) -> StudyInfo:
        return StudyInfo(**{name: getattr(self, name) for name in StudyInfo.__struct_fields__})


class ArrayLayout(Struct, frozen=True):
    count: PositiveInt
    size: PositiveInt
    shard_rows: PositiveInt
    channels: Literal[1, 3] = 1


class StoreManifest(Struct, frozen=True):
    """The attributes of a `<variant>.zarr` group."""

    id: str
    """Equal for two stores only if they have the same study, regions and pixel operation."""
    variant: str
    study: StudyInfo
    layout: ArrayLayout
    columns: dict[str, str]
    """The array name of each column."""
    checksums: dict[str, int]
    """The CRC-32 of each file, by key."""
    complete: bool
    geometry_arrays: tuple[str, ...] = ()
    """The arrays of the `geometry` group. Format 1 has none."""
    region_source: RegionSource | None = None
    """For the chest and ROI variants."""


def parse_manifest[Manifest](
    document: dict[str, Any], manifest_type: type[Manifest], path: Path
) -> Manifest:
    """Migrate a decoded JSON document to the current format, and validate it.

    Raises:
        NewerFormatError: The document is from a later release.
        ValueError, KeyError, TypeError: The document does not match `manifest_type`.
    """
    version = document["format_version"]
    if version > FORMAT_VERSION:
        raise NewerFormatError(
            f"{path} is in format version {version}, and this release reads up to version "
            f"{FORMAT_VERSION}. Upgrade pneumo-shortcuts."
        )
    if version == 1:
        document = _migrate_from_version_1(document, manifest_type)
    return msgspec.convert(document, manifest_type)


def serialize_manifest(manifest: Struct) -> dict[str, Any]:
    """Return the JSON document of a manifest."""
    return {"format_version": FORMAT_VERSION, **msgspec.to_builtins(manifest)}


def _migrate_from_version_1(document: dict[str, Any], manifest_type: type) -> dict[str, Any]:
    def migrate_info(info: dict[str, Any]) -> dict[str, Any]:
        return {
            **info,
            "has_boxes": True,
            "unknown_patient_count": None if info["people_known"] else info["images"],
            "cross_fold_duplicate_count": None,
        }

    if manifest_type is StudyManifest:
        variants = list(document["variants"])
        return {**migrate_info(document), "decoder_version": 1, "format_1_variants": variants}
    if manifest_type is StoreManifest:
        document = {**document, "columns": {name: name for name in document["columns"]}}
    if isinstance(document.get("study"), dict):
        document = {**document, "study": migrate_info(document["study"])}
    return document
