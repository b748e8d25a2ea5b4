"""The report's image browser, in Chromium."""

import base64
import io
import json
import re

import numpy as np
import pytest
from fixtures import load_images_with_zarr
from PIL import Image
from playwright.sync_api import expect

import catalog
from catalog.reporting import browser as browser_data
from pneumoprep import FollowUps, Labelling


def select_filters(page, **labels):
    for name, label in labels.items():
        page.select_option(f"[name={name}]", label=label)
    return page.locator("#cards .name").all_inner_texts()


def save_picture(locator):
    """Return the pixels that the browser's "Save image as" would write."""
    expect(locator).to_have_attribute("src", re.compile("^data:"))
    content = base64.b64decode(locator.get_attribute("src").partition(",")[2])
    return np.asarray(Image.open(io.BytesIO(content)).convert("RGB")).astype(int)


def test_filters(open_page, rsna_study, tmp_path):
    path, images = catalog.report(rsna_study, tmp_path / "a.html"), rsna_study.table("images")
    assert path.stat().st_size < 15_000_000
    page = open_page(path)
    shown = select_filters(page, variant="random", label="positive", fold="3", group="AP")
    assert set(shown) == set(images.query("label == 1 and fold == 3 and view == 'AP'")["image_id"])
    assert page.inner_text("#count") == f"{len(shown)} of 770 images"

    page.click("#reset-filters")
    select_filters(page, variant="fixed-70", finding="excluded")
    page.click("#more")
    expected = set(images["image_id"]) - set(load_images_with_zarr(rsna_study, "fixed-70"))
    assert set(select_filters(page)) == expected
    page.fill("[name=search]", min(expected)[:13].upper())
    assert select_filters(page) == [min(expected)]


def test_images_sort_by_their_score(open_page, probe_report, probe_runs):
    page = open_page(probe_report)
    scores = probe_runs.predictions("fixed-90").set_index("image_id")["score"]
    for order, expected in ("highest", scores.nlargest(24)), ("lowest", scores.nsmallest(24)):
        shown = select_filters(page, variant="fixed-90", order=f"{order} score")
        assert scores[shown].tolist() == pytest.approx(expected.tolist(), rel=1e-6)
        texts = page.locator("#cards .score").all_inner_texts()
        actual = [float(text.removeprefix("score ")) for text in texts]
        assert actual == pytest.approx(expected.tolist(), rel=0.01)
    select_filters(page, variant="random")
    assert "none has a score for random" in page.inner_text("#count")


def test_filters_survive_reload_and_back(open_page, probe_report):
    page = open_page(probe_report)
    negatives = select_filters(page, variant="fixed-70", label="negative")
    in_fold = select_filters(page, fold="1")
    assert in_fold != negatives
    page.click("nav [href='#appendix']")
    page.reload()
    assert select_filters(page) == in_fold
    page.goto("about:blank")
    page.go_back()
    assert select_filters(page) == in_fold
    page.go_back()
    page.go_back()
    expect(page.locator("#cards .name")).to_have_text(negatives)
    assert page.input_value("[name=fold]") == ""


def test_empty_result_names_the_filter_that_causes_it(open_page, probe_report):
    page = open_page(probe_report)
    assert select_filters(page, variant="original", label="positive", finding="excluded") == []
    assert "No image of original matches Audit finding “excluded”." in page.inner_text("#count")


def test_viewer_opens_by_key_and_by_click(open_page, probe_report, phantom_study):
    page = open_page(probe_report)
    shown, title = select_filters(page, variant="original"), page.locator("#viewer h3")
    page.locator("#cards .card").first.press("Enter")
    expect(title).to_have_text(shown[0])
    assert page.locator("#viewer figure .picture").bounding_box()["width"] > 500
    expected = [name for name in phantom_study.variants if name != "blank"]
    assert page.locator("#viewer .name").all_inner_texts() == expected
    page.keyboard.press("ArrowRight")
    expect(title).to_have_text(shown[1])
    page.keyboard.press("Escape")
    expect(title).to_be_hidden()
    page.locator("#cards .card").nth(3).click()
    expect(title).to_have_text(shown[3])
    page.go_back()
    expect(title).to_be_hidden()


@pytest.mark.parametrize("color", [False, True])
def test_saved_picture_equals_the_stored_variant(color, open_page, build, tmp_path):
    rows, columns = np.mgrid[:64, :64]
    for index in range(8):
        channels = [90 + rows + 5 * index, 90 + columns, 220 - rows]
        pixels = np.dstack(channels) if color else channels[0]
        mask = np.hypot(rows - 25, columns - 28 - index) < 12
        for directory, array in (f"images/{'ab'[index % 2]}", pixels), ("masks", 255 * mask):
            (tmp_path / directory).mkdir(parents=True, exist_ok=True)
            Image.fromarray(array.astype(np.uint8)).save(tmp_path / directory / f"i{index}.png")
    names = ["fixed-70", "without-roi", "only-roi", "only-roi-box", "roi-shape", "blurred"]
    study = build(
        tmp_path / "images",
        size=64,
        settings={"color": color},
        variants=names,
        labelling=Labelling(target_class="a"),
        follow_ups=FollowUps(roi_masks=tmp_path / "masks"),
    )
    page = open_page(catalog.report(study, tmp_path / "a.html"))
    for name in names:
        image_id = select_filters(page, variant=name)[0]
        saved = save_picture(page.locator("#cards img").first)
        stored = np.broadcast_to(
            np.atleast_3d(load_images_with_zarr(study, name)[image_id]), saved.shape
        )
        assert np.abs(saved - stored).mean() < 3, name
        if name != "roi-shape":
            assert not saved[stored == 0].any(), name
    assert not re.search(r"\bviews?\b", page.inner_text("body"), re.IGNORECASE)


def test_size_limit_keeps_the_extreme_scores(phantom_study, probe_runs, monkeypatch):
    monkeypatch.setattr(browser_data, "MAX_ROW_BYTES", 10_000)
    monkeypatch.setattr(browser_data, "MAX_DATA_BYTES", 30_000)
    scored, checks = probe_runs.predictions("fixed-90"), catalog.audit(phantom_study).figures
    data = browser_data.build_browser_data(phantom_study, checks, {"fixed-90": scored}, None, True)
    assert len(json.dumps([data["rows"], data["pictures"]], separators=(",", ":"))) <= 30_000
    assert 0 < len(data["pictures"]) < len(data["rows"]) < 150
    pictured_ids = {row[0] for row in data["rows"][: len(data["pictures"])]}
    assert (
        set(scored["image_id"][[scored["score"].idxmin(), scored["score"].idxmax()]])
        <= pictured_ids
    )
