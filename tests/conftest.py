import os
import shutil
from pathlib import Path

import pytest
from fixtures import TINY_MODEL, write_noise_dataset
from hypothesis import HealthCheck, settings

import pneumoprep

settings.register_profile(
    "seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--gpu", action="store_true", help="run only the tests that need a GPU")


def pytest_configure(config):
    """Many tests assert bit-equal results, which requires a CPU and a fixed thread count."""
    os.environ.update(OMP_NUM_THREADS="1", MKL_NUM_THREADS="1")
    if not config.option.gpu:
        os.environ.update(CUDA_VISIBLE_DEVICES="", TRITON_INTERPRET="1")


def pytest_ignore_collect(collection_path, config):
    if collection_path.match("test_*.py"):
        return collection_path.name.startswith("test_gpu") != config.option.gpu
    return None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def shared():
    directory = Path(os.environ.get("PNEUMO_TEST_DATA", Path(__file__).parents[2] / "shared"))
    if not (directory / "rsna").is_dir():
        pytest.skip("no real radiographs: set PNEUMO_TEST_DATA")
    return directory


@pytest.fixture(scope="session")
def find_program():
    return lambda name: shutil.which(name) or pytest.skip(f"{name} is not installed")


@pytest.fixture(scope="session")
def client():
    from distributed import Client, LocalCluster

    dashboard = {
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", **dashboard) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="session")
def build(client, tmp_path_factory):
    """`pneumoprep.build` on one shared cluster, with small default settings."""

    def build(source, study=None, *, size=16, folds=2, settings=None, **options):
        study = study or tmp_path_factory.mktemp("study")
        settings = pneumoprep.Settings(size=size, folds=folds, **(settings or {}))
        return pneumoprep.build(source, study, settings=settings, client=client, **options)

    return build


@pytest.fixture(scope="session")
def rsna_study(shared, build):
    return build(shared / "rsna", size=299, folds=10)


@pytest.fixture(scope="session")
def phantom_source(tmp_path_factory):
    return pneumoprep.phantom(tmp_path_factory.mktemp("phantoms"), 150)


@pytest.fixture(scope="session")
def phantom_study(phantom_source, build):
    return build(phantom_source, size=32, folds=3)


@pytest.fixture(scope="session")
def noise_source(tmp_path_factory):
    """Three shards of images."""
    return write_noise_dataset(tmp_path_factory.mktemp("noise"), 300)


@pytest.fixture(scope="session")
def noise_study(noise_source, build):
    return build(noise_source)


@pytest.fixture
def noise_study_copy(noise_study, tmp_path):
    return shutil.copytree(noise_study.path, tmp_path / "study")


@pytest.fixture(scope="session")
def tiny_weights(tmp_path_factory):
    import timm
    import torch
    from safetensors.torch import save_file

    torch.manual_seed(0)
    path = tmp_path_factory.mktemp("weights") / "tiny.safetensors"
    save_file(timm.create_model(TINY_MODEL, zero_init_last=False).state_dict(), path)
    return path


@pytest.fixture(scope="session")
def probe_runs(phantom_study, tiny_weights, tmp_path_factory):
    """Probe runs on the phantom study, with the view as a target too, and cross tests."""
    import pneumotrain

    runs = tmp_path_factory.mktemp("runs")
    recipe = pneumotrain.Recipe("probe", TINY_MODEL, tiny_weights)
    variants = ["original", "fixed-70", "fixed-90", "blank"]
    pneumotrain.run(phantom_study.path, runs, recipe, variants=variants)
    pneumotrain.run(phantom_study.path, runs, recipe, variants=["original"], target="view")
    return pneumotrain.cross(phantom_study.path, runs)
