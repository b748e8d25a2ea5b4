"""`locate`: where in each variant a run's models find the label's signal."""

from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import TypedDict

import numpy as np
import pandas as pd

from catalog.columns import FOLD, LABEL, PERSON
from catalog.errors import PneumoError, require_between
from catalog.identity import require_same_study
from catalog.locations import Location, describe_position, write_location
from catalog.runs import Runs
from catalog.runtime.progress import create_progress_bar
from catalog.storage.image_array import Pixels
from catalog.storage.manifests import describe_differences, read_manifest
from catalog.storage.paths import to_local_path
from catalog.store import Store
from pneumotrain.evaluation import DEFAULT_BATCH_SIZE, SOURCE_FILE, ModelSource
from pneumotrain.external import EXTERNAL_RECIPE, ModelOptions, Scorer
from pneumotrain.model_sources import is_factory_name
from pneumotrain.occlusion import FoldScorer, HeldOutSample, Values, count_max_passes, map_signal
from pneumotrain.pipeline import open_stores
from pneumotrain.scorers import ModelArgument, load_scorer, resolve_device
from pneumotrain.trained import TrainedModels

DEFAULT_IMAGE_COUNT = 200


class LocationResult(TypedDict):
    """One variant's entry in `locate --json`. `catalog.locations.Location` defines the keys."""

    map: list[list[float]]
    significant: list[list[bool]]
    peak: list[float] | None
    description: str
    p_value: float
    image_count: int


def locate(
    study: str | PathLike[str],
    runs: str | PathLike[str],
    *,
    variants: Iterable[str] | None = None,
    image_count: int = DEFAULT_IMAGE_COUNT,
    model: ModelArgument | None = None,
    weights: str | Path | None = None,
    device: str | int | None = None,
) -> dict[str, LocationResult]:
    """Map where the label's signal lies, on held-out images, and save the maps for the report.

    Args:
        study: A study, or any directory of its stores.
        runs: The directory that `run` or `evaluate` wrote.
        variants: By default, all that have predictions in `runs`.
        image_count: The most images to test in each variant. Time is proportional to it.
        model: The model of `evaluate`, if it is Python code or its file has moved.
        weights: The weights file that `run` (for a probe) or `evaluate` was given.
        device: A GPU index or `cpu`. By default GPU 0, or else the CPU.

    Returns:
        The result for each variant.

    Raises:
        PneumoError: A variant has no finished fold, or the run's model cannot be loaded.
    """
    require_between("--images", image_count, 4, 100_000)
    opened = Runs.open(to_local_path(Path(runs)))
    scored = _read_scored_images(opened, variants)
    stores = open_stores(study, scored)
    for store in stores.values():
        require_same_study(opened, store)
    external = None
    if opened.recipe.name == EXTERNAL_RECIPE:
        external = _reload_scorer(opened, next(iter(stores.values())), model, weights, device)
    elif model is not None:
        raise PneumoError(f"{opened.path} holds its own models. Leave out --model.")

    def create_fold_scorer(variant: str) -> FoldScorer:
        if external is not None:
            return lambda _, images: external.compute_logits(images)
        path = None if weights is None else to_local_path(weights)
        models = TrainedModels(opened, variant, path, resolve_device(device), DEFAULT_BATCH_SIZE)
        return lambda fold, images: models.compute_logits([fold], images)

    results = {}
    for variant, images in scored.items():
        if external is not None:  # one model scored every image
            images = images.assign(fold=0)
        location = _locate_signal(stores[variant], images, create_fold_scorer(variant), image_count)
        write_location(opened, variant, location)
        results[variant] = LocationResult(
            map=location.map,
            significant=location.significant,
            peak=None if location.peak is None else list(location.peak),
            description=location.description,
            p_value=location.p_value,
            image_count=location.image_count,
        )
    return results


