"""Patients, duplicates and official splits in a built study's folds."""

import numpy as np
import pandas as pd
import pytest
from fixtures import create_dicom, save_dicom, write_labels
from PIL import Image

from catalog import PneumoError
from pneumoprep import Labelling


def create_texture(seed):
    coarse = np.random.default_rng(seed).integers(20, 230, (12, 12), np.uint8)
    return np.array(Image.fromarray(coarse).resize((96, 96)))


def write_dicoms(directory, seeds, patient_ids):
    for index, (seed, patient_id) in enumerate(zip(seeds, patient_ids, strict=True)):
        noise = np.random.default_rng([1, index]).integers(0, 3, (96, 96), np.uint8)
        dataset = create_dicom(create_texture(seed) + noise, PatientID=patient_id)
        save_dicom(dataset, directory / f"i{index:02}.dcm")
    boxes = {f"i{index:02}": [(30, 30, 9, 9)] * (seed % 2) for index, seed in enumerate(seeds)}
    write_labels(directory, boxes)


def read_sorted_images(study):
    return study.table("images").sort_values("image_id", ignore_index=True)


@pytest.mark.parametrize("fold_by", ["person", "image"])
def test_noisy_copies_under_other_patients_share_a_fold(build, tmp_path, fold_by):
    seeds = np.arange(60) % 20
    write_dicoms(tmp_path, seeds, [f"P{index}" for index in range(60)])
    study = build(tmp_path, size=64, folds=5, variants=[], settings={"fold_by": fold_by})
    images = read_sorted_images(study)
    assert images.groupby(seeds)["fold"].nunique().max() == 1
    assert images["person"].nunique() == 20 and images["fold"].nunique() == 5
    assert study.info.cross_fold_duplicate_count == 0


def test_duplicates_that_chain_every_patient_are_counted(build, tmp_path):
    indices = np.arange(40)
    write_dicoms(tmp_path, (indices + 1) // 2, [f"P{index // 2}" for index in indices])
    study = build(tmp_path, size=64, folds=4, variants=[])
    images = read_sorted_images(study)
    assert images.groupby(indices // 2)["fold"].nunique().max() == 1
    spans_folds = images.groupby((indices + 1) // 2)["fold"].transform("nunique") > 1
    assert study.info.cross_fold_duplicate_count == spans_folds.sum() > 0


def test_a_partly_filled_table_and_patient_id_both_count(build, tmp_path):
    patient_ids = [f"P{index // 2}" for index in range(16)] + ["ANONYMOUS"] * 4
    write_dicoms(tmp_path, range(20), patient_ids)
    people = ["A", "", "A"] + [""] * 17
    table = pd.DataFrame({"id": [f"i{index:02}" for index in range(20)], "person": people})
    table.to_csv(tmp_path / "people.csv", index=False)
    study = build(tmp_path, variants=[])
    images = read_sorted_images(study)
    expected = [0, 0, 0, 0, *np.arange(1, 7).repeat(2), 7, 8, 9, 10]
    assert pd.factorize(images["person"])[0].tolist() == expected
    assert images.groupby("person")["fold"].nunique().max() == 1
    assert study.info.unknown_patient_count == 4


def write_split(directory):
    for index in range(16):
        path = directory / ["train", "test"][index >= 12] / ["sick", "healthy"][index % 2]
        path.mkdir(parents=True, exist_ok=True)
        Image.fromarray(create_texture(index)).save(path / f"patient{index % 13}-{index}.png")
    return directory


def test_an_official_split_is_kept(build, tmp_path):
    options = {"labelling": Labelling(target_class="sick"), "settings": {"fold_by": "split"}}
    study = build(write_split(tmp_path), variants=[], **options)
    images = study.table("images")
    is_test = images["image_id"].str.rpartition("-")[2].astype(int) >= 12
    assert images["fold"].tolist() == np.where(is_test, 0, -1).tolist()
    assert study.info.fold_count == 1


def test_a_split_that_shares_patients_is_refused_and_can_be_corrected(build, tmp_path):
    source, labelling = (
        write_split(tmp_path / "source"),
        Labelling(target_class="sick", patient_pattern=r"patient\d+"),
    )
    with pytest.raises(PneumoError, match="has 3 patients in both its training and its test set"):
        build(source, tmp_path / "study", labelling=labelling, settings={"fold_by": "split"})
    study = build(source, tmp_path / "study", labelling=labelling, variants=[])
    assert study.table("images")["person"].nunique() == 13
