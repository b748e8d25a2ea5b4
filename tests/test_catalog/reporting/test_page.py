"""The report's first screen, its layout and its text, in Chromium."""

import io
import re
import shutil
import subprocess
import unicodedata

import numpy as np
import pytest
from fixtures import create_dicom, save_dicom, write_labels
from PIL import Image
from pypdf import PdfReader
from sklearn.metrics import roc_auc_score

import catalog
import pneumotrain
from catalog import PneumoError
from catalog.locations import Location, write_location
from pneumoprep import Labelling


def remove_whitespace(text):
    return re.sub(r"\s", "", text)


def test_first_screen_shows_the_results_of_table(open_page, probe_report, probe_runs):
    page, text = open_page(probe_report), pneumotrain.table(probe_runs)
    assert text.startswith(page.inner_text("h1"))
    assert probe_runs.recipe.model in page.inner_text("#summary")
    assert all(item in text for item in page.locator("#verdicts > ul li").all_inner_texts())
    forest = page.locator("#plot-forest").bounding_box()
    assert forest["y"] + forest["height"] < 800
    for name, result in catalog.analyse(probe_runs).items():
        row = page.locator(f".forest-row[data-variant={name}]")
        verdicts = [
            t.lower().replace(" ", "-") for t in row.locator(".verdict b").all_inner_texts()
        ]
        assert verdicts == ([result["verdict"]] if result["verdict"] else [])
        assert row.locator("img").evaluate("image => image.naturalWidth") == 32
        chance, one, bar = (
            row.locator(selector).last.bounding_box()
            for selector in (".chance", ".gridline", ".interval")
        )
        ends = np.array([bar["x"], bar["x"] + bar["width"]])
        actual = 0.5 + 0.5 * (ends - chance["x"]) / (one["x"] - chance["x"])
        assert actual == pytest.approx([result["auc"]["low"], result["auc"]["high"]], abs=0.005)
    body = page.inner_text("body")
    assert "Folds hold" in page.inner_text("#appendix") and body.count("Folds hold") == 1
    assert not re.search(r"\bpass\b", body)


def test_nothing_is_clipped_at_390_pixels(open_page, probe_report):
    page = open_page(probe_report)
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    right_edges = page.locator("td, tbody th, .forest-row > *").evaluate_all(
        "cells => cells.map(cell => cell.getBoundingClientRect().left + cell.scrollWidth)"
    )
    assert len(right_edges) > 100 and max(right_edges) <= 390


def test_a4_print_keeps_every_column_and_black_masks(
    open_page, phantom_study, probe_runs, find_program, tmp_path
):
    page = open_page(catalog.report(phantom_study, tmp_path / "a.html", probe_runs, by="age"))
    page.select_option("[name=variant]", "fixed-90")
    page.wait_for_function("() => [...document.images].every(image => image.naturalWidth)")
    content = page.pdf(format="A4")
    pages = PdfReader(io.BytesIO(content)).pages
    printed = remove_whitespace("".join(sheet.extract_text() for sheet in pages))
    rows = page.locator("tr").all_text_contents()
    assert len(rows) > 40
    normalized = unicodedata.normalize("NFKC", printed)  # ligatures
    assert [row for row in rows if remove_whitespace(row) not in normalized] == []

    page.evaluate("document.body.replaceChildren(document.querySelector('#cards .picture'))")
    command = [find_program("pdftoppm"), "-gray", "-r", "20", "-singlefile", "-png", "-"]
    raster = subprocess.run(command, input=page.pdf(format="A4"), capture_output=True, check=True)
    assert Image.open(io.BytesIO(raster.stdout)).convert("L").getpixel((82, 82)) == 0


