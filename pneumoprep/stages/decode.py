"""The first pass: every file is decoded once, into a staging array in the study's row order.

The folds, and so the stores, depend on the headers and on which files are bad. Neither is known
until this pass ends. Each staged shard has a JSON file of its records, from which a build resumes.
"""

import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import astuple, dataclass
from functools import partial
from itertools import batched
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from catalog.runtime.progress import create_progress_bar
from catalog.storage.digests import compute_file_checksum, compute_fingerprint
from catalog.storage.image_array import ImageArray, choose_layout
from pneumoprep.cluster import Cluster
from pneumoprep.inputs.dataset import LabelledImage
from pneumoprep.pixels.records import FileRecord
from pneumoprep.pixels.scales import GreyScales, choose_scales
from pneumoprep.stages.analysis_buffer import AnalysisBuffer
from pneumoprep.stages.file_reports import describe_contrast
from pneumoprep.tasks import (
    DecodeInput,
    DecodeOptions,
    DecodeTask,
    ShardResult,
    inspect_files,
)

HEADERS_PER_TASK = 256


@dataclass(frozen=True)
class DecodedImages:
    array: ImageArray
    """Row i holds image i. The row of a bad file has no meaning."""
    shard_checksums: dict[int, int]
    records: list[FileRecord]
    grey_scales: GreyScales
    notes: list[str]
    """Sentences that name the images with unusual contrast."""
    analyses: AnalysisBuffer
    """Filled for the shards that were decoded in this call."""


def shuffle_images(images: Sequence[LabelledImage], seed: int) -> list[LabelledImage]:
    """Return the images in the study's row order."""
    order = np.random.default_rng([seed, 0]).permutation(len(images))
    return [images[index] for index in order.tolist()]


