"""An interpreter for `torch.export` archives (.pt2) that executes no code from the file.

`torch.export.load` unpickles payloads, evaluates shape expressions and guards as Python, and loads
compiled libraries. This module reads only the JSON graph and the raw tensors, and calls only ATen
operators and integer arithmetic.
"""

import json
import operator
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from catalog.errors import PneumoError

type Json = dict[str, Any]

# The enumerations of torch/_export/serde/schema.py, whose values are stable across releases.
_DTYPE_NAMES = "uint8 int8 int16 int32 int64 float16 float32 float64 _ _ _ bool bfloat16"
_DTYPES = {
    code: getattr(torch, name) for code, name in enumerate(_DTYPE_NAMES.split(), 1) if name != "_"
}
_ENUMERATIONS: dict[str, dict[int, Any]] = {
    "as_scalar_type": _DTYPES,
    "as_layout": {7: torch.strided},
    "as_memory_format": {
        1: torch.contiguous_format,
        2: torch.channels_last,
        4: torch.preserve_format,
    },
}
_KEYWORD_KIND = 2

_ARITHMETIC_NAMES = "add sub mul truediv floordiv mod neg eq ne lt le gt ge and_ or_"
_ARITHMETIC = {f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC_NAMES.split()}
_REFERENCE_KINDS = ("as_tensor", "as_sym_int", "as_sym_bool", "as_sym_float", "as_optional_tensor")
_LITERAL_TYPES: dict[str, Callable[[Any], Any]] = {
    "as_int": int,
    "as_float": float,
    "as_bool": bool,
    "as_string": str,
    "as_none": lambda _: None,
}


class ExportedModel:
    """A callable from one image batch to the first output of an exported program.

    Attributes:
        input_shape: The size of each dimension of the input; None if it is dynamic.
    """

    def __init__(self, path: Path, device: torch.device) -> None:
        self._device = device
        try:
            with zipfile.ZipFile(path) as archive:
                self._read_archive(archive)
        except (zipfile.BadZipFile, LookupError, ValueError, TypeError, RuntimeError) as error:
            raise PneumoError(
                f"{path} cannot be used as a torch.export file ({error}). Export the model in "
                "evaluation mode with torch 2.11 or later, or use --model MODULE:FACTORY."
            ) from error

    def _read_archive(self, archive: zipfile.ZipFile) -> None:
        root = zipfile.Path(archive, archive.namelist()[0].partition("/")[0] + "/")
        if not (root / "models/model.json").exists():
            raise ValueError("it has no models/model.json")
        module = json.loads((root / "models/model.json").read_bytes())["graph_module"]
        tensors = {
            **_read_tensors(root / "data/weights", "model_weights_config.json"),
            **_read_tensors(root / "data/constants", "model_constants_config.json"),
        }
        self._constants: dict[str, Any] = {}
        input_names = []
        for specification in module["signature"]["input_specs"]:
            [(kind, fields)] = specification.items()
            if kind == "user_input":
                input_names.append(fields["arg"]["as_tensor"]["name"])
            elif kind != "constant_input":
                tensor = tensors[fields[f"{kind}_name"]]
                self._constants[fields["arg"]["name"]] = tensor.to(self._device)
        if len(input_names) != 1:
            raise ValueError(f"it has {len(input_names)} inputs, not one")
        self._input_name = input_names[0]
        metadata = module["graph"]["tensor_values"][self._input_name]
        self.input_shape = [size.get("as_int") for size in metadata["sizes"]]
        self._input_dtype = _DTYPES[metadata["dtype"]]
        outputs = [item.get("user_output") for item in module["signature"]["output_specs"]]
        self._output = next(filter(None, outputs))["arg"]
        self._nodes = module["graph"]["nodes"]
        self._operators = [_resolve_operator(node["target"]) for node in self._nodes]
        last_uses = {
            name: index
            for index, node in enumerate([*self._nodes, {"inputs": [{"arg": self._output}]}])
            for item in node["inputs"]
            for name in _list_tensor_names(item["arg"])
        }
        self._expired_names: list[list[str]] = [[] for _ in range(len(self._nodes) + 1)]
        for name, index in last_uses.items():
            self._expired_names[index].append(name)

    def __call__(self, images: Tensor) -> Any:
        values = {**self._constants, self._input_name: images.to(self._input_dtype)}
        for index, (node, function) in enumerate(zip(self._nodes, self._operators, strict=True)):
            arguments, keywords = [], {}
            for item in node["inputs"]:
                if item.get("kind") == _KEYWORD_KIND:
                    keywords[item["name"]] = self._decode_argument(item["arg"], values)
                else:
                    arguments.append(self._decode_argument(item["arg"], values))
            result = function(*arguments, **keywords)
            results = [result] if len(node["outputs"]) < 2 else result
            for output, value in zip(node["outputs"], results, strict=False):
                _bind_output(output, value, values)
            for name in self._expired_names[index]:
                values.pop(name, None)
        return self._decode_argument(self._output, values)

    def _decode_argument(self, argument: Json, values: dict[str, Any]) -> Any:
        [(kind, content)] = argument.items()
        if kind in ("name", "as_name"):
            return values[content]
        if kind in _REFERENCE_KINDS:
            return self._decode_argument(content, values)
        if kind in _LITERAL_TYPES:
            return _LITERAL_TYPES[kind](content)
        if kind in _ENUMERATIONS:
            return _ENUMERATIONS[kind][content]
        if kind == "as_device":
            return self._device
        if isinstance(content, list) and kind.endswith("s"):
            return [self._decode_argument({kind[:-1]: item}, values) for item in content]
        raise ValueError(f"arguments of the kind {kind} are not supported")


