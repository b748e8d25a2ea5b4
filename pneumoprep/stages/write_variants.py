"""Registering variants in the study, and painting their stores from `original`."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from catalog.errors import PneumoError
from catalog.painting import MaskPlan
from catalog.runtime.progress import create_progress_bar
from catalog.schema import StoreManifest
from catalog.storage.digests import compute_fingerprint
from catalog.storage.image_array import ImageArray, choose_layout
from catalog.store import get_store_path
from catalog.study import Study
from catalog.variants import ORIGINAL, get_variant, sort_variant_names
from pneumoprep.cluster import Cluster
from pneumoprep.stages.worker_tasks import PaintTask
from pneumoprep.store_writer import StoreWriter
from pneumoprep.study_writer import OVERWRITE_HINT, StudyWriter


def register_variants(writer: StudyWriter, study: Study, names: Iterable[str]) -> Study:
    """Add variants to the masks table and study.json, before any of their pixels exist."""
    variants = [get_variant(name) for name in sort_variant_names([*study.variants, *names])]
    masks_by_variant = {variant.name: variant.derive_masks(study) for variant in variants}
    store_ids = {
        name: compute_store_id(study, name, get_variant(name).create_plan(study, masks))
        for name, masks in masks_by_variant.items()
    }
    if changed := [name for name, old in study.manifest.variants.items() if store_ids[name] != old]:
        raise PneumoError(
            f"A damaged table of {study.path} cannot be restored exactly: {', '.join(changed)} "
            f"would get other masks. Copy the study's tables again. {OVERWRITE_HINT}"
        )
    masks = pd.concat(masks_by_variant.values(), ignore_index=True)
    is_current = study.is_table_intact("masks") and study.table("masks").equals(masks)
    return writer.update(study, {} if is_current else {"masks": masks}, variants=store_ids)


def compute_store_id(study: Study, name: str, plan: MaskPlan) -> str:
    if not len(plan.source_rows):
        raise PneumoError(f"{name} would keep no image. Leave it out of --variants.")
    layout = hashlib.sha256(plan.source_rows.tobytes() + plan.region.to_bytes()).hexdigest()
    return compute_fingerprint([study.manifest.id, name, plan.operation.identity, layout])


def open_store_writer(study: Study, name: str) -> StoreWriter:
    """Create or resume the store of a registered variant."""
    variant, roi = get_variant(name), study.manifest.roi
    images = variant.select_images(study)
    region_sources = {"chest": study.manifest.chest, "roi": roi.source if roi else None}
    manifest = StoreManifest(
        id=study.manifest.variants[name],
        variant=name,
        study=study.info,
        layout=choose_layout(len(images), study.size, study.info.settings.channel_count),
        columns={},
        checksums={},
        complete=False,
        region_source=region_sources.get(variant.prerequisite or ""),
    )
    geometry = None if name == ORIGINAL else variant.build_geometry(study)
    return StoreWriter(get_store_path(study.path, name), manifest, images, geometry)


def write_variants(study: Study, names: Iterable[str], cluster: Cluster) -> None:
    """Paint the missing shards of these registered variants, and refresh their columns."""
    targets = [
        (open_store_writer(study, name), get_variant(name).create_plan(study))
        for name in sort_variant_names(names)
        if name != ORIGINAL
    ]
    paint_shards(study.open_store(ORIGINAL).images, targets, cluster, "Painting")
    for store_writer, _ in targets:
        store_writer.mark_complete()


def paint_shards(
    source: ImageArray, targets: list[tuple[StoreWriter, MaskPlan]], cluster: Cluster, title: str
) -> None:
    """Write the targets' missing shards. Shards that start in one source shard share a task."""
    by_source_shard: dict[int, list[tuple[StoreWriter, int, MaskPlan]]] = defaultdict(list)
    for store_writer, plan in targets:
        for shard_index in store_writer.missing_shards:
            shard_plan = plan.select_rows(store_writer.images.get_shard_rows(shard_index))
            source_shard = shard_plan.source_rows[0] // source.layout.shard_rows
            by_source_shard[source_shard].append((store_writer, shard_index, shard_plan))
    groups = [by_source_shard[source_shard] for source_shard in sorted(by_source_shard)]
    tasks = (
        PaintTask(
            source.restrict_to_rows(np.concatenate([plan.source_rows for *_, plan in group])),
            [(store_writer.images, shard_index, plan) for store_writer, shard_index, plan in group],
        )
        for group in groups
    )
    row_count = sum(len(plan.source_rows) for group in groups for *_, plan in group)
    with create_progress_bar(title, row_count) as bar:
        for index, checksums in cluster.run_tasks(tasks):
            for (store_writer, shard_index, plan), checksum in zip(
                groups[index], checksums, strict=True
            ):
                store_writer.record_shard(shard_index, checksum)
                bar.update(len(plan.source_rows))
