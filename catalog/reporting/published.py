"""The figures of Serrano and de Avila (2021), and how a run departs from their settings."""

from catalog.run_schema import RunManifest

AUCS = {
    "original": "0.884 ± 0.006",
    "random": "0.987 ± 0.002",
    "random-combined": "0.971 ± 0.003",
    "standardized": "0.853 ± 0.009",
    "fixed-70": "0.774 ± 0.012",
    "fixed-90": "0.741 ± 0.014",
    "blank": "0.5",
}
LEAKING_VARIANTS = {"random", "random-combined", "standardized"}
LEAKAGE_NOTE = (
    "The paper's sampled masks leak the label, so its 0.987, 0.971 and 0.853 for random, "
    "random-combined and standardized are no evidence of a shortcut."
)
MODEL, EPOCHS, BATCH_SIZE, TTA_COUNT = "inception_v4.tf_in1k", 60, 32, 50


def list_departures(run: RunManifest) -> list[str]:
    """Return each setting of `run` that differs from the paper's, with both values."""
    study, recipe, settings = run.study, run.recipe, run.study.settings
    compared: list[tuple[str, object, object]] = [
        ("images", f"{study.image_count:,}", "26,684"),
        ("size", settings.size, 299),
        ("model", recipe.model, MODEL),
        ("recipe", recipe.name, "paper"),
        (
            "folds",
            f"{study.fold_count} by {study.folds_by.replace('person', 'patient')}, stratified",
            "10 by image",
        ),
        ("sampler", settings.sampler, "paper"),
    ]
    if recipe.name == "paper":
        compared += [
            ("epochs", recipe.epochs, EPOCHS),
            ("batch size", recipe.batch_size, BATCH_SIZE),
            ("test-time augmentations", recipe.tta, TTA_COUNT),
        ]
    return [
        f"{name}: {actual} (paper: {published})"
        for name, actual, published in compared
        if actual != published
    ]
