"""Metadata columns in the images table and the stores."""

import shutil

import numpy as np
import pandas as pd
import pytest
import xarray
from fixtures import create_dicom, load_all_arrays, save_dicom, write_labels

import catalog
import pneumoprep
from catalog import PneumoError

HOSTILE_NAME = "../../Site name/=1"


def write_metadata(path, **columns):
    image_ids = [f"i{index:03}" for index in range(300)]
    table = pd.DataFrame({"image_id": image_ids, **columns})
    table.to_csv(path, index=False)
    return table.set_index("image_id")


def test_added_columns_reach_every_store_and_keep_its_id(
    noise_source, noise_study, noise_study_copy, build, client, tmp_path
):
    doses = np.where(np.arange(300) % 7, np.arange(300) % 11 / 4, np.nan)
    columns = {HOSTILE_NAME: ["north", "south", "", "east"] * 75, "dose": doses}
    table = write_metadata(tmp_path / "extra.csv", **columns)
    study = pneumoprep.add(noise_study_copy, metadata=tmp_path / "extra.csv", client=client)
    assert study.info.id == noise_study.info.id
    assert study.get_store_ids() == noise_study.get_store_ids()
    for variant in study.variants:
        stored = study.open_store(variant).read_columns()
        expected = table.loc[stored["image_id"]]
        assert (
            stored[HOSTILE_NAME].tolist() == expected[HOSTILE_NAME].replace("", "unknown").tolist()
        )
        np.testing.assert_array_equal(stored["dose"], expected["dose"])
    assert {path.name for path in tmp_path.iterdir()} == {"study", "extra.csv"}
    assert catalog.verify(study).problems == []

    expected_arrays = load_all_arrays(study)
    (study.path / "images.parquet").unlink()
    assert load_all_arrays(build(noise_source, study)) == expected_arrays


def test_a_known_column_never_changes(noise_study, noise_study_copy, client, tmp_path):
    write_metadata(tmp_path / "extra.csv", view=["AP"] * 300)
    with pytest.raises(PneumoError, match="column 'view', with other values for 150 images"):
        pneumoprep.add(noise_study_copy, metadata=tmp_path / "extra.csv", client=client)
    assert load_all_arrays(noise_study_copy) == load_all_arrays(noise_study)


def test_header_values_are_stored_with_ages_capped(build, tmp_path):
    rng = np.random.default_rng(0)
    for index, age in enumerate(["051Y", "089Y", "090Y", "104Y"]):
        fields = {
            "PatientAge": age,
            "PixelSpacing": [index / 8 + 0.125] * 2,
            "Manufacturer": "Acme",
        }
        pixels = rng.integers(0, 256, (24, 24), np.uint8)
        save_dicom(create_dicom(pixels, **fields), tmp_path / f"i{index}.dcm")
    write_labels(tmp_path, {f"i{index}": [(8, 8, 4, 4)] * (index % 2) for index in range(4)})
    images = build(tmp_path, variants=[]).table("images").sort_values("image_id")
    assert images["age"].tolist() == [51, 89, 90, 90]
    assert images["pixel_spacing"].tolist() == [0.125, 0.25, 0.375, 0.5]
    assert set(images["manufacturer"]) == {"Acme"}


def test_a_store_opens_in_xarray(noise_study, tmp_path):
    path = shutil.copytree(noise_study.path / "random.zarr", tmp_path / "random.zarr")
    dataset = xarray.open_zarr(path, consolidated=False, chunks=None)
    assert dataset["image"].dims == ("row", "y", "x")
    np.testing.assert_array_equal(dataset["image"][:128], catalog.Store.open(path).shard(0))
    assert dataset["label"].values.tolist() == noise_study.table("images")["label"].tolist()
