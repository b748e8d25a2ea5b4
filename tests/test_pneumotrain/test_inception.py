"""The merged Inception-v4, against timm's own forward pass."""

import copy

import torch
from model_fixtures import create_short_inception

from pneumotrain.inception import list_merged_stages


def test_outputs_gradients_and_statistics_equal_timms_in_float64():
    model = create_short_inception()
    reference = copy.deepcopy(model.double())
    images = torch.randn(2, 3, 139, 139, dtype=torch.float64)

    features = images
    for stage in list_merged_stages(model):
        features = stage(features)
    expected = reference.forward_features(images)
    torch.testing.assert_close(features, expected, atol=1e-9, rtol=0)
    output_gradient = torch.randn_like(expected)
    gradients = torch.autograd.grad(features, [*model.features.parameters()], output_gradient)
    expected = torch.autograd.grad(expected, [*reference.features.parameters()], output_gradient)
    torch.testing.assert_close(gradients, expected, atol=1e-7, rtol=1e-7)
    torch.testing.assert_close(model.state_dict(), reference.state_dict(), atol=1e-9, rtol=0)
