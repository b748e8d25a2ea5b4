"""Format 1 keeps opening, and invalid manifests get a clear error."""

import json
import shutil
from pathlib import Path

import pytest
from fixtures import load_all_arrays

import catalog
import pneumoprep
from catalog import PneumoError
from catalog.schema import FORMAT_VERSION

FORMAT_1_ARCHIVE = Path(__file__).parents[1] / "format-1.zip"
MANIFEST_READERS = {
    "study/study.json": lambda root: catalog.Study.open(root / "study"),
    "study/blank.zarr/zarr.json": lambda root: catalog.Store.open(root / "study/blank.zarr"),
    "runs/run.json": lambda root: catalog.Runs.open(root / "runs"),
}


@pytest.fixture
def format_1(tmp_path):
    shutil.unpack_archive(FORMAT_1_ARCHIVE, tmp_path)
    return tmp_path


def edit_manifest(path, edit):
    document = json.loads(path.read_text())
    edit(document.get("attributes", document))
    path.write_text(json.dumps(document))


def test_format_1_opens_whole(format_1):
    verification = catalog.verify(format_1 / "study")
    assert verification.problems == [] and len(verification.sound) == 10
    assert catalog.audit(format_1 / "study").figures["study"]["dataset"] == "synthetic"
    expected = json.loads((format_1 / "table.json").read_text())
    for variant, result in catalog.analyse(format_1 / "runs").items():
        assert result["folds"] == pytest.approx(expected.pop(variant)["folds"])
    assert not expected


def test_format_1_accepts_variants_and_keeps_its_stores(format_1, client):
    study = format_1 / "study"
    expected_arrays, expected_ids = (
        load_all_arrays(study),
        catalog.Study.open(study).get_store_ids(),
    )
    (study / "random.zarr/image/c.0.0.0").unlink()
    updated = pneumoprep.add(study, ["fixed-50", "shuffled"], client=client)
    assert expected_arrays.items() <= load_all_arrays(study).items()
    assert expected_ids.items() <= updated.get_store_ids().items()
    verification = catalog.verify(study)
    assert verification.problems == [] and len(verification.sound) == 12
    assert updated.open_store("random").read_geometry().swap_masks is not None
    catalog.report(study, format_1 / "report.html", format_1 / "runs")


def test_format_1_is_repaired_to_its_old_pixels(format_1, build):
    study = format_1 / "study"
    expected = load_all_arrays(study)
    for name in ("original.zarr/image/c.0.0.0", "images.parquet", "sampled.parquet"):
        (study / name).unlink()
    repaired = build(pneumoprep.phantom(format_1 / "source", 24), study)
    assert repaired.info.settings.sampler == "joint"
    assert load_all_arrays(study) == expected
    assert catalog.verify(study).problems == []


@pytest.mark.parametrize("name", MANIFEST_READERS)
def test_a_newer_format_is_refused(format_1, name):
    version = FORMAT_VERSION + 1
    edit_manifest(format_1 / name, lambda manifest: manifest.update(format_version=version))
    with pytest.raises(PneumoError, match=rf"{name} is in format version {version}.*Upgrade"):
        MANIFEST_READERS[name](format_1)


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("study/study.json", "settings"),
        ("study/study.json", "tables"),
        ("study/study.json", "people_known"),
        ("study/blank.zarr/zarr.json", "layout"),
        ("runs/run.json", "recipe"),
        ("runs/run.json", "format_version"),
    ],
)
def test_a_missing_key_is_named(format_1, name, key):
    edit_manifest(format_1 / name, lambda manifest: manifest.pop(key))
    with pytest.raises(PneumoError, match=rf"{name} is damaged.*{key}"):
        MANIFEST_READERS[name](format_1)


def test_a_caller_cannot_change_a_table(format_1):
    study = catalog.Study.open(format_1 / "study")
    expected = study.table("images").copy()
    images = study.table("images")
    images.loc[0, "label"] = 7
    images["extra"] = 1
    del images["fold"]
    assert study.table("images").equals(expected)
