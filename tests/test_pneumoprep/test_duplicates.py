"""The near-duplicate finder."""

import io

import numpy as np
import pandas as pd
import pytest
from fixtures import load_images_with_zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from pneumoprep.duplicates import compute_signatures, find_duplicate_groups


def find_groups(*batches):
    """Return groups numbered in order of appearance."""
    signatures = np.vstack([compute_signatures(np.asarray(batch)) for batch in batches])
    return pd.factorize(find_duplicate_groups(signatures))[0].tolist()


def add_noise(images, sigma):
    return np.rint(np.random.default_rng(1).normal(images, sigma)).clip(0, 255).astype(np.uint8)


def encode_jpeg(image, quality):
    Image.fromarray(image).save(buffer := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(buffer))


@given(
    sources=st.lists(st.integers(0, 9), min_size=1, max_size=30),
    shape=st.sampled_from([(16, 16), (24, 24), (65, 65), (32, 32, 3)]),
)
@settings(max_examples=25)
def test_exactly_the_copies_are_joined(sources, shape):
    images = np.random.default_rng(0).integers(256, size=(10, *shape), dtype=np.uint8)
    assert find_groups(images[sources]) == pd.factorize(np.array(sources))[0].tolist()


def test_constant_images_are_nobodys_duplicates():
    images = [np.full((299, 299), level, np.uint8) for level in (0, 0, 128, 128, 255, 255)]
    assert find_groups(images) == list(range(6))


@pytest.mark.parametrize("side", [64, 299])
def test_a_shared_marker_on_independent_noise_joins_nothing(side):
    images = add_noise(np.full((100, side, side), 100), 2)
    images[:, : side // 8, : side // 8] = 255
    assert find_groups(images) == list(range(100))


def test_phantoms_are_not_joined(phantom_study):
    images = list(load_images_with_zarr(phantom_study, "original").values())
    assert find_groups(images) == list(range(150))


def test_thousands_of_noisy_copies_form_one_group():
    images = np.random.default_rng(0).integers(256, size=(50, 24, 24), dtype=np.uint8)
    copies = add_noise(images[[7] * 3000], 5)
    assert find_groups(images, copies) == [*range(50), *[7] * 3000]


def test_radiographs_are_joined_with_their_copies_and_with_nothing_else(rsna_study):
    images = np.stack(list(load_images_with_zarr(rsna_study, "original").values()))
    copies = (
        [encode_jpeg(image, 30) for image in images[:50]],
        add_noise(images[50:100], 10),
        images[100:150] // 2 + 20,
    )
    assert find_groups(images, *copies) == [*range(770), *range(150)]


@pytest.mark.parametrize("directory", ["kermany/images", "rsna-299/images"])
def test_radiographs_that_look_alike_are_not_joined(shared, directory):
    paths = sorted((shared / directory).rglob("*.*"))
    images = [
        Image.open(path).convert("L").resize((128, 128), Image.Resampling.BOX) for path in paths
    ]
    assert len(paths) > 1000 and find_groups(images) == list(range(len(paths)))
