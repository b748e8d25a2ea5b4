"""Verdicts from source images to the printed table, on inputs whose right verdict is known."""

import json

import numpy as np
import pandas as pd
import pytest
from fixtures import TINY_MODEL
from PIL import Image
from sklearn.metrics import roc_auc_score

import catalog
import pneumoprep
import pneumotrain
from catalog.comparison import compare
from catalog.reporting.comparison import format_comparison
from catalog.reporting.results import assemble_results, format_results

SIDE = 32
VARIANT = "fixed-70"


def create_pixels(rng, brightness):
    """Return noisy images, each with the given mean offset."""
    noise = rng.normal(100, 12, (len(brightness), SIDE, SIDE))
    return (noise + np.asarray(brightness)[:, None, None]).clip(1, 255).astype(np.uint8)


def flip_some(rng, labels, share):
    return labels ^ (rng.random(len(labels)) < share)


@pytest.fixture(scope="module")
def build_case(build, tmp_path_factory):
    def build_case(pixels, labels, *, columns=None, has_boxes=True, size=SIDE, **options):
        source = tmp_path_factory.mktemp("source")
        table = pd.DataFrame({"image_id": [f"i{index:04}" for index in range(len(labels))]})
        for image_id, image in zip(table["image_id"], pixels, strict=True):
            Image.fromarray(image).save(source / f"{image_id}.png")
        if has_boxes:
            sides = pd.Series([len(image) for image in pixels]).where(labels == 1)
            table = table.assign(x=sides // 2, y=sides // 2, width=sides // 8, height=sides // 8)
        else:
            table["label"] = labels
        table = table.assign(**{"person": range(len(labels)), **(columns or {})})
        table.to_csv(source / "labels.csv", index=False)
        return build(source, size=size, **{"folds": 4, "variants": [VARIANT], **options})

    return build_case


@pytest.fixture(scope="module")
def run_probe(tiny_weights, tmp_path_factory):
    def run_probe(study, variants=(VARIANT,), balance=None, **options):
        recipe = pneumotrain.Recipe("probe", TINY_MODEL, tiny_weights, balance=balance)
        runs = tmp_path_factory.mktemp("runs")
        return pneumotrain.run(study, runs, recipe, variants=variants, **options)

    return run_probe


@pytest.fixture(scope="module")
def site_study(build_case):
    """No boxes and no views. The site's marker is the only signal, among 20 irrelevant columns."""
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    site = flip_some(rng, labels, 0.2)
    pixels = create_pixels(rng, np.zeros(400))
    pixels[site == 1, :2] = 255
    columns = {f"number {i}": rng.integers(100, size=400) for i in range(8)}
    columns |= {f"text {i}": rng.choice(list("abcd")[: 2 + i % 3], 400) for i in range(12)}
    columns["site"] = np.where(site, "north", "south")
    return build_case(pixels, labels, columns=columns, has_boxes=False)


@pytest.fixture(scope="module")
def site_runs(site_study, run_probe):
    return run_probe(site_study)


def test_two_source_sizes_do_not_show_in_a_fixed_mask(build_case, run_probe):
    labels = np.arange(60) % 2
    pixels = [np.full((side, side), 128, np.uint8) for side in np.where(labels, 256, 100)]
    result = catalog.analyse(run_probe(build_case(pixels, labels, size=61)))[VARIANT]
    assert (result["auc"]["value"], result["verdict"]) == (0.5, "no-shortcut")


def test_ten_positives_are_inconclusive(build_case, run_probe):
    rng, labels = np.random.default_rng(0), (np.arange(100) < 10) * 1
    results = assemble_results(run_probe(build_case(create_pixels(rng, 30 * labels), labels)))
    assert results.figures[VARIANT]["auc"]["value"] > 0.9
    assert results.verdict == "inconclusive"
    assert "a verdict needs 20" in results.verdict_sentences[VARIANT]


def test_duplicates_under_other_ids_give_no_shortcut(build_case, run_probe):
    patterns = np.random.default_rng(0).integers(40, 216, (60, 4, 4), np.uint8)
    pixels = patterns.repeat(3, axis=0).repeat(8, axis=1).repeat(8, axis=2)
    study = build_case(pixels, np.arange(180) // 3 % 2)
    folds = study.table("images").sort_values("image_id")["fold"].to_numpy()
    assert not np.ptp(folds.reshape(60, 3), axis=1).any()
    assert catalog.analyse(run_probe(study))[VARIANT]["verdict"] == "inconclusive"


def test_unknown_patients_are_counted_beside_the_verdict(build_case, run_probe):
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    columns = {"person": ["a", "b", "c"] + [""] * 117}
    study = build_case(create_pixels(rng, 30 * labels), labels, columns=columns)
    results = assemble_results(run_probe(study))
    assert results.figures[VARIANT]["evidence"]["unknown_patient_count"] == 117
    assert "unknown for 117 of 120 images" in results.verdict_sentences[VARIANT]
    assert "unknown for 117 of 120 images" in format_results(results).splitlines()[0]


def test_patients_in_several_folds_support_no_claim(build_case, run_probe):
    patients = np.arange(176) // 4
    labels, columns = patients % 2, {"person": patients}
    pixels = create_pixels(np.random.default_rng(0), 30 * labels)
    study = build_case(pixels, labels, columns=columns, settings={"fold_by": "image"})
    result = catalog.analyse(run_probe(study))[VARIANT]
    assert (result["verdict"], result["evidence"]["reason"]) == ("inconclusive", "shared-patients")


def test_a_mostly_unknown_view_is_inconclusive(build_case, run_probe):
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    is_ap = flip_some(rng, labels, 0.15)
    views = np.where(np.arange(200) < 20, np.where(is_ap, "AP", "PA"), "")
    study = build_case(create_pixels(rng, 40 * is_ap), labels, columns={"view": views})
    result = catalog.analyse(run_probe(study))[VARIANT]
    assert (result["verdict"], result["by"]) == ("shortcut", "view")
    assert (result["confounding"], result["known_share"]) == ("inconclusive", 0.1)


def test_age_alone_leaves_no_residual_shortcut(build_case, run_probe):
    rng = np.random.default_rng(0)
    age = rng.integers(18, 95, 300)
    labels = (age + rng.normal(0, 12, 300) > 56) * 1
    study = build_case(create_pixels(rng, age), labels, columns={"age": age})
    result = catalog.analyse(run_probe(study), by="age")[VARIANT]
    assert result["verdict"] == "shortcut" and result["confounding"] in ("all", "at-least-part")
    assert result["adjusted"]["value"] == pytest.approx(0.5, abs=0.07)


def test_the_view_is_not_all_of_two_shortcuts(build_case, run_probe):
    rng, labels = np.random.default_rng(0), np.arange(200) % 2
    is_ap, has_marker = flip_some(rng, labels, 0.1), flip_some(rng, labels, 0.3)
    pixels = create_pixels(rng, 40 * is_ap)
    pixels[has_marker == 1, :2] = 255
    study = build_case(pixels, labels, columns={"view": np.where(is_ap, "AP", "PA")})
    result = catalog.analyse(run_probe(study))[VARIANT]
    assert result["verdict"] == "shortcut" and result["confounding"] != "all"


def test_chest_masks_that_carry_the_label_support_no_claim(build_case, run_probe, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(120) % 2
    for index, margin in enumerate(np.where(labels, 3, 9)):
        mask = np.pad(np.full((SIDE - 2 * margin,) * 2, 255, np.uint8), margin)
        Image.fromarray(mask).save(tmp_path / f"i{index:04}.png")
    options = {"variants": ["chest"], "follow_ups": pneumoprep.FollowUps(chest_masks=tmp_path)}
    study = build_case(create_pixels(rng, np.zeros(120)), labels, **options)
    runs = run_probe(study, ["chest"])
    result = catalog.analyse(runs)["chest"]
    assert result["auc"]["low"] > 0.8 and result["verdict"] == "inconclusive"
    assert result["evidence"]["reason"] in ("mask-leakage", "within-baseline")
    assert "there is a shortcut" not in pneumotrain.table(runs)


def test_the_planted_site_is_the_only_column_named(site_runs):
    results = assemble_results(site_runs)
    result = results.figures[VARIANT]
    assert [entry["column"] for entry in result["confounders"] if entry["significant"]] == ["site"]
    assert len(result["confounders"]) == 21 and result["confounders"][0]["column"] == "site"
    assert result["confounders"][0]["detectability"]["low"] > 0.9
    assert result["by"] == "site" and result["reliance"]["low"] > 0.9
    assert "--balance site" in " ".join(results.next_steps)
    assert json.loads(json.dumps(results.figures, allow_nan=False)) == results.figures


def test_the_report_omits_only_the_detectability_that_it_does_not_show(probe_runs):
    results, expected = assemble_results(probe_runs), catalog.analyse(probe_runs)
    assert results.lead_variant not in (None, "original")
    for name, result in expected.items():
        assert any(entry["detectability"] for entry in result["confounders"])
        if name != results.lead_variant:
            result["confounders"] = [{**c, "detectability": None} for c in result["confounders"]]
    assert results.figures == expected


def test_wording_follows_what_the_study_has(site_runs):
    text = pneumotrain.table(site_runs)
    assert "In the border, fixed-70 scores" in text and "there is a shortcut" in text
    assert "disease hidden" not in text and "view" not in text.lower()


def test_an_unknown_column_is_refused(site_runs):
    with pytest.raises(catalog.PneumoError, match=r"--by is 'ward'. Choose from .*site"):
        catalog.analyse(site_runs, by="ward")


def test_missing_folds_withhold_the_verdict(site_study, run_probe):
    results = assemble_results(run_probe(site_study, folds=[0, 2]))
    assert results.figures[VARIANT]["evidence"]["reason"] == "missing-folds"
    assert results.sentences[0] == "fixed-70 is missing folds 1, 3."


def test_a_target_column_gets_its_own_auc(site_study, run_probe, tiny_weights):
    runs = run_probe(site_study, target="site")
    recipe = pneumotrain.Recipe("probe", TINY_MODEL, tiny_weights)
    pneumotrain.run(site_study, runs, recipe, variants=[VARIANT])
    auc = catalog.analyse(runs)[VARIANT]["targets"]["site"]
    assert auc["low"] > 0.9 and auc["folds"] == 4


def test_compare_gives_b_minus_a(site_study, site_runs, run_probe):
    balanced = run_probe(site_study, balance="site")
    result = compare(site_runs, balanced)[VARIANT]
    aucs = [
        np.mean([roc_auc_score(f["label"], f["score"]) for _, f in scores.groupby("fold")])
        for scores in (site_runs.predictions(VARIANT), balanced.predictions(VARIANT))
    ]
    assert result["auc"]["value"] == pytest.approx(aucs[1] - aucs[0])
    assert result["reliance"]["high"] < -0.1 and result["worst_group"]["low"] > 0.1
    assert "reliance on site falls" in format_comparison({VARIANT: result})
    assert compare(site_runs, site_runs)[VARIANT]["auc"] == {"value": 0, "low": 0, "high": 0}


def test_compare_refuses_another_study(site_runs, probe_runs):
    with pytest.raises(catalog.PneumoError, match="Only runs on one study"):
        compare(site_runs, probe_runs)


@pytest.mark.parametrize(("sign", "verdict"), [(1, "shortcut"), (0, "inconclusive")])
def test_a_frozen_model_is_scored_over_all_images(site_study, tmp_path, sign, verdict):
    def score_top_rows(images):
        return sign * images.reshape(len(images), -1)[:, :SIDE].mean(axis=1)

    runs = pneumotrain.evaluate(site_study, tmp_path / "runs", score_top_rows, variants=[VARIANT])
    results, scores = assemble_results(runs), runs.predictions(VARIANT)
    expected = roc_auc_score(scores["label"], scores["score"])
    assert results.figures[VARIANT]["folds"] == pytest.approx([expected])
    assert (len(scores), results.verdict) == (400, verdict)
    assert ("relies on a shortcut" if sign else "proves little") in results.sentences[0]
    assert "must not hold the model's training images" in format_results(results)


def test_an_official_split_tests_only_its_test_images(build_case, run_probe):
    rng, labels = np.random.default_rng(0), np.arange(160) % 2
    columns = {"split": np.repeat(["train", "test"], [100, 60])}
    pixels = create_pixels(rng, 30 * labels)
    study = build_case(pixels, labels, columns=columns, settings={"fold_by": "split"})
    result = catalog.analyse(run_probe(study))[VARIANT]
    assert (result["images"], result["fold_numbers"], result["verdict"]) == (60, [0], "shortcut")


def test_an_roi_variant_must_beat_its_outline(build_case, run_probe, tmp_path):
    rng, labels = np.random.default_rng(0), np.arange(160) % 2
    for index, is_filled in enumerate(flip_some(rng, labels, 0.15)):
        mask = np.pad(np.full((20, 20), 255, np.uint8), 6)
        mask[10:22, 10:22] = 255 * is_filled  # equal bounding boxes: only the outline differs
        Image.fromarray(mask).save(tmp_path / f"i{index:04}.png")
    options = {"variants": ["without-roi", "roi-shape"], "has_boxes": False}
    follow_ups = pneumoprep.FollowUps(roi_masks=tmp_path)
    study = build_case(create_pixels(rng, np.zeros(160)), labels, follow_ups=follow_ups, **options)
    results = assemble_results(run_probe(study, ["without-roi", "roi-shape"]))
    assert results.figures["without-roi"]["evidence"]["reason"] == "within-baseline"
    assert results.sentences[0].startswith("Outside the region of interest, without-roi scores")


@pytest.mark.parametrize(("sides", "expected"), [([32], "pass"), ([32, 48], "unknown")])
def test_without_recorded_leakage_a_square_needs_one_source_size(
    build_case, run_probe, monkeypatch, sides, expected
):
    rng, labels = np.random.default_rng(0), np.arange(12) % 2
    pixels = [rng.integers(1, 256, (side, side), np.uint8) for side in np.resize(sides, 12)]
    runs = run_probe(build_case(pixels, labels, folds=2))
    monkeypatch.setattr(catalog.Runs, "read_leakage", lambda *_: None)  # as in format 1
    assert catalog.analyse(runs)[VARIANT]["mask_leakage"] == expected


def test_the_cross_table_has_intervals_and_a_sentence(site_study, run_probe, tiny_weights):
    runs = run_probe(site_study, ["original", VARIANT])
    results = assemble_results(pneumotrain.cross(site_study, runs, weights=tiny_weights))
    table = next(table for table in results.tables if table.name == "cross")
    auc = results.figures["original"]["cross"][VARIANT]
    assert table.rows[0] == ["original", results.figures["original"]["auc"], auc]
    assert f"whole images score {auc['value']:.3f} ({auc['low']:.3f} to" in table.note
