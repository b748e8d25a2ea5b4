"""Every variant's images as PNG files, for scoring with another program."""

import io
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import pandas as pd
from PIL import Image

from catalog.columns import IMAGE_ID
from catalog.runtime.processes import count_usable_cores
from catalog.runtime.progress import create_progress_bar
from catalog.storage.image_array import Pixels
from catalog.storage.outputs import OutputWriter
from catalog.study import Study
from catalog.variants import get_variant

IMAGE_DIRECTORY = "images"
MAX_STEM_LENGTH = 200
"""File systems allow 255 bytes, and the temporary file's name is longer than the final one."""


def list_image_files(study: Study) -> pd.DataFrame:
    """Return image_id, variant and the relative path `file`, in the order of each store's rows."""
    stems = pd.Series(create_file_stems(study.table("images")[IMAGE_ID].tolist()))
    tables = [
        get_variant(name)
        .select_images(study)[[IMAGE_ID]]
        .assign(variant=name, file=f"{IMAGE_DIRECTORY}/{name}/" + stems + ".png")
        for name in study.variants
    ]
    return pd.concat(tables, ignore_index=True)


def create_file_stems(image_ids: list[str]) -> list[str]:
    """Percent-encode each id as one visible path component, unique even if case is ignored."""
    stems = [quote(image_id, safe="") for image_id in image_ids]
    stems = [f"%2E{stem[1:]}" if stem.startswith(".") else stem for stem in stems]
    counts = Counter(stem.lower() for stem in stems)
    # `quote` encodes every `+`, so a suffixed stem equals no other.
    return [
        f"{stem[:MAX_STEM_LENGTH]}+{row}"
        if len(stem) > MAX_STEM_LENGTH or counts[stem.lower()] > 1
        else stem
        for row, stem in enumerate(stems)
    ]


def write_image_files(study: Study, files: pd.DataFrame, writer: OutputWriter) -> None:
    """Write the stored pixels of each row of `files`, the result of `list_image_files`."""
    with (
        ThreadPoolExecutor(count_usable_cores()) as pool,
        create_progress_bar("Exporting", len(files)) as bar,
    ):
        for variant in study.variants:
            names = files["file"][files["variant"] == variant].tolist()
            array = study.open_store(variant).images
            for shard_index in array.shard_indices:
                shard_names = names[array.get_shard_rows(shard_index)]
                contents = pool.map(_encode_png, array.read_shard(shard_index))
                for name, content in zip(shard_names, contents, strict=True):
                    writer.write(name, content, durable=False)
                bar.update(len(shard_names))


def _encode_png(pixels: Pixels) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
