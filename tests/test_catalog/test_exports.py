"""`export` of tables, images and results."""

import csv
import re
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from fixtures import TINY_MODEL, load_images_with_zarr, write_noise_dataset
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from pypdf import PdfReader

import catalog
import pneumotrain
from catalog import PneumoError
from catalog.reporting.image_files import create_file_stems
from pneumoprep import Labelling


@pytest.fixture(scope="module")
def exported(phantom_study, probe_runs, tmp_path_factory):
    directory = tmp_path_factory.mktemp("export")
    catalog.export(phantom_study, directory, runs=probe_runs, images=True)
    return directory


def test_images_equal_the_stores(exported, phantom_study):
    files = pd.read_csv(exported / "image_files.csv", dtype=str)
    assert len(files) == len(list(exported.rglob("*.png")))
    for variant in phantom_study.variants:
        expected, rows = (
            load_images_with_zarr(phantom_study, variant),
            files[files.variant == variant],
        )
        assert rows["image_id"].tolist() == list(expected)
        for image_id, file in zip(rows["image_id"], rows["file"], strict=True):
            assert file == f"images/{variant}/{image_id}.png"
            assert np.array_equal(Image.open(exported / file), expected[image_id])


@given(st.lists(st.text("aA./\\%+0\0é", min_size=1), unique=True))
@example(["../../x", "..", "a", "A", "a+2", "é" * 200, "é" * 201])
def test_an_id_is_never_a_path(image_ids):
    stems = create_file_stems(image_ids)
    assert len({stem.lower() for stem in stems}) == len(image_ids)
    assert not [s for s in stems if set(s) & set("/\\\0") or s[0] == "." or len(s.encode()) > 220]


def test_every_target_is_checked_before_any_is_written(phantom_study, tmp_path):
    image_id = phantom_study.table("images")["image_id"].iloc[-1]
    path = tmp_path / f"images/blank/{image_id}.png"
    path.parent.mkdir(parents=True)
    path.write_text("user data")
    with pytest.raises(PneumoError, match=f"Refusing to replace {path}"):
        catalog.export(phantom_study, tmp_path, images=True)
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


def test_result_tables_equal_the_figures(exported, probe_runs):
    table, source = (
        pd.read_csv(exported / "aucs.csv", index_col=0),
        (exported / "aucs.tex").read_text(),
    )
    for variant, result in catalog.analyse(probe_runs).items():
        expected = [result["auc"][key] for key in ("value", "low", "high")]
        actual = table.loc[variant, ["AUC", "AUC, CI low", "AUC, CI high"]].tolist()
        assert actual == pytest.approx(expected)
        assert (
            "{} & {} & {:.3f} ({:.3f} to {:.3f})".format(variant, result["images"], *expected)
            in source
        )


def test_plots_are_vector_files_whose_lines_differ_in_dashes(exported):
    assert {p.stem for p in exported.glob("*.svg")} == {p.stem for p in exported.glob("*.pdf")}
    assert "fixed-90" in PdfReader(exported / "forest.pdf").pages[0].extract_text()
    legend = ElementTree.parse(exported / "roc.svg").find(".//*[@id='legend_1']")
    styles = [path.get("style") for path in legend.iterfind(".//{*}path")][1:]  # without chance
    dashes = {tuple(part for part in style.split(";") if "dasharray" in part) for style in styles}
    assert len(dashes) == len(styles) == 4


def test_methods_state_the_settings(exported, phantom_study):
    text = (exported / "methods.txt").read_text()
    positive_count = phantom_study.table("images")["label"].sum()
    for phrase in (
        f"150 synthetic images, {positive_count} of them positive",
        "32 × 32",
        "3-fold",
        TINY_MODEL,
        "IC-PFG-21-37",
    ):
        assert phrase in text
    assert "RSNA" not in text


def test_by_without_runs_is_refused(phantom_study, tmp_path):
    with pytest.raises(PneumoError, match="Give --runs too"):
        catalog.export(phantom_study, tmp_path, by="age")


def test_user_text_stays_text(build, tiny_weights, tmp_path):
    column, values = r"=site_$\x$", [r"@\input{x}", "+50% & $a^$"]
    source = write_noise_dataset(tmp_path / "source", 40)
    metadata = {"id": [f"i{index:03}" for index in range(40)], column: values * 20}
    pd.DataFrame(metadata).to_csv(tmp_path / "sites.csv", index=False)
    study = build(
        source,
        variants=["fixed-70", "fixed-90"],
        labelling=Labelling(metadata=tmp_path / "sites.csv"),
    )
    runs = pneumotrain.run(
        study, tmp_path / "runs", pneumotrain.Recipe("probe", TINY_MODEL, tiny_weights)
    )
    directory = tmp_path / "export"
    catalog.export(study, directory, runs=runs, by=column)
    tables = [list(csv.reader(path.read_text().splitlines())) for path in directory.glob("*.csv")]
    cells = {cell for table in tables for row in table for cell in row}
    assert f"'{column}" in cells and not [
        cell for cell in cells if cell.startswith(("=", "@", "+"))
    ]
    assert r"@\textbackslash{}input\{x\}" in (directory / "strata.tex").read_text()
    assert not [
        path for path in directory.glob("*.tex") if re.search(r"\\(input|x)", path.read_text())
    ]
    assert column in "".join(ElementTree.parse(directory / "hidden-share.svg").getroot().itertext())
