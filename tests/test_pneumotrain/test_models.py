"""timm models and their input."""

import copy

import numpy as np
import pytest
import timm
import torch
from fixtures import TINY_MODEL
from PIL import Image

from pneumotrain.frozen import FrozenNetwork, choose_cpu_batch_size
from pneumotrain.models import Normalize, fold_batch_norms, resolve_input_size

DEFAULT_PROBE_MODEL = "mobilenetv3_large_100.ra_in1k"


@pytest.mark.parametrize(
    ("name", "stored_size", "recipe_name", "expected"),
    [
        (DEFAULT_PROBE_MODEL, 299, "probe", 160),
        (DEFAULT_PROBE_MODEL, 128, "probe", None),
        (DEFAULT_PROBE_MODEL, 299, "paper", None),
        (TINY_MODEL, 299, "probe", None),
        ("test_vit.r160_in1k", 299, "paper", 160),
        ("test_convnext.r160_in1k", 16, "probe", 160),  # smaller than its stride
    ],
)
def test_the_input_size(name, stored_size, recipe_name, expected):
    assert resolve_input_size(name, stored_size, recipe_name) == expected


@pytest.mark.parametrize("is_color", [False, True])
@pytest.mark.parametrize("channel_count", [1, 3])
@pytest.mark.parametrize("size", [(50, 50), (20, 31), (64, 64)])
def test_preprocessing_equals_pillow(is_color, channel_count, size):
    pixels = np.random.default_rng(0).integers(256, size=(50, 50, 3)[: 2 + is_color], dtype="uint8")
    image = Image.fromarray(pixels).convert("RGB" if channel_count == 3 else "L")
    planes = [plane.convert("F").resize(size[::-1], Image.BILINEAR) for plane in image.split()]
    mean, std = np.array([[0.1, 0.2, 0.3], [0.5, 0.6, 0.7]])[:, :channel_count]
    expected = (np.stack(planes) / 255 - mean[:, None, None]) / std[:, None, None]
    actual = Normalize(mean.tolist(), std.tolist(), size)(torch.from_numpy(pixels)[None])
    assert actual[0].numpy() == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("name", [DEFAULT_PROBE_MODEL, "tf_efficientnet_lite0"])
def test_folding_batch_norms_keeps_the_output(name):
    torch.manual_seed(0)
    model, images = timm.create_model(name, num_classes=0, bn_momentum=1), torch.randn(4, 3, 64, 64)
    with torch.no_grad():
        model(images)  # sets the running statistics
        folded = copy.deepcopy(model.eval())
        fold_batch_norms(folded)
        torch.testing.assert_close(folded(images), model(images), atol=1e-3, rtol=1e-3)
    assert sum(isinstance(layer, torch.nn.BatchNorm2d) for layer in folded.modules()) <= 2


@pytest.mark.parametrize(
    ("input_size", "expected"), [(32, 16), (160, 8), ((80, 320), 8), (299, 2), (1024, 1)]
)
def test_the_cpu_batch_size_follows_the_pixel_count(input_size, expected):
    assert choose_cpu_batch_size(input_size) == expected


def test_outputs_depend_on_neither_the_threads_nor_the_batch():
    torch.manual_seed(0)
    model = timm.create_model(TINY_MODEL, num_classes=0, zero_init_last=False).eval()
    network = torch.nn.Sequential(Normalize([0.5] * 3, [0.2] * 3), model)
    frozen = FrozenNetwork(network, torch.device("cpu"), 16, is_thread_safe=True)
    images = np.random.default_rng(0).integers(256, size=(35, 32, 32), dtype="uint8")
    images[34] = images[5]
    expected, thread_count = frozen(images), torch.get_num_threads()
    try:
        torch.set_num_threads(3)
        assert np.array_equal(frozen(images), expected) and torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(thread_count)
    assert np.array_equal(expected[34], expected[5])
    assert not np.array_equal(expected[33], expected[5])
