"""AUCs and their intervals, against scikit-learn, SciPy and simulation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import roc_auc_score

from catalog.statistics.auc import compute_auc, estimate_auc


def simulate_scores(rng, patient_count=300, fold_count=3, view_effect=0.0):
    """A patient has several images, which share their label, view and most of their noise."""
    person = np.repeat(np.arange(patient_count), rng.integers(1, 6, patient_count))
    label = (rng.random(patient_count) < 0.4)[person]
    is_ap = rng.random(patient_count)[person] < np.where(label, 0.75, 0.25)
    noise = 0.8 * rng.standard_normal(patient_count)[person] + 0.6 * rng.standard_normal(len(label))
    columns = {"person": person, "fold": person % fold_count, "label": label * 1, "is_ap": is_ap}
    return pd.DataFrame({**columns, "score": label + view_effect * is_ap + noise})


def create_table(labels, scores, folds=0):
    columns = {"label": labels, "score": scores, "fold": folds, "person": range(len(labels))}
    return pd.DataFrame(columns)


@given(st.integers(0, 2**32))
@settings(max_examples=15)
def test_values_with_ties(seed):
    table = simulate_scores(np.random.default_rng(seed), view_effect=1).round({"score": 0})
    table["score"] += 10 * table["fold"]
    plain, stratified = [], []
    for _, fold in table.groupby("fold"):
        plain.append(roc_auc_score(fold["label"], fold["score"]))
        pairs = fold.query("label == 1").merge(fold.query("label == 0"), on="is_ap")
        stratified.append(((np.sign(pairs["score_x"] - pairs["score_y"]) + 1) / 2).mean())
    assert compute_auc(table).value == pytest.approx(np.mean(plain))
    assert compute_auc(table, table["is_ap"]).value == pytest.approx(np.mean(stratified))


def test_one_fold_agrees_with_scipys_cluster_bootstrap():
    table = simulate_scores(np.random.default_rng(1), fold_count=1)
    rows = table.groupby("person").indices
    label, score = table["label"].to_numpy(bool), table["score"].to_numpy()

    def compute_reference(patients):
        drawn = np.concatenate([rows[patient] for patient in patients])
        return (score[drawn[label[drawn]], None] > score[drawn[~label[drawn]]]).mean()

    expected = stats.bootstrap([list(rows)], compute_reference, n_resamples=2000, rng=0)
    actual = estimate_auc(table)
    assert (actual["low"], actual["high"]) == pytest.approx(expected.confidence_interval, abs=0.005)


def test_a_fixed_models_intervals_cover_about_95_percent():
    rng, covered = np.random.default_rng(0), []
    unit_shift = stats.norm.cdf(1 / np.sqrt(2))
    plain = stats.norm.cdf(2 / np.sqrt(2)) * 9 / 16 + unit_shift * 6 / 16 + 0.5 / 16
    for _ in range(300):
        table = simulate_scores(rng, fold_count=1, view_effect=1)
        overall = compute_auc(table)
        without_view = compute_auc(table.assign(score=table["score"] - table["is_ap"]))
        statistics = overall, compute_auc(table, table["is_ap"]), overall - without_view
        truths = plain, unit_shift, plain - unit_shift
        intervals = [statistic.estimate() for statistic in statistics]
        covered.append([i["low"] <= t <= i["high"] for i, t in zip(intervals, truths, strict=True)])
    assert np.mean(covered, axis=0) == pytest.approx([0.95] * 3, abs=0.03)


def test_training_only_rows_are_ignored():
    table = create_table([1, 0, 1, 0, 1, 0], [0, 9, 2, 1, 4, 3], [-1, -1, 0, 0, 0, 0])
    assert estimate_auc(table) == estimate_auc(table[2:])
    assert estimate_auc(table)["value"] == 0.75


def test_perfect_separation_keeps_a_width():
    labels = [0, 1] * 10
    auc = estimate_auc(create_table(labels, labels))
    assert auc["value"] == auc["high"] == 1 and 0.7 < auc["low"] < 0.9


def test_tied_scores_are_exactly_chance():
    assert estimate_auc(create_table([0, 1] * 10, 3.0)) == {"value": 0.5, "low": 0.5, "high": 0.5}


def test_one_positive_bounds_nothing_and_one_class_has_no_auc():
    assert estimate_auc(create_table([0, 0, 1], [1, 2, 3])) == {"value": 1, "low": 0, "high": 1}
    assert estimate_auc(create_table([0, 0], [1, 2])) is None
    assert estimate_auc(create_table([0, 1], [1, 2])[:0]) is None


def test_copies_of_an_image_add_no_precision():
    table = simulate_scores(np.random.default_rng(2), fold_count=1).drop_duplicates("person")
    assert estimate_auc(pd.concat([table] * 5)) == pytest.approx(estimate_auc(table), abs=0.005)