def test_location_map_shows_the_saved_peak(open_page, phantom_study, probe_runs, tmp_path):
    runs = catalog.Runs.open(shutil.copytree(probe_runs, tmp_path / "runs"))
    values = np.zeros((8, 8))
    values[0, 7] = 1
    store_id = runs.get_store_ids()["fixed-90"]
    marked, peak = (values > 0).tolist(), (0.94, 0.06)
    location = Location(values.tolist(), marked, peak, "top right corner", 0.001, 99, store_id)
    write_location(runs, "fixed-90", location)
    page = open_page(catalog.report(phantom_study, tmp_path / "a.html", runs))
    assert "fixed-90: the peak is at the top right corner" in page.inner_text("#location")
    picture = page.locator("#location .picture").first
    levels = np.asarray(Image.open(io.BytesIO(picture.screenshot())).convert("L").resize((8, 8)))
    assert np.unravel_index(levels.argmax(), (8, 8)) == (0, 7)
    outline = picture.locator("path").evaluate(
        "p => { const b = p.getBBox(); return [b.x, b.y, b.width] }"
    )
    assert outline == [7, 0, 1]


def test_no_images_embeds_no_pixels(open_page, phantom_study, probe_runs, tmp_path):
    path = catalog.report(phantom_study, tmp_path / "a.html", probe_runs, images=False)
    assert open_page(path).locator(".forest img, #variants img, #cards img").count() == 0
    assert "image/jpeg" not in path.read_text()


def test_runs_of_another_study_are_refused(noise_study, probe_runs, tmp_path):
    with pytest.raises(PneumoError, match="another study"):
        catalog.report(noise_study, tmp_path / "a.html", probe_runs)
    assert list(tmp_path.iterdir()) == []


def test_user_text_stays_text(open_page, build, tmp_path):
    image_ids = ["=1+1", "<script>alert(1)", "'@x", "<img src=x onerror=alert(1)>"]
    views = ["</script><b>", "$\\x$"]
    for index, image_id in enumerate(image_ids):
        pixels = np.random.default_rng(index // 2).integers(0, 256, (20, 20), np.uint8)
        save_dicom(create_dicom(pixels), tmp_path / f"{image_id}.dcm")
    write_labels(tmp_path, {i: [(4, 4, 5, 5)] * (n % 2) for n, i in enumerate(image_ids)})
    rows = [f"{image_id},{views[index // 2]}" for index, image_id in enumerate(image_ids)]
    (tmp_path / "views.csv").write_text("\n".join(["id,view", *rows]))
    study = build(tmp_path, labelling=Labelling(metadata=tmp_path / "views.csv"))
    page = open_page(catalog.report(study, tmp_path / "a.html"))
    page.select_option("[name=finding]", "duplicate")
    assert sorted(page.locator("#cards .name").all_inner_texts()) == sorted(image_ids)
    page.select_option("[name=group]", label=views[0].upper())
    assert sorted(page.locator("#cards .name").all_inner_texts()) == sorted(image_ids[:2])
    assert page.locator("script").count() == 2
    assert "4 images are identical or nearly identical to another, in 2 groups" in page.inner_text(
        "#variants"
    )


def test_frozen_model_with_an_official_split(open_page, build, tmp_path):
    rng = np.random.default_rng(0)
    for index in range(80):
        directory = tmp_path / "images" / ("train" if index < 50 else "test") / "ab"[index % 2]
        directory.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (16, 16), np.uint8)).save(directory / f"i{index}.png")
    study = build(
        tmp_path / "images",
        settings={"fold_by": "split"},
        variants=["fixed-90"],
        labelling=Labelling(target_class="a"),
    )
    scores = study.table("images")[["image_id", "label", "fold"]]
    scores = scores.assign(variant="fixed-90", score=scores["label"] + rng.normal(size=80))
    scores.to_csv(tmp_path / "scores.csv", index=False)
    runs = pneumotrain.evaluate(study, tmp_path / "runs", predictions=tmp_path / "scores.csv")
    page = open_page(catalog.report(study, tmp_path / "a.html", runs))
    assert page.inner_text("h1").startswith("This model relies on a shortcut")
    assert "with no training" in page.inner_text("#summary")
    assert "must not hold the model's training images" in page.inner_text("#plot-forest")
    expected = roc_auc_score(scores["label"], scores["score"])
    assert page.inner_text("[data-variant=fixed-90] .value").startswith(f"{expected:.3f}")
    assert "50 training images" in page.inner_text("#appendix")
    page.select_option("[name=fold]", label="test set")
    assert page.inner_text("#count") == "30 of 80 images"
