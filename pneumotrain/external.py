"""A frozen model from elsewhere, with its preprocessing and the meaning of its outputs."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from catalog.errors import PneumoError, require_between, require_one_of
from catalog.run_schema import RecipeRecord
from catalog.runtime.logs import get_logger
from catalog.storage.digests import compute_fingerprint
from catalog.storage.image_array import Pixels
from pneumotrain.frozen import FrozenNetwork, choose_cpu_batch_size
from pneumotrain.model_sources import LoadedModel
from pneumotrain.models import InputSize, Normalize

Activation = Literal["softmax", "sigmoid", "none"]
type Logits = NDArray[np.float64]
"""The log-odds of the positive class for each image."""

EXTERNAL_RECIPE = "external"
MAX_INPUT_SIZE = 8192
logger = get_logger(__name__)


@dataclass(frozen=True)
class Scorer:
    """A frozen classifier of stored pixels, and the settings that its scores depend on."""

    recipe: RecipeRecord
    compute_logits: Callable[[Pixels], Logits]


@dataclass(frozen=True)
class ModelOptions:
    """The options of `pneumotrain.evaluate` that describe a model. None takes the model's own."""

    input_size: InputSize | None = None
    channels: int | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    positive_index: tuple[int, ...] | None = None
    activation: str | None = None

    def __post_init__(self) -> None:
        for side in np.atleast_1d(1 if self.input_size is None else self.input_size):
            require_between("--input-size", side, 1, MAX_INPUT_SIZE)
        if self.channels is not None:
            require_one_of("--channels", self.channels, (1, 3))
        if self.activation is not None:
            require_one_of("--activation", self.activation, get_args(Activation))
        if not all(map(math.isfinite, self.mean or ())):
            raise PneumoError(f"--mean is {self.mean}. Give finite values.")
        if not all(0 < value < math.inf for value in self.std or ()):
            raise PneumoError(f"--std is {self.std}. Give values above 0.")


def create_external_scorer(
    model: LoadedModel, options: ModelOptions, examples: Pixels, batch_size: int
) -> Scorer:
    """Resolve a model's settings, and check them by running it.

    Args:
        model: The user's model.
        options: Settings that override the model's own.
        examples: A few of the study's images.
        batch_size: The most images in a forward pass, unless the model fixes that number.

    Raises:
        PneumoError: The model fails on the input, or its outputs do not match the options.
    """
    size = options.input_size or model.input_size or examples.shape[1]
    has_three_means = len(options.mean or ()) == 3 or examples.ndim == 4
    channels = options.channels or model.channels or (3 if has_three_means else 1)
    if (options.mean, options.std, model.mean) == (None, None, None):
        logger.warning(
            f"{model.name} does not declare its normalisation, so it gets pixels from 0 to 1. "
            "If it was trained with another, give --mean and --std."
        )
    mean = _expand_to_channels("--mean", options.mean, model.mean or (0.0,), channels)
    std = _expand_to_channels("--std", options.std, model.std or (1.0,), channels)
    normalize = Normalize(mean, std, size).to(model.device)
    if model.is_thread_safe and model.device.type == "cpu":
        batch_size = min(batch_size, choose_cpu_batch_size(size))
    network = FrozenNetwork(
        lambda pixels: _call_model(model, normalize(pixels)),
        model.device,
        model.fixed_batch_size or batch_size,
        model.is_thread_safe,
    )
    noise = np.random.default_rng(0).integers(256, size=(2, *examples.shape[1:]), dtype=np.uint8)
    outputs = network(np.concatenate([examples[:1], noise]))
    _require_deterministic(model, outputs[0], network(examples)[0])
    indices = _resolve_positive_index(options.positive_index, outputs.shape[1])
    activation = options.activation or _detect_activation(outputs)
    convert_to_logits(outputs, indices, activation)  # a mismatch must fail before RUNS is written
    digest = model.digest
    if not model.is_digest_complete:  # the outputs for noise identify the rest
        # Devices round differently, so few digits are kept where the weights have a digest.
        digit_count = 2 if digest else 4
        values = [f"{value:.{digit_count}g}" for value in outputs[1:, list(indices)].flat]
        digest = compute_fingerprint([digest, values])
    recipe = RecipeRecord(
        EXTERNAL_RECIPE,
        model.name,
        digest,
        input_size=size,
        channels=channels,
        mean=mean,
        std=std,
        positive_index=indices,
        activation=activation,
    )
    return Scorer(recipe, lambda pixels: convert_to_logits(network(pixels), indices, activation))


