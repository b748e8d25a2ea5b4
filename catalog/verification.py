"""Checking that a study is intact, and that its pixels match its tables."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from catalog.columns import IMAGE_ID
from catalog.errors import (
    REPAIR_HINT,
    NewerFormatError,
    PneumoError,
    format_count,
    format_truncated_list,
)
from catalog.painting import MaskPlan
from catalog.runtime.processes import count_usable_cores
from catalog.runtime.progress import create_progress_bar
from catalog.storage.image_array import Pixels
from catalog.storage.paths import to_local_path
from catalog.store import (
    IO_THREAD_COUNT,
    Store,
    get_store_path,
    is_same_table,
    list_stored_variants,
)
from catalog.study import MANIFEST_FILE, Study
from catalog.variants import ORIGINAL, get_variant, sort_variant_names

CACHED_SHARD_COUNT = 12


@dataclass
class Verification:
    """The result of `verify`."""

    sound: dict[str, int] = field(default_factory=dict)
    """The image count of each variant that passed."""
    problems: list[str] = field(default_factory=list)
    checked: str = "checksums, columns and pixels"

    def __str__(self) -> str:
        return "\n".join(
            f"{name}: {format_count(image_count, 'image')}, {self.checked} agree"
            for name, image_count in self.sound.items()
        )

    def require_sound(self) -> None:
        """Raise `PneumoError` with every problem, if there is any."""
        if self.problems:
            raise PneumoError("\n".join(self.problems))

    @contextmanager
    def collect_problems(self) -> Iterator[None]:
        try:
            yield
        except NewerFormatError:
            raise
        except PneumoError as error:
            self.problems.append(str(error))


def verify(study: str | Path | Study) -> Verification:
    """Check every file, and repaint every variant from `original` and its regions.

    Args:
        study: A study or its directory. In a directory of stores with no study.json, as on a GPU
            node, only checksums are checked.

    Returns:
        The variants that passed, and a message for each problem.
    """
    if not isinstance(study, Study):
        path = to_local_path(study)
        if not (path / MANIFEST_FILE).exists() and list_stored_variants(path):
            return _verify_standalone_stores(path)
    study = Study.open(study)
    result = verify_files(study)
    if ORIGINAL in result.sound:
        _verify_pixels(study, result)
    else:
        result.checked = "checksums and columns"
    return result


def _verify_standalone_stores(directory: Path) -> Verification:
    result = Verification(checked="checksums")
    for name in sort_variant_names(list_stored_variants(directory)):
        with result.collect_problems():
            store = Store.open(get_store_path(directory, name))
            store.require_intact()
            result.sound[name] = store.images.count
    return result


def verify_files(study: Study) -> Verification:
    """Check the tables, and the stores' checksums and columns."""
    result = Verification()
    for name in study.manifest.tables:
        with result.collect_problems():
            study.table(name)
    if study.manifest.roi:
        with result.collect_problems():
            study.open_roi_store().require_intact()
    if not study.has_table("masks"):
        result.problems.append(f"{study.path} is unfinished. {REPAIR_HINT}")
    if result.problems:
        return result
    for name in sort_variant_names([*study.variants, *list_stored_variants(study.path)]):
        with result.collect_problems():
            store = study.open_store(name)
            store.require_intact()
            if not is_same_table(store.read_columns(), get_variant(name).select_images(study)):
                raise PneumoError(
                    f"{store.path} and images.parquet list other images. {REPAIR_HINT}"
                )
            result.sound[name] = store.images.count
    return result


def _verify_pixels(study: Study, result: Verification) -> None:
    original = study.open_store(ORIGINAL).images
    names = [name for name in result.sound if name != ORIGINAL]
    arrays = {name: study.open_store(name).images for name in names}
    plans = {name: get_variant(name).create_plan(study) for name in names}
    read_original_shard = lru_cache(CACHED_SHARD_COUNT)(original.read_shard)

    def compare_shard(name: str, shard_index: int) -> tuple[int, list[int]]:
        plan = plans[name].select_rows(arrays[name].get_shard_rows(shard_index))
        originals = original.read_rows(plan.source_rows, read_original_shard)
        is_mismatch = _find_mismatches(arrays[name].read_shard(shard_index), originals, plan)
        return len(originals), plan.source_rows[is_mismatch].tolist()

    # In the order of `original`, so that each of its shards is read once.
    steps = sorted(
        (plans[name].source_rows[array.get_shard_rows(shard_index).start], name, shard_index)
        for name, array in arrays.items()
        for shard_index in array.shard_indices
    )
    mismatched_rows: dict[str, list[int]] = {name: [] for name in names}
    with (
        ThreadPoolExecutor(min(IO_THREAD_COUNT, count_usable_cores())) as pool,
        create_progress_bar("Verifying", sum(array.count for array in arrays.values())) as bar,
    ):
        outcomes = pool.map(lambda step: compare_shard(*step[1:]), steps)
        for (_, name, _), (row_count, rows) in zip(steps, outcomes, strict=True):
            mismatched_rows[name] += rows
            bar.update(row_count)
    for name, rows in mismatched_rows.items():
        if rows:
            del result.sound[name]
            image_ids = study.table("images")[IMAGE_ID].iloc[rows].tolist()
            result.problems.append(
                f"{get_store_path(study.path, name)} does not match masks.parquet in "
                f"{format_count(len(rows), 'image')}: {format_truncated_list(image_ids)}. "
                "Delete it and add it again."
            )


def _find_mismatches(stored: Pixels, originals: Pixels, plan: MaskPlan) -> NDArray[np.bool_]:
    """Return a flag for each image. The operation's tolerance does not apply in the region."""
    expected = plan.apply(originals)
    is_different = stored != expected
    if plan.operation.tolerance:
        is_tolerated = np.abs(stored.astype(np.int16) - expected) <= plan.operation.tolerance
        is_tolerated[plan.render_region(stored.shape[1])] = False
        is_different &= ~is_tolerated
    return np.asarray(is_different.reshape(len(stored), -1).any(axis=1))
