"""The Triton kernels in Triton's interpreter, against torch in float64, on channel slices."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from timm.layers import BatchNormAct2d
from torch.nn import functional

from pneumotrain.kernels import batch_norm, pooling

SHAPES = st.tuples(
    st.integers(1, 3), st.integers(3, 12), st.integers(3, 12), st.sampled_from([32, 64, 96])
)


def create_slice(values):
    """Return a copy of `values` between channels of NaN, which a stray read or write would show."""
    return functional.pad(values, (32, 32), value=torch.nan)[..., 32:-32]


def run_reference(function, inputs):
    """Return the output, a random gradient for it, and the input's gradient."""
    inputs = inputs.double().requires_grad_()
    outputs = function(inputs.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
    gradient = torch.randn(outputs.shape)
    outputs.backward(gradient.double())
    return outputs.detach(), create_slice(gradient), inputs.grad


def assert_slice_equals(actual, expected, tolerance=1e-5):
    torch.testing.assert_close(actual.double(), expected, atol=tolerance, rtol=tolerance)
    assert actual._base[..., :32].isnan().all() and actual._base[..., -32:].isnan().all()


def check_batch_norm(values, tolerance):
    layer = BatchNormAct2d(values.shape[3], eps=1e-3)
    torch.nn.init.normal_(layer.weight), torch.nn.init.normal_(layer.bias)
    reference = copy.deepcopy(layer).double()
    expected, gradient, expected_gradient = run_reference(reference, values)
    inputs, outputs, input_gradient = (create_slice(values) for _ in range(3))
    statistics = batch_norm.normalize(layer, inputs, outputs)
    gradients = batch_norm.backpropagate(layer, inputs, statistics, gradient, input_gradient)
    assert_slice_equals(outputs, expected, tolerance)
    assert_slice_equals(input_gradient, expected_gradient, tolerance)
    torch.testing.assert_close(
        [*gradients, layer.state_dict()],
        [reference.weight.grad, reference.bias.grad, reference.state_dict()],
        atol=10 * tolerance,
        rtol=tolerance,
        check_dtype=False,
    )


@settings(max_examples=10)
@given(SHAPES)
def test_batch_norm_equals_torchs(shape):
    torch.manual_seed(0)
    check_batch_norm(3 * torch.randn(shape) + 1, 1e-4)


def test_batch_norm_adds_up_many_partitions(monkeypatch):
    monkeypatch.setattr(batch_norm, "TILE_SIZE", 32)
    monkeypatch.setattr(batch_norm, "MAX_PROGRAM_COUNT", 70)
    monkeypatch.setattr(batch_norm, "MIN_TILES_PER_PROGRAM", 1)
    torch.manual_seed(0)
    check_batch_norm(torch.randn(1, 9, 9, 32), 1e-4)


@pytest.mark.parametrize("std", [0, 0.1])
def test_a_large_mean_does_not_cancel_the_variance(std):
    """A blank image gives constant activations."""
    torch.manual_seed(0)
    check_batch_norm(300.7 + std * torch.randn(2, 9, 9, 32), 1e-3)


def test_batch_norm_propagates_nan():
    layer, inputs = BatchNormAct2d(32), torch.ones(1, 3, 3, 32)
    inputs[0, 1, 1, 5] = torch.nan
    outputs = torch.empty_like(inputs)
    batch_norm.normalize(layer, inputs, outputs)
    assert outputs[..., 5].isnan().all() and outputs.isnan().sum() == 9
    assert layer.running_var[5].isnan()


@settings(max_examples=10)
@given(SHAPES)
def test_max_pooling_equals_torchs_with_ties(shape):
    torch.manual_seed(0)
    values, addend = torch.randint(-2, 2, shape).float(), torch.randn(shape)
    expected, gradient, expected_gradient = run_reference(torch.nn.MaxPool2d(3, 2), values)
    outputs, input_gradient = create_slice(torch.randn(expected.shape)), create_slice(addend)
    positions = pooling.pool_maximum(create_slice(values), outputs)
    pooling.add_maximum_gradient(positions, gradient, input_gradient)
    assert_slice_equals(outputs, expected)
    assert_slice_equals(input_gradient, expected_gradient + addend)


@settings(max_examples=10)
@given(SHAPES)
def test_average_pooling_equals_torchs(shape):
    torch.manual_seed(0)
    values, layer = torch.randn(shape), torch.nn.AvgPool2d(3, 1, 1, count_include_pad=False)
    expected, gradient, expected_gradient = run_reference(layer, values)
    outputs, input_gradient = create_slice(values), create_slice(values)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pooling, "MAX_GRID_HEIGHT", 2)
        pooling.pool_average(create_slice(values), outputs)
    pooling.pool_average(gradient, input_gradient, transposed=True)
    assert_slice_equals(outputs, expected)
    assert_slice_equals(input_gradient, expected_gradient)
