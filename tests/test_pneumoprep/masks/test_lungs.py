"""The lung segmenter, the geometry that is measured on its maps, and the chest rectangle."""

import importlib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures import load_images_with_zarr
from PIL import Image

from catalog.lung_geometry import LUNG_COLUMNS, get_chest_flags, get_lung_rectangles
from pneumoprep.masks.lungs import (
    compute_chest_rectangles,
    measure_lung_maps,
    measure_lungs,
    segment_lungs,
)
from pneumoprep.masks.segmenter import run_network

ROOT = Path(__file__).parents[3]


def load_images(paths, mode="L", side=128):
    return np.stack([Image.open(path).convert(mode).resize((side, side)) for path in paths])


@pytest.fixture(scope="module")
def phantoms(phantom_study):
    return np.stack(list(load_images_with_zarr(phantom_study, "original").values()))


def test_numpy_inference_equals_the_torch_network(monkeypatch):
    import torch

    monkeypatch.syspath_prepend(ROOT / "tools")
    training = importlib.import_module("train_segmenter")
    torch.manual_seed(0)
    network, images = training.Network(), torch.randint(256, (3, 1, 64, 64), dtype=torch.uint8)
    with torch.no_grad():
        for _ in range(30):  # moves the batch normalisation statistics from their defaults
            network(images / 255)
        expected_logits, expected_chest_logits = network.eval()(images / 255)
    maps, chest_logits = run_network(images[:, 0].numpy(), training.export_weights(network))
    assert np.abs(maps - expected_logits.sigmoid().numpy()).max() < 1e-4 < maps.std() / 100
    assert chest_logits == pytest.approx(expected_chest_logits.numpy(), abs=1e-4)


def test_the_geometry_of_known_shapes():
    maps = np.zeros((1, 2, 64, 64), np.float32)
    maps[0, 0, 8:40, 8:24] = 1
    maps[0, 1, 16:32, 36:44] = maps[0, 1, 32:48, 36:60] = 1
    lungs = measure_lung_maps(maps, np.array([10.0]))
    row = pd.Series(lungs[0], LUNG_COLUMNS)
    expected_rectangles = np.array([[8, 8, 24, 40], [36, 16, 60, 48]])
    assert 64 * get_lung_rectangles(lungs)[0] == pytest.approx(expected_rectangles, abs=0.4)
    assert 64 * row["left_band0_x1"] == pytest.approx(44, abs=0.2)
    assert 64 * row["left_band3_x1"] == pytest.approx(60, abs=0.2)
    assert row["right_area"] == pytest.approx(1 / 8, abs=1e-4) and row["is_chest"] == 1
    assert not get_chest_flags(measure_lung_maps(maps * [[[1]], [[0]]], np.array([10.0])))[0]
    assert not get_chest_flags(measure_lung_maps(maps[:, ::-1], np.array([10.0])))[0]


def test_phantoms_are_chests_with_lungs_where_they_were_drawn(phantoms):
    lungs = measure_lungs(phantoms)
    rectangles = get_lung_rectangles(lungs)
    centres = (rectangles[..., :2] + rectangles[..., 2:]) / 2
    assert get_chest_flags(lungs).all()
    errors = np.abs(centres - [[0.315, 0.5], [0.685, 0.5]])  # drawn with an SD of 0.012
    assert errors.mean() < 0.02 and errors.max() < 0.1


def test_results_depend_on_neither_the_batch_nor_the_channel_count(phantoms):
    images = phantoms[:11]
    expected = measure_lungs(images)
    assert np.array_equal(np.vstack([measure_lungs(image[None]) for image in images]), expected)
    assert np.array_equal(measure_lungs(np.stack([images] * 3, axis=-1)), expected)


@pytest.mark.parametrize("side", [16, 299])
def test_noise_and_constant_images_are_no_chests_and_are_hidden_whole(side):
    noise = np.random.default_rng(0).integers(256, size=(20, side, side), dtype=np.uint8)
    constant = np.array([0, 128, 255], np.uint8)[:, None, None] + np.zeros_like(noise[0])
    lungs = measure_lungs(np.vstack([noise, constant]))
    assert np.isfinite(lungs).all() and not get_chest_flags(lungs).any()
    assert (compute_chest_rectangles(lungs) == [0, 0, 1, 1]).all()


def test_held_out_children_are_segmented_and_other_images_are_refused(shared):
    paths = sorted(shared.glob("kermany/images/test/*/*"))
    images = load_images(paths)
    masks = load_images([shared / "kermany/lung-masks" / f"{p.stem}.png" for p in paths], side=64)
    masks, predicted = masks > masks.max() / 2, segment_lungs(images) > 0.5
    assert 2 * (masks & predicted).sum() / (masks.sum() + predicted.sum()) > 0.94
    assert get_chest_flags(measure_lungs(images)).all()
    dermoscopy = load_images(sorted(shared.glob("ham10000/images/*"))[:200], "RGB")
    for others in (dermoscopy, images[:, ::-1], images.transpose(0, 2, 1), 255 - images):
        assert get_chest_flags(measure_lungs(others)).mean() < 0.02


def test_the_chest_rectangle_hides_the_reference_lungs(rsna_study, shared):
    paths = sorted(shared.glob("lungs/test/masks/*.png"))
    images = load_images_with_zarr(rsna_study, "original")
    chests = compute_chest_rectangles(measure_lungs(np.stack([images[p.stem] for p in paths])))
    is_hidden = [
        mask[y0:y1, x0:x1].sum() >= 0.99 * mask.sum()
        for mask, (x0, y0, x1, y1) in zip(
            load_images(paths, side=256) > 127, np.rint(256 * chests).astype(int), strict=True
        )
    ]
    # The painted mask is up to one stored pixel larger on each side.
    areas = (chests[:, 2:] - chests[:, :2] + 2 / 299).clip(max=1).prod(axis=1)
    assert len(paths) == 279 and np.mean(is_hidden) >= 0.97 and areas.mean() <= 0.68
