"""Resolving a recipe into the settings that a run records."""

from pathlib import Path

import torch
from msgspec import structs
from torch import nn

from catalog.errors import PneumoError
from catalog.run_schema import RecipeRecord
from catalog.store import Store
from pneumotrain.models import create_model, get_normalization, resolve_input_size
from pneumotrain.network import Network, create_normalizer
from pneumotrain.recipes import Recipe
from pneumotrain.weights import StateDict, compute_state_digest, load_pretrained_state


def resolve_settings(recipe: Recipe, store: Store, recorded: RecipeRecord | None) -> RecipeRecord:
    """Fill in the defaults, and check that the model runs on the store's images.

    Args:
        recipe: The user's choices.
        store: Any store of the study.
        recorded: The settings of the existing RUNS directory, if there is one.

    Raises:
        PneumoError: The model or its weights cannot be loaded, or cannot score a batch.
    """
    if recorded and recorded.name != recipe.name:
        recorded = None
    model = recipe.model or (recorded.model if recorded else recipe.definition.default_model)
    state = load_pretrained_state(model, recipe.weights, report_head=True)
    values = {
        name: default if getattr(recipe, name, None) is None else getattr(recipe, name)
        for name, default in recipe.definition.settings.items()
    }
    settings = RecipeRecord(
        recipe.name, model, compute_state_digest(state), balance=recipe.balance, **values
    )
    if recorded and recorded.model == model:
        # The preprocessing is not the user's choice, and an earlier release may have had another.
        return structs.replace(
            settings, input_size=recorded.input_size, mean=recorded.mean, std=recorded.std
        )
    model_instance = create_model(model, 2)
    architecture = model_instance.pretrained_cfg["architecture"]
    mean, std = recipe.definition.normalizations.get(architecture) or get_normalization(
        model_instance
    )
    input_size = resolve_input_size(model, store.images.size, recipe.name)
    settings = structs.replace(settings, input_size=input_size, mean=mean, std=std)
    model_instance.load_state_dict({**model_instance.state_dict(), **state})
    _score_trial_batch(model_instance, settings, store)
    return settings


def _score_trial_batch(model: nn.Module, settings: RecipeRecord, store: Store) -> None:
    """A model that cannot run must be refused before RUNS is bound to it."""
    images = torch.from_numpy(store.shard(0)[:2])
    try:
        with torch.no_grad():
            network = Network(model.eval(), create_normalizer(settings), torch.device("cpu"))
            logits = network.compute_logits(images)
    except (RuntimeError, AssertionError, AttributeError, ValueError, TypeError) as error:
        raise PneumoError(
            f"{settings.model} cannot run on images of {store.images.size} px "
            f"({type(error).__name__}: {error}). Choose another --model."
        ) from error
    if logits.shape != (len(images), 2):
        raise PneumoError(f"{settings.model} is not an image classifier. Choose another --model.")
    if not logits.isfinite().all():
        raise PneumoError(f"{settings.model} gives non-finite scores. Check --weights.")


def load_matching_state(settings: RecipeRecord, weights: str | Path | None) -> StateDict:
    """Load the pretrained weights, and refuse any but those that the run recorded."""
    state = load_pretrained_state(settings.model, weights)
    if (digest := compute_state_digest(state)) != settings.weights:
        raise PneumoError(
            f"This run used weights of {settings.model} with digest {settings.weights}, and "
            f"{weights or 'the downloaded file'} has {digest}. Give the run's file with --weights."
        )
    return state
