"""`dry_run` reports what a build would find."""

import numpy as np
import pytest
from fixtures import create_dicom, save_dicom, write_labels
from image_fixtures import RAMP_8_BIT, create_noise, encode_dicom

import pneumoprep
from catalog import PneumoError


def test_header_and_box_problems_are_reported(client, tmp_path):
    save_dicom(create_dicom(RAMP_8_BIT, ViewPosition="AP"), tmp_path / "a.dcm")
    (tmp_path / "b.dcm").write_bytes(encode_dicom(create_dicom(RAMP_8_BIT))[:-50])
    write_labels(tmp_path, {"a": [(100, 1, 50, 5)], "b": []})
    settings = pneumoprep.Settings(fold_by="image")
    inspection = pneumoprep.dry_run(tmp_path, settings=settings, client=client)
    assert inspection.images == 1
    assert (inspection.counts["Views"], inspection.counts["Sizes"]) == ({"AP": 1}, {"128x32": 1})
    assert "b.dcm: its pixel data is cut short" in inspection.problems[0]
    assert "line 2" in inspection.problems[1] and "128" in inspection.problems[1]


def test_the_sample_includes_a_rare_kind_of_file_and_predicts_the_build(client, build, tmp_path):
    for index in range(400):
        save_dicom(create_dicom(create_noise(12, index, side=16)), tmp_path / f"i{index}.dcm")
    missed = create_dicom(create_noise(12) + np.uint16(500), WindowCenter=50, WindowWidth=100)
    save_dicom(missed, tmp_path / "i7.dcm")
    write_labels(tmp_path, {f"i{index}": [] for index in range(400)})
    files_before = sorted(tmp_path.rglob("*"))
    settings = pneumoprep.Settings(size=16)
    inspection = pneumoprep.dry_run(tmp_path, settings=settings, variants=[], client=client)
    assert sorted(tmp_path.rglob("*")) == files_before
    assert 200 <= inspection.decoded_count <= 202
    with pytest.raises(PneumoError, match=r"i7\.dcm: it renders blank") as refusal:
        build(tmp_path, variants=[])
    assert inspection.problems == [str(refusal.value).splitlines()[1].strip()]
    assert inspection.would_build(skip_bad=True) and not inspection.would_build()


def test_too_few_patients_stop_the_build_even_with_skip_bad(client, tmp_path):
    for index in range(12):
        save_dicom(create_dicom(RAMP_8_BIT, PatientID=f"P{index % 3}"), tmp_path / f"i{index}.dcm")
    write_labels(tmp_path, {f"i{index}": [(1, 1, 9, 9)] * (index % 2) for index in range(12)})
    inspection = pneumoprep.dry_run(tmp_path, client=client)
    assert "(3) for 10 folds" in inspection.problems[0]
    assert not inspection.would_build(skip_bad=True)
    inspection = pneumoprep.dry_run(tmp_path, settings=pneumoprep.Settings(folds=3), client=client)
    assert inspection.people == 3 and inspection.would_build() and "Views" not in str(inspection)
