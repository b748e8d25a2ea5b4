"""The rectangle test and the swap test, on masks that leak and on masks that do not."""

import runpy
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
from mask_fixtures import (
    SIDE,
    Cohort,
    build_geometry,
    create_cohort,
    create_lungs,
    summarize_leakage,
)
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score

import pneumoprep
from catalog.audits import mask_classifier
from catalog.audits.leakage import UNDECIDED, Leakage, measure_leakage
from catalog.lung_geometry import compute_lung_extent
from catalog.regions import MaskGeometry, Rectangles
from catalog.statistics.folds import assign_folds
from catalog.variants import get_variant
from pneumoprep.masks.samplers import sample_boxes


@pytest.fixture(scope="module")
def cohort():
    return create_cohort(5000, 5000)


@pytest.fixture(scope="module")
def anatomy_geometry(cohort):
    return build_geometry(cohort, "anatomy")


@pytest.fixture(scope="module")
def full_cohort(shared):
    """The tables of all 26,684 RSNA images. Their lungs are unknown."""
    directory = shared / "rsna-full"
    rows = pd.read_csv(directory / "stage_2_train_labels.csv").rename(
        columns={"patientId": "image_id"}
    )
    images = pd.read_csv(
        directory / "headers.csv", header=0, usecols=[0, 1], names=["image_id", "view"]
    )
    patients = pd.read_csv(directory / "people.csv", index_col=0)["person"]
    labels = rows.groupby("image_id")["Target"].max()
    images = images.assign(person=images["image_id"].map(patients), width=SIDE, height=SIDE)
    images["label"] = images["image_id"].map(labels)
    images["fold"] = assign_folds(images, images["person"].to_numpy(), 10, 0)
    boxes = rows.dropna().eval("x0 = x\ny0 = y\nx1 = x + width\ny1 = y + height")
    lungs = create_lungs(np.tile([0.1, 0.1, 0.9, 0.9], (len(images), 2, 1)))
    return Cohort(images, boxes.sort_values(["image_id", "x0"]), lungs)


def create_single_rectangles(corners):
    return Rectangles(np.arange(len(corners)), np.asarray(corners, np.int64))


def list_values(aucs):
    return [auc["value"] for auc in aucs.values()]


def test_the_shared_gram_matrix_gives_the_scores_of_separate_fits():
    rng = np.random.default_rng(0)
    inputs, labels, folds = rng.random((300, 5)), rng.integers(2, size=300), np.arange(300) % 4 - 1
    scores = mask_classifier.score_out_of_fold(inputs, labels, folds)
    features = mask_classifier.expand_features(inputs).astype(float)
    for fold in range(3):
        is_test, prevalence = folds == fold, labels[folds != fold].mean()
        model = Ridge(mask_classifier.RIDGE_PENALTY, fit_intercept=False)
        model.fit(features[~is_test], labels[~is_test] - prevalence)
        expected = prevalence + model.predict(features[is_test])
        assert scores[is_test] == pytest.approx(expected, abs=1e-4)
    assert not scores[folds == -1].any()


def test_anatomy_passes_both_tests(cohort, anatomy_geometry):
    summary = summarize_leakage(cohort.images, anatomy_geometry)
    assert (summary["verdict"], summary["swap_test"]) == ("pass", "run")
    assert list_values(summary["anatomy"]) == pytest.approx([0.5, 0.5], abs=0.03)
    assert summary["auc"]["value"] == pytest.approx(0.5, abs=0.03)
    assert msgspec.json.decode(msgspec.json.encode(summary), type=Leakage) == summary


def test_only_the_swap_test_catches_boxes_that_ignore_the_lungs(cohort):
    summary = summarize_leakage(cohort.images, build_geometry(cohort, "joint"))
    assert "leak" not in summary["verdicts"].values()
    assert min(list_values(summary["anatomy"])) > 0.9 and summary["verdict"] == "leak"


def test_the_swap_test_is_not_misled_by_a_difference_in_lung_size():
    cohort = create_cohort(1500, 1500, positive_lung_scale=0.8)
    summary = summarize_leakage(cohort.images, build_geometry(cohort, "anatomy"))
    assert summary["lung_size"]["value"] > 0.85
    assert list_values(summary["anatomy"]) == pytest.approx([0.5, 0.5], abs=0.04)
    assert summary["verdict"] == "leak"  # the rectangles reveal the lung size


def test_sound_masks_are_never_called_a_leak_in_small_studies():
    for seed in range(12):
        cohort = create_cohort([30, 100, 250][seed % 3], 300, seed)
        geometry = build_geometry(cohort, "anatomy", seed)
        assert summarize_leakage(cohort.images, geometry)["verdict"] == UNDECIDED


def test_without_a_swap_test_sampled_masks_cannot_pass(cohort, anatomy_geometry):
    summary = summarize_leakage(cohort.images, MaskGeometry(anatomy_geometry.masks))
    assert set(summary["verdicts"].values()) == {"pass"} and summary["anatomy"] == {}
    assert (summary["verdict"], summary["swap_test"]) == (UNDECIDED, "no lung table")
    for step, expected_status in ((1, "not chests"), (5, "run")):
        lungs = cohort.lungs.copy()
        lungs[::step, 0] = 0
        summary = summarize_leakage(cohort.images, replace(anatomy_geometry, lungs=lungs))
        assert (summary["verdict"], summary["swap_test"]) == (UNDECIDED, expected_status)
        assert summary["non_chest_count"] == 10000 // step


