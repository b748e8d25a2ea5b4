"""From the arguments --model and --weights to a scorer."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import torch

from catalog.columns import IMAGE_ID
from catalog.errors import PneumoError, format_count, require_between
from catalog.runs import Runs
from catalog.runtime.logs import get_logger
from catalog.storage.paths import to_local_path
from catalog.store import Store
from pneumotrain.external import ModelOptions, Scorer, create_external_scorer
from pneumotrain.model_sources import ModelFunction, load_model
from pneumotrain.scheduler import resolve_devices
from pneumotrain.trained import create_trained_scorer, find_run_directory

type ModelArgument = str | PathLike[str] | ModelFunction

logger = get_logger(__name__)


def resolve_device(device: str | int | None) -> torch.device:
    return torch.device(resolve_devices(None if device is None else [device])[0])


def load_scorer(
    model: ModelArgument,
    weights: str | Path | None,
    options: ModelOptions,
    store: Store,
    device: str | int | None,
    batch_size: int,
) -> Scorer:
    """Load any model that `evaluate` takes, and check it on the first images of `store`."""
    require_between("--batch-size", batch_size, 1, 65_536)
    torch_device = resolve_device(device)
    weights_path = None if weights is None else to_local_path(weights)
    if not callable(model) and find_run_directory(Path(model)):
        if options != ModelOptions():
            raise PneumoError(
                f"The run of {model} recorded its input and outputs. Leave out --input-size, "
                "--channels, --mean, --std, --positive-index and --activation."
            )
        scorer, source = create_trained_scorer(Path(model), weights_path, torch_device, batch_size)
        _require_external_study(source, store)
        scorer.compute_logits(store.shard(0)[:1])  # a failure must precede the creation of RUNS
        return scorer
    if weights_path is not None and (directory := find_run_directory(weights_path)):
        source = Runs.open(directory)
        if source.recipe.name == "probe":
            raise PneumoError(
                f"{weights_path} is a probe's head. Give --model {weights_path.parent}."
            )
        _require_external_study(source, store)
        options = replace(  # the fold was trained with its run's preprocessing, not with timm's
            options,
            input_size=options.input_size or source.recipe.input_size or source.info.settings.size,
            mean=options.mean or source.recipe.mean,
            std=options.std or source.recipe.std,
        )
    loaded = load_model(model, weights_path, options.input_size, torch_device)
    return create_external_scorer(loaded, options, store.shard(0)[:4], batch_size)


def _require_external_study(source: Runs, store: Store) -> None:
    if source.info.id == store.info.id:
        raise PneumoError(
            f"The models in {source.path} were trained on this study, so their scores would be "
            "inflated. Give another study, or use `pneumotrain cross` for out-of-fold scores."
        )
    if store.info.settings.color and not source.info.settings.color:
        raise PneumoError(
            f"The models in {source.path} were trained on grey images, and {store.path} is in "
            "colour. Give a study that was built without --color."
        )
    training_ids = source.read_images(source.variants[0])[IMAGE_ID]
    if shared_count := int(training_ids.isin(store.read_columns()[IMAGE_ID]).sum()):
        logger.warning(
            f"{format_count(shared_count, 'image id')} of this study also occur in {source.path}. "
            "If they are the same images, the AUCs are inflated."
        )
