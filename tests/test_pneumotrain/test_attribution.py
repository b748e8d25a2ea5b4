"""`locate`: planted markers are found, and random labels mark nothing."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from fixtures import TINY_MODEL, create_dicom, run_command, save_dicom, write_labels
from hypothesis import given
from hypothesis import strategies as st

import pneumotrain
from catalog import PneumoError
from catalog.locations import describe_position, read_location
from pneumotrain import Recipe
from pneumotrain.attribution import bound_variance_inflation, select_sample
from pneumotrain.occlusion import HeldOutSample, map_signal

SIZE, MARKER_SIDE = 48, 4


def create_images(rng, count, corner=None):
    """Noise. If `corner` is given, most positives have a white square there."""
    labels = np.arange(count) % 2
    images = rng.integers(60, 120, (count, SIZE, SIZE), np.uint8)
    if corner is not None:
        x, y = corner
        is_marked = (labels == 1) & (rng.random(count) < 0.9)
        images[is_marked, y : y + MARKER_SIDE, x : x + MARKER_SIDE] = 255
    return images, labels


def is_on_marker(peak, corner):
    return all(0 <= SIZE * p - c <= MARKER_SIDE for p, c in zip(peak, corner, strict=True))


def create_centroid_scorer(images, labels, folds):
    """Each fold's model is the difference of the class means in the other folds."""
    pixels = images.reshape(len(images), -1) / 255 - 0.35
    weights = {
        fold: pixels[(folds != fold) & (labels == 1)].mean(axis=0)
        - pixels[(folds != fold) & (labels == 0)].mean(axis=0)
        for fold in np.unique(folds)
    }
    return lambda fold, batch: (batch.reshape(len(batch), -1) / 255 - 0.35) @ weights[fold]


def map_cross_validated(images, labels, rng, inflation=2):
    folds = np.arange(len(images)) // 2 % 3
    score = create_centroid_scorer(images, labels, folds)
    return map_signal(HeldOutSample(images, labels, folds, inflation), score, rng)


@pytest.mark.parametrize("corner", [(0, 0), (44, 10), (22, 22), (7, 37), (31, 4)])
def test_the_peak_falls_on_a_planted_marker(corner):
    rng = np.random.default_rng(corner)
    signal = map_cross_validated(*create_images(rng, 90, corner), rng)
    assert is_on_marker(signal.peak, corner)
    rows, columns = np.nonzero(signal.significant)
    assert len(rows) > 0
    assert abs(np.array([columns, rows]).T + 0.5 - 8 * np.array(signal.peak)).max() < 1.5


def test_random_labels_mark_nothing_because_the_folds_are_accounted_for(monkeypatch):
    monkeypatch.setattr("pneumotrain.occlusion._refine_peak", lambda *_: None)
    monkeypatch.setattr("pneumotrain.occlusion.PERMUTATION_COUNT", 499)
    marked_counts = {}
    for inflation in (1, 2):
        generators = map(np.random.default_rng, range(40))
        signals = [
            map_cross_validated(*create_images(rng, 48), rng, inflation) for rng in generators
        ]
        marked_counts[inflation] = sum(signal.significant.any() for signal in signals)
    assert marked_counts[2] <= 1 and marked_counts[1] > 4


@given(st.lists(st.tuples(st.integers(0, 30), st.booleans()), min_size=1), st.integers(4, 20))
def test_a_sample_has_one_image_for_each_patient(rows, count):
    images = pd.DataFrame(rows, columns=["person", "label"]).assign(fold=lambda t: t["person"] % 2)
    sample = select_sample(images, count, np.random.default_rng(0))
    assert sample["person"].is_unique and len(sample) == min(count, images["person"].nunique())
    assert sample.equals(images.loc[sample.index])


def test_a_sample_keeps_the_rare_class():
    images = pd.DataFrame(
        {"person": range(500), "label": [1] * 20 + [0] * 480, "fold": [0, 1] * 250}
    )
    sample = select_sample(images, 100, np.random.default_rng(0))
    assert sample["label"].sum() == 20 and bound_variance_inflation(sample, images) == 2
    assert bound_variance_inflation(sample.query("fold == 0"), images) == 1