def decode_images(
    images: Sequence[LabelledImage],
    staging_directory: Path,
    options: DecodeOptions,
    cluster: Cluster,
) -> DecodedImages:
    """Decode the images that `staging_directory` does not already hold.

    The grey scales depend on all images. The first image of each shard gives an estimate, and
    images for which the estimate proves wrong are decoded again.
    """
    array = locate_staging_array(images, staging_directory, options)
    results = _load_intact_results(array)
    if not results:
        shutil.rmtree(staging_directory, ignore_errors=True)
        array.write_metadata()
    checksums = {shard_index: result.checksum for shard_index, result in results.items()}
    records = {
        row: record
        for result in results.values()
        for row, record in result.records.items()
        if record.problem is None and record.stamp == images[row].file.stamp
    }
    records |= _restore_patient_ids(images, records, cluster)

    analyses = AnalysisBuffer(array)

    def create_task(shard_index: int, stale_rows: list[int], scales: GreyScales) -> DecodeTask:
        inputs = {row: create_decode_input(images[row], scales) for row in stale_rows}
        kept = {row: records[row] for row in _list_rows(array, shard_index) if row not in inputs}
        result_path = _get_result_path(array, shard_index)
        return DecodeTask(array, shard_index, inputs, options, kept, result_path)

    with create_progress_bar("Decoding", len(images), len(records)) as bar:
        while True:
            scales = choose_scales(
                {images[row].id: r.value_range for row, r in records.items() if r.value_range}
            )
            pending: dict[int, list[int]] = {}
            for row, image in enumerate(images):
                if row not in records or not is_rendered_with(records[row], image, scales):
                    pending.setdefault(row // array.layout.shard_rows, []).append(row)
            if not pending:
                break
            shard_indices = list(pending)
            tasks = (create_task(index, rows, scales) for index, rows in pending.items())
            for task_index, (result, analysis) in cluster.run_tasks(tasks):
                checksums[shard_indices[task_index]] = result.checksum
                if analysis is not None:
                    analyses.record_shard(shard_indices[task_index], analysis)
                records |= result.records
                bar.update(len(records) - bar.n)
    ordered_records = [records[row] for row in range(len(images))]
    notes = describe_contrast(images, ordered_records, scales)
    return DecodedImages(array, checksums, ordered_records, scales, notes, analyses)


def find_intact_shards(array: ImageArray) -> dict[int, int]:
    """Return the checksum of each intact shard of the staging array. Nothing is decoded."""
    return {index: result.checksum for index, result in _load_intact_results(array).items()}


def redecode_shards(
    array: ImageArray,
    shard_indices: Sequence[int],
    images: Sequence[LabelledImage],
    options: DecodeOptions,
    grey_scales: GreyScales,
    cluster: Cluster,
) -> Iterator[tuple[int, int, list[FileRecord]]]:
    """Rewrite shards of `array`, whose row i is `images[i]`, from the source files.

    Yields:
        Each shard's index, its checksum and the records of its rows.
    """
    rows_by_task = [_list_rows(array, shard_index) for shard_index in shard_indices]
    tasks = (
        DecodeTask(
            array,
            index,
            {row: create_decode_input(images[row], grey_scales) for row in rows},
            options,
        )
        for index, rows in zip(shard_indices, rows_by_task, strict=True)
    )
    with create_progress_bar("Repairing original", sum(map(len, rows_by_task))) as bar:
        for task_index, (result, _) in cluster.run_tasks(tasks):
            yield shard_indices[task_index], result.checksum, list(result.records.values())
            bar.update(len(result.records))


def create_decode_input(image: LabelledImage, scales: GreyScales) -> DecodeInput:
    return DecodeInput(image.file, image.boxes, scales.get_scale(image.id))


def is_rendered_with(record: FileRecord, image: LabelledImage, scales: GreyScales) -> bool:
    """Return whether decoding `image` again with `scales` would give the same pixels."""
    if record.render_key is None or record.header is None:
        return True
    return record.render_key == create_decode_input(image, scales).compute_render_key(record.header)


def inspect_images(
    images: Sequence[LabelledImage],
    cluster: Cluster,
    options: DecodeOptions | None = None,
    scales: GreyScales | None = None,
) -> list[FileRecord]:
    """Return each file's record, and write nothing. Without `options`, only headers are read."""
    batch_size = 16 if options else HEADERS_PER_TASK
    inputs = (create_decode_input(image, scales or GreyScales()) for image in images)
    tasks = (partial(inspect_files, list(batch), options) for batch in batched(inputs, batch_size))
    batches = {}
    title = "Decoding a sample" if options else "Reading headers"
    with create_progress_bar(title, len(images)) as bar:
        for task_index, records in cluster.run_tasks(tasks):
            batches[task_index] = records
            bar.update(len(records))
    return [record for task_index in sorted(batches) for record in batches[task_index]]


def _restore_patient_ids(
    images: Sequence[LabelledImage], records: dict[int, FileRecord], cluster: Cluster
) -> dict[int, FileRecord]:
    """Staged records hold no PatientID, so read those headers again."""
    rows = [row for row, record in records.items() if record.lacks_patient_id]
    header_records = inspect_images([images[row] for row in rows], cluster)
    return {
        row: fresh if fresh.problem else replace(records[row], header=fresh.header)
        for row, fresh in zip(rows, header_records, strict=True)
    }


def locate_staging_array(
    images: Sequence[LabelledImage], staging_directory: Path, options: DecodeOptions
) -> ImageArray:
    name = compute_fingerprint([astuple(options), [image.id for image in images]])
    layout = choose_layout(len(images), options.size, 3 if options.color else 1)
    return ImageArray(staging_directory / name, layout)


def _list_rows(array: ImageArray, shard_index: int) -> range:
    return range(array.count)[array.get_shard_rows(shard_index)]


def _get_result_path(array: ImageArray, shard_index: int) -> Path:
    return array.path / f"{shard_index}.json"


def _load_intact_results(array: ImageArray) -> dict[int, ShardResult]:
    def load_result(shard_index: int) -> ShardResult | None:
        try:
            encoded = _get_result_path(array, shard_index).read_bytes()
            result = msgspec.json.decode(encoded, type=ShardResult)
        except (FileNotFoundError, msgspec.DecodeError):
            return None
        is_intact = result.checksum == compute_file_checksum(array.get_shard_path(shard_index))
        return result if is_intact else None

    with ThreadPoolExecutor(4) as pool:
        results = pool.map(load_result, array.shard_indices)
        return {shard_index: result for shard_index, result in enumerate(results) if result}
