"""The follow-up variants: blur, the chest, and fixed-N."""

import shutil

import numpy as np
import pytest
from fixtures import load_images_with_zarr, write_labels
from PIL import Image
from scipy.ndimage import gaussian_filter

import catalog
import pneumoprep
from catalog import PneumoError
from pneumoprep import FollowUps
from pneumoprep.summary import format_summary


@pytest.fixture
def study(phantom_study, tmp_path):
    return shutil.copytree(phantom_study.path, tmp_path / "study")


def test_blur_is_a_gaussian_mean_of_visible_pixels(study, client):
    blur = FollowUps(blur=6.25)
    added = pneumoprep.add(study, ["blurred", "fixed-70-blurred"], follow_ups=blur, client=client)
    (square,) = added.get_masks("fixed-70")[["x0", "y0", "x1", "y1"]].drop_duplicates().to_numpy()
    ring = np.ones((32, 32))
    ring[square[1] : square[3], square[0] : square[2]] = 0
    original = load_images_with_zarr(study, "original")
    for variant, visible in (("blurred", np.ones((32, 32))), ("fixed-70-blurred", ring)):
        weight = gaussian_filter(visible, 2, mode="constant") + 1e-12
        for name, image in load_images_with_zarr(study, variant).items():
            expected = gaussian_filter(original[name] * visible, 2, mode="constant") / weight
            assert np.abs(image - expected * visible).max() < 0.51
    assert catalog.verify(study).problems == []
    with pytest.raises(PneumoError, match=r"blurred with --blur 6\.25"):
        pneumoprep.add(study, ["blurred"], follow_ups=FollowUps(blur=2), client=client)


def test_fixed_n_keeps_fixed_70s_images_and_reports_visible_disease(study, client):
    pneumoprep.add(study, ["fixed-20"], client=client)
    assert list(load_images_with_zarr(study, "fixed-20")) == list(
        load_images_with_zarr(study, "fixed-70")
    )
    variants = catalog.audit(study).figures["variants"]
    assert variants["fixed-70"]["coverage"]["visible_share"] == 0
    assert 0.1 < variants["fixed-20"]["coverage"]["visible_share"] < 0.9
    with pytest.raises(PneumoError, match="no variant 'fixed-0'"):
        pneumoprep.add(study, ["fixed-0"], client=client)


def test_supplied_chest_masks(phantom_study, study, client, tmp_path):
    (masks := tmp_path / "masks").mkdir()
    mask = np.zeros((64, 64), np.uint8)
    mask[16, 4] = mask[47, 59] = 1
    for name in phantom_study.table("images")["image_id"]:
        Image.fromarray(mask).save(masks / f"{name}.png")
    added = pneumoprep.add(study, ["chest"], follow_ups=FollowUps(chest_masks=masks), client=client)
    assert added.table("chest").iloc[:, 1:].drop_duplicates().to_numpy().tolist() == [
        [32, 128, 480, 384, "supplied"]
    ]
    outside = set(phantom_study.table("boxes").query("y0 < 128 or y1 > 384")["image_id"])
    assert (
        outside
        and set(load_images_with_zarr(study, "original"))
        - set(load_images_with_zarr(study, "chest"))
        == outside
    )
    assert catalog.verify(study).problems == []


def test_fixed_n_is_one_rectangle_whatever_the_source_sizes(build, tmp_path):
    boxes = {}
    for index, side in enumerate([1024, 2048, 777] * 2):
        Image.new("L", (side, side), 128).save(tmp_path / f"i{index}.png")
        boxes[f"i{index}"] = [(300, 300, 50, 50)] * (side == 2048)
    write_labels(tmp_path, boxes)
    study = build(tmp_path, size=128, variants=["fixed-70", "fixed-90"])
    for variant in ("fixed-70", "fixed-90"):
        assert (
            len({image.tobytes() for image in load_images_with_zarr(study, variant).values()}) == 1
        )
    hidden_share = (load_images_with_zarr(study, "fixed-90")["i0"] == 0).mean()
    assert hidden_share == (124 / 128) ** 2
    assert "93.8% hidden" in format_summary(study, study.path)
