"""Real `dask scheduler` and `dask worker` processes on loopback, in another working directory."""

import json
import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import pytest
from distributed import Client
from fixtures import load_all_arrays, run_command, start_command, wait_until

import pneumoprep
from catalog import PneumoError
from pneumoprep.cluster import Cluster

SMALL_SETTINGS = "--size", 16, "--folds", 2
BLOCK_PACKAGE_IMPORT = "import sys\nsys.modules.update(pneumoprep=None, catalog=None)"


@contextmanager
def start_dask(*arguments, cwd, **environment):
    pipes = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    loopback = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    environment = {**os.environ, **environment}
    process = start_command("dask", *arguments, *loopback, cwd=cwd, env=environment, **pipes)
    try:
        yield process
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def scheduler_file(tmp_path):
    return tmp_path / "scheduler.json"


@pytest.fixture
def scheduler(scheduler_file, tmp_path_factory):
    """A scheduler that cannot import this package."""
    arguments = "--port", 0, "--scheduler-file", scheduler_file, "--preload", BLOCK_PACKAGE_IMPORT
    with start_dask("scheduler", *arguments, cwd=tmp_path_factory.mktemp("scheduler")) as process:
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        yield process


@pytest.fixture
def start_worker(scheduler, scheduler_file, tmp_path_factory):
    arguments = "worker", "--scheduler-file", scheduler_file, "--no-nanny", "--nthreads", 2
    return partial(start_dask, *arguments, cwd=tmp_path_factory.mktemp("worker"))


def test_an_external_cluster(noise_source, noise_study, start_worker, scheduler_file, tmp_path):
    with start_worker():
        arguments = "build", os.path.relpath(noise_source, tmp_path), "a", *SMALL_SETTINGS
        run_command("pneumoprep", *arguments, "--scheduler", scheduler_file.name, cwd=tmp_path)
        assert load_all_arrays(tmp_path / "a") == load_all_arrays(noise_study.path)

        address = json.loads(scheduler_file.read_text())["address"]
        pneumoprep.add(tmp_path / "a", ["fixed-50"], scheduler=address)
        assert (tmp_path / "a/fixed-50.zarr/image/c.2.0.0").exists()

        # /proc/self/cwd is a different directory in each process, like a disk that is not shared.
        (tmp_path / "local").symlink_to(noise_source)
        arguments = "build", "/proc/self/cwd/local", "b", *SMALL_SETTINGS, "--scheduler", address
        errors = run_command("pneumoprep", *arguments, cwd=tmp_path, status=1)
        assert "tcp://127.0.0.1" in errors and "cannot see /proc/self/cwd/local" in errors

        (metadata := tmp_path / "old/pneumo_shortcuts-0.0.1.dist-info").mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: pneumo-shortcuts\nVersion: 0.0.1\n")
        with (
            start_worker(PYTHONPATH=str(metadata.parent)),
            Client(address, set_as_default=False) as client,
        ):
            client.wait_for_workers(2)
            with pytest.raises(PneumoError, match=r"tcp://\S+ has pneumo-shortcuts 0\.0\.1"):
                pneumoprep.build(noise_source, tmp_path / "c", client=client)
            assert not list(tmp_path.glob("c/**/c.*"))
            assert client.submit(abs, -1).result() == 1


def test_losing_every_worker_and_then_the_scheduler_are_clear_errors(
    scheduler, start_worker, scheduler_file, monkeypatch
):
    monkeypatch.setattr("pneumoprep.cluster.LOST_WORKERS_TIMEOUT_SECONDS", 0.5)
    tasks = [partial(time.sleep, 0.05)] * 1000
    with Cluster(None, scheduler_file, None, []) as cluster:
        with start_worker() as worker:
            with pytest.raises(FileNotFoundError, match="absent"):  # a task's error is unchanged
                list(cluster.run_tasks([Path("absent").read_bytes]))
            next(results := cluster.run_tasks(tasks))
            time.sleep(0.5)  # further tasks finish, and their results are lost with the worker
            worker.kill()
            with pytest.raises(PneumoError, match=r"has had no worker for 0\.5 s"):
                list(results)
        with start_worker():
            cluster.check([])
            next(results := cluster.run_tasks(tasks))
            scheduler.kill()
            with pytest.raises(PneumoError, match="connection to the Dask scheduler was lost"):
                list(results)


def test_a_lost_scheduler_prints_no_traceback_and_writes_nothing(
    scheduler, scheduler_file, noise_source, tmp_path
):
    arguments = "build", noise_source, tmp_path / "study", "--scheduler", scheduler_file
    with start_command("pneumoprep", *arguments) as process:
        assert "The cluster has no worker" in process.stderr.readline()
        scheduler.kill()
        errors = process.stderr.read()
    assert process.returncode == 1 and "Traceback" not in errors
    assert "Error: The connection to the Dask scheduler was lost" in errors
    assert not (tmp_path / "study").exists()


def test_a_worker_that_cannot_import_the_package_is_a_clear_error(start_worker, scheduler_file):
    with (
        start_worker("--preload", BLOCK_PACKAGE_IMPORT),
        Cluster(None, scheduler_file, None, []) as cluster,
        pytest.raises(PneumoError, match=r"Install pneumo-shortcuts\[prep\] \S+ on every worker"),
    ):
        list(cluster.run_tasks([int]))


def test_a_missing_scheduler_is_a_clear_error(noise_source, tmp_path):
    with pytest.raises(PneumoError, match=r"scheduler file .* does not exist"):
        pneumoprep.build(noise_source, tmp_path / "a", scheduler=tmp_path / "none.json")
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unlistening.getsockname()[1]}"
        with pytest.raises(PneumoError, match="No Dask scheduler answers"):
            pneumoprep.build(noise_source, tmp_path / "b", scheduler=address)
        arguments = "build", noise_source, tmp_path / "c", "--scheduler", f"tls://{address}"
        assert "TLS settings" in run_command("pneumoprep", *arguments, status=1)


def test_a_script_with_no_main_guard_gives_the_same_arrays(noise_source, noise_study, tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, pneumoprep\n"
        "settings = pneumoprep.Settings(16, folds=2)\n"
        "pneumoprep.build(sys.argv[1], 'study', settings=settings, workers=1)\n"
        "assert 'torch' not in sys.modules\n"
    )
    command = [sys.executable, "script.py", noise_source]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    assert load_all_arrays(tmp_path / "study") == load_all_arrays(noise_study.path)
