"""Every outcome of the verdict rules."""

from typing import get_args

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from catalog.statistics.adjustment import Adjustment
from catalog.statistics.auc import compute_auc
from catalog.statistics.verdicts import Evidence, Reason, decide_confounding, decide_verdict


def create_auc(value, class_size=1000):
    """Return a fixed model's AUC of about `value`, with `class_size` patients in each class."""
    quantiles = stats.norm.ppf((np.arange(class_size) + 0.5) / class_size)
    scores = np.concatenate([quantiles, quantiles + np.sqrt(2) * stats.norm.ppf(value)])
    columns = {"label": np.repeat([0, 1], class_size), "score": scores, "fold": 0}
    return compute_auc(pd.DataFrame({**columns, "person": range(2 * class_size)}))


HIGH, CHANCE, MARGINAL = create_auc(0.8), create_auc(0.5), create_auc(0.53)
CASES = [
    (Evidence(HIGH), "shortcut", "above-threshold"),
    (Evidence(HIGH, is_frozen=True), "shortcut", "above-threshold"),
    (Evidence(HIGH, baseline_gains={"mask": HIGH - CHANCE}), "shortcut", "above-threshold"),
    (Evidence(HIGH, has_shared_patients=True, unshared_auc=HIGH), "shortcut", "above-threshold"),
    (Evidence(HIGH, dropped_share=0.4), "shortcut", "above-threshold"),
    (Evidence(MARGINAL), "shortcut", "above-threshold"),
    (Evidence(MARGINAL, comparison_count=5), "inconclusive", "wide-interval"),
    (Evidence(CHANCE), "no-shortcut", "within-margin"),
    (Evidence(create_auc(0.5, 100)), "inconclusive", "wide-interval"),
    (Evidence(create_auc(0.42, 60)), "inconclusive", "wide-interval"),
    (Evidence(CHANCE, is_frozen=True), "inconclusive", "frozen-model"),
    (Evidence(create_auc(0.4)), "inconclusive", "below-chance"),
    (Evidence(create_auc(0.99, 19)), "inconclusive", "too-few-patients"),
    (Evidence(HIGH, missing_fold_count=1), "inconclusive", "missing-folds"),
    (Evidence(HIGH, leakage="leak"), "inconclusive", "mask-leakage"),
    (Evidence(HIGH, leakage="unknown"), "inconclusive", "unknown-leakage"),
    (Evidence(CHANCE, leakage="unknown"), "inconclusive", "unknown-leakage"),
    (Evidence(HIGH, baseline_gains={"roi-shape": None}), "inconclusive", "missing-baseline"),
    (Evidence(HIGH, baseline_gains={"mask": HIGH - HIGH}), "inconclusive", "within-baseline"),
    (Evidence(HIGH, has_shared_patients=True), "inconclusive", "shared-patients"),
    (
        Evidence(HIGH, has_shared_patients=True, unshared_auc=CHANCE),
        "inconclusive",
        "shared-patients",
    ),
    (Evidence(HIGH, dropped_share=0.6), "inconclusive", "within-bias-bound"),
    (Evidence(HIGH, duplicate_share=0.6), "inconclusive", "within-bias-bound"),
]


@pytest.mark.parametrize(("evidence", "verdict", "reason"), CASES)
def test_verdict(evidence, verdict, reason):
    assert decide_verdict(evidence) == (verdict, reason)


def test_the_cases_cover_every_reason():
    assert {reason for _, _, reason in CASES} == set(get_args(Reason))


def test_dropping_the_lowest_scoring_positives_is_no_shortcut():
    rng = np.random.default_rng(0)
    columns = {"label": np.arange(8000) % 2, "score": rng.random(8000), "fold": 0}
    table = pd.DataFrame({**columns, "person": range(8000)})
    auc = compute_auc(table.query("label == 0 or score > 0.2"))
    assert auc.value == pytest.approx(0.6, abs=0.015)
    assert decide_verdict(Evidence(auc))[0] == "shortcut"
    assert decide_verdict(Evidence(auc, dropped_share=0.2))[0] == "inconclusive"


@pytest.mark.parametrize(
    ("adjusted", "known_share", "expected"),
    [
        (CHANCE, 1, "all"),
        (CHANCE, 0.5, "at-least-part"),
        (create_auc(0.5, 60), 1, "at-least-part"),
        (create_auc(0.42, 60), 1, "at-least-part"),
        (create_auc(0.65), 1, "part"),
        (HIGH, 1, "not-all"),
        (create_auc(0.5, 10), 1, "inconclusive"),
        (None, 1, "inconclusive"),
    ],
)
def test_confounding(adjusted, known_share, expected):
    adjustment = Adjustment(adjusted, adjusted and HIGH - adjusted, known_share)
    assert decide_confounding(Evidence(HIGH), adjustment) == expected
