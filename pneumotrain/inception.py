"""Inception-v4's forward pass with fewer kernels, on timm's own modules and parameters.

In each block, the 1x1 convolutions that read the block's input run as one convolution. The average
pool follows its 1x1 convolution, with which it commutes, so it reads a fraction of the channels.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from timm.models.inception_v4 import (
    InceptionA,
    InceptionB,
    InceptionC,
    InceptionV4,
    Mixed4a,
    ReductionB,
)
from torch import Tensor, nn
from torch.nn import functional

type Stage = Callable[[Tensor], Tensor]


def list_merged_stages(model: InceptionV4) -> list[Stage]:
    """Return functions that, applied in order, equal `model.forward_features`.

    Blocks of one type share their code, so `torch.compile` compiles each type only once.
    """
    return [partial(_FORWARDS.get(type(block), _call_block), block) for block in model.features]


def _call_block(block: nn.Module, inputs: Tensor) -> Tensor:
    outputs: Tensor = block(inputs)
    return outputs


def _convolve_together(inputs: Tensor, *layers: Any) -> tuple[Tensor, ...]:
    """Return the output of each layer's bias-free 1x1 convolution, before its BatchNorm."""
    outputs = functional.conv2d(inputs, torch.cat([layer.conv.weight for layer in layers]))
    return torch.split(outputs, [layer.conv.out_channels for layer in layers], dim=1)


def _finish_branch(branch: Any, convolved: Tensor) -> Tensor:
    """Apply what follows the first convolution of a sequential branch."""
    first_layer, *other_layers = branch
    outputs: Tensor = first_layer.bn(convolved)
    for layer in other_layers:
        outputs = layer(outputs)
    return outputs


def _finish_pooled_branch(branch: Any, convolved: Tensor) -> Tensor:
    pool, layer = branch
    outputs: Tensor = layer.bn(pool(convolved))
    return outputs


def _forward_two_branches(block: Any, inputs: Tensor) -> Tensor:
    first, second = _convolve_together(inputs, block.branch0[0], block.branch1[0])
    outputs = [_finish_branch(block.branch0, first), _finish_branch(block.branch1, second)]
    if isinstance(block, ReductionB):
        outputs.append(block.branch2(inputs))
    return torch.cat(outputs, dim=1)


def _forward_four_branches(block: Any, inputs: Tensor) -> Tensor:
    layers = block.branch0, block.branch1[0], block.branch2[0], block.branch3[1]
    first, second, third, fourth = _convolve_together(inputs, *layers)
    outputs = [
        block.branch0.bn(first),
        _finish_branch(block.branch1, second),
        _finish_branch(block.branch2, third),
        _finish_pooled_branch(block.branch3, fourth),
    ]
    return torch.cat(outputs, dim=1)


def _forward_forked_branches(block: Any, inputs: Tensor) -> Tensor:
    layers = block.branch0, block.branch1_0, block.branch2_0, block.branch3[1]
    first, second, third, fourth = _convolve_together(inputs, *layers)
    second = block.branch1_0.bn(second)
    third = block.branch2_2(block.branch2_1(block.branch2_0.bn(third)))
    outputs = [
        block.branch0.bn(first),
        block.branch1_1a(second),
        block.branch1_1b(second),
        block.branch2_3a(third),
        block.branch2_3b(third),
        _finish_pooled_branch(block.branch3, fourth),
    ]
    return torch.cat(outputs, dim=1)


_FORWARDS: dict[type, Callable[[Any, Tensor], Tensor]] = {
    Mixed4a: _forward_two_branches,
    ReductionB: _forward_two_branches,
    InceptionA: _forward_four_branches,
    InceptionB: _forward_four_branches,
    InceptionC: _forward_forked_branches,
}
