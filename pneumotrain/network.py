"""The forward pass that training and testing share: augmentation, normalization and the model."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timm.models.inception_v4 import InceptionV4
from torch import Tensor, nn

from catalog.run_schema import RecipeRecord
from pneumotrain import augment
from pneumotrain.inception import list_merged_stages
from pneumotrain.models import Normalize, convert_to_channels_last, create_model

MAX_COMPILED_VARIANTS = 64
"""Shapes and modes for each function. Past torch's default of 8, it would run uncompiled."""


class Network:
    """A two-class timm model on a device. On a GPU it runs in mixed precision.

    With `experimental`, a GPU runs a compiled Inception-v4 on fused kernels, and tests in large
    batches.
    """

    def __init__(
        self,
        model: Any,
        normalize: nn.Module,
        device: torch.device,
        compiled: bool = False,
        *,
        experimental: bool = False,
    ) -> None:
        self.device, self.is_gpu = device, device.type == "cuda"
        self.is_experimental = experimental and self.is_gpu
        self.model = model.to(device)
        convert_to_channels_last(model)
        has_bf16 = not self.is_gpu or torch.cuda.is_bf16_supported(including_emulation=False)
        self.autocast_dtype = torch.bfloat16 if has_bf16 else torch.float16
        self._preprocess = partial(_preprocess_images, normalize.to(device))
        # Merging changes the rounding, and a CPU run must equal timm's model bit for bit.
        is_merged = self.is_gpu and isinstance(model, InceptionV4)
        self._stages = list_merged_stages(model) if is_merged else [model.forward_features]
        self.is_compiled = compiled
        self._compiled_functions = [_compile_function(self._preprocess)] if compiled else []
        if compiled and is_merged and self.is_experimental:
            from pneumotrain.kernels.inception import FusedInception  # it requires Triton

            self._compiled_functions.append(FusedInception(model, self.autocast_dtype))
        elif compiled:
            self._compiled_functions += map(_compile_function, self._stages)

    def compute_logits(
        self, images: Tensor, coefficients: Tensor | None = None, *, eager: bool = False
    ) -> Tensor:
        """Return (n, 2) logits in fp32: bf16 has so few values that scores would tie.

        Args:
            images: uint8 images on the device.
            coefficients: The input of `augment.warp_images`, or None for no augmentation.
            eager: Skip compilation and cuDNN's algorithm search, for a shape that is rarely used.
        """
        if self.is_compiled and not eager:
            preprocess, *stages = self._compiled_functions
        else:
            preprocess, stages = self._preprocess, self._stages
        torch.backends.cudnn.benchmark = not eager
        features = preprocess(images, coefficients)
        with torch.autocast(self.device.type, self.autocast_dtype, enabled=self.is_gpu):
            for stage in stages:
                features = stage(features)
        # A model with several branches, such as CrossViT, returns a list.
        is_tensor = isinstance(features, Tensor)
        features = features.float() if is_tensor else [branch.float() for branch in features]
        logits: Tensor = self.model.forward_head(features)
        return logits


def create_network(
    settings: RecipeRecord,
    device: torch.device,
    compiled: bool = False,
    *,
    experimental: bool = False,
) -> Network:
    """Return the run's model, randomly initialized, with its recorded preprocessing."""
    model, normalize = create_model(settings.model, 2), create_normalizer(settings)
    return Network(model, normalize, device, compiled, experimental=experimental)


def create_normalizer(settings: RecipeRecord) -> Normalize:
    assert settings.mean is not None and settings.std is not None
    return Normalize(settings.mean, settings.std, settings.input_size)


def _preprocess_images(normalize: nn.Module, images: Tensor, coefficients: Tensor | None) -> Any:
    return normalize(images if coefficients is None else augment.warp_images(images, coefficients))


def _compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile lazily. The cache is keyed by code and shapes, so every job's model shares it."""
    torch._dynamo.config.recompile_limit = MAX_COMPILED_VARIANTS
    if isinstance(function, partial):
        return partial(torch.compile(function.func, dynamic=False), *function.args)
    return torch.compile(function, dynamic=False)
