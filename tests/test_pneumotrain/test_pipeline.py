"""Planning a run: its settings, its targets, and what is refused before training."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from fixtures import TINY_MODEL, run_command
from safetensors.torch import load_file, save_file
from sklearn.metrics import roc_auc_score
from typer.main import get_command
from typer.testing import CliRunner

import pneumotrain
from catalog import PneumoError
from catalog.runs import JobKey
from pneumotrain import Recipe, cli, jobs, settings
from pneumotrain.loop import Trainer

ONE_JOB = {"variants": ["original"], "folds": [0]}


def save_random_weights(model_name, directory):
    path = directory / "weights.safetensors"
    save_file(timm.create_model(model_name, num_classes=0).state_dict(), path)
    return path


def test_the_defaults_are_the_papers(phantom_study, monkeypatch):
    monkeypatch.setattr(settings, "load_pretrained_state", lambda *_, **__: {})
    monkeypatch.setattr(settings, "resolve_input_size", lambda *_: 75)
    record = settings.resolve_settings(Recipe(), phantom_study.open_store("original"), None)
    assert (record.name, record.model) == ("paper", "inception_v4.tf_in1k")
    assert (record.epochs, record.tta, record.batch_size, record.seed) == (60, 50, 32, 0)
    assert (record.learning_rate, record.decay_epoch) == (0.001, 25)
    assert (record.momentum, record.weight_decay) == (0.9, 0.001)
    assert (record.mean, record.std) == ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "probe", "epochs": 3}, "--epochs does not apply"),
        ({"name": "probe", "learning_rate": 0.1}, "--learning-rate does not apply"),
        ({"learning_rate": 0}, "--learning-rate is 0"),
        ({"learning_rate": float("nan")}, "--learning-rate is nan"),
        ({"name": "other"}, "--recipe is 'other'. Choose from paper, probe"),
    ],
)
def test_invalid_settings_are_refused(options, message):
    with pytest.raises(PneumoError, match=message):
        Recipe(**options)


def test_a_transformer_is_fine_tuned_at_its_own_size_and_normalization(phantom_study, tmp_path):
    model_name = "test_vit.r160_in1k"
    recipe = Recipe(model=model_name, weights=save_random_weights(model_name, tmp_path), epochs=1)
    runs = pneumotrain.run(phantom_study, tmp_path / "runs", replace(recipe, tta=0), **ONE_JOB)
    recorded = json.loads((runs.path / "run.json").read_text())["recipe"]
    assert (recorded["input_size"], recorded["mean"], recorded["std"]) == (
        160,
        [0.5] * 3,
        [0.5] * 3,
    )

    model = timm.create_model(model_name, num_classes=2).eval()
    model.load_state_dict(load_file(runs.path / "original/fold-0/weights.safetensors"))
    scored = runs.predictions("original")
    pixels = phantom_study.open_store("original").images.read_rows(scored.index.to_numpy())
    inputs = torch.from_numpy(pixels)[:, None].expand(-1, 3, -1, -1) / 127.5 - 1
    expected = model(torch.nn.functional.interpolate(inputs, 160, mode="bilinear")).softmax(1)
    assert scored["score"].tolist() == pytest.approx(expected[:, 1].tolist(), abs=1e-5)


def test_runs_is_not_bound_to_a_model_that_fails(phantom_study, recipe, tmp_path, monkeypatch):
    state = load_file(recipe.weights)
    save_file({**state, "bn1.weight": state["bn1.weight"] * np.inf}, tmp_path / "inf.safetensors")
    with pytest.raises(PneumoError, match="non-finite"):
        broken = replace(recipe, weights=tmp_path / "inf.safetensors")
        pneumotrain.run(phantom_study, tmp_path / "runs", broken)
    monkeypatch.setattr("timm.models.ResNet.forward_head", lambda _, features: features.view(7))
    with pytest.raises(PneumoError, match="cannot run on images of 32 px"):
        pneumotrain.run(phantom_study, tmp_path / "runs", recipe)
    assert not (tmp_path / "runs").exists()


def test_runs_keeps_its_model_if_none_is_named(phantom_study, probe_recipe, tmp_path):
    pneumotrain.run(phantom_study, tmp_path, probe_recipe, **ONE_JOB)
    recipe = replace(probe_recipe, model=None)
    runs = pneumotrain.run(phantom_study, tmp_path, recipe, variants=["original"])
    assert runs.recipe.model == TINY_MODEL and len(runs.predictions("original")) == 150


def test_parts_share_out_the_jobs(
    phantom_study, probe_runs, probe_recipe, read_predictions, tmp_path
):
    counts = []
    for part_number in range(1, 5):
        options = {"variants": ["original", "blank"], "part": (part_number, 4)}
        pneumotrain.run(phantom_study, tmp_path, probe_recipe, **options)
        counts.append(len(read_predictions(tmp_path)))
    assert counts == [2, 3, 5, 6]
    assert read_predictions(tmp_path).items() <= read_predictions(probe_runs.path).items()


def test_a_run_with_no_scorable_fold_is_refused(noise_source, build, recipe, tmp_path):
    study = build(noise_source, variants=[])
    with pytest.raises(PneumoError, match="do not have both values of the width"):
        pneumotrain.run(study, tmp_path / "runs", recipe, target="width")
    assert not (tmp_path / "runs").exists()


def test_an_unscorable_variant_does_not_block_the_rest(
    phantom_study, probe_recipe, read_predictions, tmp_path, monkeypatch
):
    split_images = jobs.Split.from_images

    def drop_positives(images, key, balance):
        is_kept = (images["label"] == 0) | (key.variant != "fixed-90")
        return split_images(images[is_kept], key, balance)

    monkeypatch.setattr(jobs.Split, "from_images", drop_positives)
    with pytest.raises(PneumoError, match=r"3 of 6 jobs failed:\n  fixed-90 fold 0.*both values"):
        pneumotrain.run(phantom_study, tmp_path, probe_recipe, variants=["fixed-90", "blank"])
    assert sorted(read_predictions(tmp_path)) == [
        f"blank/fold-{fold}/predictions.csv" for fold in range(3)
    ]


@pytest.mark.parametrize(
    ("options", "balance", "message"),
    [
        ({"target": "../../x"}, None, r"--target is '../../x'. Choose from label, view"),
        ({"target": "fold"}, None, "--target is 'fold'"),
        ({}, "site", "--balance is 'site'"),
        ({"target": "view"}, "view", "fold 0.* Cannot balance 'view'.* view = AP"),
        ({"folds": [-1]}, None, "--fold is -1"),
        ({"jobs_per_device": 0}, None, "--jobs-per-device is 0"),
    ],
)
def test_invalid_options_write_nothing(phantom_study, recipe, tmp_path, options, balance, message):
    with pytest.raises(PneumoError, match=message):
        pneumotrain.run(phantom_study, tmp_path / "r", replace(recipe, balance=balance), **options)
    assert not (tmp_path / "r").exists()


def test_balancing_weights_come_from_the_training_folds_alone(
    phantom_study, recipe, tmp_path, monkeypatch
):
    train_epoch, training_sets = Trainer.train_epoch, []

    def record_training_set(trainer, data, *arguments):
        training_sets.append(data)
        return train_epoch(trainer, data, *arguments)

    monkeypatch.setattr(Trainer, "train_epoch", record_training_set)
    pneumotrain.run(phantom_study, tmp_path, replace(recipe, epochs=1, balance="view"), **ONE_JOB)
    images = phantom_study.table("images").query("fold != 0")

    def compute_share(*columns):
        return images.groupby([*columns])["fold"].transform("size") / len(images)

    expected = compute_share("label") * compute_share("view") / compute_share("label", "view")
    assert training_sets[0].loss_weights[images.index] == pytest.approx(expected.to_numpy())
    assert expected.std() > 0.01


def test_the_training_images_of_an_official_split_are_never_tested():
    images = pd.DataFrame({"image_id": [*"abcde"], "label": [0, 1, 0, 1, 0]})
    split = jobs.Split.from_images(images.assign(fold=[-1, -1, 0, 0, -1]), JobKey("original", 0))
    assert (split.train_rows.tolist(), split.test_rows.tolist()) == ([0, 1, 4], [2, 3])


def test_cross_refuses_other_weights(phantom_study, reference_run, tmp_path):
    runs = shutil.copytree(reference_run, tmp_path / "runs")
    with pytest.raises(PneumoError, match="Give the run's file with --weights"):
        pneumotrain.cross(phantom_study, runs, weights=save_random_weights(TINY_MODEL, tmp_path))


def test_the_table(probe_runs):
    results = json.loads(run_command("pneumotrain", "table", probe_runs.path, "--json"))
    assert list(results) == ["original", "fixed-70", "fixed-90", "blank"]

    def compute_fold_aucs(variant, image_ids=None):
        tables = map(pd.read_csv, sorted(probe_runs.path.glob(f"{variant}/*/predictions.csv")))
        tables = [t if image_ids is None else t[t["image_id"].isin(image_ids)] for t in tables]
        return [roc_auc_score(table["label"], table["score"]) for table in tables]

    for variant, result in results.items():
        expected = compute_fold_aucs(variant)
        assert result["folds"] == pytest.approx(expected)
        assert result["auc_mean"] == pytest.approx(np.mean(expected))
        assert result["auc_std"] == pytest.approx(np.std(expected))
    shared_ids = probe_runs.read_images("fixed-90")["image_id"]
    difference = np.mean(compute_fold_aucs("fixed-90")) - np.mean(
        compute_fold_aucs("original", shared_ids)
    )
    assert results["fixed-90"]["differences"]["original"]["value"] == pytest.approx(difference)
    text = pneumotrain.table(probe_runs)
    assert f"{results['original']['auc_mean']:.3f}" in text
    assert "synthetic" in text and "0.884" not in text


def test_rsna_runs_are_set_beside_the_papers(rsna_study, probe_recipe, tmp_path):
    pneumotrain.run(rsna_study, tmp_path, probe_recipe, variants=["fixed-70"], folds=[0])
    text = pneumotrain.table(tmp_path)
    for expected in ("0.774 ± 0.012", "images: 770 (paper: 26,684)", "recipe: probe"):
        assert expected in text


def test_compare_prints_b_minus_a(phantom_study, probe_recipe, reference_run, tmp_path):
    runs = pneumotrain.run(phantom_study, tmp_path, probe_recipe, variants=["original"])
    arguments = ["compare", str(reference_run), str(tmp_path)]
    result = json.loads(CliRunner().invoke(cli.app, [*arguments, "--json"]).stdout)

    def compute_mean_auc(directory):
        tables = map(pd.read_csv, directory.glob("original/*/predictions.csv"))
        return np.mean([roc_auc_score(table["label"], table["score"]) for table in tables])

    expected = compute_mean_auc(runs.path) - compute_mean_auc(reference_run)
    assert result["original"]["auc"]["value"] == pytest.approx(expected)
    assert f"{abs(expected):.3f}" in CliRunner().invoke(cli.app, arguments).stdout


def test_every_option_has_help():
    commands = get_command(cli.app).commands
    assert {"run", "cross", "table", "compare", "evaluate", "locate"} == set(commands)
    parameters = [parameter for command in commands.values() for parameter in command.params]
    assert [parameter.name for parameter in parameters if not parameter.help] == []