@pytest.mark.parametrize(
    ("x", "y", "expected"),
    [
        (0.05, 0.05, "top left corner"),
        (1, 1, "bottom right corner"),
        (0.5, 0.97, "bottom edge"),
        (0.75, 0.02, "top edge, right of centre"),
        (0.02, 0.5, "left edge"),
        (0.98, 0.25, "upper right edge"),
        (0.25, 0.75, "lower left"),
        (0.5, 0.5, "centre"),
    ],
)
def test_positions_in_words(x, y, expected):
    assert describe_position(x, y) == expected


CORNER = 41, 2


@pytest.fixture(scope="module")
def marker_study(build, tmp_path_factory):
    directory = tmp_path_factory.mktemp("marker")
    images, labels = create_images(np.random.default_rng(0), 160, CORNER)
    for index, image in enumerate(images):
        save_dicom(create_dicom(image), directory / f"i{index}.dcm")
    write_labels(directory, {f"i{i}": [(18, 18, 9, 9)] * label for i, label in enumerate(labels)})
    return build(directory, size=SIZE, variants=["original", "fixed-50", "blank"])


@pytest.mark.parametrize(
    "settings", [{"name": "probe"}, {"epochs": 6, "tta": 0, "learning_rate": 0.02, "batch_size": 8}]
)
def test_trained_models(settings, marker_study, tiny_weights, tmp_path):
    recipe = Recipe(model=TINY_MODEL, weights=tiny_weights, **settings)
    runs = pneumotrain.run(marker_study, tmp_path, recipe, variants=["original"], folds=[1])
    assert read_location(runs, "original") is None
    result = pneumotrain.locate(marker_study, runs, weights=tiny_weights, image_count=40)[
        "original"
    ]
    assert result["description"] == "top right corner" and is_on_marker(result["peak"], CORNER)
    assert result["image_count"] == 40 and read_location(runs, "original").map == result["map"]
    with pytest.raises(PneumoError, match="no predictions for blank"):
        pneumotrain.locate(marker_study, runs, variants=["blank"])


class MaximumDetector(torch.nn.Module):
    def forward(self, images):
        return 5 * images.amax(dim=(1, 2, 3))


def test_an_evaluated_file_is_loaded_again(marker_study, tmp_path):
    program = torch.export.export(MaximumDetector(), (torch.zeros(8, 1, SIZE, SIZE),))
    torch.export.save(program, tmp_path / "model.pt2")
    runs = pneumotrain.evaluate(marker_study, tmp_path / "runs", tmp_path / "model.pt2")
    output = run_command(
        "pneumotrain", "locate", marker_study.path, runs.path, "--images", 40, "--json"
    )
    results = json.loads(output)
    assert results["fixed-50"]["description"] == "top right corner"
    assert not np.array(results["fixed-50"]["map"])[2:6, 2:6].any()
    assert results["blank"]["peak"] is None and results["blank"]["p_value"] == 1

    moved = shutil.move(tmp_path / "model.pt2", tmp_path / "moved.pt2")
    again = pneumotrain.locate(marker_study, runs, model=moved, image_count=40)
    assert again == results


def test_code_is_run_only_if_the_user_names_it(marker_study, tmp_path):
    source = "def create():\n    return lambda x: 5 * x.amax(dim=(1, 2, 3))\n"
    (tmp_path / "model.py").write_text(source)
    name = f"{tmp_path}/model.py:create"
    runs = pneumotrain.evaluate(marker_study, tmp_path / "runs", name, variants=["original"])
    with pytest.raises(PneumoError, match="runs no code that a RUNS directory names"):
        pneumotrain.locate(marker_study, runs)
    with pytest.raises(PneumoError, match="not the model that"):
        pneumotrain.locate(marker_study, runs, model=lambda x: x.mean(dim=(1, 2, 3)))
    result = pneumotrain.locate(marker_study, runs, model=name, image_count=40)["original"]
    assert result["description"] == "top right corner"
