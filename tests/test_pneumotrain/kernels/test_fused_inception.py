"""The fused Inception-v4 in Triton's interpreter, against timm's own passes in float64."""

import copy

import torch
from model_fixtures import create_short_inception, measure_relative_error

from pneumotrain.kernels.inception import FusedInception


def test_outputs_gradients_and_statistics_equal_timms():
    model = create_short_inception()
    reference, images = copy.deepcopy(model).double(), torch.randn(2, 3, 107, 112)
    features = FusedInception(model, torch.float32)(images)
    expected = reference.forward_features(images.double())
    assert measure_relative_error(features, expected) < 1e-4
    output_gradient = torch.randn_like(features)
    features.backward(output_gradient)
    expected.backward(output_gradient.double())
    for name, parameter in reference.features.named_parameters():
        error = measure_relative_error(model.features.get_parameter(name).grad, parameter.grad)
        assert error < 1e-3, name
    torch.testing.assert_close(
        model.state_dict(), reference.state_dict(), atol=1e-5, rtol=1e-5, check_dtype=False
    )


@torch.no_grad()
def test_inference_equals_timms():
    model = create_short_inception()
    reference, images = copy.deepcopy(model.eval()).double(), torch.randn(1, 3, 75, 75)
    features = FusedInception(model, torch.float32)(images)
    assert measure_relative_error(features, reference.forward_features(images.double())) < 1e-5
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), check_dtype=False)
