"""A RUNS directory: what it refuses, what it detects, and what `run` repairs."""

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from fixtures import TINY_MODEL, flip_bit

import catalog
import pneumoprep
import pneumotrain
from catalog import PneumoError, Runs
from catalog.audits.leakage import measure_leakage
from catalog.targets import encode_targets
from catalog.variants import get_variant

VARIANTS = ["original", "blank"]
PREDICTIONS = "original/fold-0/predictions.csv"


@pytest.fixture
def recipe(tiny_weights):
    return pneumotrain.Recipe("probe", TINY_MODEL, tiny_weights)


@pytest.fixture
def runs_copy(probe_runs, tmp_path):
    return shutil.copytree(probe_runs.path, tmp_path / "runs")


def test_a_foreign_directory_is_left_alone(phantom_study, recipe, tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(PneumoError, match="is not empty, and holds no run"):
        pneumotrain.run(phantom_study, tmp_path, recipe)
    (tmp_path / "run.json").write_text("{}")
    with pytest.raises(PneumoError, match="another program"):
        pneumotrain.run(phantom_study, tmp_path, recipe)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["run.json", "thesis.tex"]


def test_runs_are_never_mixed(phantom_study, noise_study, recipe, runs_copy):
    with pytest.raises(PneumoError, match="balance was None and is now view"):
        pneumotrain.run(phantom_study, runs_copy, replace(recipe, balance="view"), folds=[0])
    with pytest.raises(PneumoError, match="another study"):
        pneumotrain.run(noise_study, runs_copy, recipe, variants=["original"])
    shutil.copytree(runs_copy / "blank/fold-2", runs_copy / "original/fold-2", dirs_exist_ok=True)
    with pytest.raises(PneumoError, match="fold-2 is from another run: variant was blank"):
        catalog.analyse(runs_copy)


def edit_a_score(runs):
    table = pd.read_csv(runs / PREDICTIONS)
    table.loc[0, "score"] = 0.5
    table.to_csv(runs / PREDICTIONS, index=False)


DAMAGES = {
    "edited score": edit_a_score,
    "swapped predictions": lambda runs: shutil.copy(
        runs / "blank/fold-0/predictions.csv", runs / PREDICTIONS
    ),
    "empty predictions": lambda runs: (runs / PREDICTIONS).write_bytes(b""),
    "empty images": lambda runs: (runs / "original/images.npz").write_bytes(b""),
    "missing images": lambda runs: (runs / "original/images.npz").unlink(),
    "swapped images": lambda runs: shutil.copy(
        runs / "fixed-90/images.npz", runs / "original/images.npz"
    ),
}


@pytest.mark.parametrize("damage", DAMAGES)
def test_damage_is_detected_and_repaired(phantom_study, probe_runs, recipe, runs_copy, damage):
    DAMAGES[damage](runs_copy)
    with pytest.raises(PneumoError, match=r"(predictions\.csv|images\.npz) is.* damaged.* repairs"):
        Runs.open(runs_copy).predictions("original")
    repaired = pneumotrain.run(phantom_study, runs_copy, recipe, variants=["original"])
    pd.testing.assert_frame_equal(
        repaired.predictions("original"), probe_runs.predictions("original")
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table[::-1], None),
        (lambda table: table[1:], "one score for each"),
        (lambda table: pd.concat([table[1:], table[1:2]]), "one score for each"),
        (lambda table: table.assign(score=np.inf), "one score for each"),
        (lambda table: table.assign(label=1 - table["label"]), "labels differ"),
    ],
)
def test_predictions_without_a_checksum_are_matched_by_id(probe_runs, runs_copy, edit, message):
    settings_path = (runs_copy / PREDICTIONS).with_name("settings.json")
    settings_path.write_text(json.dumps({**json.loads(settings_path.read_text()), "outputs": None}))
    edit(pd.read_csv(runs_copy / PREDICTIONS)).to_csv(runs_copy / PREDICTIONS, index=False)
    if message is None:
        actual = Runs.open(runs_copy).predictions("original")
        pd.testing.assert_frame_equal(actual, probe_runs.predictions("original"))
    else:
        with pytest.raises(PneumoError, match=message):
            Runs.open(runs_copy).predictions("original")


