"""What each command loads."""

import json
import shutil
import subprocess
import sys

import pytest
from fixtures import TINY_MODEL, run_command

import catalog


def run_without_modules(modules, package, *arguments):
    """Run a command as if these modules were not installed."""
    script = f"""
import sys
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *rest: None if name in {modules.split()} else find(name, *rest)
from {package}.cli import main
main()
"""
    return subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True
    )


@pytest.mark.parametrize("package", ["pneumoprep", "pneumotrain", "catalog"])
def test_help_loads_nothing_heavy(package):
    assert "Commands:" in run_without_modules("numpy pandas torch zarr", package, "--help").stdout


def test_one_store_trains_with_the_train_extra_alone(phantom_study, tiny_weights, tmp_path):
    missing_modules = "dask distributed pydicom skimage pyarrow matplotlib imagecodecs"
    shutil.copytree(phantom_study.path / "fixed-70.zarr", tmp_path / "node/fixed-70.zarr")
    options = "--model", TINY_MODEL, "--weights", tiny_weights, "--epochs", 1, "--tta", 1
    trained = run_without_modules(
        missing_modules, "pneumotrain", "run", tmp_path / "node", tmp_path / "runs", *options
    )
    assert trained.returncode == 0, trained.stderr
    assert catalog.verify(tmp_path / "node").sound.keys() == {"fixed-70"}
    shutil.rmtree(tmp_path / "node")
    table = run_without_modules(
        missing_modules, "pneumotrain", "table", tmp_path / "runs", "--json"
    )
    assert len(json.loads(table.stdout)["fixed-70"]["folds"]) == 3


@pytest.mark.parametrize(
    ("missing_modules", "extra", "package", "arguments"),
    [
        ("torch", "train", "pneumotrain", "run a b"),
        ("pydicom", "prep", "pneumoprep", "build a b"),
        ("jinja2", "catalog", "catalog", "report a -o b.html"),
        ("pyarrow", "catalog", "catalog", "verify {study}"),
    ],
)
def test_a_missing_extra_names_the_install_line(
    phantom_study, missing_modules, extra, package, arguments
):
    errors = run_without_modules(
        missing_modules, package, *arguments.format(study=phantom_study.path).split()
    ).stderr
    assert f'pip install ".[{extra}]"' in errors and "Traceback" not in errors


def test_phantoms_never_replace_other_files(tmp_path):
    (tmp_path / "people.csv").write_text("mine")
    assert "holds other files" in run_command("pneumoprep", "phantom", tmp_path, status=1)
    assert (tmp_path / "people.csv").read_text() == "mine"