def _resolve_operator(target: str) -> Callable[..., Any]:
    if target in _ARITHMETIC:
        return _ARITHMETIC[target]  # type: ignore[no-any-return]
    if target.startswith("torch.ops.aten."):
        name, _, overload = target.removeprefix("torch.ops.aten.").partition(".")
        function = getattr(getattr(torch.ops.aten, name, None), overload, None)
        if isinstance(function, torch._ops.OpOverload) and all(
            argument.name != "filename" for argument in function._schema.arguments
        ):
            return function
    raise ValueError(f"it calls {target}, which is not a tensor operator of ATen")


def _read_tensors(directory: zipfile.Path, config_name: str) -> dict[str, Tensor]:
    tensors = {}
    if not (directory / config_name).exists():
        raise ValueError(f"it has no {config_name}, so its tensors are pickled")
    for name, payload in json.loads((directory / config_name).read_bytes())["config"].items():
        if payload["use_pickle"]:
            raise ValueError(f"{name} is pickled, and unpickling can run code")
        metadata, data = payload["tensor_meta"], (directory / payload["path_name"]).read_bytes()
        dtype = _DTYPES[metadata["dtype"]]
        flat = torch.frombuffer(bytearray(data), dtype=dtype) if data else torch.empty(0).to(dtype)
        sizes, strides = ([item["as_int"] for item in metadata[k]] for k in ("sizes", "strides"))
        tensors[name] = flat.as_strided(sizes, strides, metadata["storage_offset"]["as_int"])
    return tensors


def _list_tensor_names(argument: Json) -> list[str]:
    if "as_tensor" in argument:
        return [argument["as_tensor"]["name"]]
    nested = [
        item["as_tensor"] for item in argument.get("as_optional_tensors", []) if "as_tensor" in item
    ]
    return [item["name"] for item in argument.get("as_tensors", nested)]


def _bind_output(output: Json, value: Any, values: dict[str, Any]) -> None:
    [(kind, content)] = output.items()
    if kind == "as_tensors":
        values.update(zip(_list_tensor_names(output), value, strict=True))
    elif kind != "as_none":
        values[content.get("name") or content["as_name"]] = value
