"""The box samplers. `test_leakage.py` has what a classifier can read from their boxes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mask_fixtures import SIDE, create_cohort, create_lungs

from catalog.geometry import CORNER_COLUMNS, get_corners
from catalog.lung_geometry import (
    from_lung_coordinates,
    get_lung_rectangles,
    to_lung_coordinates,
)
from pneumoprep.masks.samplers import SAMPLERS, sample_boxes


def join_donors(images, table):
    """Return, for each sampled box, the rows of its recipient and of its donor."""
    by_id = images.set_index("image_id")
    donor_ids = table["source"].str.extract(r"^(?:copy of|mapped from) (.*)", expand=False)
    return by_id.loc[table["image_id"]].reset_index(), by_id.loc[donor_ids].reset_index()


def measure_share_in_lungs(cohort, table):
    rows = pd.Index(cohort.images["image_id"]).get_indexer(table["image_id"])
    lungs, boxes = get_lung_rectangles(cohort.lungs[rows]), get_corners(table)[:, None] / SIDE
    is_inside = (lungs[..., :2] <= boxes[..., :2]) & (boxes[..., 2:] <= lungs[..., 2:])
    return is_inside.all(axis=2).any(axis=1).mean()


def test_anatomy_maps_each_box_into_the_same_part_of_its_lung():
    images = pd.DataFrame({"image_id": ["p", "n"], "label": [1, 0], "person": [0, 1]})
    images = images.assign(fold=0, view="AP", width=[1000, 2000], height=[1000, 500])
    donor = [[0.1, 0.2, 0.4, 0.8], [0.6, 0.2, 0.9, 0.8]]
    recipient = [[0.2, 0.1, 0.35, 0.5], [0.4, 0.3, 0.7, 0.9]]
    corners = [[100, 500, 250, 800], [750, 200, 900, 350]]
    boxes = pd.DataFrame(corners, columns=CORNER_COLUMNS).assign(image_id="p")
    lungs = create_lungs(np.array([donor, recipient]))
    sampled, swap, _ = sample_boxes(images, boxes, lungs, "anatomy", 0)
    assert get_corners(sampled).tolist() == [[400, 150, 550, 250], [1100, 150, 1400, 225]]
    assert sampled["source"].tolist() == ["mapped from p"] * 2
    assert swap.empty


@given(st.integers(0, 1000))
@settings(max_examples=20)
def test_lung_coordinates_are_invertible_for_any_outline(seed):
    rng = np.random.default_rng(seed)
    lungs = create_cohort(0, 8, seed).lungs
    lungs += rng.uniform(-0.05, 0.05, lungs.shape).astype(np.float32)
    boxes, sides = np.sort(rng.random((8, 2, 2)), axis=1).reshape(8, 4), rng.integers(2, size=8)
    coordinates = to_lung_coordinates(lungs, sides, boxes)
    assert from_lung_coordinates(lungs, sides, coordinates) == pytest.approx(boxes)


@pytest.mark.parametrize("has_views", [True, False])
@pytest.mark.parametrize("folds", ["five", "official split"])
def test_thirty_positives_suffice_and_donors_stay_in_their_fold(has_views, folds):
    cohort = create_cohort(30, 600)
    if not has_views:
        cohort.images["view"] = "unknown"
    if folds == "official split":
        cohort.images["fold"] = np.where(cohort.images["fold"] < 2, 0, -1)
    for sampler in ("anatomy", "joint"):
        sampled, swap, _ = sample_boxes(*cohort, sampler, 0)
        for label, table in enumerate([sampled, swap]):
            recipients, donors = join_donors(cohort.images, table)
            expected_ids = cohort.images.loc[cohort.images["label"] == label, "image_id"]
            assert set(table["image_id"]) == set(expected_ids)
            assert recipients["fold"].equals(donors["fold"]) and donors["label"].all()
            share = measure_share_in_lungs(cohort, table)
            assert share > 0.95 if sampler == "anatomy" else share < 0.5


def test_the_box_count_follows_the_view():
    cohort = create_cohort(200, 400)
    for table in sample_boxes(*cohort, "anatomy", 0)[:2]:
        counts = table["image_id"].value_counts()
        views = cohort.images.set_index("image_id")["view"][counts.index]
        assert counts.tolist() == views.map({"AP": 2, "PA": 1}).tolist()


def test_anatomy_reproduces_a_dependence_on_lung_size():
    """Annotated boxes have one absolute height, which mapping alone would scale with the lung."""
    cohort = create_cohort(3000, 1000, fold_count=250)
    cohort.boxes["y1"] = cohort.boxes["y0"] + 200
    sampled = sample_boxes(*cohort, "anatomy", 0).sampled
    rows = pd.Index(cohort.images["image_id"]).get_indexer(sampled["image_id"])
    lung_heights = np.diff(get_lung_rectangles(cohort.lungs[rows])[:, 0, 1::2]).ravel()
    exponent = np.polyfit(np.log(lung_heights), np.log(sampled["y1"] - sampled["y0"]), 1)[0]
    assert abs(exponent) < 0.1


@pytest.mark.parametrize("sampler", ["anatomy", "joint"])
def test_swap_boxes_ignore_the_boxes_of_the_same_patient(sampler):
    images, boxes, lungs = create_cohort(300, 20)
    own_ids = images.loc[images["person"] == 7, "image_id"]
    moved = boxes.copy()
    moved.loc[moved["image_id"].isin(own_ids), ["y0", "y1"]] += 40
    before, after = (sample_boxes(images, b, lungs, sampler, 0).swap for b in (boxes, moved))
    is_own = before["image_id"].isin(own_ids)
    assert before["image_id"][is_own].nunique() == 2
    assert before[is_own].equals(after[is_own]) and not before.equals(after)
    recipients, donors = join_donors(images, before)
    assert (recipients["person"] != donors["person"]).all()


def test_images_that_are_no_chests_exchange_unchanged_copies():
    images, boxes, lungs = create_cohort(100, 200)
    lungs[::3, 0] = 0
    sampled = sample_boxes(images, boxes, lungs, "anatomy", 0).sampled
    is_copy = sampled["source"].str.startswith("copy of ")
    assert set(sampled["image_id"][is_copy]) == set(images[::3].query("label == 0")["image_id"])
    for _, table in sampled[is_copy].groupby("image_id"):
        donor_id = table["source"].iloc[0].removeprefix("copy of ")
        assert np.array_equal(get_corners(table), get_corners(boxes[boxes["image_id"] == donor_id]))


@given(
    sampler=st.sampled_from(list(SAMPLERS)),
    positive_count=st.integers(0, 12),
    negative_count=st.integers(0, 12),
    patient_count=st.integers(1, 6),
    chest_share=st.sampled_from([0, 0.5, 1]),
    seed=st.integers(0, 100),
)
@settings(max_examples=40)
def test_every_negative_gets_valid_and_repeatable_boxes(
    sampler, positive_count, negative_count, patient_count, chest_share, seed
):
    rng = np.random.default_rng(seed)
    images, boxes, lungs = create_cohort(positive_count, negative_count, seed)
    is_negative = images["label"] == 0
    images["person"] %= patient_count
    images.loc[is_negative, "width"] = rng.choice([1, 37, 5000], negative_count)
    lungs[:, 0] = rng.random(len(lungs)) < chest_share
    first, second = (sample_boxes(images, boxes, lungs, sampler, seed) for _ in range(2))
    assert first.sampled.equals(second.sampled) and first.swap.equals(second.swap)
    expected_ids = set(images["image_id"][is_negative]) if positive_count else set()
    assert set(first.sampled["image_id"]) == expected_ids
    for table in first[:2]:
        table = table.merge(images, on="image_id")
        assert table.eval("0 <= x0 < x1 <= width and 0 <= y0 < y1 <= height").all()


def test_another_seed_gives_other_boxes():
    cohort = create_cohort(100, 100)
    first, second = (sample_boxes(*cohort, "anatomy", seed).sampled for seed in (0, 1))
    assert (first["source"] != second["source"]).mean() > 0.2
