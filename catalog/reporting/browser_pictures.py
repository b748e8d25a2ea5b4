"""The pixels of the report's image browser.

Each image is embedded once, as in `original`, and the page paints a variant's rectangles or pixel
mask into it. Only a variant with another pixel operation is embedded as a picture of its own.
"""

from typing import TypedDict

import numpy as np

from catalog.painting import Blackout
from catalog.regions import Rectangles
from catalog.reporting.pictures import encode_mask, encode_picture
from catalog.storage.image_array import RowIndices
from catalog.study import Study
from catalog.variants import ORIGINAL, get_variant

PICTURE_SIZE = 320
REPLACEMENT_SIZE = 100
JSON_OVERHEAD_BYTES = 60


class ImagePictures(TypedDict):
    """Data URIs. The keys of both dictionaries are variant indices."""

    original: str
    overlays: dict[int, str]
    """Black where the variant hides the original, and white elsewhere."""
    replacements: dict[int, str]


def encode_browser_pictures(
    study: Study, variants: list[str], rows: RowIndices, max_bytes: int
) -> list[ImagePictures]:
    """Encode the longest prefix of `rows` of the images table that fits in `max_bytes`."""
    plans = [get_variant(name).create_plan(study) for name in variants]
    array = study.open_store(ORIGINAL).images
    pictures: dict[int, ImagePictures] = {}
    # Ascending rows, so that each shard is read once and memory stays at one shard.
    shard_indices = rows // array.layout.shard_rows
    for shard_index in np.unique(shard_indices).tolist():
        shard_rows = np.sort(rows[shard_indices == shard_index])
        originals = array.read_rows(shard_rows)
        for row, pixels in zip(shard_rows.tolist(), originals, strict=True):
            original = encode_picture(pixels, PICTURE_SIZE)
            pictures[row] = ImagePictures(original=original, overlays={}, replacements={})
        for index, plan in enumerate(plans):
            is_blackout = isinstance(plan.operation, Blackout)
            is_kept = np.isin(shard_rows, plan.source_rows)
            if (is_blackout and isinstance(plan.region, Rectangles)) or not is_kept.any():
                continue
            kept_rows = shard_rows[is_kept]
            part = plan.select_rows(np.searchsorted(plan.source_rows, kept_rows))
            if is_blackout:
                for row, mask in zip(kept_rows, part.render_region(study.size), strict=True):
                    pictures[row]["overlays"][index] = encode_mask(~mask)
            else:
                for row, pixels in zip(kept_rows, part.apply(originals[is_kept]), strict=True):
                    pictures[row]["replacements"][index] = encode_picture(pixels, REPLACEMENT_SIZE)
    ordered = [pictures[row] for row in rows.tolist()]
    byte_counts = np.cumsum([_count_bytes(entry) for entry in ordered])
    return ordered[: np.searchsorted(byte_counts, max_bytes)]


def _count_bytes(pictures: ImagePictures) -> int:
    uris = pictures["original"], *pictures["overlays"].values(), *pictures["replacements"].values()
    return sum(len(uri) + JSON_OVERHEAD_BYTES for uri in uris)
