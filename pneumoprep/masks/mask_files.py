"""Pixel masks that the user supplies, as one image file for each image id."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from catalog.errors import PneumoError, format_count, format_truncated_list
from catalog.storage.paths import to_local_path
from pneumoprep.inputs.files import BadFileError, SourceFile, list_files, match_files, normalize_id
from pneumoprep.pixels.loading import open_image, translate_decode_errors

_SUFFIX_START = re.compile(r"[_\-. ]|$")


def match_mask_files(directory: str | Path, image_ids: Iterable[str]) -> list[SourceFile]:
    """Return each image's mask file: its id, then one suffix for all, such as `_segmentation`."""
    directory = to_local_path(directory).absolute()
    keys = [normalize_id(image_id) for image_id in image_ids]
    files = [file for file in list_files(directory) if file.has_image_name]
    file_stems = {normalize_id(file.basename) for file in files}
    stems = [key.rpartition("/")[2] for key in keys]
    suffix = _infer_suffix(set(stems), file_stems, directory)
    if missing := [stem for stem in stems if stem + suffix not in file_stems]:
        raise PneumoError(
            f"{directory} has no mask for {format_count(len(missing), 'image')}: "
            f"{format_truncated_list(sorted(missing))}. Add a file named <image_id>{suffix}.png "
            "for each, or remove those images from the labels."
        )
    if len(set(stems)) == len(stems):  # the masks need not mirror the images' directories
        keys = stems
    files_by_key = match_files([key + suffix for key in keys], files, directory)
    return [files_by_key[key + suffix] for key in keys]


def _infer_suffix(stems: set[str], file_stems: set[str], directory: Path) -> str:
    counts = Counter(
        file_stem[match.start() :]
        for file_stem in file_stems
        for match in _SUFFIX_START.finditer(file_stem)
        if file_stem[: match.start()] in stems
    )
    suffixes = sorted(suffix for suffix, count in counts.items() if count == len(stems))
    if len(suffixes) > 1:
        names = format_truncated_list([f"<image_id>{suffix}" for suffix in suffixes])
        raise PneumoError(
            f"{directory} has several files for each image: {names}. "
            "Give a directory with one mask for each image."
        )
    return counts.most_common(1)[0][0] if counts else ""


def read_mask(file: SourceFile) -> NDArray[np.bool_]:
    """Return which pixels of a mask file are not zero, at the file's own size."""
    try:
        with translate_decode_errors(file):
            image = open_image(file.read_bytes())
            channels = image.decode_channels()
        # JPEG compression leaves small values around every edge.
        threshold = channels.max() // 2 if image.header.encoding == "JPEG" else 0
        mask = (channels[..., : 3 if channels.shape[2] > 2 else 1] > threshold).any(axis=2)
        if not mask.any():
            raise BadFileError("the mask is empty")
    except BadFileError as error:
        raise PneumoError(f"{file}: {error}. Give a PNG that is white on the region.") from error
    return np.asarray(mask)


def compute_bounding_box(mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return x0, y0, x1, y1 of a mask that is not empty, as fractions of its sides."""
    xs, ys = np.flatnonzero(mask.any(axis=0)), np.flatnonzero(mask.any(axis=1))
    return np.asarray(np.array([xs[0], ys[0], xs[-1] + 1, ys[-1] + 1]) / (mask.shape[::-1] * 2))
