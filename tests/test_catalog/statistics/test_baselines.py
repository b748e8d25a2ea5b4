"""Folds and metadata-only baselines."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

from catalog.statistics.baselines import ALL_COLUMNS, SAME_PATIENT, compute_baselines
from catalog.statistics.folds import assign_folds


@pytest.fixture(scope="module")
def rsna_images(shared):
    """The images table of all 26,684 images."""
    directory = shared / "rsna-full"
    labels = (
        pd.read_csv(directory / "stage_2_train_labels.csv").groupby("patientId")["Target"].max()
    )
    names = ["image_id", "view", "sex", "age", "pixel_spacing"]
    images = pd.read_csv(directory / "headers.csv", header=0, names=names)
    patients = pd.read_csv(directory / "people.csv", index_col=0)["person"]
    images = images.assign(
        person=images["image_id"].map(patients), label=images["image_id"].map(labels), width=1024
    )
    return images.assign(fold=assign_folds(images, images["person"].to_numpy(), 10, 0))


def test_folds_are_stratified_and_keep_patients_whole(rsna_images):
    assert rsna_images.groupby("person")["fold"].nunique().max() == 1
    assert np.ptp(rsna_images.groupby("fold")["label"].mean()) < 0.002


def test_rsna_baselines_match_the_counts(rsna_images):
    aucs = {name: auc["value"] for name, auc in compute_baselines(rsna_images).items()}
    ap_share = (rsna_images["view"] == "AP").groupby(rsna_images["label"]).mean()
    assert aucs["view"] == pytest.approx((1 + ap_share[1] - ap_share[0]) / 2, abs=0.001)
    assert aucs[ALL_COLUMNS] == pytest.approx(0.72, abs=0.01)
    assert aucs[SAME_PATIENT] == pytest.approx(0.74, abs=0.015)
    assert "width" not in aucs


def test_any_column_is_a_baseline_on_an_official_split():
    rng = np.random.default_rng(0)
    label, fold = rng.integers(2, size=2000), np.repeat([-1, 0], 1000)
    images = pd.DataFrame({"label": label, "fold": fold, "person": range(2000), "view": "unknown"})
    images["Größe / px"] = 2 * label + rng.standard_normal(2000)
    images["reversed in the test set"] = np.where(label == (fold == 0), "a", "b")
    aucs = compute_baselines(images)
    expected = roc_auc_score(label[1000:], images["Größe / px"][1000:])
    assert aucs["Größe / px"]["value"] == pytest.approx(expected, abs=0.015)
    assert aucs["reversed in the test set"]["value"] == 0
    assert "view" not in aucs
