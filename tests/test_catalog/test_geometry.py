"""No stored pixel may depend on a source pixel under a mask."""

import shutil

import numpy as np
import pandas as pd
import pydicom
import pytest
from fixtures import create_dicom, load_images_with_zarr, save_dicom, write_labels
from hypothesis import given, settings
from hypothesis import strategies as st

from catalog import geometry
from pneumoprep.pixels.resize import resize_image


@given(st.integers(8, 1500), st.integers(8, 1500), st.integers(16, 320), st.integers(0, 2**32))
@settings(max_examples=200)
def test_a_mask_covers_the_filter_support_and_little_more(width, height, size, seed):
    rng = np.random.default_rng(seed)
    x0, x1 = np.sort(rng.choice(width + 1, 2, replace=False))
    y0, y1 = np.sort(rng.choice(height + 1, 2, replace=False))
    before = rng.integers(0, 256, (height, width), np.uint8)
    before[y0:y1, x0:x1] = 0
    after = before.copy()
    after[y0:y1, x0:x1] = 255
    changed = resize_image(before, size) != resize_image(after, size)

    rectangles, sizes = np.array([[x0, y0, x1, y1]]), np.array([[width, height]])
    left, top, right, bottom = geometry.to_stored(rectangles, sizes, size)[0]
    assert changed.sum() == changed[top:bottom, left:right].sum()
    if x1 - x0 > width / size and y1 - y0 > height / size:
        ys, xs = np.nonzero(changed)
        assert (
            max(xs.min() - left, right - 1 - xs.max(), ys.min() - top, bottom - 1 - ys.max()) <= 1
        )


def test_squares_have_the_papers_coordinates():
    sizes = np.array([[1024, 1024], [2048, 1024]])
    assert geometry.compute_centred_squares(70, sizes).tolist() == [
        [84, 84, 940, 940],
        [167, 84, 1881, 940],
    ]
    assert geometry.compute_centred_squares(90, sizes)[0].tolist() == [26, 26, 998, 998]
    near_corner = np.array([[100, 900, 200, 1000]])
    assert geometry.centre_squares_on(near_corner, 70, sizes[:1]).tolist() == [[0, 522, 578, 1024]]


@pytest.mark.parametrize(("dtype", "value_limit"), [(np.uint8, 256), (np.uint16, 4096)])
@given(seed=st.integers(0, 2**32), size=st.sampled_from([24, 61, 299]))
@settings(max_examples=3)
def test_changing_the_disease_changes_no_masked_variant(
    build, tmp_path_factory, dtype, value_limit, seed, size
):
    rng = np.random.default_rng(seed)
    before, after = tmp_path_factory.mktemp("before"), tmp_path_factory.mktemp("after")
    boxes, uncoverable_ids = {}, set()
    for index in range(16):
        name, sides = f"i{index}", rng.integers(60, 700, 2)
        pixels = rng.integers(0, value_limit, sides[::-1], dtype)
        save_dicom(create_dicom(pixels), before / f"{name}.dcm")
        starts = rng.uniform(0, 0.7, (index % 3, 2)) * sides
        stops = starts + rng.uniform(0.02, 0.3, starts.shape) * sides
        boxes[name] = np.hstack([starts, stops - starts]).tolist()
        corners = np.hstack([np.floor(starts), np.ceil(stops)]).astype(int)
        for x0, y0, x1, y1 in corners:
            pixels[y0:y1, x0:x1] = np.iinfo(dtype).max
        if len(corners) and (corners[:, 2:].max(0) - corners[:, :2].min(0) > 0.82 * sides).any():
            uncoverable_ids.add(name)
        save_dicom(create_dicom(pixels), after / f"{name}.dcm")
    masked = [
        "random",
        "random-combined",
        "standardized",
        "fixed-70",
        "fixed-90",
        "fixed-70-blurred",
    ]
    studies = []
    for directory in (before, after):
        write_labels(directory, boxes)
        studies.append(build(directory, size=size, variants=masked).path)

    def find_changed_ids(variant):
        first, second = (load_images_with_zarr(study, variant) for study in studies)
        return {name for name in first if not np.array_equal(first[name], second[name])}

    assert find_changed_ids("original") == {name for name in boxes if boxes[name]}
    for variant in masked:
        assert find_changed_ids(variant) <= (
            uncoverable_ids if variant == "standardized" else set()
        ), variant


def test_on_chests_only_a_negatives_mask_can_follow_the_disease(
    phantom_source, phantom_study, build, tmp_path
):
    source = shutil.copytree(phantom_source, tmp_path / "source")
    for image_id, boxes in phantom_study.table("boxes").groupby("image_id"):
        path = source / f"stage_2_train_images/{image_id}.dcm"
        dataset = pydicom.dcmread(path)
        pixels = dataset.pixel_array.copy()
        for box in boxes.itertuples():
            pixels[box.y0 : box.y1, box.x0 : box.x1] //= 2
        dataset.PixelData = pixels.tobytes()
        dataset.save_as(path)
    studies = phantom_study, build(source, size=32, folds=3)
    assert phantom_study.table("lungs")["is_chest"].mean() > 0.9
    positive_ids = set(phantom_study.table("boxes")["image_id"])
    for variant in ("random", "random-combined", "standardized"):
        before, after = (load_images_with_zarr(study, variant) for study in studies)
        masks = pd.concat(study.get_masks(variant) for study in studies)
        moved_ids = set(masks.drop_duplicates(keep=False)["image_id"])
        changed_ids = {name for name in before if not np.array_equal(before[name], after[name])}
        assert changed_ids <= moved_ids and not moved_ids & positive_ids
