"""Error rates with trained models. benchmarks/calibration.py is the long version."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from catalog.statistics import intervals
from catalog.statistics.auc import compute_auc
from catalog.statistics.cross_validation import predict_out_of_fold
from catalog.statistics.verdicts import Evidence, decide_verdict

FEATURE_COUNT, FOLD_COUNT, VARIANT_COUNT = 20, 10, 3


def cross_validate(rng, image_count, positive_count, shift=0.0):
    """Train a nearest-centroid classifier on each fold. Return its AUC and the true AUC."""
    labels = (np.arange(image_count) < positive_count) * 1
    folds = np.arange(image_count) % FOLD_COUNT
    features = rng.standard_normal((image_count, FEATURE_COUNT))
    features[:, 0] += shift * labels
    true_aucs = []

    def fit_predict(train, test):
        weight = features[train & (labels == 1)].mean(0) - features[train & (labels == 0)].mean(0)
        true_aucs.append(stats.norm.cdf(shift * weight[0] / np.linalg.norm(weight) / np.sqrt(2)))
        return features[test] @ weight

    scores = predict_out_of_fold(fit_predict, labels, folds)
    columns = {"label": labels, "score": scores, "fold": folds, "person": range(image_count)}
    return compute_auc(pd.DataFrame(columns)), np.mean(true_aucs)


def compute_coverage(trials):
    return np.mean([a.estimate()["low"] <= truth <= a.estimate()["high"] for a, truth in trials])


@pytest.mark.parametrize(("image_count", "positive_count"), [(60, 10), (60, 30), (1000, 250)])
def test_random_labels_rarely_give_a_shortcut(image_count, positive_count):
    rng = np.random.default_rng(0)
    trials = [cross_validate(rng, image_count, positive_count) for _ in range(120 * VARIANT_COUNT)]
    verdicts = [decide_verdict(Evidence(a, comparison_count=VARIANT_COUNT))[0] for a, _ in trials]
    assert (np.reshape(verdicts, (-1, VARIANT_COUNT)) == "shortcut").any(axis=1).mean() <= 0.05
    assert compute_coverage(trials) >= 0.92


def test_coverage_fails_without_the_cross_fold_factor(monkeypatch):
    monkeypatch.setattr(intervals, "CROSS_FOLD_VARIANCE_FACTOR", 1)
    rng = np.random.default_rng(0)
    assert compute_coverage([cross_validate(rng, 400, 200) for _ in range(200)]) < 0.9


@pytest.mark.parametrize("shift", [0.5, 1, 3])
def test_coverage_and_power_away_from_chance(shift):
    rng = np.random.default_rng(0)
    trials = [cross_validate(rng, 300, 100, shift) for _ in range(120)]
    assert compute_coverage(trials) >= 0.92
    if shift >= 1:
        assert np.mean([decide_verdict(Evidence(a))[0] == "shortcut" for a, _ in trials]) > 0.9


def test_no_fold_is_scored_by_a_model_that_saw_it():
    folds, calls = np.array([-1, -1, 0, 0, 1, 1]), []

    def fit_predict(train, test):
        calls.append((folds[train].tolist(), folds[test].tolist()))
        return folds[test] + 1.0

    scores = predict_out_of_fold(fit_predict, np.array([0, 1] * 3), folds)
    assert calls == [([-1, -1, 1, 1], [0, 0]), ([-1, -1, 0, 0], [1, 1])]
    assert scores.tolist() == [0, 0, 1, 1, 2, 2]
