"""The `paper` recipe: its files, resuming, and independence from concurrent jobs."""

import shutil
import signal
from dataclasses import replace
from itertools import count

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from fixtures import TINY_MODEL, create_environment_without_compilers, start_command, wait_until
from safetensors.torch import load_file

import catalog
import pneumotrain
from catalog import PneumoError
from pneumotrain import augment
from pneumotrain.loaders import StreamingLoader

ONE_JOB = {"variants": ["original"], "folds": [0]}
FOLD_0 = "original/fold-0"


def stop_at_steps(monkeypatch, *step_indices):
    warp_images, counter = augment.warp_images, count()

    def warp_and_stop(*arguments):
        if next(counter) in step_indices:
            signal.raise_signal(signal.SIGTERM)
        return warp_images(*arguments)

    monkeypatch.setattr(augment, "warp_images", warp_and_stop)


def test_the_files_of_a_finished_fold(reference_run, phantom_study, recipe):
    directory = reference_run / "original/fold-1"
    expected_names = {"predictions.csv", "history.csv", "settings.json", "weights.safetensors"}
    assert {path.name for path in directory.glob("[!.]*")} == expected_names
    history = pd.read_csv(directory / "history.csv")
    images = phantom_study.table("images").query("fold == 1")
    assert list(history) == ["epoch", "rate", "images", "loss", "seconds", "waited"]
    assert history["images"].tolist() == [150 - len(images)] * recipe.epochs
    assert history["loss"].iloc[-1] < history["loss"].iloc[0]
    predictions = pd.read_csv(directory / "predictions.csv")
    assert list(predictions) == ["image_id", "label", "score"]
    for column in ("image_id", "label"):
        assert predictions[column].tolist() == images[column].tolist()
    expected_keys = timm.create_model(TINY_MODEL, num_classes=2).state_dict().keys()
    assert load_file(directory / "weights.safetensors").keys() == expected_keys


@pytest.mark.parametrize("signal_number", [signal.SIGKILL, signal.SIGTERM])
def test_a_stopped_run_resumes_to_the_same_predictions(
    phantom_study, reference_run, recipe, recipe_options, read_predictions, tmp_path, signal_number
):
    arguments = "run", phantom_study.path, tmp_path, "--variants", "original", *recipe_options
    process = start_command("pneumotrain", *arguments)
    wait_until((tmp_path / "original/fold-1/history.csv").exists)
    process.send_signal(signal_number)
    _, log = process.communicate()
    assert process.returncode != 0 and "Traceback" not in log
    assert "--recipe probe" in log and "images/s, data wait" in log and "time left" in log
    assert ("Repeat the command to resume" in log) == (signal_number == signal.SIGTERM)
    history = torch.load(tmp_path / "original/fold-1/checkpoint.pt", weights_only=True)["history"]
    assert "original is missing folds 1, 2" in pneumotrain.table(tmp_path)

    write_time = (tmp_path / FOLD_0 / "predictions.csv").stat().st_mtime_ns
    pneumotrain.run(phantom_study, tmp_path, recipe, variants=["original"])
    assert read_predictions(tmp_path) == read_predictions(reference_run)
    assert (tmp_path / FOLD_0 / "predictions.csv").stat().st_mtime_ns == write_time
    seconds = pd.read_csv(tmp_path / "original/fold-1/history.csv")["seconds"][0]
    assert seconds == pytest.approx(history[0]["seconds"], abs=1e-9)


@pytest.mark.parametrize("is_streamed", [False, True])
def test_results_depend_on_neither_other_jobs_nor_a_stop_within_an_epoch(
    noise_study, recipe, read_predictions, tmp_path, monkeypatch, is_streamed
):
    """Dropout makes the result depend on torch's global generator too."""
    create_model = timm.create_model
    monkeypatch.setattr("timm.create_model", lambda *a, **k: create_model(*a, **k, drop_rate=0.3))
    if is_streamed:
        monkeypatch.setattr("pneumotrain.finetune.open_loader", lambda *a: StreamingLoader(*a, 1))

    def run(name, jobs_per_device, folds=None):
        options = {"variants": ["original"], "jobs_per_device": jobs_per_device, "folds": folds}
        pneumotrain.run(noise_study, tmp_path / name, replace(recipe, epochs=2), **options)
        return read_predictions(tmp_path / name)

    expected = run("alone", 1)
    assert run("second-only", 1, [1]).items() < expected.items()
    stop_at_steps(monkeypatch, 15, 51)
    for _ in range(2):
        with pytest.raises(PneumoError, match="Stopped"):
            run("together", 2)
        assert len(list(tmp_path.glob("together/*/*/checkpoint.pt"))) == 2
    assert run("together", 2) == expected and len(expected) == 2


