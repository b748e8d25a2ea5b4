"""The default study of 770 real radiographs, against independent references."""

import json
import shutil

import numpy as np
import pandas as pd
import pydicom
import zarr
from fixtures import load_all_arrays, load_images_with_zarr
from skimage.metrics import peak_signal_noise_ratio
from skimage.transform import resize

import catalog


def test_counts_and_folds(rsna_study, shared):
    images = pd.read_parquet(rsna_study.path / "images.parquet").set_index("image_id")
    counts = {}
    for variant in rsna_study.variants:
        group = zarr.open_group(rsna_study.path / f"{variant}.zarr", mode="r")
        ids = group["image_id"][:].tolist()
        counts[variant] = group["image"].shape[0]
        assert ids == [name for name in images.index if name in set(ids)]
        assert group["fold"][:].tolist() == images["fold"][ids].tolist()
        assert group["label"][:].tolist() == images["label"][ids].tolist()
    full_counts = dict.fromkeys(
        ["original", "random", "random-combined", "standardized", "blank"], 770
    )
    assert counts == {**full_counts, "fixed-70": 728, "fixed-90": 728}

    people = pd.read_csv(shared / "rsna/people.csv").set_index("patientId")["person"]
    assert images.groupby(people)["fold"].nunique().max() == 1
    assert sorted(images["person"].unique()) == list(range(696))
    assert images["label"].sum() == 249
    balance = pd.crosstab(images["fold"], [images["label"], images["view"]])
    assert (balance.max() - balance.min()).max() <= 2
    assert rsna_study.info.dataset == "rsna"
    assert images["kind"].nunique() == 3


def test_original_is_close_to_scikit_image(rsna_study, shared):
    def compute_psnr(name, stored):
        source = pydicom.dcmread(shared / f"rsna/stage_2_train_images/{name}.dcm").pixel_array
        expected = resize(source, (299, 299), anti_aliasing=True, preserve_range=True)
        return peak_signal_noise_ratio(expected, stored.astype(float), data_range=255)

    worst = min(
        compute_psnr(*item) for item in load_images_with_zarr(rsna_study.path, "original").items()
    )
    print(f"worst PSNR: {worst:.1f} dB")
    assert worst >= 44


def test_variants_are_original_with_their_rectangles_black(rsna_study):
    original, masks = (
        load_images_with_zarr(rsna_study.path, "original"),
        pd.read_parquet(rsna_study.path / "masks.parquet"),
    )
    for variant in rsna_study.variants[1:]:
        stored = load_images_with_zarr(rsna_study.path, variant)
        expected = {name: original[name].copy() for name in stored}
        variant_masks = masks[masks["variant"] == variant]
        for mask in variant_masks.itertuples():
            expected[mask.image_id][mask.y0 : mask.y1, mask.x0 : mask.x1] = 0
        assert set(variant_masks["image_id"]) == set(stored)
        assert all(np.array_equal(stored[name], expected[name]) for name in stored)
    assert not np.any(list(load_images_with_zarr(rsna_study.path, "blank").values()))
    assert catalog.verify(rsna_study.path).problems == []


def test_zip_with_rsna_mapping_beside_it_gives_the_same_study(rsna_study, shared, build, tmp_path):
    directory = shutil.copytree(
        shared / "rsna", tmp_path / "rsna", ignore=lambda *_: ["people.csv"]
    )
    archive = shutil.make_archive(tmp_path / "kaggle", "zip", directory)
    mapping = [
        {"subset_img_id": row.patientId, "img_id": f"{row.person:08}_000.png"}
        for row in pd.read_csv(shared / "rsna/people.csv").itertuples()
    ]
    (tmp_path / "pneumonia-challenge-dataset-mappings_2018.json").write_text(json.dumps(mapping))
    zipped = build(archive, size=299, folds=10)
    assert zipped.info.id == rsna_study.info.id
    assert load_all_arrays(zipped.path) == load_all_arrays(rsna_study.path)

    (tmp_path / "pneumonia-challenge-dataset-mappings_2018.json").unlink()
    without_people = build(directory, variants=["original"])
    assert (without_people.info.people_known, without_people.info.folds_by) == (False, "image")
