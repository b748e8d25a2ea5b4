"""Images that are stored under more than one id."""

import hashlib
from concurrent.futures import ThreadPoolExecutor
from typing import TypedDict

import pandas as pd

from catalog.columns import FOLD, IMAGE_ID, LABEL
from catalog.runtime.processes import count_usable_cores
from catalog.store import IO_THREAD_COUNT
from catalog.study import Study
from catalog.variants import ORIGINAL


class DuplicateGroups(TypedDict):
    groups: list[list[str]]
    """The image ids of each group."""
    across_folds: int
    with_both_labels: int


def find_identical_images(study: Study) -> DuplicateGroups:
    """Group the images whose pixels in `original` are equal."""
    array = study.open_store(ORIGINAL).images

    def hash_shard(shard_index: int) -> list[bytes]:
        return [hashlib.sha256(image).digest() for image in array.read_shard(shard_index)]

    with ThreadPoolExecutor(min(IO_THREAD_COUNT, count_usable_cores())) as pool:
        digests = [digest for part in pool.map(hash_shard, array.shard_indices) for digest in part]
    return _summarize_groups(study.table("images"), pd.Series(digests))


def list_near_duplicates(study: Study) -> DuplicateGroups | None:
    """Return the identical and near-identical images that the build found; None in format 1."""
    if not study.has_table("duplicates"):
        return None
    images = study.table("images")
    groups = study.table("duplicates").set_index(IMAGE_ID)["group"]
    keys = images[IMAGE_ID].map(groups).dropna()
    return _summarize_groups(images.loc[keys.index], keys)


def _summarize_groups(images: pd.DataFrame, keys: pd.Series) -> DuplicateGroups:
    groups = images[keys.duplicated(keep=False)].groupby(keys, sort=False)
    return DuplicateGroups(
        groups=[image_ids.tolist() for _, image_ids in groups[IMAGE_ID]],
        across_folds=int((groups[FOLD].nunique() > 1).sum()),
        with_both_labels=int((groups[LABEL].nunique() > 1).sum()),
    )
