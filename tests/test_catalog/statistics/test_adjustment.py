"""Adjusting, reliance and strata, on data whose confounding is known."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from catalog.statistics.adjustment import (
    compute_adjustment,
    compute_reliance,
    compute_stratum_aucs,
    compute_worst_group_auc,
)
from catalog.statistics.auc import compute_auc
from catalog.statistics.strata import assign_strata


def simulate_images(rng, logits, fold_count=5):
    person = np.arange(len(logits))
    labels = (rng.random(len(logits)) < special.expit(logits)) * 1
    return pd.DataFrame({"label": labels, "fold": person % fold_count, "person": person})


def adjust_score(images, score, **columns):
    return compute_adjustment(images.assign(score=score), pd.DataFrame(columns))


@pytest.mark.parametrize("image_count", [300, 3000, 20_000])
def test_a_score_equal_to_age_is_chance_once_adjusted(image_count):
    rng = np.random.default_rng(0)
    age = rng.integers(18, 90, image_count).astype(float)
    images = simulate_images(rng, (age - 55) / 8)
    assert compute_auc(images.assign(score=age), assign_strata(pd.Series(age))).value > 0.62
    assert adjust_score(images, age, age=age).auc.value == pytest.approx(0.5)
    within = compute_stratum_aucs(images.assign(score=age), pd.Series(age))
    assert [auc.value for auc in within.values() if auc] == pytest.approx(
        [0.5] * len([*filter(None, within.values())])
    )


@pytest.mark.parametrize("shape", ["linear", "u-shaped", "zero-inflated"])
@pytest.mark.parametrize("shift", [0, 1])
def test_matching_is_unbiased_and_covers_the_truth(shape, shift):
    rng, truth, intervals = np.random.default_rng(0), stats.norm.cdf(shift / np.sqrt(2)), []
    for _ in range(60):
        covariate = rng.standard_normal(600)
        if shape == "zero-inflated":
            covariate = np.maximum(covariate - 0.9, 0) * 3
        risk = covariate**2 - 1 if shape == "u-shaped" else covariate
        images = simulate_images(rng, 1.5 * risk, fold_count=1)
        score = 2 * risk + shift * images["label"] + rng.standard_normal(600)
        intervals.append(adjust_score(images, score, covariate=covariate).auc.estimate())
    intervals = pd.DataFrame(intervals)
    assert intervals["value"].mean() == pytest.approx(truth, abs=0.012)
    assert intervals.eval(f"low <= {truth} <= high").mean() >= 0.9


def test_classes_that_do_not_overlap_cannot_be_adjusted():
    age = np.arange(400.0)
    images = simulate_images(np.random.default_rng(0), (age - 199.5) * 100)
    assert adjust_score(images, age, age=age).auc is None


@pytest.mark.parametrize("missing", ["unknown", np.nan])
def test_unknown_values_are_no_stratum(missing):
    rng = np.random.default_rng(0)
    is_ap = rng.integers(2, size=1000)
    images = simulate_images(rng, 3 * is_ap - 1.5)
    values = np.where(is_ap, "AP", "PA") if missing == "unknown" else is_ap
    view = pd.Series(values).where(np.arange(1000) < 300, missing)
    adjustment = adjust_score(images, is_ap, view=view)
    assert (adjustment.auc.value, adjustment.known_share) == (0.5, 0.3)
    assert len(compute_stratum_aucs(images.assign(score=is_ap), view)) == 2


def test_columns_are_adjusted_for_together():
    rng = np.random.default_rng(0)
    site, (age, weight) = rng.integers(2, size=4000), rng.standard_normal((2, 4000))
    risk = 2 * site - 1 + age + weight
    images, score = simulate_images(rng, risk), risk + 0.5 * rng.standard_normal(4000)
    assert adjust_score(images, score, site=site, age=age).auc.value > 0.65
    joint = adjust_score(images, score, site=site, age=age, weight=weight)
    assert joint.auc.value == pytest.approx(0.5, abs=0.025)


def test_reliance_and_worst_group_match_scikit_learn():
    rng = np.random.default_rng(0)
    is_pa = rng.integers(2, size=2000)
    images = simulate_images(rng, 1 - 2 * is_pa, fold_count=1)
    label, view = images["label"], pd.Series(np.where(is_pa, "PA", "AP"))
    unbiased = label + rng.standard_normal(2000)
    assert compute_reliance(images.assign(score=unbiased), view).value == pytest.approx(
        0.5, abs=0.03
    )

    score = unbiased - is_pa
    aucs = [roc_auc_score(1 - is_pa[label == value], score[label == value]) for value in (0, 1)]
    pair_counts = [np.prod(np.bincount(is_pa[label == value])) for value in (0, 1)]
    scored = images.assign(score=score)
    assert compute_reliance(scored, view).value == pytest.approx(
        np.average(aucs, weights=pair_counts)
    )
    expected = roc_auc_score(label[label == is_pa], score[label == is_pa])
    assert compute_worst_group_auc(scored, view).value == pytest.approx(expected)


def test_numbers_are_cut_at_their_quartiles():
    assert assign_strata(pd.Series([*range(1, 41), np.nan])).value_counts().to_dict() == {
        **dict.fromkeys(["1 to 10", "11 to 20", "21 to 30", "31 to 40"], 10),
        "unknown": 1,
    }


def test_a_skewed_column_keeps_two_bins():
    strata = assign_strata(pd.Series([0] * 90 + [*range(1, 11)]))
    assert strata.value_counts().to_dict() == {"0": 90, "1 to 10": 10}
