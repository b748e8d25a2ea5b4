"""Distributing jobs over devices, and failures of jobs, processes and devices."""

import re
from pathlib import Path

import psutil
import pytest
import torch
from fixtures import start_command, wait_until

import pneumotrain
from catalog import PneumoError
from catalog.runs import JobKey, Runs
from pneumotrain import augment, scheduler
from pneumotrain.jobs import RunContext
from pneumotrain.worker import GroupResult


def test_a_dead_process_fails_one_job_and_the_rest_finish(
    phantom_study, recipe_options, read_predictions, tmp_path
):
    arguments = "run", phantom_study.path, tmp_path, "--variants", "original"
    process = start_command("pneumotrain", *arguments, "--devices", "cpu,cpu", *recipe_options)
    wait_until(lambda: len(list(tmp_path.glob("*/*/settings.json"))) >= 2)
    children = psutil.Process(process.pid).children()
    next(child for child in children if "spawn_main" in " ".join(child.cmdline())).kill()
    _, log = process.communicate()
    assert process.returncode == 1 and "1 of 3 jobs failed" in log and "its process died" in log
    assert len(read_predictions(tmp_path)) == 2


@pytest.fixture
def schedule_jobs(reference_run, monkeypatch):
    """Return a function that schedules 20 jobs on mock workers. `cuda:1` is faulted."""

    def schedule(devices, jobs_per_device, experimental=False):
        groups = []

        class MockWorker:
            def __init__(self, context, device, *_):
                self.device = device

            def run_group(self, jobs):
                keys = [job.key for job in jobs]
                groups.append((self.device, keys))
                if self.device == "cuda:1":
                    return GroupResult(device_error="Xid 79", interrupted_keys=keys)
                wait_until(lambda: {device for device, _ in groups} == set(devices))
                return GroupResult()

            def close(self):
                pass

        monkeypatch.setattr(scheduler, "Worker", MockWorker)
        monkeypatch.setattr(scheduler, "WorkerProcess", MockWorker)
        runs = Runs.open(reference_run)
        context = RunContext(runs, Path(), None, 8, False, jobs_per_device, experimental)
        keys = [JobKey(variant, fold) for variant in ("original", "blank") for fold in range(10)]
        return keys, groups, scheduler.run_jobs(context, keys, devices)

    return schedule


def test_groups_share_a_variant_and_have_even_sizes(schedule_jobs):
    keys, groups, failures = schedule_jobs(["cuda:0"], 3)
    assert [key for _, group in groups for key in group] == keys and not failures
    assert [len(group) for _, group in groups] == [3, 3, 2, 2] * 2


@pytest.mark.parametrize(
    ("device", "jobs_per_device", "experimental", "expected"),
    [
        ("cuda:0", None, False, 1),
        ("cuda:0", None, True, 5),
        ("cuda:0", 2, True, 2),
        ("cpu", None, True, 1),
    ],
)
def test_only_an_experimental_run_shares_a_gpu_by_default(
    schedule_jobs, device, jobs_per_device, experimental, expected
):
    _, groups, _ = schedule_jobs([device], jobs_per_device, experimental)
    assert {len(group) for _, group in groups} == {expected}


def test_a_faulted_gpu_returns_its_jobs_to_the_others(schedule_jobs):
    keys, groups, failures = schedule_jobs(["cuda:0", "cuda:1"], 2)
    assert [device for device, _ in groups].count("cuda:1") == 1 and not failures
    finished = [key for device, group in groups if device == "cuda:0" for key in group]
    assert sorted(finished, key=keys.index) == keys


def test_a_fault_of_the_only_device_stops_the_run(phantom_study, recipe, tmp_path, monkeypatch):
    def raise_cuda_error(*_, **__):
        monkeypatch.setattr("torch.ones", raise_cuda_error)  # a CUDA fault persists
        raise RuntimeError("CUDA error: unspecified launch failure")

    monkeypatch.setattr(augment, "warp_images", raise_cuda_error)
    with pytest.raises(PneumoError, match=r"no usable device is left: .*launch failure"):
        pneumotrain.run(phantom_study, tmp_path, recipe, variants=["original", "blank"])
    assert len(list(tmp_path.glob("*/fold-*"))) == 1


def test_an_unexpected_error_fails_one_job_and_keeps_its_traceback(
    phantom_study, recipe, reference_run, read_predictions, tmp_path, monkeypatch
):
    warp_images = augment.warp_images

    def fail_once(*_):
        monkeypatch.setattr(augment, "warp_images", warp_images)
        raise KeyError("planted")

    monkeypatch.setattr(augment, "warp_images", fail_once)
    options = {"variants": ["original"], "folds": [0, 1], "jobs_per_device": 2}
    with pytest.raises(PneumoError, match=r"1 of 2 jobs failed:\n.*unexpected KeyError") as caught:
        pneumotrain.run(phantom_study, tmp_path, recipe, **options)
    log_path = Path(re.search(r"traceback is in (.*)\.$", str(caught.value))[1])
    assert log_path.parent == tmp_path and "in fail_once" in log_path.read_text()
    (item,) = read_predictions(tmp_path).items()
    assert item in read_predictions(reference_run).items()


def test_out_of_memory_is_explained(phantom_study, recipe, tmp_path, monkeypatch):
    monkeypatch.setattr(augment, "warp_images", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(PneumoError, match=r"out of memory on cpu.*--batch-size"):
        pneumotrain.run(phantom_study, tmp_path, recipe, variants=["original"], folds=[0])


def test_a_named_gpu_that_torch_cannot_use_is_refused(phantom_study, recipe, tmp_path, monkeypatch):
    """With a driver that is too old, torch counts the GPU and cannot initialize it."""
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    with pytest.raises(PneumoError, match=r"--devices names 0, .*only: cpu.*driver"):
        pneumotrain.run(phantom_study, tmp_path / "runs", recipe, devices=[0])
    assert not (tmp_path / "runs").exists()


def test_a_probe_run_prints_one_progress_bar(phantom_study, probe_recipe, tmp_path, capsys, caplog):
    pneumotrain.run(phantom_study, tmp_path, probe_recipe, variants=["original", "blank"])
    stderr = capsys.readouterr().err
    assert stderr.count("\n") == 1 and "6/6" in stderr and ": finished" not in caplog.text