def test_a_cross_test_refuses_damaged_weights(phantom_study, runs_copy):
    shutil.rmtree(runs_copy / "original/fold-0/cross")
    flip_bit(runs_copy / "original/fold-0/weights.safetensors")
    with pytest.raises(PneumoError, match=r"fold-0/weights\.safetensors is missing or damaged"):
        pneumotrain.cross(phantom_study, runs_copy, variants=VARIANTS)


def test_leakage_is_recorded_with_its_scores(phantom_study, recipe, tmp_path):
    runs = pneumotrain.run(phantom_study, tmp_path, recipe, variants=["random"], folds=[0])
    store = phantom_study.open_store("random")
    images = pd.DataFrame(store.read_columns())
    expected = measure_leakage(images, store.read_geometry(), get_variant("random"), 32)
    assert runs.read_leakage("random") == expected.summary
    assert runs.read_images("random")["mask_score"].tolist() == expected.mask_scores.tolist()
    assert np.ptp(expected.mask_scores) > 0


def test_an_roi_variant_brings_its_baseline(phantom_study, recipe, client, tmp_path):
    study = shutil.copytree(phantom_study.path, tmp_path / "study")
    pneumoprep.add(study, ["without-roi", "roi-shape"], client=client)
    runs = pneumotrain.run(study, tmp_path / "runs", recipe, variants=["without-roi"], folds=[0])
    assert runs.variants == ["without-roi", "roi-shape"]
    assert len(runs.predictions("roi-shape")) == 50


def test_columns_added_later_are_seen_and_are_never_paths(phantom_study, recipe, client, tmp_path):
    study, name = shutil.copytree(phantom_study.path, tmp_path / "study"), "../site: A/B"
    runs = pneumotrain.run(study, tmp_path / "runs", recipe, variants=["original"])
    write_time = (runs.path / PREDICTIONS).stat().st_mtime_ns
    table = phantom_study.table("images")[["image_id"]].assign(**{name: ["north", "south"] * 75})
    table.to_csv(tmp_path / "sites.csv", index=False)
    pneumoprep.add(study, metadata=tmp_path / "sites.csv", client=client)
    assert runs.read_images("original")[name].tolist() == table[name].tolist()

    study = study.rename(tmp_path / "moved")
    assert name not in runs.read_images("original")
    pneumotrain.run(study, runs, recipe, variants=["original"], target=name)
    shutil.rmtree(study)
    assert runs.list_targets("original") == [name]
    assert runs.predictions("original", name)["label"].tolist() == [1, 0] * 75
    assert name in pneumotrain.table(runs, by=name)
    assert (runs.path / PREDICTIONS).stat().st_mtime_ns == write_time
    assert len(list(runs.path.glob("original/fold-*/target-column-*/predictions.csv"))) == 3


def test_a_format_1_run_resumes(recipe, tmp_path):
    with zipfile.ZipFile(Path(__file__).parents[1] / "format-1.zip") as archive:
        archive.extractall(tmp_path)
    runs = Runs.open(tmp_path / "runs")
    expected = runs.predictions("original")["score"]
    (runs.path / PREDICTIONS).write_text("image_id,label,score\n")
    (runs.path / "fixed-90/images.npz").write_bytes(b"")
    pneumotrain.run(tmp_path / "study", runs, replace(recipe, model=None), variants=runs.variants)
    assert runs.predictions("original")["score"].tolist() == pytest.approx(list(expected), abs=1e-4)
    assert len(runs.predictions("fixed-90")) > 0 and runs.read_leakage("fixed-90") is None
    assert json.loads((runs.path / "run.json").read_text())["format_version"] == 1


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        (["PA", "AP", "LL", "unknown", "unknown", "PA", "AP"], [0, 1, -1, -1, -1, 0, 1]),
        ([30, 70, np.nan, 50, 51, 20], [0, 1, -1, 0, 1, 0]),
        ([1, 1, 1, 0], [1, 1, 1, 0]),
        ([np.nan, np.nan], [-1, -1]),
    ],
)
def test_any_column_becomes_two_classes(values, expected):
    assert encode_targets(pd.DataFrame({"column": values}), "column").tolist() == expected
