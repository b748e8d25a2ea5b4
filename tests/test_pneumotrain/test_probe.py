"""The probe, against timm and scikit-learn."""

import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from fixtures import (
    TINY_MODEL,
    create_dicom,
    flip_bit,
    load_images_with_zarr,
    save_dicom,
    write_labels,
)
from safetensors.torch import load_file, save_file
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import pneumotrain
from catalog import PneumoError
from catalog.features import read_features
from pneumotrain import Recipe
from pneumotrain.probe import LinearHead


def compute_reference_features(study, variant, weights):
    model = timm.create_model(TINY_MODEL).eval()
    model.load_state_dict(load_file(weights))
    model.reset_classifier(0)
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    images = torch.from_numpy(np.stack(list(load_images_with_zarr(study, variant).values())))
    return model((images[:, None] / 255 - mean) / std).detach().numpy()


@pytest.mark.parametrize(
    ("target", "tested_on", "subdirectory"),
    [
        ("label", "original", ""),
        ("label", "fixed-70", "cross/fixed-70"),
        ("view", "original", "target-view"),
    ],
)
def test_scores_equal_a_plain_pipeline(
    phantom_study, probe_runs, tiny_weights, target, tested_on, subdirectory
):
    images = probe_runs.read_images("original")
    labels = images["label"] if target == "label" else images["view"] == "AP"
    features = compute_reference_features(phantom_study, "original", tiny_weights)
    is_training = images["fold"] != 1
    pipeline = make_pipeline(StandardScaler(), LogisticRegression(alpha=100))
    pipeline.fit(features[is_training], labels[is_training])

    test_features = compute_reference_features(phantom_study, tested_on, tiny_weights)
    is_tested = probe_runs.read_images(tested_on)["fold"] == 1
    expected = pipeline.predict_proba(test_features[is_tested])[:, 1]
    actual = pd.read_csv(probe_runs.path / "original/fold-1" / subdirectory / "predictions.csv")
    assert actual["score"].to_numpy() == pytest.approx(expected, abs=2e-3)


def test_balanced_scores_equal_a_weighted_pipeline(build, tiny_weights, tmp_path):
    rng, boxes_by_id = np.random.default_rng(0), {}
    for index in range(120):  # three quarters of the positives are AP, and of the negatives PA
        is_positive, is_ap = index % 2 == 0, (index % 2 == 0) == (index % 8 < 6)
        pixels = rng.integers(256 if is_ap else 200, size=(32, 32), dtype=np.uint8)
        dataset = create_dicom(pixels, ViewPosition="AP" if is_ap else "PA")
        save_dicom(dataset, tmp_path / f"source/i{index}.dcm")
        boxes_by_id[f"i{index}"] = [(8, 8, 9, 9)] * is_positive
    write_labels(tmp_path / "source", boxes_by_id)
    study = build(tmp_path / "source", size=32, folds=3, variants=["original"])
    recipe = Recipe("probe", TINY_MODEL, tiny_weights, balance="view")
    runs = pneumotrain.run(study, tmp_path / "runs", recipe, folds=[1], variants=["original"])
    images = runs.read_images("original")
    training = images[images["fold"] != 1]
    label_count, view_count, cell_count = (
        training.groupby(keys)["fold"].transform("size")
        for keys in ("label", "view", ["label", "view"])
    )
    weights = label_count * view_count / cell_count / len(training)
    features = compute_reference_features(study, "original", tiny_weights)
    inputs = StandardScaler().fit(features[training.index]).transform(features)
    regression = LogisticRegression(alpha=100).fit(
        inputs[training.index], training["label"], weights
    )
    expected = regression.predict_proba(inputs[images["fold"] == 1])[:, 1]
    assert weights.max() > 1.5
    assert runs.predictions("original")["score"].to_numpy() == pytest.approx(expected, abs=2e-3)


def test_a_float32_fit_equals_a_float64_fit(monkeypatch):
    rng = np.random.default_rng(0)
    features = (rng.normal(size=(2000, 8)) @ rng.normal(size=(8, 60)) + 50).astype("float32")
    features[:, 0] = 0.3
    labels = (features[:, 1] + rng.normal(size=2000) > 50).astype(int)
    expected = LinearHead.fit(features, labels).compute_logits(features)
    monkeypatch.setattr("pneumotrain.probe.MAX_FLOAT64_VALUES", 0)
    actual = LinearHead.fit(features, labels).compute_logits(features)
    assert actual == pytest.approx(expected, abs=0.02)


@pytest.mark.parametrize("damage", ["flipped bit", "other variant", "other variant in format 1"])
def test_invalid_features_are_computed_again(
    damage, phantom_study, probe_runs, tiny_weights, tmp_path
):
    directory = shutil.copytree(probe_runs.path, tmp_path / "runs") / "original"
    if damage == "flipped bit":
        flip_bit(directory / "features.safetensors")
    else:
        for name in ("features.safetensors", "features.json"):
            shutil.copy(directory.parent / "blank" / name, directory)
    if "format 1" in damage:
        (directory / "features.json").unlink()
    assert read_features(directory.parent, "original") is None
    shutil.rmtree(directory.parent / "blank/fold-0/cross/original")
    pneumotrain.cross(phantom_study, directory.parent, weights=tiny_weights)
    expected = compute_reference_features(phantom_study, "original", tiny_weights)
    assert read_features(directory.parent, "original") == pytest.approx(expected, abs=1e-4)


def test_format_1_features_are_kept_if_they_reproduce_the_scores(
    phantom_study, probe_runs, tmp_path
):
    runs = shutil.copytree(probe_runs.path, tmp_path / "runs")
    (runs / "original/features.json").unlink()
    shutil.rmtree(runs / "blank/fold-0/cross/original")
    pneumotrain.cross(phantom_study, runs)  # without the weights, so it cannot compute features
    assert np.array_equal(read_features(runs, "original"), read_features(probe_runs, "original"))


def test_cross_caches_no_features_from_other_weights(
    phantom_study, probe_runs, tmp_path, monkeypatch
):
    other_state = timm.create_model(TINY_MODEL, num_classes=0).state_dict()
    monkeypatch.setattr("pneumotrain.weights._download_state", lambda _: other_state)
    runs = shutil.copytree(probe_runs.path, tmp_path / "runs")
    with pytest.raises(PneumoError, match="Give the run's file with --weights"):
        pneumotrain.cross(phantom_study, runs, variants=["original", "random"])
    assert not (runs / "random/features.safetensors").exists()


def test_a_transformer_gets_its_own_size_and_normalization(phantom_study, tmp_path):
    model = timm.create_model("test_vit.r160_in1k", num_classes=0).eval()
    save_file(model.state_dict(), tmp_path / "vit.safetensors")
    recipe = Recipe("probe", "test_vit.r160_in1k", tmp_path / "vit.safetensors")
    runs = pneumotrain.run(
        phantom_study, tmp_path / "runs", recipe, variants=["original"], folds=[0]
    )
    images = np.stack(list(load_images_with_zarr(phantom_study, "original").values()))[:20]
    pixels = torch.from_numpy(images)[:, None].repeat(1, 3, 1, 1) / 127.5 - 1
    expected = model(torch.nn.functional.interpolate(pixels, 160, mode="bilinear")).detach().numpy()
    assert read_features(runs, "original")[:20] == pytest.approx(expected, abs=1e-4)
