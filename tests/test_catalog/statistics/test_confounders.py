"""Naming a confounder among many columns."""

import numpy as np
import pandas as pd
import pytest

from catalog.statistics.baselines import compute_baseline_aucs
from catalog.statistics.confounders import rank_confounders
from catalog.statistics.detectability import estimate_detectability


def simulate_study(rng, image_count=500):
    """Return images, and 20 irrelevant columns of several kinds."""
    person = np.arange(image_count)
    images = pd.DataFrame({"label": person % 2, "fold": person // 2 % 5, "person": person})
    columns = {f"number {i}": rng.lognormal(size=image_count) for i in range(6)}
    columns |= {f"text {i}": rng.integers(2 + i, size=image_count).astype(str) for i in range(14)}
    return images, pd.DataFrame(columns)


def flip_some(rng, values, share):
    return values ^ (rng.random(len(values)) < share)


def rank_columns(images, metadata, score):
    label_aucs = compute_baseline_aucs(images.join(metadata))
    return rank_confounders(images.assign(score=score), metadata, label_aucs, {})


@pytest.mark.parametrize("seed", range(5))
def test_only_the_column_that_the_model_uses_is_significant(seed):
    rng = np.random.default_rng(seed)
    images, metadata = simulate_study(rng)
    metadata["predicts the label, unseen"] = flip_some(rng, images["label"], 0.2)
    metadata["seen, unrelated to the label"] = rng.integers(2, size=len(images))
    metadata["site"] = flip_some(rng, images["label"], 0.2)
    score = 2 * metadata["site"] + metadata["seen, unrelated to the label"]
    ranked = rank_columns(images, metadata, score + rng.standard_normal(len(images)))
    assert ranked[0]["column"] == "site"
    assert [entry["column"] for entry in ranked if entry["significant"]] == ["site"]


def test_irrelevant_columns_are_not_named_for_a_good_model():
    rng = np.random.default_rng(0)
    for _ in range(8):
        images, metadata = simulate_study(rng, 200)
        ranked = rank_columns(images, metadata, 2 * images["label"] + rng.standard_normal(200))
        assert not any(entry["significant"] for entry in ranked)


def test_detectability_is_not_inherited_from_the_label():
    rng = np.random.default_rng(0)
    images, _ = simulate_study(rng, 3000)
    visible, unseen = (flip_some(rng, images["label"], 0.2) for _ in range(2))
    age = pd.Series(rng.standard_normal(3000)).mask(rng.random(3000) < 0.3)
    features = rng.standard_normal((3000, 30), np.float32)
    features[:, :3] += 4 * np.column_stack([images["label"], visible, age.fillna(0)])
    metadata = pd.DataFrame({"visible": visible, "unseen": unseen, "age": age})
    aucs = estimate_detectability(images, metadata, features)
    assert aucs["visible"]["low"] > 0.95 and aucs["age"]["low"] > 0.95
    assert aucs["unseen"]["low"] < 0.5 < aucs["unseen"]["high"]
    blank = estimate_detectability(images, metadata, np.full_like(features, 0.3))
    assert blank["visible"]["value"] == 0.5