def _expand_to_channels(
    option: str, values: Sequence[float] | None, defaults: Sequence[float], channels: int
) -> tuple[float, ...]:
    if values is None:
        values = defaults if len(defaults) == channels else [float(np.mean(defaults))]
    if len(values) not in (1, channels):
        raise PneumoError(
            f"{option} has {len(values)} values, and --channels is {channels}. "
            "Give one value, or one for each channel."
        )
    return tuple(float(value) for value in values) * (channels // len(values))


def _call_model(model: LoadedModel, inputs: Tensor) -> Tensor:
    # `contiguous` would keep one channel's channels-last strides, on which a model's `view` fails.
    inputs = inputs.clone(memory_format=torch.contiguous_format)
    try:
        output = model.function(inputs)
        output = output["logits"] if isinstance(output, Mapping) else output
        output = torch.as_tensor(output[0] if isinstance(output, tuple) else output)
    except Exception as error:
        cause = str(error).strip().partition("\n")[0]
        raise PneumoError(
            f"{model.name} failed on an input of shape {tuple(inputs.shape)} "
            f"({type(error).__name__}: {cause}). "
            "Check --input-size, --channels and --batch-size."
        ) from error
    if output.shape[:1] != inputs.shape[:1] or output.shape[2:].numel() != 1:
        raise PneumoError(
            f"{model.name} returned the shape {tuple(output.shape)} for {len(inputs)} images. "
            "It must return one row of class scores for each image."
        )
    if not output.isfinite().all():
        raise PneumoError(f"{model.name} gives non-finite outputs. Check its weights and --std.")
    return output.reshape(len(inputs), -1)


def _require_deterministic(
    model: LoadedModel, first: NDArray[np.float32], second: NDArray[np.float32]
) -> None:
    """`first` and `second` are the outputs for one image in two different batches."""
    if not np.allclose(first, second, rtol=1e-2, atol=1e-3):
        raise PneumoError(
            f"{model.name} scores one image differently in two batches, as dropout and batch "
            "normalisation do in training mode. Call model.eval() before exporting or wrapping it."
        )


def _resolve_positive_index(indices: Sequence[int] | None, output_count: int) -> tuple[int, ...]:
    if not indices:
        if output_count > 2:
            raise PneumoError(
                f"The model has {output_count} outputs. Name the positive ones, counted from 0, "
                "with --positive-index I or I,J."
            )
        return (output_count - 1,)
    for index in indices:
        require_between("--positive-index", index, 0, output_count - 1)
    if len(set(indices)) == output_count > 1:
        raise PneumoError("--positive-index names every output. Leave out the negative class.")
    return tuple(sorted({int(index) for index in indices}))


def _detect_activation(outputs: NDArray[np.float32]) -> Activation:
    if outputs.shape[1] == 1:
        return "sigmoid"
    is_distribution = (outputs >= 0).all() and np.allclose(outputs.sum(axis=1), 1, atol=1e-3)
    return "none" if is_distribution else "softmax"


def convert_to_logits(
    outputs: NDArray[np.float32], positive_index: Sequence[int], activation: str
) -> Logits:
    """Return the log-odds of the positive class, from a model's (n, output count) outputs.

    With `softmax`, or `none` for probabilities, the positive classes' probabilities are added.
    With `sigmoid`, each output is a separate finding, and the highest positive one counts.
    """
    values = outputs.astype(np.float64)
    positive, negative = values[:, list(positive_index)], np.delete(values, positive_index, axis=1)
    if activation == "sigmoid":
        return np.asarray(positive.max(axis=1))
    if activation == "softmax":
        if not negative.size:
            raise PneumoError("A softmax needs two outputs, and the model has one. Use sigmoid.")
        return np.asarray(special.logsumexp(positive, axis=1) - special.logsumexp(negative, axis=1))
    if positive.min() < 0 or positive.max() > 1:
        raise PneumoError(
            f"--activation none needs probabilities, and the model gives {positive.min():.3g} to "
            f"{positive.max():.3g}. Use softmax or sigmoid."
        )
    return np.asarray(special.logit(positive.sum(axis=1).clip(max=1)))
