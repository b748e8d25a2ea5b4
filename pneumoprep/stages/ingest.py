"""The part of a build that reads the source files: the source tables and `original`."""

import pandas as pd

from catalog.errors import PneumoError
from catalog.schema import StudySettings
from catalog.study import Study
from catalog.variants import ORIGINAL
from pneumoprep.cluster import Cluster
from pneumoprep.inputs.dataset import Dataset, LabelledImage
from pneumoprep.stages.decode import decode_images, shuffle_images
from pneumoprep.stages.file_reports import describe_problems, reject_bad_files
from pneumoprep.stages.lungs import analyse_images
from pneumoprep.stages.metadata import add_metadata
from pneumoprep.stages.tables import SOURCE_TABLES, build_tables
from pneumoprep.stages.validate import reject_changed_files, require_same_files
from pneumoprep.stages.write_original import write_original
from pneumoprep.study_writer import StudyWriter
from pneumoprep.tasks import DECODER_VERSION, DecodeOptions


def ingest_dataset(
    writer: StudyWriter, dataset: Dataset, settings: StudySettings, cluster: Cluster, skip_bad: bool
) -> Study:
    """Return a study with intact source tables and `original`. Finished work is not repeated."""
    study = writer.start_or_resume(settings, dataset.compute_fingerprints())
    images = shuffle_images(dataset.images, settings.seed)
    decoder_version = study.manifest.decoder_version if study else DECODER_VERSION
    options = DecodeOptions(settings.size, settings.color, decoder_version)
    study = study and restore_images_table(writer, study)
    staged_checksums = None
    if study and not _list_damaged_tables(study):
        require_same_files(study, images)
    else:
        try:
            study, staged_checksums = _write_tables(
                writer, study, dataset, images, settings, options, cluster, skip_bad
            )
        except PneumoError:
            writer.allow_correction()
            raise
    study = add_metadata(writer, study, dataset.extra_columns)
    return write_original(writer, study, images, options, cluster, staged_checksums)


def restore_images_table(writer: StudyWriter, study: Study) -> Study:
    """Restore a damaged images table from `original`, which keeps its folds and added columns."""
    if study.is_table_intact("images"):
        return study
    try:
        columns = study.open_store(ORIGINAL).read_columns()
    except PneumoError:
        return study
    return writer.update(study, {"images": pd.DataFrame(columns)})


def _list_damaged_tables(study: Study) -> list[str]:
    return [n for n in SOURCE_TABLES if study.has_table(n) and not study.is_table_intact(n)]


def _write_tables(
    writer: StudyWriter,
    existing: Study | None,
    dataset: Dataset,
    images: list[LabelledImage],
    settings: StudySettings,
    options: DecodeOptions,
    cluster: Cluster,
    skip_bad: bool,
) -> tuple[Study, dict[int, int]]:
    """Return the study, and the checksum of each staged shard."""
    decoded = decode_images(images, writer.staging_directory, options, cluster)
    if not skip_bad and not (existing and existing.manifest.skipped):
        reject_bad_files(describe_problems(images, decoded.records))
    analysis = analyse_images(decoded.analyses, cluster)
    manifest, tables = build_tables(dataset, images, decoded, analysis, settings)
    if existing is None:
        return writer.update(Study(writer.path, manifest), tables), decoded.shard_checksums
    if existing.manifest.inputs["images"] != manifest.inputs["images"]:
        reject_changed_files(existing, [f"one or more in {dataset.source}"])
    damaged_names = _list_damaged_tables(existing)
    if "images" in damaged_names and manifest.id != existing.manifest.id:
        raise PneumoError(
            f"{existing.path} has lost both images.parquet and original.zarr, and this release "
            "would draw other folds. Restore one of them from a copy, or add --overwrite."
        )
    restored = {name: tables[name] for name in damaged_names}
    return writer.update(existing, restored), decoded.shard_checksums
