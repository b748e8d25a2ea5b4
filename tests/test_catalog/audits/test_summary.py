"""The audit of whole studies."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from fixtures import (
    create_dicom,
    flip_bit,
    load_images_with_zarr,
    run_command,
    save_dicom,
    write_labels,
)
from msgspec.structs import replace
from PIL import Image

import catalog
from catalog import PneumoError, Study
from catalog.audits.coverage import measure_coverage
from catalog.variants import get_variant
from pneumoprep import FollowUps, Labelling


def replace_tables(study, **tables):
    """Return a view of `study` in which `tables` replace the stored ones."""
    digests = {**study.manifest.tables, **{name: name for name in tables}}
    return Study(study.path, replace(study.manifest, tables=digests), tables)


@pytest.fixture(scope="module")
def rsna_figures(rsna_study):
    return catalog.audit(rsna_study).figures


def test_real_study_figures(rsna_study, rsna_figures):
    variants = rsna_figures["variants"]
    assert variants["fixed-70"]["verdict"] == variants["blank"]["verdict"] == "pass"
    assert variants["random"]["verdict"] == "too few images to tell"
    assert variants["fixed-90"]["dropped"]["images"] == 42
    assert variants["random"]["coverage"]["boxes_exposed"] == 0
    assert variants["original"]["coverage"]["visible_share"] == 1
    people = rsna_figures["people"]
    assert (people["known"], people["people"], people["in_several_folds"]) == (True, 696, 0)
    boxes, images = rsna_study.table("boxes"), rsna_study.table("images")
    ap_boxes = boxes.merge(images.query("view == 'AP'"), on="image_id")
    expected = (ap_boxes["x1"] - ap_boxes["x0"]).mean() / 1024
    assert rsna_figures["likeness"]["AP"]["width"]["annotated"] == pytest.approx(expected)


def test_standardized_exposes_exactly_the_boxes_wider_than_its_square(shared, rsna_study):
    rows = pd.read_csv(shared / "rsna-full/stage_2_train_labels.csv").dropna()
    boxes = rows.eval("x0 = x\ny0 = y\nx1 = x + width\ny1 = y + height")
    boxes = boxes.set_index("patientId")[["x0", "y0", "x1", "y1"]].astype(int)
    boxes = boxes.rename_axis("image_id").reset_index()
    images = pd.DataFrame({"image_id": boxes["image_id"].unique(), "width": 1024, "height": 1024})
    sampled = rsna_study.table("sampled").iloc[:0]
    study = replace_tables(rsna_study, images=images, boxes=boxes, sampled=sampled, masks=None)
    extents = boxes.groupby("image_id").agg({"x0": "min", "y0": "min", "x1": "max", "y1": "max"})
    expected = set(extents.query("x1 - x0 > 856 or y1 - y0 > 856").index)
    variant = get_variant("standardized")
    study.tables_by_digest["masks"] = variant.derive_masks(study)
    assert set(measure_coverage(study, variant)["exposed"]) == expected
    assert len(expected) == 17


def test_leakage_exits_with_3(shared, build):
    settings = {"sampler": "paper", "fold_by": "image"}
    study = build(shared / "rsna", size=64, folds=10, variants=["random"], settings=settings)
    stderr = run_command("pneumocatalog", "audit", study.path, status=3)
    assert "give the label away in random" in stderr
    assert catalog.audit(study).figures["people"]["in_several_folds"] > 20


def test_damaged_study_exits_with_1(noise_study_copy):
    figures = json.loads(run_command("pneumocatalog", "audit", noise_study_copy, "--json"))
    assert figures["people"]["known"] is False
    flip_bit(noise_study_copy / "blank.zarr/image/c.0.0.0")
    stderr = run_command("pneumocatalog", "audit", noise_study_copy, status=1)
    assert "blank.zarr is damaged" in stderr


def test_rectangle_without_provenance_is_refused(noise_study):
    masks = noise_study.table("masks")
    masks.loc[0, "x1"] -= 1
    with pytest.raises(PneumoError, match="rectangles of random that trace to no"):
        catalog.audit(replace_tables(noise_study, masks=masks))


def test_sampled_box_without_a_source_is_refused(noise_study):
    sampled = noise_study.table("sampled")
    sampled.loc[0, "source"] = "copy of i001"  # a negative
    with pytest.raises(PneumoError, match="has 1 rectangles of random that trace to no"):
        catalog.audit(replace_tables(noise_study, sampled=sampled))


def test_hidden_share_equals_the_black_share_of_the_store(noise_source, build):
    study = build(noise_source, size=128, variants=["random", "fixed-90"])
    for name, variant in catalog.audit(study).figures["variants"].items():
        pixels = np.stack(list(load_images_with_zarr(study, name).values()))
        assert variant["coverage"]["hidden_share"] == pytest.approx((pixels == 0).mean())


def test_fixed_90_hides_more_than_its_name_at_128_pixels(build, tmp_path):
    for index in range(4):
        save_dicom(
            create_dicom(np.full((1024, 1024), 9 + index, np.uint8)), tmp_path / f"i{index}.dcm"
        )
    write_labels(tmp_path, {f"i{index}": [(400, 400, 9, 9)] * (index % 2) for index in range(4)})
    study = build(tmp_path, size=128, variants=["fixed-90"])
    assert re.search(r"fixed-90 +\d+ +93.8%", str(catalog.audit(study)))


def test_unknown_patients_near_duplicates_and_no_views(build, tmp_path):
    rng = np.random.default_rng(0)
    scenes = rng.integers(20, 230, (30, 8, 8)).repeat(8, axis=1).repeat(8, axis=2)
    for index, scene in enumerate([*scenes, scenes[0] + rng.integers(-1, 2, (64, 64))]):
        fields = {"PatientID": f"p{index}"} if index >= 25 else {}
        save_dicom(create_dicom(scene.astype(np.uint8), **fields), tmp_path / f"i{index}.dcm")
    write_labels(tmp_path, {f"i{index}": [(20, 20, 9, 9)] * (index % 2) for index in range(31)})
    audit = catalog.audit(build(tmp_path, size=64))
    assert audit.figures["people"]["unknown_images"] == 25
    assert audit.figures["identical_images"]["groups"] == []
    duplicates = audit.figures["near_duplicates"]
    assert [sorted(group) for group in duplicates["groups"]] == [["i0", "i30"]]
    assert duplicates["across_folds"] == 0
    assert audit.figures["non_chests"]["images"] == 31
    assert "The patient is unknown for 25 of 31 images" in str(audit)
    assert not re.search(r"\bviews?\b|within unknown", str(audit), re.IGNORECASE)


def test_roi_outline_is_a_baseline_and_not_leakage(build, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(120):
        mask = np.zeros((32, 32), np.uint8)
        mask[4 : 12 + 8 * (index % 2) + rng.integers(4), 4:20] = 255
        pixels = rng.integers(0, 256, (32, 32), np.uint8)
        for directory, array in (f"images/{'ab'[index % 2]}", pixels), ("masks", mask):
            (tmp_path / directory).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(tmp_path / directory / f"i{index}.png")
    study = build(
        tmp_path / "images",
        size=32,
        variants=["without-roi", "roi-shape"],
        labelling=Labelling(target_class="a"),
        follow_ups=FollowUps(roi_masks=tmp_path / "masks"),
    )
    audit = catalog.audit(study)
    assert audit.figures["variants"]["roi-shape"]["leak"]["auc"]["value"] > 0.95
    assert audit.leaking == []
    hidden_share = np.mean(
        [image > 0 for image in load_images_with_zarr(study, "roi-shape").values()]
    )
    coverage = audit.figures["variants"]["without-roi"]["coverage"]
    assert coverage["hidden_share"] == pytest.approx(hidden_share)
