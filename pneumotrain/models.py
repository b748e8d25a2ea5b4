"""timm models, and the conversion of stored pixels to their input."""

from collections.abc import Sequence
from typing import Any

import timm
import torch
from timm.layers.norm_act import BatchNormAct2d
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from catalog.errors import PneumoError

type InputSize = int | tuple[int, int]
"""A side length, or (height, width), in pixels."""

MAX_PROBE_INPUT_SIZES = {"mobilenetv3_large_100.ra_in1k": 160}
"""Sizes at which a model's features were measured to keep their AUC."""
LUMA_WEIGHTS = (0.299, 0.587, 0.114)
"""ITU-R BT.601, as in Pillow's and torchvision's conversion to grey."""

# By timm module class: each convolution whose only consumer is a batch normalisation layer.
_FOLDABLE_LAYERS = {
    "MobileNetV3": {"conv_stem": "bn1"},
    "DepthwiseSeparableConv": {"conv_dw": "bn1", "conv_pw": "bn2"},
    "InvertedResidual": {"conv_pw": "bn1", "conv_dw": "bn2", "conv_pwl": "bn3"},
}


class PooledEncoder(nn.Module):
    """A timm encoder that outputs tokens, with the pooling and the head that timm's others have."""

    def __init__(self, encoder: Any, class_count: int) -> None:
        super().__init__()
        self.encoder, self.pretrained_cfg = (
            encoder,
            {**encoder.pretrained_cfg, "classifier": "head"},
        )
        self.head = (
            nn.Linear(encoder.head_hidden_size, class_count) if class_count else nn.Identity()
        )

    def forward_features(self, images: Tensor) -> Any:
        return self.encoder(images)

    def forward_head(self, tokens: Tensor) -> Any:
        return self.head(tokens.mean(dim=1))

    def forward(self, images: Tensor) -> Any:
        return self.forward_head(self.forward_features(images))


def add_missing_head(model: Any, class_count: int) -> Any:
    """Return a timm model as it is, or in a `PooledEncoder` if it cannot have a classifier."""
    return model if hasattr(model, "get_classifier") else PooledEncoder(model, class_count)


def create_model(name: str, class_count: int, **options: Any) -> Any:
    """Return an untrained timm model. With `class_count` 0, it outputs its pooled features."""
    try:
        return add_missing_head(
            timm.create_model(name, num_classes=class_count, **options), class_count
        )
    except (RuntimeError, ValueError, OSError) as error:
        raise PneumoError(
            f"timm has no model {name!r} ({str(error).partition('.')[0]}). "
            "See `timm.list_pretrained()`."
        ) from error


def get_normalization(model: Any) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """Return the mean and the standard deviation that a timm model was pretrained with."""
    return tuple(model.pretrained_cfg["mean"]), tuple(model.pretrained_cfg["std"])


def get_native_size(model: Any) -> InputSize:
    """Return the input size that a timm model was pretrained at."""
    _, height, width = model.pretrained_cfg["input_size"]
    return int(height) if height == width else (int(height), int(width))


def resolve_input_size(name: str, stored_size: int, recipe_name: str) -> InputSize | None:
    """Return the size that a model's input is resized to, or None to keep `stored_size`.

    Args:
        name: A timm model name.
        stored_size: The side of the study's images, in pixels.
        recipe_name: `probe` or `paper`.
    """
    if recipe_name == "probe" and (max_size := MAX_PROBE_INPUT_SIZES.get(name)):
        return max_size if stored_size > max_size else None
    with torch.random.fork_rng(devices=[]):
        model = create_model(name, 2).eval()
    native_size = get_native_size(model)
    if native_size == stored_size:
        return None
    if model.pretrained_cfg.get("fixed_input_size") or not _accepts_size(model, stored_size):
        return native_size
    return None


@torch.no_grad()
def _accepts_size(model: nn.Module, size: int) -> bool:
    """Many models need a minimum size, or a multiple of their stride, and do not declare it."""
    try:
        model(torch.zeros(1, 3, size, size))
    except (RuntimeError, AssertionError, ValueError):
        return False
    return True


def convert_to_channels_last(model: nn.Module) -> None:
    """Convert the 4-D tensors. `Module.to` would also try 5-D ones, as in LambdaNet, and fail."""
    for tensor in (*model.parameters(), *model.buffers()):
        if tensor.ndim == 4:
            tensor.data = tensor.data.to(memory_format=torch.channels_last)


def fold_batch_norms(model: nn.Module) -> None:
    """Merge batch normalisation into the convolutions of MobileNet blocks, in evaluation mode."""
    for module in list(model.modules()):
        if not type(module).__module__.endswith((".mobilenetv3", "._efficientnet_blocks")):
            continue
        for conv_name, norm_name in _FOLDABLE_LAYERS.get(type(module).__name__, {}).items():
            conv, norm = getattr(module, conv_name), getattr(module, norm_name)
            if isinstance(conv, nn.Conv2d) and isinstance(norm, BatchNormAct2d):
                setattr(module, conv_name, fuse_conv_bn_eval(conv, norm))
                setattr(module, norm_name, norm.act)


class Normalize(nn.Module):
    """Converts stored pixels to a model's input: (pixel / 255 - mean) / std, channels-last.

    The input is (n, size, size) grey or (n, size, size, 3) colour, from 0 to 255. The output is
    (n, channels, height, width). Grey is repeated to three channels; colour becomes luma for one.

    Args:
        mean: One value for each of the model's channels, 1 or 3.
        std: Likewise.
        size: The model's input size, for an antialiased bilinear resize. None keeps the size.
    """

    gain: Tensor
    offset: Tensor
    luma_weights: Tensor

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], size: InputSize | None = None
    ) -> None:
        super().__init__()
        self.size = (size, size) if isinstance(size, int) else size
        self.register_buffer("gain", 1 / (255 * torch.tensor(std)))
        self.register_buffer("offset", -torch.tensor(mean) / torch.tensor(std))
        self.register_buffer("luma_weights", torch.tensor(LUMA_WEIGHTS))

    def forward(self, images: Tensor) -> Tensor:
        if images.ndim == 3:
            images = images[..., None]
        elif len(self.gain) == 1:
            images = (images * self.luma_weights).sum(dim=3, keepdim=True)
        if self.size is not None and images.shape[1:3] != self.size:
            planes = images.permute(0, 3, 1, 2).float().contiguous()
            resized = functional.interpolate(planes, self.size, mode="bilinear", antialias=True)
            # On planes, the arithmetic vectorises along a row instead of along three channels.
            inputs = torch.addcmul(self.offset[:, None, None], resized, self.gain[:, None, None])
            return inputs.contiguous(memory_format=torch.channels_last)
        return torch.addcmul(self.offset, images, self.gain).permute(0, 3, 1, 2)