def _read_scored_images(runs: Runs, variants: Iterable[str] | None) -> dict[str, pd.DataFrame]:
    requested = [variants] if isinstance(variants, str) else list(variants or [])
    tables = {name: runs.predictions(name) for name in runs.variants}
    finished = [name for name, table in tables.items() if len(table)]
    if (missing := [name for name in requested if name not in finished]) or not finished:
        raise PneumoError(
            f"{runs.path} has no predictions for {', '.join(missing) or 'any variant'}. "
            "Use `pneumotrain run` or `pneumotrain evaluate` first."
        )
    return {name: tables[name] for name in finished if name in (requested or finished)}


def _reload_scorer(
    runs: Runs,
    store: Store,
    model: ModelArgument | None,
    weights: str | Path | None,
    device: str | int | None,
) -> Scorer:
    recipe = runs.recipe
    if recipe.input_size is None:
        raise PneumoError(
            f"{runs.path} holds {recipe.model}, and `locate` has to run the model. "
            "Use `pneumotrain evaluate --model` with a new RUNS directory."
        )
    source = ModelSource(None, None)
    if (runs.path / SOURCE_FILE).exists():
        source = read_manifest(runs.path / SOURCE_FILE, ModelSource, "Repeat `evaluate`.")
    if model is None:
        # A RUNS directory may come from someone else, so a name in it is never imported.
        if source.model is None or is_factory_name(source.model):
            raise PneumoError(
                f"`locate` runs no code that a RUNS directory names. Give {recipe.model} again, "
                "with --model."
            )
        model = source.model
    options = ModelOptions()
    if recipe.activation is not None:  # otherwise the model is from another run, which has them
        options = ModelOptions(*(getattr(recipe, name) for name in vars(options)))
    scorer = load_scorer(
        model, weights or source.weights, options, store, device, DEFAULT_BATCH_SIZE
    )
    if scorer.recipe.weights != recipe.weights:
        raise PneumoError(
            f"This is not the model that {runs.path} evaluated: "
            f"{'; '.join(describe_differences(recipe, scorer.recipe))}. "
            "Give that one with --model and --weights."
        )
    return scorer


def select_sample(images: pd.DataFrame, count: int, rng: np.random.Generator) -> pd.DataFrame:
    """Draw up to `count` rows, at most one for each patient, with classes as equal as possible."""
    candidates = images.iloc[rng.permutation(len(images))].drop_duplicates(PERSON)
    ranks = candidates.groupby(LABEL).cumcount().to_numpy()
    return candidates.iloc[np.argsort(ranks, kind="stable")[:count]].sort_index()


def bound_variance_inflation(sample: pd.DataFrame, images: pd.DataFrame) -> float:
    """Bound the extra null variance that cross-validation causes and permutation does not see.

    Each fold's model trained on the other folds' labels, so a pair of sampled patients in two folds
    enters the statistic twice. That adds at most the sampled share of the patients to the variance.
    """
    if sample[FOLD].nunique() == 1:
        return 1
    sampled, available = (table.groupby(LABEL)[PERSON].nunique() for table in (sample, images))
    return 1 + float((sampled / available).max())


def _locate_signal(store: Store, images: pd.DataFrame, score: FoldScorer, count: int) -> Location:
    rng = np.random.default_rng(0)
    rows = select_sample(images, count, rng)
    sample = HeldOutSample(
        store.images.read_rows(rows.index.to_numpy(np.int64)),
        rows[LABEL].to_numpy(np.int64),
        rows[FOLD].to_numpy(np.int64),
        bound_variance_inflation(rows, images),
    )
    with create_progress_bar(f"Locating in {store.variant}", count_max_passes(len(rows))) as bar:

        def score_with_progress(fold: int, batch: Pixels) -> Values:
            logits = score(fold, batch)
            bar.update(len(batch))
            return logits

        signal = map_signal(sample, score_with_progress, rng)
        bar.total = bar.n
    description = "no region exceeds chance"
    if signal.peak is not None and signal.significant.any():
        description = describe_position(*signal.peak)
    return Location(
        map=signal.effects.tolist(),
        significant=signal.significant.tolist(),
        peak=signal.peak,
        description=description,
        p_value=float(signal.p_values.min()),
        image_count=len(rows),
        store_id=store.id,
    )
