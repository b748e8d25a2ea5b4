"""Inception-v4's features from fused layers, on timm's own parameters and buffers.

It merges the 1x1 convolutions and moves the average pools as `pneumotrain.inception` does.
"""

from typing import Any

import torch
from timm.layers.conv_bn_act import ConvNormAct
from timm.models.inception_v4 import (
    InceptionA,
    InceptionB,
    InceptionC,
    InceptionV4,
    Mixed3a,
    Mixed4a,
    Mixed5a,
    ReductionA,
    ReductionB,
)
from torch import Tensor, nn

from pneumotrain.kernels.layers import (
    AveragePool,
    BatchNormRelu,
    Chain,
    Convolution,
    Fork,
    Layer,
    MaxPool,
    PassState,
    Split,
    convert_from_planes,
)


class FusedInception:
    """Equals `model.forward_features` under autocast, up to rounding.

    Gradients flow to the parameters in training mode, and never to the images.
    """

    def __init__(self, model: InceptionV4, dtype: torch.dtype) -> None:
        self._dtype, self._parameters = dtype, list(model.features.parameters())
        self._convolutions: list[Convolution] = []
        first, *others = model.features
        convolution = self._merge_convolutions(first, has_input_gradient=False)
        self._blocks = [Chain(convolution, BatchNormRelu(first.bn)), *map(self._convert, others)]

    def __call__(self, images: Tensor) -> Tensor:
        """Map (n, 3, height, width) normalized images to (n, 1536, height, width) features."""
        features = convert_from_planes(images.to(self._dtype))
        with torch.autocast(images.device.type, enabled=False):
            state = self._create_state()
            if torch.is_grad_enabled():
                features = _Pass.apply(Chain(*self._blocks), state, features, *self._parameters)
            else:
                for block in self._blocks:
                    features = block.forward(state, features)[0]
        return features.permute(0, 3, 1, 2)

    @torch.no_grad()
    def _create_state(self) -> PassState:
        """Convert and concatenate all the weights in a few kernels."""
        weights, sources, destinations = {}, [], []
        for convolution in self._convolutions:
            parts = [module.weight for module in convolution.modules]
            weights[convolution] = weight = torch.empty(
                (sum(convolution.channel_counts), *parts[0].shape[1:]),
                dtype=self._dtype,
                device=parts[0].device,
                memory_format=torch.channels_last,
            )
            sources += parts
            destinations += weight.split(convolution.channel_counts)
        torch._foreach_copy_(destinations, sources)
        return PassState(weights)

    def _merge_convolutions(self, *units: Any, has_input_gradient: bool = True) -> Convolution:
        modules = [unit.conv for unit in units]
        self._convolutions.append(Convolution(*modules, has_input_gradient=has_input_gradient))
        return self._convolutions[-1]

    def _convert(self, module: Any) -> Layer:
        match module:
            case ConvNormAct():
                return Chain(self._merge_convolutions(module), BatchNormRelu(module.bn))
            case nn.MaxPool2d():
                return MaxPool()
            case nn.Sequential():
                return Chain(*map(self._convert, module))
            case Mixed3a():
                return self._fork(module.maxpool, module.conv)
            case Mixed5a():
                return self._fork(module.conv, module.maxpool)
            case ReductionA():
                return self._fork(module.branch0, module.branch1, module.branch2)
            case Mixed4a():
                return self._split(module.branch0, module.branch1)
            case ReductionB():
                return Fork(self._split(module.branch0, module.branch1), MaxPool())
            case InceptionA() | InceptionB():
                return self._split([module.branch0], module.branch1, module.branch2, module.branch3)
            case InceptionC():
                second = module.branch1_0, (module.branch1_1a, module.branch1_1b)
                third = module.branch2_0, module.branch2_1, module.branch2_2
                third_ends = module.branch2_3a, module.branch2_3b
                return self._split([module.branch0], second, (*third, third_ends), module.branch3)
            case tuple():
                return self._fork(*module)
        raise TypeError(f"{type(module).__name__} has no fused implementation.")

    def _fork(self, *modules: Any) -> Fork:
        return Fork(*map(self._convert, modules))

    def _split(self, *sequences: Any) -> Split:
        """Each sequence begins with a 1x1 convolution, or with an average pool and then one."""
        units, branches = [], []
        for modules in map(list, sequences):
            pools: list[Layer] = [AveragePool()] if isinstance(modules[0], nn.AvgPool2d) else []
            unit, *others = modules[len(pools) :]
            units.append(unit)
            branches.append(Chain(*pools, BatchNormRelu(unit.bn), *map(self._convert, others)))
        return Split(self._merge_convolutions(*units), *branches)


class _Pass(torch.autograd.Function):
    """Presents a layer's explicit backward pass to autograd."""

    @staticmethod
    def forward(
        ctx: Any, layer: Layer, state: PassState, inputs: Tensor, *parameters: Tensor
    ) -> Tensor:
        outputs, layer_backward = layer.forward(state, inputs)
        ctx.saved_pass = state, layer_backward, parameters
        return outputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        state, layer_backward, parameters = ctx.saved_pass
        del ctx.saved_pass
        layer_backward(gradient.contiguous(), None)
        widened = {weight: torch.empty_like(weight) for weight in state.convolution_gradients}
        torch._foreach_copy_([*widened.values()], [*state.convolution_gradients.values()])
        gradients = state.gradients | widened
        return None, None, None, *(gradients[parameter] for parameter in parameters)
