"""The manual's commands and examples, run in the manual's order on small synthetic data."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pydicom
import pytest
from fixtures import TINY_MODEL
from PIL import Image
from typer.testing import CliRunner

import catalog.cli
import pneumoprep.cli
import pneumotrain.cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
APPS = {
    "pneumoprep": pneumoprep.cli.app,
    "pneumotrain": pneumotrain.cli.app,
    "pneumocatalog": catalog.cli.app,
}


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


@pytest.fixture(scope="module")
def manual_directory(tmp_path_factory):
    """What the pages assume: RSNA's zip, PNG files with their own table, and chest masks."""
    directory = tmp_path_factory.mktemp("manual")
    source = pneumoprep.phantom(directory / "source", 60)
    shutil.make_archive(directory / "rsna-pneumonia-detection-challenge", "zip", source)
    views = {}
    for name in ("xrays", "lung-masks"):
        (directory / name).mkdir()
    for file in source.rglob("*.dcm"):
        dataset = pydicom.dcmread(file)
        Image.fromarray(dataset.pixel_array).save(directory / f"xrays/{file.stem}.png")
        Image.new("L", (8, 8), 255).save(directory / f"lung-masks/{file.stem}.png")
        views[file.stem] = dataset.ViewPosition
    rows = pd.read_csv(source / "stage_2_train_labels.csv").merge(
        pd.read_csv(source / "people.csv")
    )
    table = [rows["patientId"] + ".png", rows["x"], rows["y"], rows["x"] + rows["width"]]
    table += [rows["y"] + rows["height"], rows["person"], rows["patientId"].map(views)]
    header = find_code_blocks(ROOT / "docs/own-data.md", "csv")[0].splitlines()[0].split(",")
    pd.concat(table, axis=1).to_csv(directory / "findings.csv", header=header, index=False)
    return directory


def test_the_manual_runs(manual_directory, client, tiny_weights, monkeypatch):
    monkeypatch.chdir(manual_directory)
    monkeypatch.setitem(os.environ, "SLURM_ARRAY_TASK_ID", "1")
    cluster, model = ["--scheduler", client.scheduler.address], ["--weights", str(tiny_weights)]
    extra_arguments = {
        "pneumoprep build": ["--size", "32", "--folds", "2", *cluster],
        "pneumoprep add": cluster,
        "pneumotrain run": [*model, "--model", TINY_MODEL, "--devices", "cpu"],
        "pneumotrain cross": model,
    }
    for page in PAGES:
        for line in "".join(find_code_blocks(page, "sh")).splitlines():
            arguments = shlex.split(os.path.expandvars(line.removeprefix("exec ")), comments=True)
            if line.startswith("mkdir"):
                subprocess.run(line, shell=True, check=True)
            elif arguments and arguments[0] in APPS:
                arguments += extra_arguments.get(" ".join(arguments[:2]), [])
                if arguments[1] == "run" and "probe" not in arguments:
                    arguments += ["--epochs", "1", "--tta", "1"]
                result = CliRunner().invoke(
                    APPS[arguments[0]], arguments[1:], catch_exceptions=False
                )
                assert result.exit_code == 0, (page.name, line, result.output)
        for code in find_code_blocks(page, "python"):
            exec(code, {})
    assert "60 images, 2 folds by patient" in (manual_directory / "mine.html").read_text()
    assert len(catalog.analyse(manual_directory / "replica-runs")) == 6


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]
