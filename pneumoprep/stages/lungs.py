"""The tables that follow from the lungs: their geometry, the sampled boxes and the chests."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from catalog.columns import IMAGE_ID, VIEW
from catalog.errors import PneumoError
from catalog.geometry import Integers, assign_corners, scale_outward
from catalog.lung_geometry import LUNG_COLUMNS, LungGeometry, get_chest_flags
from catalog.runtime.progress import create_progress_bar
from catalog.schema import RegionSource
from catalog.study import Study, get_table_path
from catalog.variants import ORIGINAL
from pneumoprep.cluster import Cluster
from pneumoprep.duplicates import find_duplicate_groups
from pneumoprep.inputs.fields import LATERAL
from pneumoprep.masks.lungs import compute_chest_rectangles
from pneumoprep.masks.mask_files import match_mask_files
from pneumoprep.masks.samplers import sample_boxes
from pneumoprep.stages.analysis_buffer import AnalysisBuffer
from pneumoprep.stages.shard_map import map_shards
from pneumoprep.stages.worker_tasks import analyse_shard, bound_mask_files
from pneumoprep.study_writer import OVERWRITE_HINT, StudyWriter

MIN_CHEST_SHARE = 0.5
"""Below this share of frontal chests, no variant is derived from the lung segmenter."""


@dataclass(frozen=True)
class ImageAnalysis:
    """What is computed from each row of an image array."""

    lungs: LungGeometry
    duplicate_groups: Integers
    """A number that is equal only for identical and near-identical images."""


def analyse_images(buffer: AnalysisBuffer, cluster: Cluster) -> ImageAnalysis:
    """Analyse the shards that `buffer` lacks, and find the duplicates."""
    array, missing = buffer.array, sorted(buffer.missing_shards)
    tasks = (partial(analyse_shard, array.restrict_to_shard(index), index) for index in missing)
    with create_progress_bar("Finding lungs", len(missing), unit="shards") as bar:
        for task_index, analysis in cluster.run_tasks(tasks):
            buffer.record_shard(missing[task_index], analysis)
            bar.update()
    duplicate_groups = find_duplicate_groups(buffer.signatures)
    del buffer.signatures  # about 1 kB for each image, and nothing else reads them
    return ImageAnalysis(buffer.lungs, duplicate_groups)


def build_lungs_table(images: pd.DataFrame, lungs: LungGeometry) -> pd.DataFrame:
    """Return the lungs table. A recorded lateral view overrules the segmenter."""
    table = images[[IMAGE_ID]].assign(**dict(zip(LUNG_COLUMNS, lungs.T, strict=True)))
    table.loc[images[VIEW] == LATERAL, "is_chest"] = 0
    return table


def has_chests(study: Study) -> bool:
    return bool(get_chest_flags(study.read_lung_geometry()).mean() >= MIN_CHEST_SHARE)


def require_chests(study: Study, mask_option: str) -> None:
    if not has_chests(study):
        is_chest = get_chest_flags(study.read_lung_geometry())
        raise PneumoError(
            f"Only {is_chest.sum():,} of the {len(is_chest):,} images in {study.path} look like "
            f"frontal chest radiographs, so the lung segmenter does not apply. Give {mask_option} "
            "DIR, or choose other --variants."
        )


def write_lung_tables(writer: StudyWriter, study: Study, cluster: Cluster) -> Study:
    """Write those of the `lungs`, `sampled` and `swap` tables that are missing or damaged."""
    images, settings = study.table("images"), study.manifest.settings
    if not study.is_table_intact("lungs"):
        lungs = analyse_images(AnalysisBuffer(study.open_store(ORIGINAL).images), cluster).lungs
        study = writer.update(study, {"lungs": build_lungs_table(images, lungs)})
    if missing := [name for name in ("sampled", "swap") if not study.is_table_intact(name)]:
        boxes = sample_boxes(
            images,
            study.table("boxes"),
            study.read_lung_geometry(),
            settings.sampler,
            settings.seed,
        )
        tables = {"sampled": boxes.sampled, "swap": boxes.swap}
        fit = boxes.fit if "sampled" in missing else study.manifest.sampler
        study = writer.update(study, {name: tables[name] for name in missing}, sampler=fit)
    return study


def write_chest_table(
    writer: StudyWriter, study: Study, mask_directory: str | Path | None, cluster: Cluster
) -> Study:
    """Write the chest table, or check that `mask_directory` gives the existing one."""
    is_intact, images = study.is_table_intact("chest"), study.table("images")[[IMAGE_ID]]
    path = get_table_path(study.path, "chest")
    origin: RegionSource = "detected" if mask_directory is None else "supplied"
    if mask_directory is not None:
        array = study.open_store(ORIGINAL).images
        files = match_mask_files(mask_directory, images[IMAGE_ID])
        tasks = (
            partial(bound_mask_files, files[array.get_shard_rows(index)])
            for index in array.shard_indices
        )
        fractions = np.concatenate(map_shards("Reading chest masks", array, tasks, cluster))
    elif is_intact:
        return study
    elif study.manifest.chest == "supplied":
        raise PneumoError(f"{path} is damaged. Give --chest-masks again.")
    elif "chest" in study.manifest.format_1_variants:
        raise PneumoError(
            f"{path} is damaged, and came from an earlier lung segmenter. Restore it from a copy. "
            f"{OVERWRITE_HINT}"
        )
    else:
        require_chests(study, "--chest-masks")
        fractions = compute_chest_rectangles(study.read_lung_geometry())
    rectangles = scale_outward(fractions, study.get_source_sizes(images))
    table = assign_corners(images, rectangles).assign(origin=origin)
    if is_intact and not study.table("chest").equals(table):
        raise PneumoError(
            f"{study.path} has chests from other masks than {mask_directory}. {OVERWRITE_HINT}"
        )
    return writer.update(study, {"chest": table}, chest=origin)
