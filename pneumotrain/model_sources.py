"""Loading the user's model: a timm checkpoint, a torch.export or ONNX file, or Python code."""

import copy
import pkgutil
import runpy
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from catalog.errors import PneumoError
from catalog.storage.digests import compute_file_digest
from catalog.storage.paths import to_local_path
from pneumotrain.exported import ExportedModel
from pneumotrain.models import (
    InputSize,
    convert_to_channels_last,
    create_model,
    fold_batch_norms,
    get_native_size,
    get_normalization,
)
from pneumotrain.weights import (
    compute_state_digest,
    convert_checkpoint,
    find_layer_weight,
    read_checkpoint,
    select_model_state,
)

type ModelFunction = Callable[[Tensor], Any]
"""Maps a normalised float32 batch, (n, channels, height, width), to (n,) or (n, outputs)."""

_TIMM_PREFIXES = ("hf-hub:", "hf_hub:", "local-dir:")
_WEIGHTS_SUFFIXES = (".safetensors", ".pt", ".pth", ".bin", ".ckpt", ".tar", ".h5", ".keras")
_ONNX_DTYPES = {
    "tensor(float)": "float32",
    "tensor(float16)": "float16",
    "tensor(double)": "float64",
}


@dataclass(frozen=True)
class LoadedModel:
    """A model, and what it declares about its input. None is undeclared."""

    name: str
    function: ModelFunction
    device: torch.device
    digest: str = ""
    is_digest_complete: bool = True
    """False if the outputs can depend on code or files that `digest` does not cover."""
    input_size: InputSize | None = None
    channels: int | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    fixed_batch_size: int | None = None
    is_thread_safe: bool = False
    """True only for timm's own architectures: the user's code may keep state between calls."""


def is_factory_name(model: str) -> bool:
    """Return whether `model` has the form MODULE:FACTORY, so that loading it runs code."""
    attribute = model.partition(":")[2]
    is_dotted_name = all(part.isidentifier() for part in attribute.split("."))
    return is_dotted_name and not model.startswith(_TIMM_PREFIXES) and not Path(model).exists()


def load_model(
    model: str | PathLike[str] | ModelFunction,
    weights: Path | None,
    input_size: InputSize | None,
    device: torch.device,
) -> LoadedModel:
    """Load a model in evaluation mode.

    Args:
        model: A timm name, a .pt2 or .onnx file, MODULE:FACTORY, or a callable.
        weights: A checkpoint for a timm model, or for a module from a factory or the caller.
        input_size: The size to build a timm model for, if its architecture has a fixed size.
        device: The device for a PyTorch model.

    Raises:
        PneumoError: The model cannot be loaded, or `weights` do not fit it.
    """
    if callable(model):
        name = getattr(model, "__qualname__", type(model).__name__)
        # A module is copied, so that the caller's keeps its device, mode and weights.
        function = copy.deepcopy(model) if isinstance(model, nn.Module) else model
        return _wrap_callable(name, function, weights, device)
    path = to_local_path(Path(model))
    if is_factory_name(str(model)):
        return _wrap_callable(Path(model).name, _call_factory(str(model)), weights, device)
    if path.suffix.lower() in (".pt2", ".onnx"):
        if not path.is_file():
            raise PneumoError(f"{path} is not a file. Check --model.")
        if weights is not None:
            raise PneumoError(f"{path} contains its weights. Leave out --weights.")
        return _load_onnx(path) if path.suffix.lower() == ".onnx" else _load_exported(path, device)
    if path.is_file() or path.suffix in _WEIGHTS_SUFFIXES:
        raise PneumoError(
            f"{path} is not a .pt2 or .onnx file. Give a checkpoint as --weights, and its "
            "architecture as --model TIMM_NAME or --model MODULE:FACTORY."
        )
    return _load_timm_classifier(str(model), weights, input_size, device)


def _load_timm_classifier(
    name: str, weights: Path | None, input_size: InputSize | None, device: torch.device
) -> LoadedModel:
    model = create_model(name, 0)
    if weights is None:
        raise PneumoError(f"Add --weights FILE, with {name}'s trained weights and head.")
    options: dict[str, Any] = {}
    if input_size is not None and model.pretrained_cfg.get("fixed_input_size"):
        options["img_size"] = input_size
        model = create_model(name, 0, **options)
    checkpoint = convert_checkpoint(read_checkpoint(weights), model)
    if (head := find_layer_weight(checkpoint, model, "classifier")) is None:
        raise PneumoError(
            f"{weights} has no classifier head of {name}. Name the right --model; for a custom "
            "head, use --model MODULE:FACTORY. To train a new head, use `pneumotrain run`."
        )
    stem = find_layer_weight(checkpoint, model, "first_conv")
    channels = 1 if stem is not None and stem.shape[1] == 1 else 3
    model = create_model(name, len(head), in_chans=channels, **options)
    model.load_state_dict(select_model_state(checkpoint, model, name, weights))
    loaded = _wrap_callable(name, model, None, device)
    fold_batch_norms(model)  # after the digest, which is that of the checkpoint
    convert_to_channels_last(model)
    return replace(loaded, is_digest_complete=True, channels=channels, is_thread_safe=True)


