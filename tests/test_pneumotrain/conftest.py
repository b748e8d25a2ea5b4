import pytest
from fixtures import TINY_MODEL

import pneumotrain


@pytest.fixture(scope="session")
def recipe(tiny_weights):
    return pneumotrain.Recipe(model=TINY_MODEL, weights=tiny_weights, epochs=6, tta=2, batch_size=8)


@pytest.fixture(scope="session")
def recipe_options(recipe):
    """`recipe` on the command line."""
    options = "--model", recipe.model, "--weights", recipe.weights, "--epochs", recipe.epochs
    return *options, "--tta", recipe.tta, "--batch-size", recipe.batch_size


@pytest.fixture(scope="session")
def probe_recipe(tiny_weights):
    return pneumotrain.Recipe("probe", TINY_MODEL, tiny_weights)


@pytest.fixture(scope="session")
def reference_run(phantom_study, recipe, tmp_path_factory):
    """The directory of an uninterrupted fine-tuning of `original`, one job at a time."""
    directory = tmp_path_factory.mktemp("reference")
    return pneumotrain.run(phantom_study, directory, recipe, variants=["original"]).path


@pytest.fixture(scope="session")
def read_predictions():
    """Return a function that maps the path of each predictions file of a run to its text."""
    return lambda runs: {
        str(path.relative_to(runs)): path.read_text() for path in runs.rglob("predictions.csv")
    }
