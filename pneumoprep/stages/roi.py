"""The region of interest of each image: the `roi` table, and the store of its pixel flags."""

import shutil
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from catalog.columns import IMAGE_ID
from catalog.errors import PneumoError
from catalog.geometry import assign_corners, scale_outward
from catalog.lung_geometry import get_chest_flags
from catalog.schema import RoiSettings, StoreManifest
from catalog.storage.digests import compute_fingerprint
from catalog.storage.image_array import ImageArray, choose_layout
from catalog.study import Study
from catalog.variants import ORIGINAL
from pneumoprep.cluster import Cluster
from pneumoprep.masks.mask_files import match_mask_files
from pneumoprep.masks.roi import Mask
from pneumoprep.options import DEFAULT_LUNG_DILATION, FollowUps
from pneumoprep.stages.lungs import require_chests
from pneumoprep.stages.shard_map import map_shards
from pneumoprep.stages.worker_tasks import DetectedLungs, RoiTask, SuppliedMasks
from pneumoprep.store_writer import StoreWriter
from pneumoprep.study_writer import OVERWRITE_HINT, StudyWriter


def write_roi(writer: StudyWriter, study: Study, follow_ups: FollowUps, cluster: Cluster) -> Study:
    """Write or repair the regions. If the study has them, supplied masks must give the same."""
    settings, images = _resolve_settings(study, follow_ups), study.table("images")[[IMAGE_ID]]
    store_writer = StoreWriter(
        study.roi_store_path,
        StoreManifest(
            id=compute_fingerprint([study.manifest.id, settings.source, settings.dilation_percent]),
            variant=study.roi_store_path.stem,
            study=study.info,
            layout=choose_layout(len(images), study.size),
            columns={},
            checksums={},
            complete=False,
        ),
        images,
    )
    has_table = study.is_table_intact("roi")
    is_intact = has_table and not store_writer.missing_shards
    if is_intact and follow_ups.roi_masks is None:
        store_writer.mark_complete()
        return study

    tasks = _create_tasks(study, store_writer.images, settings, follow_ups, write=not is_intact)
    results = map_shards("Finding regions", store_writer.images, tasks, cluster)
    for shard_index, (_, checksum) in enumerate(results):
        if checksum is not None:
            store_writer.record_shard(shard_index, checksum)
    measurements = np.concatenate([shard_measurements for shard_measurements, _ in results])
    rectangles = scale_outward(measurements[:, :4], study.get_source_sizes(images))
    table: pd.DataFrame = assign_corners(images, rectangles).assign(
        origin=settings.source,
        area_share=measurements[:, 4],
        checksum=measurements[:, 5].astype(np.int64),
    )
    if has_table and not study.table("roi").equals(table):
        if not is_intact:
            shutil.rmtree(study.roi_store_path)
        source = follow_ups.roi_masks or "the lung segmenter"
        raise PneumoError(f"{study.path} has other regions than {source} gives. {OVERWRITE_HINT}")
    store_writer.mark_complete()
    return writer.update(study, {"roi": table}, roi=settings)


def _resolve_settings(study: Study, follow_ups: FollowUps) -> RoiSettings:
    """All ROI variants of a study share one region, so that they are comparable."""
    existing, dilation = study.manifest.roi, follow_ups.roi_dilation
    if existing is None:
        if follow_ups.roi_masks is not None:
            return RoiSettings("supplied", float(dilation or 0))
        require_chests(study, "--roi-masks")
        return RoiSettings(
            "detected", float(DEFAULT_LUNG_DILATION if dilation is None else dilation)
        )
    if dilation not in (None, existing.dilation_percent):
        raise PneumoError(
            f"{study.path} has regions with --roi-dilation {existing.dilation_percent:g}, not "
            f"{dilation:g}. Leave --roi-dilation out, or build again. {OVERWRITE_HINT}"
        )
    if existing.source == "detected" and follow_ups.roi_masks is not None:
        raise PneumoError(
            f"{study.path} has regions from the lung segmenter, so it cannot take --roi-masks. "
            f"Build again with --roi-masks. {OVERWRITE_HINT}"
        )
    return existing


def _create_tasks(
    study: Study, array: ImageArray, settings: RoiSettings, follow_ups: FollowUps, write: bool
) -> Iterator[RoiTask]:
    images = study.table("images")
    shard_rows = [np.arange(len(images))[array.get_shard_rows(i)] for i in array.shard_indices]
    sources: list[Iterable[Mask]]
    if follow_ups.roi_masks is not None:
        files = match_mask_files(follow_ups.roi_masks, images[IMAGE_ID])
        sources = [SuppliedMasks([files[row] for row in rows]) for rows in shard_rows]
    elif settings.source == "supplied":
        raise PneumoError(f"The regions of {study.path} are damaged. Give --roi-masks again.")
    else:
        original = study.open_store(ORIGINAL).images
        is_chest = get_chest_flags(study.read_lung_geometry())
        sources = [
            DetectedLungs(original.restrict_to_rows(rows), rows, is_chest[rows])
            for rows in shard_rows
        ]
    source_sizes = study.get_source_sizes(images)
    return (
        RoiTask(source, source_sizes[rows], settings.dilation_percent, array, shard_index, write)
        for shard_index, (rows, source) in enumerate(zip(shard_rows, sources, strict=True))
    )