def test_a_rare_view_does_not_veto_a_pass_but_a_common_one_does(cohort, anatomy_geometry):
    images = cohort.images.copy()
    images.loc[images.groupby("label").head(1).index, "view"] = "oblique"
    summary = summarize_leakage(images, anatomy_geometry)
    assert (summary["verdict"], summary["verdicts"]["oblique"]) == ("pass", UNDECIDED)
    images.loc[images.query("label == 1").index[:500], "view"] = "positives only"
    assert summarize_leakage(images, anatomy_geometry)["verdict"] == UNDECIDED


@pytest.mark.parametrize("is_split", [False, True])
def test_one_pixel_that_follows_the_label_leaks(is_split):
    images = create_cohort(150, 150).images
    if is_split:
        images["fold"] = np.where(images["fold"] < 2, 0, -1)
    corners = np.tile([84, 84, 940, 940], (300, 1))
    geometry = MaskGeometry(create_single_rectangles(corners))
    assert summarize_leakage(images, geometry, "fixed-70")["verdict"] == "pass"
    corners[:, 2] += images["label"]
    geometry = MaskGeometry(create_single_rectangles(corners))
    summary = summarize_leakage(images, geometry, "fixed-70")
    assert (summary["verdict"], summary["auc"]["value"]) == ("leak", 1)


def test_a_variant_without_masks_passes():
    images = create_cohort(5, 5).images
    geometry = MaskGeometry(create_single_rectangles(np.empty((0, 4))))
    summary = summarize_leakage(images, geometry, "original")
    assert (summary["verdict"], summary["swap_test"]) == ("pass", "not needed")


def test_copies_from_other_folds_leak_below_chance():
    rng = np.random.default_rng(0)
    images, donors = create_cohort(0, 4000).images, rng.integers(40, size=4000)
    images["label"] = (donors % 5 == images["fold"]) * 1
    corners = rng.integers([0, 0, 500, 500], [400, 400, 1000, 1000], (40, 4))[donors]
    summary = summarize_leakage(images, MaskGeometry(create_single_rectangles(corners)))
    assert summary["verdict"] == "leak" and summary["auc"]["high"] < 0.45


def test_lung_size_is_a_baseline_for_chest_but_masks_that_reveal_more_leak():
    images, _, lungs = create_cohort(400, 400, positive_lung_scale=0.9)
    corners = np.rint(SIDE * compute_lung_extent(lungs))
    geometry = MaskGeometry(create_single_rectangles(corners), lungs=lungs)
    result = measure_leakage(images, geometry, get_variant("chest"), SIDE)
    assert result.summary["verdict"] == "pass" and result.summary["is_baseline"]
    fold_aucs = [
        roc_auc_score(images["label"][rows], result.mask_scores[rows])
        for rows in images.groupby("fold").indices.values()
    ]
    assert result.summary["auc"]["value"] == pytest.approx(np.mean(fold_aucs))
    assert np.mean(fold_aucs) > 0.65

    corners[:, 0] = 10 * images["label"]
    geometry = replace(geometry, masks=create_single_rectangles(corners))
    assert summarize_leakage(images, geometry, "chest")["verdict"] == "leak"
    assert summarize_leakage(images, replace(geometry, lungs=None), "chest")["verdict"] == "leak"
    for name in ("without-roi-box", "roi-shape"):
        assert summarize_leakage(images, geometry, name)["verdict"] == "pass"


def test_on_all_rsna_boxes_the_rectangles_of_joint_pass_and_those_of_paper_leak(full_cohort):
    joint, paper = (
        summarize_leakage(full_cohort.images, MaskGeometry(build_geometry(full_cohort, s).masks))
        for s in ("joint", "paper")
    )
    assert joint["verdicts"] == {"AP": "pass", "PA": "pass"}
    assert paper["verdict"] == "leak" and 0.85 < paper["auc"]["value"] < 0.96


def test_joint_imitates_rare_box_counts(full_cohort):
    sampled, _, fit = sample_boxes(*full_cohort, "joint", 0)
    assert set(sampled["image_id"].value_counts()) == {1, 2, 3, 4}
    assert {"AP, 1 of them", "AP, 2 of them"} <= set(fit.distributions) <= set(sampled["source"])


def test_on_real_radiographs_anatomy_meets_the_margin_and_the_others_leak(shared, build):
    benchmark = runpy.run_path(Path(__file__).parents[3] / "benchmarks/sampler.py")
    source = shared / "rsna-299"
    labelling = pneumoprep.Labelling(metadata=source / "headers.csv")
    study = build(source, size=299, folds=10, variants=["original"], labelling=labelling)
    for sampler in ("anatomy", "joint", "paper"):
        resampled = benchmark["resample_study"](study, sampler, 0)
        for variant in map(get_variant, benchmark["VARIANTS"]):
            verdict, aucs = benchmark["run_tests"](resampled, variant, [])
            worst_auc = max(list_values(aucs["swap", "audit"]))
            if sampler == "anatomy":
                assert verdict != "leak" and worst_auc <= 0.55, variant.name
            else:
                assert verdict == "leak" and worst_auc > 0.6, (sampler, variant.name)