def _call_factory(name: str) -> Any:
    module_name, _, attribute = name.partition(":")
    directory = Path(module_name).parent if module_name.endswith(".py") else Path()
    sys.path.append(str(directory.absolute()))  # a console script's path lacks the directory
    try:
        if module_name.endswith(".py"):
            model = runpy.run_path(module_name)[attribute]()
        else:
            model = pkgutil.resolve_name(name)()
    except Exception as error:
        raise PneumoError(
            f"--model {name} failed ({type(error).__name__}: {error}). Give MODULE:FACTORY or "
            "FILE.py:FACTORY, where FACTORY takes no arguments and returns the model."
        ) from error
    if not callable(model):
        raise PneumoError(f"{name} returned {type(model).__name__}. It must return the model.")
    return model


def _wrap_callable(
    name: str, model: Any, weights: Path | None, device: torch.device
) -> LoadedModel:
    loaded = LoadedModel(name, model, device, is_digest_complete=False)
    if not isinstance(model, nn.Module):
        if weights is not None:
            raise PneumoError(f"{name} is not a torch.nn.Module, so it cannot take --weights.")
        return replace(loaded, device=torch.device("cpu"))
    if weights is not None:
        model.load_state_dict(select_model_state(read_checkpoint(weights), model, name, weights))
    with suppress(NotImplementedError):  # an exported program's mode is fixed
        model.eval()
    if state := model.to(device).state_dict():
        loaded = replace(loaded, digest=compute_state_digest(state))
    counts = [layer.in_channels for layer in model.modules() if isinstance(layer, nn.Conv2d)]
    if hasattr(model, "pretrained_cfg"):
        mean, std = get_normalization(model)
        loaded = replace(loaded, input_size=get_native_size(model), mean=mean, std=std)
    return replace(loaded, channels=counts[0] if counts[:1] in ([1], [3]) else None)


def _load_exported(path: Path, device: torch.device) -> LoadedModel:
    model = ExportedModel(path, device)
    return _describe_graph(path, model, model.input_shape, device)


def _load_onnx(path: Path) -> LoadedModel:
    try:
        import onnxruntime
    except ImportError as error:
        raise PneumoError(
            'An ONNX model needs the `onnx` extra. In a clone of the project: pip install ".[onnx]"'
        ) from error
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    try:
        session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors have no common base class
        raise PneumoError(
            f"{path} is not a usable ONNX model ({error}). Export it again."
        ) from error
    inputs = session.get_inputs()
    if len(inputs) != 1 or inputs[0].type not in _ONNX_DTYPES:
        raise PneumoError(
            f"{path} takes {', '.join(item.type for item in inputs)}. Export a model whose only "
            "input is a floating-point image batch."
        )

    def run_session(images: Tensor) -> Any:
        array = np.asarray(images.numpy(), _ONNX_DTYPES[inputs[0].type])
        return session.run(None, {inputs[0].name: array})[0]

    shape = [size if isinstance(size, int) and size > 0 else None for size in inputs[0].shape]
    loaded = _describe_graph(path, run_session, shape, torch.device("cpu"))
    return replace(loaded, is_digest_complete=False)  # the weights may be in other files


def _describe_graph(
    path: Path, function: ModelFunction, shape: Sequence[int | None], device: torch.device
) -> LoadedModel:
    if len(shape) != 4:
        raise PneumoError(
            f"{path} takes an input with {len(shape)} dimensions. Export a model that takes "
            "(batch, channels, height, width)."
        )
    batch_size, channels, height, width = shape
    is_channels_last = width in (1, 3) and channels not in (1, 3)
    if is_channels_last:
        height, width, channels = shape[1:]
    return LoadedModel(
        path.name,
        lambda x: function(x.permute(0, 2, 3, 1).contiguous() if is_channels_last else x),
        device,
        compute_file_digest(path)[:16],
        input_size=(height if height == width else (height, width)) if height and width else None,
        channels=channels,
        fixed_batch_size=batch_size,
    )