@pytest.mark.parametrize("zeroed_range", [(0.4, 0.5), (0.9, 1), (0, 1)])
def test_a_partly_zeroed_checkpoint_is_discarded(
    phantom_study,
    reference_run,
    recipe,
    read_predictions,
    tmp_path,
    monkeypatch,
    caplog,
    zeroed_range,
):
    stop_at_steps(monkeypatch, 20)
    with pytest.raises(PneumoError, match="Stopped"):
        pneumotrain.run(phantom_study, tmp_path, recipe, **ONE_JOB)
    content = np.memmap(tmp_path / FOLD_0 / "checkpoint.pt", np.uint8, "r+")
    content[slice(*(int(fraction * len(content)) for fraction in zeroed_range))] = 0
    content.flush()
    pneumotrain.run(phantom_study, tmp_path, recipe, **ONE_JOB)
    assert "checkpoint.pt is damaged" in caplog.text
    (item,) = read_predictions(tmp_path).items()
    assert item in read_predictions(reference_run).items()


def test_the_weights_are_synced_before_the_checkpoint_is_deleted(
    phantom_study, recipe, tmp_path, monkeypatch
):
    directory, states = tmp_path / FOLD_0, []

    def record_state(path):
        if path == directory or "weights" in path.name:
            names = "weights.safetensors", "checkpoint.pt"
            states.append((path == directory, *((directory / name).exists() for name in names)))

    monkeypatch.setattr("catalog.storage.atomic.sync_path", record_state)
    pneumotrain.run(phantom_study, tmp_path, replace(recipe, epochs=1), **ONE_JOB)
    index = states.index((False, False, True))  # the weights' content, before their rename
    assert states[index + 1] == (True, True, True)  # the rename, while the checkpoint exists
    assert states[-1] == (True, True, False)


def test_a_failed_background_write_fails_the_job(phantom_study, recipe, tmp_path, monkeypatch):
    def fail_to_save(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("torch.save", fail_to_save)
    with pytest.raises(PneumoError, match=r"No space left on device\. Check the free space"):
        pneumotrain.run(phantom_study, tmp_path, recipe, **ONE_JOB)


def test_a_diverged_training_saves_nothing(phantom_study, recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(augment, "warp_images", lambda images, _: images * torch.inf)
    with pytest.raises(PneumoError, match="non-finite in epoch 1"):
        pneumotrain.run(phantom_study, tmp_path, recipe, **ONE_JOB)
    assert [path.name for path in (tmp_path / FOLD_0).glob("[!.]*")] == ["settings.json"]


def test_a_node_with_no_compiler_still_trains(
    phantom_study, reference_run, recipe_options, read_predictions, tmp_path
):
    arguments = "run", phantom_study.path, tmp_path / "runs", "--variants", "original", "--compile"
    environment = create_environment_without_compilers(tmp_path)
    process = start_command("pneumotrain", *arguments, *recipe_options, env=environment)
    _, log = process.communicate()
    assert process.returncode == 0 and log.count("continues uncompiled") == 1
    assert read_predictions(tmp_path / "runs") == read_predictions(reference_run)


def test_the_learning_rate_is_used_and_recorded(phantom_study, recipe, tmp_path):
    recipe = replace(recipe, epochs=1, learning_rate=1e-9, tta=0)
    runs = pneumotrain.run(phantom_study, tmp_path, recipe, **ONE_JOB)
    assert runs.recipe.learning_rate == 1e-9
    trained = load_file(tmp_path / FOLD_0 / "weights.safetensors")["conv1.0.weight"]
    assert (trained - load_file(recipe.weights)["conv1.0.weight"]).abs().max() < 1e-6


def test_cross_tests(phantom_study, reference_run, recipe, tmp_path):
    runs = shutil.copytree(reference_run, tmp_path / "runs")
    pneumotrain.run(phantom_study, runs, recipe, variants=["blank"], folds=[0])
    pneumotrain.cross(phantom_study, runs)
    results = catalog.analyse(runs)
    assert results["blank"]["folds"] == [0.5]
    expected = {"value": 0.5, "low": 0.5, "high": 0.5, "folds": 3}
    assert results["original"]["cross"]["blank"] == expected
    assert results["blank"]["cross"]["original"]["folds"] == 1
