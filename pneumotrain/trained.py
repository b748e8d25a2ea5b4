"""The models in a RUNS directory, as frozen scorers of any images."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from msgspec import structs

from catalog.errors import PneumoError, format_count
from catalog.run_schema import RecipeRecord
from catalog.runs import RUN_FILE, WEIGHTS_FILE, JobKey, Runs
from catalog.storage.digests import compute_file_digest, compute_fingerprint
from catalog.storage.image_array import Pixels
from catalog.variants import ORIGINAL
from pneumotrain.external import EXTERNAL_RECIPE, Logits, Scorer
from pneumotrain.frozen import FrozenNetwork, choose_cpu_batch_size
from pneumotrain.network import create_network
from pneumotrain.probe import LinearHead, load_feature_extractor
from pneumotrain.weights import load_tensors


class TrainedModels:
    """The fold models of one variant of a `probe` or `paper` run, without test-time augmentation.

    Args:
        runs: The run.
        variant: The variant that the models were trained on.
        weights: For a probe, the pretrained weights that it started with; None downloads them.
        device: The device to run on.
        batch_size: Images in a forward pass on a GPU.
    """

    def __init__(
        self, runs: Runs, variant: str, weights: Path | None, device: torch.device, batch_size: int
    ) -> None:
        self.runs, self.variant = runs, variant
        self._weights, self._device, self._batch_size = weights, device, batch_size
        self._heads: dict[int, LinearHead] = {}
        self._networks: dict[int, FrozenNetwork] = {}

    def list_finished_folds(self) -> list[int]:
        keys = [JobKey(self.variant, fold) for fold in self.runs.fold_indices]
        return [key.fold for key in keys if self.runs.is_finished(key)]

    def get_weights_path(self, fold: int) -> Path:
        """Return the fold's weights file, or raise `PneumoError` if it is damaged."""
        self.runs.require_intact_weights(JobKey(self.variant, fold))
        return self.runs.get_job_directory(JobKey(self.variant, fold)) / WEIGHTS_FILE

    def compute_logits(self, folds: Sequence[int], images: Pixels) -> Logits:
        """Return each image's log-odds, averaged over the models of `folds`."""
        if self.runs.recipe.name == "probe":
            features = self._extractor(images)
            logits = [self._load_head(fold).compute_logits(features) for fold in folds]
        else:
            outputs = [self._load_network(fold)(images).astype(np.float64) for fold in folds]
            logits = [output[:, 1] - output[:, 0] for output in outputs]
        return np.asarray(np.mean(logits, axis=0))

    @cached_property
    def _extractor(self) -> FrozenNetwork:
        return load_feature_extractor(self.runs, self._weights, self._device, self._batch_size)

    def _load_head(self, fold: int) -> LinearHead:
        if fold not in self._heads:
            self._heads[fold] = LinearHead.load(self.get_weights_path(fold))
        return self._heads[fold]

    def _load_network(self, fold: int) -> FrozenNetwork:
        if fold not in self._networks:
            input_size = self.runs.recipe.input_size or self.runs.info.settings.size
            settings = structs.replace(self.runs.recipe, input_size=input_size)
            network = create_network(settings, self._device)
            network.model.eval().load_state_dict(load_tensors(self.get_weights_path(fold)))
            batch_size = self._batch_size if network.is_gpu else choose_cpu_batch_size(input_size)
            self._networks[fold] = FrozenNetwork(
                network.compute_logits, self._device, batch_size, is_thread_safe=True
            )
        return self._networks[fold]


def find_run_directory(path: Path) -> Path | None:
    """Return RUNS if `path` is RUNS, a variant or fold directory in it, or a fold's weights."""
    path = path.absolute()
    candidates = path.parents[2:3] if path.name == WEIGHTS_FILE else [path, *path.parents[:2]]
    is_usable = path.is_dir() or (path.name == WEIGHTS_FILE and path.exists())
    return next((item for item in candidates if is_usable and (item / RUN_FILE).is_file()), None)


def create_trained_scorer(
    path: Path, weights: Path | None, device: torch.device, batch_size: int
) -> tuple[Scorer, Runs]:
    """Return a scorer for a path that `find_run_directory` accepts, and the run that trained it.

    RUNS means its `original` variant. A variant means the ensemble of its finished folds.

    Raises:
        PneumoError: The path holds no finished model.
    """
    directory = find_run_directory(path)
    assert directory is not None
    runs, parts = Runs.open(directory), path.absolute().relative_to(directory).parts
    variant = parts[0] if parts else ORIGINAL
    models = TrainedModels(runs, variant, weights, device, batch_size)
    is_trained = runs.recipe.name != EXTERNAL_RECIPE and variant in runs.variants
    folds = [
        fold
        for fold in (models.list_finished_folds() if is_trained else [])
        if len(parts) < 2 or runs.get_job_directory(JobKey(variant, fold)).name == parts[1]
    ]
    if not folds:
        raise PneumoError(
            f"{path} holds no finished model of `pneumotrain run` for the variant {variant}. "
            "Give RUNS/VARIANT or RUNS/VARIANT/fold-N."
        )
    digests = [compute_file_digest(models.get_weights_path(fold)) for fold in folds]
    members = f"fold {folds[0]}" if len(folds) == 1 else format_count(len(folds), "fold")
    recipe = RecipeRecord(
        name=EXTERNAL_RECIPE,
        weights=compute_fingerprint([runs.recipe.weights, digests]),
        model=f"{runs.recipe.model} ({runs.recipe.name} recipe, trained on {variant}, {members})",
        input_size=runs.recipe.input_size or runs.info.settings.size,
        channels=3,
        mean=runs.recipe.mean,
        std=runs.recipe.std,
    )
    return Scorer(recipe, lambda images: models.compute_logits(folds, images)), runs
