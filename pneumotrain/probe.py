"""One fold of the `probe` recipe: a logistic regression on frozen features."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.numpy import save
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from torch import nn

from catalog.columns import FOLD, SCORE
from catalog.errors import PneumoError
from catalog.features import MANIFEST_FILE, Features, read_features, record_features
from catalog.runs import FEATURES_FILE, WEIGHTS_FILE, JobKey, Runs
from catalog.runtime.processes import limit_blas_threads
from catalog.storage.atomic import write_atomically
from catalog.storage.locks import lock_directory
from catalog.store import Store
from pneumotrain.classifier import Scores, Steps
from pneumotrain.frozen import FrozenNetwork, choose_cpu_batch_size
from pneumotrain.jobs import Job, RunContext, Split
from pneumotrain.models import (
    Normalize,
    convert_to_channels_last,
    create_model,
    fold_batch_norms,
    get_normalization,
)
from pneumotrain.recipes import RECIPES
from pneumotrain.settings import load_matching_state
from pneumotrain.weights import load_tensors

MAX_FLOAT64_VALUES = 2**24
"""A larger regression is limited by memory bandwidth, and is fitted in float32."""


@dataclass(frozen=True)
class LinearHead:
    """A logistic regression, with the standardisation of its features merged in."""

    weight: NDArray[np.float64]
    bias: NDArray[np.float64]

    @classmethod
    def fit(
        cls,
        features: Features,
        labels: NDArray[np.int64],
        sample_weights: NDArray[np.float64] | None = None,
        penalty: float = RECIPES["probe"].settings["penalty"],
    ) -> Self:
        """Fit with an L2 `penalty`, which is scikit-learn's alpha on standardised features."""
        dtype = np.float64 if features.size <= MAX_FLOAT64_VALUES else np.float32
        scaler = StandardScaler(copy=False)
        inputs = scaler.fit_transform(features.astype(dtype))
        regression = LogisticRegression(alpha=penalty, max_iter=1000)
        with limit_blas_threads():
            regression.fit(inputs, labels, sample_weights)
        weight = regression.coef_[0] / scaler.scale_
        return cls(weight, regression.intercept_ - weight @ scaler.mean_)

    @classmethod
    def load(cls, path: Path) -> Self:
        tensors = load_tensors(path)
        return cls(tensors["weight"].numpy(), tensors["bias"].numpy())

    def save(self, path: Path) -> None:
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(save({"weight": self.weight, "bias": self.bias}))

    def compute_logits(self, features: Features) -> NDArray[np.float64]:
        # Row by row, since a matrix product may round equal rows differently and break their tie.
        return np.asarray((features * self.weight).sum(axis=1) + self.bias)


def load_feature_extractor(
    runs: Runs, weights: str | Path | None, device: torch.device, gpu_batch_size: int
) -> FrozenNetwork:
    """Return the frozen network of a probe run.

    Args:
        runs: The run.
        weights: The pretrained weights that it started with; None downloads them.
        device: The device for the network.
        gpu_batch_size: The batch size on a GPU. On a CPU it follows from the input size.

    Raises:
        PneumoError: `weights` are not those that the run recorded.
    """
    recipe = runs.recipe
    state = load_matching_state(recipe, weights)
    model = create_model(recipe.model, 0).eval()
    model.load_state_dict(state)
    fold_batch_norms(model)
    convert_to_channels_last(model)
    input_size = recipe.input_size or runs.info.settings.size
    network = nn.Sequential(Normalize(*get_normalization(model), input_size), model)
    batch_size = choose_cpu_batch_size(input_size) if device.type == "cpu" else gpu_batch_size
    return FrozenNetwork(network.to(device), device, batch_size, is_thread_safe=True)


class ProbeClassifier:
    """Implements `Classifier`."""

    def __init__(self, context: RunContext, device: torch.device) -> None:
        self.context, self.device = context, device
        self._features_by_store: dict[str, Features] = {}

    def score_fold(self, job: Job, store: Store, split: Split) -> Steps[Scores]:
        if store.id not in self._features_by_store:
            self._features_by_store = {store.id: (yield from self._load_features(store))}
        features = self._features_by_store[store.id]
        runs = self.context.runs
        path = runs.get_job_directory(job.key.training_key) / WEIGHTS_FILE
        if not job.key.tested_on:
            assert runs.recipe.penalty is not None
            inputs, labels = features[split.train_rows], split.labels[split.train_rows]
            LinearHead.fit(inputs, labels, split.train_weights, runs.recipe.penalty).save(path)
        return np.asarray(expit(LinearHead.load(path).compute_logits(features[split.test_rows])))

    def _load_features(self, store: Store) -> Steps[Features]:
        """The first process to lock the variant's directory computes the features."""
        runs = self.context.runs
        with lock_directory(runs.path / store.variant, timeout=-1):
            _adopt_format_1_features(runs, store.variant)
            if (features := read_features(runs, store.variant)) is not None:
                return features
            parts = []
            for shard_index in store.images.shard_indices:
                row_count = store.images.get_shard_rows(shard_index).start
                yield f"features of {store.variant}: {row_count:,}/{store.images.count:,} images"
                self.context.raise_if_stopped()
                parts.append(self._extractor(store.shard(shard_index)))
            features = np.concatenate(parts)
            if not np.isfinite(features).all():
                raise PneumoError("the model gives non-finite features. Check --weights.")
            with write_atomically(runs.path / store.variant / FEATURES_FILE) as temporary_path:
                temporary_path.write_bytes(save({"features": features}))
            record_features(runs, store.variant, features.shape)
        return features

    @cached_property
    def _extractor(self) -> FrozenNetwork:
        context = self.context
        return load_feature_extractor(
            context.runs, context.weights, self.device, context.batch_size
        )


def _adopt_format_1_features(runs: Runs, variant: str) -> None:
    """Format 1 recorded no digest. Keep its features if they reproduce every image's score."""
    path = runs.path / variant / FEATURES_FILE
    if not path.exists() or path.with_name(MANIFEST_FILE).exists():
        return
    with suppress(PneumoError, LookupError, ValueError):  # then the features are computed again
        features, images = load_tensors(path)["features"].numpy(), runs.predictions(variant)
        scores = np.full(len(features), np.nan)
        for fold in runs.fold_indices:
            head = LinearHead.load(runs.get_job_directory(JobKey(variant, fold)) / WEIGHTS_FILE)
            rows = images.index[images[FOLD] == fold]
            scores[rows] = expit(head.compute_logits(features[rows]))
        if np.allclose(scores, images[SCORE], rtol=1e-9, atol=0):
            record_features(runs, variant, features.shape)
