"""Building a study, and adding variants to one."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from catalog.columns import IMAGE_ID, LABEL
from catalog.errors import PneumoError
from catalog.runtime.logs import get_logger
from catalog.schema import StudySettings
from catalog.storage.locks import LOCK_FILE
from catalog.storage.paths import to_local_path
from catalog.study import Study
from catalog.variants import ORIGINAL, get_variant
from pneumoprep.cluster import Cluster
from pneumoprep.inputs.dataset import read_dataset
from pneumoprep.inputs.metadata import read_metadata
from pneumoprep.masks.mask_files import match_mask_files
from pneumoprep.options import DEFAULT_BLUR, DEFAULT_SAMPLER, FollowUps, Labelling, Settings
from pneumoprep.stages.ingest import ingest_dataset, restore_images_table
from pneumoprep.stages.lungs import has_chests, write_chest_table, write_lung_tables
from pneumoprep.stages.metadata import add_metadata
from pneumoprep.stages.roi import write_roi
from pneumoprep.stages.selection import list_default_variants, require_boxes, select_variants
from pneumoprep.stages.validate import require_positives
from pneumoprep.stages.write_variants import open_store_writer, register_variants, write_variants
from pneumoprep.study_writer import OVERWRITE_HINT, StudyWriter, open_study_writer

if TYPE_CHECKING:
    from distributed import Client

logger = get_logger(__name__)


def build(
    source: str | Path,
    study: str | Path | Study,
    *,
    settings: Settings = Settings(),
    labelling: Labelling = Labelling(),
    variants: Iterable[str] | None = None,
    follow_ups: FollowUps = FollowUps(),
    workers: int | None = None,
    scheduler: str | Path | None = None,
    client: "Client | None" = None,
    skip_bad: bool = False,
    overwrite: bool = False,
) -> Study:
    """Build a study from a directory or zip of images, or resume or repair it.

    Args:
        source: The directory or zip.
        study: The study's directory: new, empty, or written by an earlier build.
        settings: The size, sampler, folds, seed and colour.
        labelling: Where the tables are, and how to read them.
        variants: By default those that the data supports, those that `follow_ups` applies to, and
            any that the study already has. `original` is always written.
        follow_ups: Settings of the blurred, chest and ROI variants.
        workers: The number of local worker processes; by default one for each core.
        scheduler: A Dask scheduler's address or scheduler file, instead of local workers.
        client: A Dask client, instead of local workers. It is left open.
        skip_bad: Whether to leave out unreadable files instead of refusing them.
        overwrite: Whether to replace a study with other inputs or settings. The old study
            is kept until the new one is complete.

    Returns:
        The finished study.
    """
    source = to_local_path(source).absolute()
    path = (study.path if isinstance(study, Study) else to_local_path(study)).absolute()
    with Cluster(workers, scheduler, client, [source, path / LOCK_FILE]) as cluster:
        cluster.check([source])
        dataset = read_dataset(source, labelling)
        names = select_variants(variants, follow_ups)
        require_boxes(names, any(image.boxes for image in dataset.images))
        if variants is None:
            require_positives(dataset)
        for directory in filter(None, (follow_ups.chest_masks, follow_ups.roi_masks)):
            match_mask_files(directory, (image.id for image in dataset.images))
        with open_study_writer(path, overwrite=overwrite) as writer:
            study_settings = _resolve_settings(settings, writer.read_settings())
            study = ingest_dataset(writer, dataset, study_settings, cluster, skip_bad)
            del dataset  # it is large, and painting does not need it
            study = write_lung_tables(writer, study, cluster)
            if variants is None:
                names += list_default_variants(study.info.has_boxes, has_chests(study))
                names += study.variants
            _derive_variants(writer, study, names, follow_ups, cluster)
    return Study.open(path)


def add(
    study: str | Path | Study,
    variants: Iterable[str] | None = None,
    *,
    follow_ups: FollowUps = FollowUps(),
    metadata: str | Path | None = None,
    columns: Mapping[str, str] | None = None,
    workers: int | None = None,
    scheduler: str | Path | None = None,
    client: "Client | None" = None,
) -> Study:
    """Add variants or metadata columns to a finished study. No source image is read.

    Args:
        study: The study or its directory.
        variants: The variants to add; by default those that `follow_ups` applies to.
        metadata: A table with a row for each image. Adding its columns keeps existing runs valid.
        columns: Column names of that table by role, such as `{"id": "Scan"}`.
        follow_ups, workers, scheduler, client: As in `build`.

    Returns:
        The updated study.
    """
    study = Study.open(study)
    path, names = study.path.absolute(), select_variants(variants, follow_ups, study.variants)
    if not names and metadata is None:
        raise PneumoError("There is nothing to add. Give --variants, --roi-masks or --metadata.")
    require_boxes(names, study.info.has_boxes)
    cluster = Cluster(workers, scheduler, client, [path / LOCK_FILE])
    with cluster, open_study_writer(path) as writer:
        study = restore_images_table(writer, Study.open(path))
        study.open_store(ORIGINAL).require_intact()
        if metadata is not None:
            table = read_metadata(
                metadata, study.table("images").set_index(IMAGE_ID)[LABEL], columns
            )
            for note in table.notes:
                logger.info(note)
            study = add_metadata(writer, study, table.values)
            open_store_writer(study, ORIGINAL).mark_complete()
        if metadata is not None or not study.has_table("swap"):
            names += study.variants  # every store gains the new columns, or its mask geometry
        study = write_lung_tables(writer, study, cluster)
        return _derive_variants(writer, study, names, follow_ups, cluster)


def _resolve_settings(settings: Settings, existing: StudySettings | None) -> StudySettings:
    sampler = settings.sampler or (existing.sampler if existing else DEFAULT_SAMPLER)
    return StudySettings(**{**asdict(settings), "sampler": sampler})


def _derive_variants(
    writer: StudyWriter, study: Study, names: list[str], follow_ups: FollowUps, cluster: Cluster
) -> Study:
    prerequisites = {get_variant(name).prerequisite for name in (*names, *study.variants)}
    if "blur" in prerequisites:
        study = writer.update(study, blur=_resolve_blur(study, follow_ups.blur))
    if "chest" in prerequisites:
        study = write_chest_table(writer, study, follow_ups.chest_masks, cluster)
    if "roi" in prerequisites:
        study = write_roi(writer, study, follow_ups, cluster)
    study = register_variants(writer, study, names)
    write_variants(study, names, cluster)
    return study


def _resolve_blur(study: Study, requested: float | None) -> float:
    """All blurred variants of a study share one sigma, so that they are comparable."""
    blur = study.manifest.blur or float(requested or DEFAULT_BLUR)
    if requested not in (None, blur):
        raise PneumoError(
            f"{study.path} was blurred with --blur {blur:g}, not {requested:g}. "
            f"Leave --blur out, or build again. {OVERWRITE_HINT}"
        )
    return blur
