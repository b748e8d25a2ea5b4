"""Planning a run and its cross tests. Invalid input is refused before any training."""

from collections import defaultdict
from collections.abc import Iterable
from os import PathLike
from pathlib import Path

import pandas as pd

from catalog.columns import LABEL, list_metadata_columns
from catalog.errors import (
    PneumoError,
    format_count,
    format_truncated_list,
    require_between,
    require_one_of,
)
from catalog.identity import require_same_study
from catalog.runs import JobKey, Runs
from catalog.runtime.logs import get_logger
from catalog.storage.paths import to_local_path
from catalog.store import Store, get_store_path, list_stored_variants
from catalog.variants import get_variant, sort_variant_names
from pneumotrain.jobs import RunContext, Split, UnscorableFoldError
from pneumotrain.recipes import RECIPES, Recipe
from pneumotrain.scheduler import Devices, resolve_devices, run_jobs
from pneumotrain.settings import load_matching_state, resolve_settings

logger = get_logger(__name__)

type Part = tuple[int, int]

MAX_JOBS_PER_DEVICE = 16
"""Each job needs a stream of its own, and torch has a pool of 32."""


def run(
    study: str | PathLike[str],
    runs: str | PathLike[str],
    recipe: Recipe = Recipe(),
    *,
    variants: Iterable[str] | None = None,
    folds: Iterable[int] | None = None,
    target: str = LABEL,
    devices: Devices = None,
    part: Part = (1, 1),
    compiled: bool | None = None,
    jobs_per_device: int | None = None,
    experimental: bool = False,
) -> Runs:
    """Train and test a model for each variant and fold that has no intact predictions yet.

    Args:
        study: A study, or any directory of its stores.
        runs: The directory of results: a new one, or one with the same study and settings.
        recipe: How to train.
        variants: By default, all that `study` has.
        folds: Fold indices, from 0; by default all.
        target: The column to predict, instead of the label.
        devices: GPU indices or `cpu`. By default GPU 0, or else the CPU.
        part: (I, N): run only share I of N of the jobs.
        compiled: Whether to compile the model. By default, for a long run on GPUs.
        jobs_per_device: The most folds to fine-tune at once on each device, as memory allows.
            By default 1, or 5 on a GPU with `experimental`.
        experimental: Use the GPU paths that have not been validated on a GPU; see docs/gpus.md.

    Returns:
        The opened RUNS directory.

    Raises:
        PneumoError: An argument is invalid, the run was stopped, or jobs failed. The other jobs
            have run by then.
    """
    study_directory, runs_directory = _to_absolute_path(study), _to_absolute_path(runs)
    if jobs_per_device is not None:
        require_between("--jobs-per-device", jobs_per_device, 1, MAX_JOBS_PER_DEVICE)
    device_names, stores = resolve_devices(devices), open_stores(study_directory, variants)
    first_store = next(iter(stores.values()))
    fold_indices = sorted(set(folds or range(first_store.info.fold_count)))
    for fold in fold_indices:
        require_between("--fold", fold, 0, first_store.info.fold_count - 1)
    keys = [JobKey(variant, fold, target) for variant in stores for fold in fold_indices]
    keys = _select_part(keys, part)
    unscorable = _find_unscorable_jobs(stores, keys, recipe.balance)

    settings = resolve_settings(recipe, first_store, Runs.read_recorded_recipe(runs_directory))
    opened = Runs.open_or_create(runs_directory, list(stores.values()), settings)
    if not recipe.definition.has_long_jobs and len(device_names) > 1:
        keys.sort(key=lambda key: key.fold)  # each device starts on another variant's features
    context = RunContext(
        opened,
        study_directory,
        recipe.weights,
        recipe.batch_size,
        compiled,
        jobs_per_device,
        experimental,
    )
    _execute_jobs(context, keys, unscorable, device_names)
    return opened


