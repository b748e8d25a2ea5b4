"""Layers with explicit backward passes, which write into channel slices of shared tensors.

Autograd would copy at every concatenation and split, and add each branch's gradient in a separate
pass. Tensors are (n, height, width, channels).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from pneumotrain.kernels import batch_norm, pooling

type Backward = Callable[[Tensor, Tensor | None], Tensor]
"""Maps the output's gradient and an optional destination to the input's gradient.

A layer that begins a branch of a `Fork` adds to the destination. One that begins a branch of a
`Split` overwrites it.
"""


@dataclass
class PassState:
    """The tensors of one forward and backward pass, besides the activations."""

    weights: dict["Convolution", Tensor]
    """In the activations' dtype."""
    convolution_gradients: dict[Tensor, Tensor] = field(default_factory=dict)
    """By parameter, in the activations' dtype."""
    gradients: dict[Tensor, Tensor] = field(default_factory=dict)
    """By parameter, in fp32."""


class Layer(Protocol):
    def infer_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        """Return the shape of the output."""

    def forward(
        self, state: PassState, inputs: Tensor, outputs: Tensor | None = None
    ) -> tuple[Tensor, Backward]:
        """Return the output and the backward pass. A branch's last layer is given `outputs`."""


class Convolution:
    """Bias-free convolutions of one input and one geometry, run as one. It cannot end a branch."""

    def __init__(self, *modules: Any, has_input_gradient: bool = True) -> None:
        self.modules, self._has_input_gradient = modules, has_input_gradient
        self.channel_counts = [module.out_channels for module in modules]
        self._stride, self._padding = modules[0].stride, modules[0].padding

    def infer_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        geometry = input_shape[1:3], self.modules[0].kernel_size, self._stride, self._padding
        size = [(n + 2 * pad - k) // step + 1 for n, k, step, pad in zip(*geometry, strict=True)]
        return input_shape[0], *size, sum(self.channel_counts)

    def forward(
        self, state: PassState, inputs: Tensor, outputs: Tensor | None = None
    ) -> tuple[Tensor, Backward]:
        planes, weight = inputs.permute(0, 3, 1, 2), state.weights[self]

        def backward(gradient: Tensor, destination: Tensor | None) -> Tensor:
            geometry = self._stride, self._padding, (1, 1), False, (0, 0), 1
            is_required = self._has_input_gradient, True, False
            input_gradient, weight_gradient, _ = torch.ops.aten.convolution_backward(
                gradient.permute(0, 3, 1, 2), planes, weight, None, *geometry, is_required
            )
            parts = weight_gradient.split(self.channel_counts)
            for module, part in zip(self.modules, parts, strict=True):
                state.convolution_gradients[module.weight] = part
            if not self._has_input_gradient:
                return gradient.new_empty(0)
            result = convert_from_planes(input_gradient)
            return result if destination is None else destination.add_(result)

        result = functional.conv2d(planes, weight, None, self._stride, self._padding)
        return convert_from_planes(result), backward


@dataclass(frozen=True)
class BatchNormRelu:
    module: Any

    def infer_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        return input_shape

    def forward(
        self, state: PassState, inputs: Tensor, outputs: Tensor | None = None
    ) -> tuple[Tensor, Backward]:
        module, outputs = self.module, _ensure_allocated(outputs, inputs)
        statistics = batch_norm.normalize(module, inputs, outputs)

        def backward(gradient: Tensor, destination: Tensor | None) -> Tensor:
            assert statistics is not None, "the backward pass requires training mode"
            result = _ensure_allocated(destination, inputs)
            state.gradients[module.weight], state.gradients[module.bias] = batch_norm.backpropagate(
                module, inputs, statistics, gradient, result
            )
            return result

        return outputs, backward


class AveragePool:
    def infer_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        return input_shape

    def forward(
        self, state: PassState, inputs: Tensor, outputs: Tensor | None = None
    ) -> tuple[Tensor, Backward]:
        def backward(gradient: Tensor, destination: Tensor | None) -> Tensor:
            result = _ensure_allocated(destination, gradient)
            pooling.pool_average(gradient, result, transposed=True)
            return result

        outputs = _ensure_allocated(outputs, inputs)
        pooling.pool_average(inputs, outputs)
        return outputs, backward


class MaxPool:
    """A whole branch of a `Fork` that has other branches."""

    def infer_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        count, height, width, channel_count = input_shape
        return count, (height - 1) // 2, (width - 1) // 2, channel_count

    def forward(
        self, state: PassState, inputs: Tensor, outputs: Tensor | None = None
    ) -> tuple[Tensor, Backward]:
        assert outputs is not None
        positions = pooling.pool_maximum(inputs, outputs)

        def backward(gradient: Tensor, destination: Tensor | None) -> Tensor:
            assert destination is not None
            pooling.add_maximum_gradient(positions, gradient, destination)
            return destination

        return outputs, backward


class Chain:
    """Layers in sequence."""

    def __init__(self, *layers: Layer) -> None:
        self.layers = layers

    def infer_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        for layer in self.layers:
            input_shape = layer.infer_shape(input_shape)
        return input_shape

    def forward(
        self, state: PassState, inputs: Tensor, outputs: Tensor | None = None
    ) -> tuple[Tensor, Backward]:
        backwards = []
        for layer in self.layers:
            destination = outputs if layer is self.layers[-1] else None
            inputs, layer_backward = layer.forward(state, inputs, destination)
            backwards.append(layer_backward)

        def backward(gradient: Tensor, destination: Tensor | None) -> Tensor:
            while len(backwards) > 1:  # popping frees the layer's activations
                gradient = backwards.pop()(gradient, None)
            return backwards.pop()(gradient, destination)

        return inputs, backward


class Fork:
    """Branches that each read the whole input. Their outputs are concatenated."""

    def __init__(self, *branches: Layer) -> None:
        self.branches = branches

    def infer_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        return _concatenate_shapes([branch.infer_shape(input_shape) for branch in self.branches])

    def forward(
        self, state: PassState, inputs: Tensor, outputs: Tensor | None = None
    ) -> tuple[Tensor, Backward]:
        branch_inputs = [inputs] * len(self.branches)
        outputs, widths, backwards = _run_branches(state, self.branches, branch_inputs, outputs)

        def backward(gradient: Tensor, destination: Tensor | None) -> Tensor:
            parts = zip(self.branches, backwards, gradient.split(widths, 3), strict=True)
            # A convolution allocates the sum, and a pool adds to it in the same pass.
            for _, branch_backward, part in sorted(parts, key=lambda p: isinstance(p[0], MaxPool)):
                destination = branch_backward(part, destination)
            assert destination is not None
            return destination

        return outputs, backward


class Split:
    """One merged convolution, and a branch for each part. Their outputs are concatenated."""

    def __init__(self, convolution: Convolution, *branches: Layer) -> None:
        self.convolution, self.branches = convolution, branches

    def infer_shape(self, input_shape: Sequence[int]) -> Sequence[int]:
        size = self.convolution.infer_shape(input_shape)[:3]
        parts = zip(self.branches, self.convolution.channel_counts, strict=True)
        return _concatenate_shapes([branch.infer_shape((*size, count)) for branch, count in parts])

    def forward(
        self, state: PassState, inputs: Tensor, outputs: Tensor | None = None
    ) -> tuple[Tensor, Backward]:
        merged, convolution_backward = self.convolution.forward(state, inputs)
        branch_inputs = merged.split(self.convolution.channel_counts, 3)
        outputs, widths, backwards = _run_branches(state, self.branches, branch_inputs, outputs)

        def backward(gradient: Tensor, destination: Tensor | None) -> Tensor:
            merged_gradient = torch.empty_like(merged)
            slices = merged_gradient.split(self.convolution.channel_counts, 3)
            for branch_backward, *arguments in zip(
                backwards, gradient.split(widths, 3), slices, strict=True
            ):
                branch_backward(*arguments)
            return convolution_backward(merged_gradient, destination)

        return outputs, backward


def convert_from_planes(planes: Tensor) -> Tensor:
    """Return (n, height, width, channels). A channels-last tensor is not copied."""
    return planes.permute(0, 2, 3, 1).contiguous()


def _run_branches(
    state: PassState, branches: Sequence[Layer], inputs: Sequence[Tensor], outputs: Tensor | None
) -> tuple[Tensor, list[int], list[Backward]]:
    """Return the concatenated outputs, and each branch's channel count and backward pass."""
    shapes = [branch.infer_shape(part.shape) for branch, part in zip(branches, inputs, strict=True)]
    if outputs is None:
        outputs = inputs[0].new_empty(_concatenate_shapes(shapes))
    widths = [shape[3] for shape in shapes]
    arguments = zip(branches, inputs, outputs.split(widths, 3), strict=True)
    return outputs, widths, [branch.forward(state, *tensors)[1] for branch, *tensors in arguments]


def _concatenate_shapes(shapes: list[Sequence[int]]) -> Sequence[int]:
    return *shapes[0][:3], sum(shape[3] for shape in shapes)


def _ensure_allocated(tensor: Tensor | None, like: Tensor) -> Tensor:
    return like.new_empty(like.shape) if tensor is None else tensor
