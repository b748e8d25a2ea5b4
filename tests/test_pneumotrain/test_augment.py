"""The batched warp, against torchvision."""

import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import InterpolationMode, RandomResizedCrop
from torchvision.transforms import functional as reference

from pneumotrain import augment


def test_the_warp_equals_torchvisions_for_the_same_parameters(rsna_study):
    images = torch.from_numpy(rsna_study.open_store("original").shard(0)[:24]).clamp(min=1)
    parameters = augment.sample_parameters(len(images), 299, np.random.default_rng(0))
    coefficients = augment.compute_coefficients(parameters, 299)
    warped = augment.warp_images(images, coefficients)
    for index, (left, top, width, height) in enumerate(parameters.crops.tolist()):
        image, degrees = images[index, None].float(), parameters.degrees[index]
        image = reference.hflip(image) if parameters.flips[index, 0] else image
        image = reference.vflip(image) if parameters.flips[index, 1] else image
        image = reference.resized_crop(image, top, left, height, width, [299, 299])
        assert ((reference.rotate(image, degrees)[0] == 0) != (warped[index] == 0)).sum() <= 4
        bilinear = reference.rotate(image, degrees, InterpolationMode.BILINEAR)[0]
        assert (bilinear - warped[index]).abs().mean() < 0.6
        unbatched = augment.warp_images(images[index, None], coefficients[index, None])
        assert torch.allclose(unbatched[0], warped[index], atol=0.02)


def test_parameters_are_distributed_as_torchvisions():
    torch.manual_seed(0)
    image = torch.zeros(1, 299, 299)
    expected = np.array(
        [RandomResizedCrop.get_params(image, (0.75, 1), (3 / 4, 4 / 3)) for _ in range(3000)]
    )
    actual = augment.sample_parameters(3000, 299, np.random.default_rng(0))
    for column, expected_column in enumerate((1, 0, 3, 2)):
        assert ks_2samp(actual.crops[:, column], expected[:, expected_column]).pvalue > 0.01
    assert actual.flips.mean(axis=0) == pytest.approx([0.5, 0.5], abs=0.03)
    assert np.percentile(actual.degrees, [0, 25, 100]) == pytest.approx([-45, -22.5, 45], abs=2)


def test_equal_images_get_different_warps():
    images = torch.randint(256, (1, 32, 32), dtype=torch.uint8).expand(4, -1, -1)
    coefficients = augment.sample_coefficients(4, 32, np.random.default_rng(0))
    assert len(augment.warp_images(images, coefficients).unique(dim=0)) == 4


def test_each_colour_channel_is_warped_like_a_grey_image():
    rng = np.random.default_rng(0)
    images = torch.from_numpy(rng.integers(0, 256, (6, 32, 32, 3), np.uint8))
    coefficients = augment.sample_coefficients(6, 32, rng)
    channels = [augment.warp_images(channel, coefficients) for channel in images.unbind(3)]
    torch.testing.assert_close(augment.warp_images(images, coefficients), torch.stack(channels, 3))
