"""`evaluate`: the scores of a frozen model on every variant, as a RUNS directory."""

from collections.abc import Callable, Iterable, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import Struct
from scipy.special import expit

from catalog.columns import FOLD, IMAGE_ID, LABEL
from catalog.errors import PneumoError
from catalog.run_schema import RecipeRecord
from catalog.runs import JobKey, Runs
from catalog.runtime.logs import get_logger
from catalog.runtime.progress import create_progress_bar
from catalog.storage.digests import compute_file_digest
from catalog.storage.locks import lock_directory
from catalog.storage.manifests import write_manifest
from catalog.storage.paths import to_local_path
from catalog.store import Store
from catalog.variants import ORIGINAL
from pneumotrain.classifier import Scores
from pneumotrain.external import EXTERNAL_RECIPE, ModelOptions, Scorer
from pneumotrain.pipeline import open_stores
from pneumotrain.score_files import align_scores, read_score_file
from pneumotrain.scorers import ModelArgument, load_scorer

SOURCE_FILE = "model.json"
DEFAULT_BATCH_SIZE = 16
logger = get_logger(__name__)


class ModelSource(Struct, frozen=True):
    """model.json: where `evaluate` last found the model, so that `locate` can load it again."""

    model: str | None
    """None for a Python object."""
    weights: str | None


def evaluate(
    study: str | PathLike[str],
    runs: str | PathLike[str],
    model: ModelArgument | None = None,
    *,
    weights: str | Path | None = None,
    predictions: str | Path | None = None,
    input_size: int | tuple[int, int] | None = None,
    channels: int | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    positive_index: int | Sequence[int] | None = None,
    activation: str | None = None,
    variants: Iterable[str] | None = None,
    device: str | int | None = None,
    batch_size: int = DEFAULT_BATCH_SIZE,
) -> Runs:
    """Score every image of each variant with a frozen model.

    The study must not hold the model's training images.

    Args:
        study: A study, or any directory of its stores.
        runs: The directory of results: a new one, or one with the same study, model and settings.
        model: A timm name, a .pt2 or .onnx file, MODULE:FACTORY, a RUNS directory of `run` on
            another study, or a callable from a float32 (n, channels, height, width) tensor to (n,)
            or (n, outputs) values.
        weights: The checkpoint, with its head, for a timm name or a `torch.nn.Module`.
        predictions: Instead of `model`, a CSV file with image_id, score and, optionally, variant.
        input_size: The side, or (height, width). By default the model's own, or else the study's.
        channels: 1 or 3. By default the model's own, or else the study's.
        mean: Subtracted from pixels in 0 to 1. By default the model's own, or else 0.
        std: The divisor after that. By default the model's own, or else 1.
        positive_index: The outputs that are positive. Needed if there are more than two.
        activation: `softmax`, `sigmoid`, or `none` for probabilities. By default `sigmoid` for one
            output, `none` for outputs that sum to 1, and otherwise `softmax`.
        variants: By default, all that `study` has, or all in `predictions`.
        device: A GPU index or `cpu`. By default GPU 0, or else the CPU. ONNX models, and callables
            that are not modules, get their input on the CPU.
        batch_size: The most images in a forward pass.

    Returns:
        The opened RUNS directory, for `table` and `report`.

    Raises:
        PneumoError: The model cannot be loaded or run, or `runs` holds other results.
    """
    options = ModelOptions(
        input_size, channels, _to_tuple(mean), _to_tuple(std), _to_tuple(positive_index), activation
    )
    directory = to_local_path(Path(runs)).absolute()
    Runs.read_recorded_recipe(directory)  # refuse a foreign directory before any work
    if predictions is not None:
        if model is not None or weights is not None or options != ModelOptions():
            raise PneumoError(
                "--predictions replaces the model. Leave out --model and its options."
            )
        return _import_scores(study, directory, to_local_path(predictions), variants)
    if model is None:
        raise PneumoError("Give the model with --model, or its scores with --predictions.")
    stores = open_stores(study, variants)
    first_store = next(iter(stores.values()))
    scorer = load_scorer(model, weights, options, first_store, device, batch_size)
    opened = Runs.open_or_create(directory, list(stores.values()), scorer.recipe)
    write_manifest(directory / SOURCE_FILE, _describe_source(model, weights))
    pending = [store for store in stores.values() if _list_pending_jobs(opened, store.variant)]
    with create_progress_bar("Scoring", sum(store.images.count for store in pending)) as bar:
        for store in pending:
            _write_scores(opened, store.variant, _score_store(scorer, store, bar.update))
    return opened


def _to_tuple(value: float | Sequence[float] | None) -> tuple[Any, ...] | None:
    return None if value is None else tuple(np.ravel(value).tolist())


def _describe_source(model: ModelArgument, weights: str | Path | None) -> ModelSource:
    name = None
    if not callable(model):
        name = str(Path(model).absolute() if Path(model).exists() else model)
    return ModelSource(name, None if weights is None else str(Path(weights).absolute()))


def _import_scores(
    study: str | PathLike[str], directory: Path, path: Path, variants: Iterable[str] | None
) -> Runs:
    names = [variants] if isinstance(variants, str) else list(variants or [])
    scores_by_variant = read_score_file(path, names[0] if len(names) == 1 else ORIGINAL)
    if missing := [name for name in names if name not in scores_by_variant]:
        raise PneumoError(
            f"{path} has no scores for {', '.join(missing)}. Add rows with that `variant`, or "
            "leave it out of --variants."
        )
    stores = open_stores(study, names or scores_by_variant)
    aligned = {
        name: align_scores(scores_by_variant[name], store.read_columns()[IMAGE_ID], name, path)
        for name, store in stores.items()
        if name in scores_by_variant
    }
    recipe = RecipeRecord(EXTERNAL_RECIPE, f"scores in {path.name}", compute_file_digest(path)[:16])
    opened = Runs.open_or_create(directory, [stores[name] for name in aligned], recipe)
    for name, scores in aligned.items():
        _write_scores(opened, name, scores)
    return opened


def _score_store(scorer: Scorer, store: Store, report_progress: Callable[[int], object]) -> Scores:
    parts = []
    for shard_index in store.images.shard_indices:
        parts.append(scorer.compute_logits(store.shard(shard_index)))
        report_progress(len(parts[-1]))
    scores = np.asarray(expit(np.concatenate(parts)))
    if (saturated_share := np.isin(scores, (0, 1)).mean()) > 0.05:
        logger.warning(
            f"{saturated_share:.0%} of the scores on {store.variant} are exactly 0 or 1, and tie. "
            "Check --mean and --std."
        )
    return scores


def _list_pending_jobs(runs: Runs, variant: str) -> list[JobKey]:
    folds = np.unique(runs.read_images(variant)[FOLD]).tolist()
    return runs.select_pending_jobs([JobKey(variant, fold) for fold in folds])


def _write_scores(runs: Runs, variant: str, scores: Scores) -> None:
    """Store the scores by fold, as every run does, although no fold was trained on."""
    images = runs.read_images(variant)
    image_ids, labels = images[IMAGE_ID].to_numpy(), images[LABEL].to_numpy(np.int64)
    for key in _list_pending_jobs(runs, variant):
        rows = np.flatnonzero(images[FOLD] == key.fold)
        with lock_directory(runs.get_job_directory(key)):
            if runs.start_job(key):
                runs.write_predictions(key, image_ids[rows], labels[rows], scores[rows])
