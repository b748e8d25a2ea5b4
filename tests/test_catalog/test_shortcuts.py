"""The method's ground truth: phantoms with a planted shortcut, and the default pretrained probe."""

import pytest

import pneumoprep
import pneumotrain
from catalog.reporting.results import assemble_results
from catalog.reporting.tables import format_estimate


@pytest.mark.parametrize(
    ("shortcut", "verdict", "confounding"),
    [
        ("border", "shortcut", "not-all"),
        ("view", "shortcut", "at-least-part"),
        ("none", "inconclusive", None),
    ],
)
def test_the_planted_shortcut_is_found_and_named(build, tmp_path, shortcut, verdict, confounding):
    source = pneumoprep.phantom(tmp_path / "source", 400, shortcut)
    study = build(source, size=128, folds=4, variants=["fixed-90"])
    recipe = pneumotrain.Recipe("probe")
    runs = pneumotrain.run(study, tmp_path / "runs", recipe, variants=["fixed-90"])
    results = assemble_results(runs)
    result = results.figures["fixed-90"]
    plain, adjusted = result["auc"], result["adjusted"]
    print(f"{shortcut}:", format_estimate(plain), format_estimate(adjusted))

    assert (results.verdict, result["confounding"]) == (verdict, confounding)
    if shortcut == "none":
        assert plain["low"] < 0.5 < plain["high"]
    else:
        assert plain["value"] >= 0.85
    if shortcut == "border":
        assert adjusted["value"] >= 0.85
    else:
        assert adjusted["low"] < 0.5 < adjusted["high"]
    assert results.confounder_sentence.startswith("The leading confounder is view") == (
        shortcut == "view"
    )
