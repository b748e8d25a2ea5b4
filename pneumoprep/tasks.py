"""What a Dask worker runs to decode. A task gets paths, and is its shard's only writer."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import google_crc32c
import msgspec
import numpy as np
from msgspec.structs import replace

from catalog.lung_geometry import LungGeometry
from catalog.storage.atomic import write_atomically
from catalog.storage.digests import compute_fingerprint
from catalog.storage.image_array import ImageArray, Pixels
from pneumoprep.duplicates import Signatures, compute_signatures
from pneumoprep.inputs.boxes import Box, resolve_boxes
from pneumoprep.inputs.files import BadFileError, SourceFile
from pneumoprep.masks.lungs import measure_lungs
from pneumoprep.pixels.greyscale import Range
from pneumoprep.pixels.loading import DECODER_VERSION as DECODER_VERSION
from pneumoprep.pixels.loading import open_image, translate_decode_errors
from pneumoprep.pixels.records import NO_CHECKSUM, FileRecord, Header
from pneumoprep.pixels.rendering import DecodeOptions as DecodeOptions
from pneumoprep.pixels.rendering import render_image
from pneumoprep.pixels.source_image import SourceImage

MAX_BATCH_BYTES = 32 * 2**20
"""Of files that are open at once, counting their size and a byte for each pixel."""


type ShardAnalysis = tuple[LungGeometry, Signatures]


class DecodeInput(NamedTuple):
    file: SourceFile
    boxes: Sequence[Box]
    scale: Range | None
    """For an image that needs a scale. If it is None, the image's own range is used."""

    def compute_render_key(self, header: Header) -> str:
        """Return a digest of the inputs, apart from the file, of an image that needs a scale."""
        boxes = resolve_boxes(self.boxes, header.width, header.height)
        return compute_fingerprint([self.scale, boxes])


class ShardResult(msgspec.Struct, frozen=True):
    checksum: int
    records: dict[int, FileRecord]
    """By row of the array."""


def compute_content_checksum(data: bytes) -> int:
    return int(google_crc32c.value(data))


def analyse_pixels(pixels: Pixels) -> ShardAnalysis:
    """Return the lung geometry and the duplicate signature of each image."""
    return measure_lungs(pixels), compute_signatures(pixels)


def decode_files(
    inputs: Iterable[DecodeInput], options: DecodeOptions
) -> Iterator[tuple[FileRecord, Pixels | None]]:
    """Yield each file's record and stored pixels.

    Headers are parsed in batches: between decodes, which evict the parser from the CPU's caches,
    they take twice as long.
    """
    batch, batch_bytes = [], 0
    for decode_input in inputs:
        record, image = _open_file(decode_input.file, options.decoder_version)
        batch.append((decode_input, record, image))
        batch_bytes += decode_input.file.size + (
            image.header.width * image.header.height if image else 0
        )
        if batch_bytes >= MAX_BATCH_BYTES:
            yield from (_render_file(*item, options) for item in batch)
            batch, batch_bytes = [], 0
    yield from (_render_file(*item, options) for item in batch)


def inspect_files(inputs: list[DecodeInput], options: DecodeOptions | None) -> list[FileRecord]:
    """Return each file's record, and write nothing. With no `options`, read only the headers."""
    if options is None:
        return [_open_file(decode_input.file, DECODER_VERSION)[0] for decode_input in inputs]
    return [record for record, _ in decode_files(inputs, options)]


def _open_file(file: SourceFile, decoder_version: int) -> tuple[FileRecord, SourceImage | None]:
    checksum = NO_CHECKSUM
    try:
        with translate_decode_errors(file):
            data = file.read_bytes()
            checksum = compute_content_checksum(data)
            image = open_image(data, decoder_version)
    except BadFileError as error:
        return FileRecord(file.stamp, checksum, problem=str(error)), None
    return FileRecord(file.stamp, checksum, image.header), image


def _render_file(
    decode_input: DecodeInput, record: FileRecord, image: SourceImage | None, options: DecodeOptions
) -> tuple[FileRecord, Pixels | None]:
    if image is None:
        return record, None
    boxes = resolve_boxes(decode_input.boxes, image.header.width, image.header.height)
    try:
        with translate_decode_errors(decode_input.file):
            rendering = render_image(image, boxes, decode_input.scale, options)
    except BadFileError as error:
        return replace(record, problem=str(error)), None
    record = replace(
        record,
        problem=rendering.problem,
        value_range=rendering.value_range,
        render_key=decode_input.compute_render_key(image.header) if rendering.value_range else None,
        is_blank=rendering.is_blank,
    )
    return record, rendering.pixels


@dataclass(frozen=True)
class DecodeTask:
    """Decode files into one shard."""

    array: ImageArray
    shard_index: int
    inputs: Mapping[int, DecodeInput]
    """By row. The task stops after the first image that needs a scale and has none."""
    options: DecodeOptions
    kept_records: Mapping[int, FileRecord] = field(default_factory=dict)
    """The rows that the shard already holds."""
    result_path: Path | None = None
    """Where to save the result, without PatientIDs, so that a build can resume from it."""

    def __call__(self) -> tuple[ShardResult, ShardAnalysis | None]:
        """A complete staged shard is also analysed, while it is in memory."""
        rows = self.array.get_shard_rows(self.shard_index)
        if self.kept_records:
            pixels = self.array.read_shard(self.shard_index).copy()
        else:
            pixels = np.zeros((rows.stop - rows.start, *self.array.image_shape), np.uint8)
        records = dict(self.kept_records)
        decoded = decode_files(self.inputs.values(), self.options)
        for (row, decode_input), (record, image) in zip(self.inputs.items(), decoded, strict=True):
            records[row] = record
            if image is not None:
                pixels[row - rows.start] = image
            if decode_input.scale is None and record.value_range:
                break
        result = ShardResult(self.array.write_shard(self.shard_index, pixels), records)
        if self.result_path:
            anonymous_records = {row: _remove_patient_id(records[row]) for row in records}
            with write_atomically(self.result_path, durable=False) as temporary_path:
                encoded = msgspec.json.encode(replace(result, records=anonymous_records))
                temporary_path.write_bytes(encoded)
        is_staged = self.result_path is not None and len(records) == len(pixels)
        return result, analyse_pixels(pixels) if is_staged else None


def _remove_patient_id(record: FileRecord) -> FileRecord:
    """Even a salted hash would not do: with its salt on disk, short ids can be enumerated."""
    if record.header is None or not record.header.patient_id:
        return record
    return replace(record, header=replace(record.header, patient_id=""), lacks_patient_id=True)
