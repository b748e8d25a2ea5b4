"""Reading weights from the hub or from a file. No code from a file is executed."""

import hashlib
import inspect
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import timm
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from catalog.errors import PneumoError, format_count, format_truncated_list
from catalog.runtime.logs import get_logger
from catalog.storage.paths import to_local_path
from pneumotrain.models import PooledEncoder, add_missing_head, create_model

type StateDict = dict[str, Tensor]

logger = get_logger(__name__)

# timm has no public accessor for the function that converts an architecture's original checkpoints.
_FILTER_FUNCTION_NAMES = (
    "checkpoint_filter_fn",
    "checkpoint_filter_fn_classifier",
    "checkpoint_filter_fn_encoder",
    "_filter_fn",
    "_filter_torchvision_pretrained",
)
_LOAD_ERRORS = (
    SafetensorError,
    pickle.UnpicklingError,
    AttributeError,
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


def load_pretrained_state(
    name: str, weights: str | Path | None, *, report_head: bool = False
) -> StateDict:
    """Return the weights of every layer but the classifier head.

    Args:
        name: A timm model name.
        weights: A checkpoint that timm can load, or None to download the pretrained weights.
        report_head: Whether to log that the checkpoint's head is discarded, if it has one.

    Raises:
        PneumoError: The download failed, or the file does not hold this model's weights.
    """
    if weights is None:
        return _download_state(name)
    model, path = create_model(name, 0), to_local_path(weights)
    if path.suffix == ".npz":  # a JAX checkpoint, which each architecture converts itself
        with _translate_load_errors(path):
            timm.models.load_checkpoint(model, str(path))
        return dict(model.state_dict())
    checkpoint = convert_checkpoint(read_checkpoint(path), model)
    state = select_model_state(checkpoint, model, name, path)
    if report_head and (head := find_layer_weight(checkpoint, model, "classifier")) is not None:
        logger.warning(
            f"The classifier head in {path} ({format_count(len(head), 'output')}) is discarded: "
            "`run` trains a new one. To test that model as it is, use `pneumotrain evaluate`."
        )
    return state


def _download_state(name: str) -> StateDict:
    try:
        model = timm.create_model(name, pretrained=True, num_classes=0)
    except Exception as error:  # the hub client's errors have no common base class
        config = create_model(name, 0).pretrained_cfg
        if repository := config.get("hf_hub_id"):
            file_name = config.get("hf_hub_filename", "model.safetensors")
            url = f"https://huggingface.co/{repository}/resolve/main/{file_name}"
        elif not (url := config.get("url")):
            raise PneumoError(f"{name} has no pretrained weights. Add --weights FILE.") from error
        raise PneumoError(
            f"The weights of {name} could not be downloaded ({type(error).__name__}). On a "
            f"machine with a network, fetch {url}, copy it here, and add --weights FILE."
        ) from error
    return dict(add_missing_head(model, 0).state_dict())


def read_checkpoint(path: Path) -> StateDict:
    """Return a checkpoint's tensors, unwrapped by timm: EMA first, and no DDP or compile prefix."""
    with _translate_load_errors(path):
        state = timm.models.load_state_dict(str(path), weights_only=True)
    return {key: value for key, value in state.items() if isinstance(value, Tensor)}


def convert_checkpoint(checkpoint: StateDict, model: Any) -> StateDict:
    """Convert a checkpoint in the layout of the architecture's authors to timm's keys and shapes.

    A checkpoint that already fits `model`, or that cannot be converted, is returned unchanged.
    """
    if not _find_unmatched_keys(checkpoint, model):
        return checkpoint
    if isinstance(model, PooledEncoder):
        converted = convert_checkpoint(checkpoint, model.encoder)
        return {f"encoder.{key}": value for key, value in converted.items()}
    module = inspect.getmodule(timm.models.model_entrypoint(model.pretrained_cfg["architecture"]))
    for function_name in _FILTER_FUNCTION_NAMES:
        if function := getattr(module, function_name, None):
            takes_model = len(inspect.signature(function).parameters) > 1
            try:
                converted = dict(function(dict(checkpoint), *[model] * takes_model))
            except (AssertionError, *_LOAD_ERRORS):  # `select_model_state` names the mismatch
                continue
            if not _find_unmatched_keys(converted, model):
                return converted
    return checkpoint


def select_model_state(checkpoint: StateDict, model: Any, name: str, path: Path) -> StateDict:
    """Return the entries of `checkpoint` that `model` has, or raise `PneumoError` if any is absent.

    Args:
        checkpoint: The tensors of the file.
        model: The module that they are for.
        name: The model's name, for the message.
        path: The file, for the message.
    """
    if keys := _find_unmatched_keys(checkpoint, model):
        raise PneumoError(
            f"{path} does not hold the weights of {name}: it lacks, or has another shape for, "
            f"{format_truncated_list(keys, 3)}. Give that model's file, or name the right --model."
        )
    expected = model.state_dict()
    # A deeper model of the same family has every key of a shallower one. Heads may differ.
    stages = {key.partition(".")[0] for key in expected} - {"head", "classifier"}
    if extra_keys := [
        key
        for key in checkpoint
        if key not in expected and key.endswith(".weight") and key.partition(".")[0] in stages
    ]:
        raise PneumoError(
            f"{path} has layers that {name} lacks: {format_truncated_list(extra_keys, 3)}. "
            "Name the right --model."
        )
    return {key: checkpoint.get(key, value) for key, value in expected.items()}


def _find_unmatched_keys(checkpoint: StateDict, model: Any) -> list[str]:
    return [
        key
        for key, expected in model.state_dict().items()
        if (key in checkpoint and checkpoint[key].shape != expected.shape)
        or (key not in checkpoint and not key.endswith("num_batches_tracked"))
    ]


def find_layer_weight(checkpoint: StateDict, model: Any, role: str) -> Tensor | None:
    """Return the weight of a timm model's `classifier` or `first_conv` layer in `checkpoint`."""
    layer_names = model.pretrained_cfg.get(role) or ""
    layer_name = layer_names if isinstance(layer_names, str) else layer_names[0]
    return checkpoint.get(f"{layer_name}.weight")


def load_tensors(path: Path) -> dict[str, Any]:
    """Read a safetensors or `torch.save` file as it is."""
    with _translate_load_errors(path):
        if path.suffix == ".safetensors":
            return dict(load_file(path))
        return dict(torch.load(path, map_location="cpu", weights_only=True))


@contextmanager
def _translate_load_errors(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise PneumoError(f"{path} is not a file. Check the path.")
    try:
        yield
    except _LOAD_ERRORS as error:
        raise PneumoError(
            f"{path} is damaged, or holds more than plain tensors. Replace it, for example with "
            "the file that torch.save(model.state_dict(), FILE) writes."
        ) from error


def compute_state_digest(state: StateDict) -> str:
    """Return a digest that is equal for equal weights, whether downloaded or read from a file."""
    digest = hashlib.sha256()
    for key in sorted(state):
        if state[key].is_floating_point():
            digest.update(state[key].detach().cpu().float().contiguous().numpy().data)
    return digest.hexdigest()[:16]