def cross(
    study: str | PathLike[str],
    runs: str | PathLike[str],
    *,
    variants: Iterable[str] | None = None,
    weights: str | Path | None = None,
    devices: Devices = None,
    part: Part = (1, 1),
) -> Runs:
    """Test each finished fold's model on the same fold of the other variants.

    Args:
        study: A study, or any directory of its stores.
        runs: The directory that `run` wrote.
        variants: By default, all that `runs` has.
        weights: The pretrained weights that `run` was given. A probe needs them for new features.
        devices: As for `run`.
        part: As for `run`.

    Returns:
        The opened RUNS directory.

    Raises:
        PneumoError: There is nothing to test, the weights differ from the run's, or jobs failed.
    """
    study_directory, device_names = _to_absolute_path(study), resolve_devices(devices)
    opened = Runs.open(_to_absolute_path(runs))
    require_one_of(f"The recipe of {opened.path}", opened.recipe.name, RECIPES)
    stores = open_stores(study_directory, variants or opened.variants)
    if weights is not None:
        load_matching_state(opened.recipe, weights)
    Runs.open_or_create(opened.path, list(stores.values()), opened.recipe)
    keys = [
        JobKey(variant, fold, tested_on=tested_on)
        for tested_on in stores
        for variant in stores
        for fold in opened.fold_indices
        if variant != tested_on and opened.is_finished(JobKey(variant, fold))
    ]
    if not keys:
        raise PneumoError(
            f"{opened.path} needs a finished fold and two variants for a cross test. "
            "Use `pneumotrain run` first."
        )
    keys = _select_part(keys, part)
    context = RunContext(opened, study_directory, weights, Recipe.batch_size)
    _execute_jobs(context, keys, _find_unscorable_jobs(stores, keys, None), device_names)
    return opened


def open_stores(study: str | PathLike[str], variants: Iterable[str] | None) -> dict[str, Store]:
    """Open `variants`, by default all, and the `roi-shape` store if one of them must beat it."""
    directory = to_local_path(Path(study))
    available = list_stored_variants(directory)
    if not available:
        raise PneumoError(
            f"{directory} holds no <variant>.zarr. Give the directory that `pneumoprep build` "
            "wrote, or one that its stores were copied into."
        )
    names = [variants] if isinstance(variants, str) else list(variants or available)
    if missing := [name for name in names if name not in available]:
        raise PneumoError(
            f"{directory} has no variant {', '.join(missing)}. It has "
            f"{', '.join(sort_variant_names(available))}; `pneumoprep add` makes others."
        )
    baselines = {get_variant(name).baseline for name in names}
    names += [name for name in available if name in baselines]
    stores = [Store.open(get_store_path(directory, name)) for name in sort_variant_names(names)]
    for store in stores:
        require_same_study(stores[0], store)
    return {store.variant: store for store in stores}


def _to_absolute_path(path: str | PathLike[str]) -> Path:
    return to_local_path(Path(path)).absolute()


def _select_part(keys: list[JobKey], part: Part) -> list[JobKey]:
    """Adjacent jobs stay together, so that a part loads few variants. Part 0 is part N."""
    part_number, part_count = part
    require_between("--part's N", part_count, 1, 100_000)
    require_between("--part's I", part_number, 0, part_count)
    part_index = (part_number - 1) % part_count
    return [key for index, key in enumerate(keys) if index * part_count // len(keys) == part_index]


def _find_unscorable_jobs(
    stores: dict[str, Store], keys: list[JobKey], balance: str | None
) -> dict[JobKey, str]:
    """Check every job's input. Return the causes for those with one class, unless all have."""
    tables = {}
    for variant in sort_variant_names(key.tested_on or key.variant for key in keys):
        stores[variant].require_intact()
        tables[variant] = pd.DataFrame(stores[variant].read_columns())
    causes = {}
    for key in keys:
        images = tables[key.tested_on or key.variant]
        require_one_of("--target", key.target, [LABEL, *list_metadata_columns(images)])
        if balance is not None:
            require_one_of("--balance", balance, list_metadata_columns(images))
        try:
            Split.from_images(images, key, balance)
        except UnscorableFoldError as error:
            causes[key] = str(error)
        except PneumoError as error:
            raise PneumoError(f"{key}: {error}") from error
    if keys and len(causes) == len(keys):
        raise PneumoError(_format_failures(causes, len(keys)))
    return causes


def _execute_jobs(
    context: RunContext, keys: list[JobKey], unscorable: dict[JobKey, str], devices: list[str]
) -> None:
    for key, cause in unscorable.items():
        logger.warning(f"{key} is skipped: {cause}")
    scorable = [key for key in keys if key not in unscorable]
    pending = context.runs.select_pending_jobs(scorable)
    logger.info(
        f"{format_count(len(pending), 'job')} on {', '.join(devices)}; "
        f"{len(scorable) - len(pending)} already finished."
    )
    failures = {**unscorable, **run_jobs(context, pending, devices[: max(1, len(pending))])}
    if failures:
        raise PneumoError(_format_failures(failures, len(pending) + len(unscorable)))
    context.raise_if_stopped()


def _format_failures(causes: dict[JobKey, str], job_count: int) -> str:
    keys_by_cause = defaultdict(list)
    for key, cause in causes.items():
        keys_by_cause[cause].append(key)
    lines = [f"{format_truncated_list(keys, 3)}: {cause}" for cause, keys in keys_by_cause.items()]
    return "\n  ".join([f"{len(causes)} of {format_count(job_count, 'job')} failed:", *lines])
