"""Writing `original`: from the staged shards, or from the source files in a repair."""

import shutil
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from catalog.columns import IMAGE_ID
from catalog.study import Study
from catalog.variants import ORIGINAL, get_variant
from pneumoprep.cluster import Cluster
from pneumoprep.inputs.dataset import LabelledImage
from pneumoprep.pixels.scales import GreyScales
from pneumoprep.stages.decode import find_intact_shards, locate_staging_array, redecode_shards
from pneumoprep.stages.validate import reject_changed_files
from pneumoprep.stages.write_variants import compute_store_id, open_store_writer, paint_shards
from pneumoprep.store_writer import StoreWriter
from pneumoprep.study_writer import StudyWriter
from pneumoprep.tasks import DecodeOptions


def write_original(
    writer: StudyWriter,
    study: Study,
    images: Sequence[LabelledImage],
    options: DecodeOptions,
    cluster: Cluster,
    staged_checksums: dict[int, int] | None,
) -> Study:
    """Complete the store of `original`, and delete the staging directory.

    Args:
        images: Every labelled image in the study's order, including skipped ones.
        staged_checksums: By shard index, if this build has just decoded or checked the staged
            shards. With None, their files are read and checked.
    """
    variant = get_variant(ORIGINAL)
    plan = variant.create_plan(study, variant.derive_masks(study))
    store_ids = {**study.manifest.variants, ORIGINAL: compute_store_id(study, ORIGINAL, plan)}
    study = writer.update(study, variants=store_ids)
    store_writer, skipped = open_store_writer(study, ORIGINAL), study.manifest.skipped
    kept_rows = [row for row, image in enumerate(images) if image.id not in skipped]

    staged = locate_staging_array(images, writer.staging_directory, options)
    checksums = staged_checksums or find_intact_shards(staged)
    if not skipped:
        for shard_index in store_writer.missing_shards & checksums.keys():
            # A symlinked store may be on another file system, where a rename would fail.
            shutil.move(
                staged.get_shard_path(shard_index), store_writer.images.get_shard_path(shard_index)
            )
            store_writer.record_shard(shard_index, checksums[shard_index])
    elif len(checksums) == len(staged.shard_indices):
        plan = replace(plan, source_rows=np.array(kept_rows))
        paint_shards(staged, [(store_writer, plan)], cluster, "Removing skipped images")

    _decode_missing_shards(
        study, store_writer, [images[row] for row in kept_rows], options, cluster
    )
    store_writer.mark_complete()
    shutil.rmtree(writer.staging_directory, ignore_errors=True)
    return study


def _decode_missing_shards(
    study: Study,
    store_writer: StoreWriter,
    images: list[LabelledImage],
    options: DecodeOptions,
    cluster: Cluster,
) -> None:
    array, shard_indices = store_writer.images, sorted(store_writer.missing_shards)
    expected_checksums = study.table("files").set_index(IMAGE_ID)["checksum"]
    scales = GreyScales(study.manifest.grey_scale, study.manifest.image_grey_scales)
    for shard_index, checksum, records in redecode_shards(
        array, shard_indices, images, options, scales, cluster
    ):
        changed_names = [
            image.file.name
            for image, record in zip(
                images[array.get_shard_rows(shard_index)], records, strict=True
            )
            if record.checksum != expected_checksums[image.id]
        ]
        if changed_names:
            array.get_shard_path(shard_index).unlink()
            reject_changed_files(study, changed_names)
        store_writer.record_shard(shard_index, checksum)
