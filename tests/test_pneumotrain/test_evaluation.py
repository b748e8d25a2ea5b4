"""`evaluate`, against plain PyTorch loops."""

import json
import runpy
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from fixtures import TINY_MODEL, load_images_with_zarr, run_command
from PIL import Image
from safetensors.torch import load_file, save_file
from scipy.special import logit
from sklearn.metrics import roc_auc_score
from torch.nn import functional

import catalog
import pneumoprep
import pneumotrain
from catalog import PneumoError
from pneumotrain import Recipe
from pneumotrain.weights import compute_state_digest

LENET_SOURCE = """
from torch import nn

class LeNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.convs = nn.Sequential(
            nn.Conv2d(1, 6, 5), nn.MaxPool2d(2), nn.ReLU(),
            nn.Conv2d(6, 16, 5), nn.MaxPool2d(2), nn.ReLU(),
        )
        self.classifier = nn.Sequential(
            nn.Linear(400, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 3)
        )

    def forward(self, images):
        return self.classifier(self.convs(images).view(images.shape[0], -1))
"""


def read_scores(runs, variant="original"):
    return runs.predictions(variant)["score"].to_numpy()


def compute_plain_outputs(model, study, size, mean, std, variant="original"):
    mean, std = (torch.tensor(values)[:, None, None] for values in (mean, std))
    outputs = []
    for image in load_images_with_zarr(study, variant).values():
        pixels = torch.from_numpy(image).float()[None, None]
        pixels = functional.interpolate(pixels, size, mode="bilinear", antialias=True)
        with torch.no_grad():
            outputs.append(model((pixels / 255 - mean) / std))
    return torch.cat(outputs)


def compute_brightness(images):
    return 10 * images[:, :, :4].mean(dim=(1, 2, 3)) - 2


@pytest.fixture(scope="module")
def lenet(shared, tmp_path_factory):
    """A third-party classifier, and a directory with its source and its exported files."""
    directory = tmp_path_factory.mktemp("lenet")
    (directory / "lenet.py").write_text(LENET_SOURCE)
    model = runpy.run_path(directory / "lenet.py")["LeNet"]().eval()
    model.load_state_dict(load_file(shared / "models/lenet.safetensors"))
    program = torch.export.export(model, (torch.zeros(3, 1, 32, 32),))
    torch.export.save(program, directory / "lenet.pt2")
    torch.onnx.export(program, f=directory / "lenet.onnx", verbose=False)
    return model, directory


@pytest.fixture(scope="module")
def kermany_study(shared, build):
    labelling = pneumoprep.Labelling(target_class="PNEUMONIA")
    return build(shared / "kermany/images", size=48, labelling=labelling, variants=["original"])


@pytest.mark.parametrize(
    "form", ["module", "function", "lenet.py:LeNet", "lenet.pt2", "lenet.onnx"]
)
def test_every_format_equals_a_plain_loop(form, lenet, kermany_study, shared, tmp_path):
    module, directory = lenet
    model = {"module": module, "function": lambda x: module(x).numpy()}.get(form, directory / form)
    options = {"mean": 0.5, "std": 0.5, "positive_index": [1, 2]}
    if not form.endswith((".pt2", ".onnx")):
        options["input_size"] = 32
    if form == "lenet.py:LeNet":
        options["weights"] = shared / "models/lenet.safetensors"
    runs = pneumotrain.evaluate(kermany_study, tmp_path, model, **options)
    outputs = compute_plain_outputs(module, kermany_study, 32, [0.5], [0.5])
    expected = outputs.softmax(dim=1)[:, 1:].sum(dim=1).numpy()
    assert read_scores(runs) == pytest.approx(expected, abs=1e-5)
    recipe = runs.recipe
    assert (recipe.name, recipe.input_size, recipe.channels) == ("external", 32, 1)
    assert (recipe.mean, recipe.std, recipe.positive_index) == ((0.5,), (0.5,), (1, 2))


@pytest.mark.parametrize(
    ("name", "class_count", "channel_count"),
    [(TINY_MODEL, 1, 3), (TINY_MODEL, 2, 1), ("test_vit.r160_in1k", 2, 3)],
)
def test_a_timm_checkpoint_keeps_its_head(
    name, class_count, channel_count, phantom_study, tmp_path
):
    torch.manual_seed(0)
    model = timm.create_model(name, num_classes=class_count, in_chans=channel_count).eval()
    torch.save({"state_dict": model.state_dict()}, tmp_path / "model.pth")
    runs = pneumotrain.evaluate(
        phantom_study,
        tmp_path / "runs",
        name,
        weights=tmp_path / "model.pth",
        variants=["fixed-70"],
    )
    mean, std = (model.pretrained_cfg[key][:channel_count] for key in ("mean", "std"))
    outputs = compute_plain_outputs(model, phantom_study, 160, mean, std, "fixed-70")
    expected = outputs.sigmoid() if class_count == 1 else outputs.softmax(dim=1)
    assert read_scores(runs, "fixed-70") == pytest.approx(expected[:, -1].numpy(), abs=1e-6)


def test_folded_batch_norms_keep_the_scores_and_the_digest(phantom_study, tmp_path):
    torch.manual_seed(0)
    name, weights = "mobilenetv3_small_050", tmp_path / "model.safetensors"
    model = timm.create_model(name, num_classes=2, bn_momentum=1)
    images = np.stack(list(load_images_with_zarr(phantom_study, "original").values()))
    mean, std = (torch.tensor(model.pretrained_cfg[key])[:, None, None] for key in ("mean", "std"))
    inputs = (torch.from_numpy(images)[:, None] / 255 - mean) / std
    model(inputs)  # sets the running statistics
    save_file(model.eval().state_dict(), weights)
    runs = pneumotrain.evaluate(
        phantom_study, tmp_path / "runs", name, weights=weights, input_size=32, variants="original"
    )
    outputs = model(inputs).detach().double()
    expected = (outputs[:, 1] - outputs[:, 0]).numpy()
    assert np.ptp(expected) > 0.1
    assert logit(read_scores(runs)) == pytest.approx(expected, abs=1e-3)
    assert runs.recipe.weights == compute_state_digest(load_file(weights))


def test_a_negated_head_gives_the_complementary_auc(phantom_study, tmp_path):
    aucs = []
    for sign in (1, -1):
        runs = pneumotrain.evaluate(
            phantom_study,
            tmp_path / str(sign),
            lambda images, sign=sign: sign * compute_brightness(images),
            variants=["original"],
        )
        aucs.append(catalog.analyse(runs)["original"]["auc_mean"])
    images = np.stack(list(load_images_with_zarr(phantom_study, "original").values()))
    expected = roc_auc_score(phantom_study.table("images")["label"], images[:, :4].sum(axis=(1, 2)))
    assert abs(expected - 0.5) > 0.02
    assert aucs == pytest.approx([expected, 1 - expected], abs=1e-3)


def compute_three_outputs(images):
    value = compute_brightness(images)
    return torch.stack([-value, value, 0.5 * value + 1], dim=1)


@pytest.mark.parametrize(
    ("transform", "activation", "compute_expected"),
    [
        (lambda x: x, None, lambda x: x.softmax(1)[:, 1:].sum(1)),
        (lambda x: x.softmax(1), None, lambda x: x.softmax(1)[:, 1:].sum(1)),
        (lambda x: x, "sigmoid", lambda x: x.sigmoid()[:, 1:].amax(1)),
        (lambda x: {"logits": x}, "softmax", lambda x: x.softmax(1)[:, 1:].sum(1)),
    ],
)
def test_activations(transform, activation, compute_expected, phantom_study, tmp_path):
    runs = pneumotrain.evaluate(
        phantom_study,
        tmp_path,
        lambda images: transform(compute_three_outputs(images)),
        positive_index=(2, 1),
        activation=activation,
        variants=["original"],
    )
    outputs = compute_plain_outputs(compute_three_outputs, phantom_study, 32, [0.0], [1.0])
    assert read_scores(runs) == pytest.approx(compute_expected(outputs).numpy(), abs=1e-6)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (None, {}, "Give the model with --model"),
        (compute_three_outputs, {}, "has 3 outputs.*--positive-index"),
        (compute_three_outputs, {"positive_index": 3}, "--positive-index is 3"),
        (compute_three_outputs, {"positive_index": [0, 1, 2]}, "names every output"),
        (compute_brightness, {"std": 0}, "--std is"),
        (compute_brightness, {"mean": [0, 1]}, "--mean has 2 values"),
        (compute_brightness, {"activation": "none"}, "needs probabilities"),
        (compute_brightness, {"activation": "softmax"}, "needs two outputs"),
        (compute_brightness, {"predictions": "scores.csv"}, "Leave out --model"),
        (lambda x: x, {}, r"returned the shape \(16, 1, 32, 32\)"),
        (lambda x: x.view(7, 7), {}, r"failed on an input of shape \(16, 1, 32, 32\)"),
        (lambda x: compute_brightness(x) / 0, {}, "non-finite"),
        (lambda x: compute_brightness(x - x.mean()), {}, "training mode"),
        (TINY_MODEL, {}, "Add --weights"),
        ("absent.onnx", {}, "absent.onnx is not a file"),
        ("model.safetensors", {}, "Give a checkpoint as --weights"),
        ("absent_module:create", {}, "ModuleNotFoundError"),
    ],
)
def test_bad_models_are_refused_before_runs_exists(
    model, options, message, phantom_study, tmp_path
):
    with pytest.raises(PneumoError, match=message):
        pneumotrain.evaluate(phantom_study, tmp_path / "runs", model, **options)
    assert not (tmp_path / "runs").exists()


def test_a_checkpoint_without_a_head_is_refused(phantom_study, tmp_path):
    save_file(timm.create_model(TINY_MODEL, num_classes=0).state_dict(), tmp_path / "m.safetensors")
    with pytest.raises(PneumoError, match="has no classifier head"):
        pneumotrain.evaluate(
            phantom_study, tmp_path / "runs", TINY_MODEL, weights=tmp_path / "m.safetensors"
        )


class ChannelsLastRedness(torch.nn.Module):
    def forward(self, images):
        return (images[..., 0] - images[..., 2]).mean(dim=(1, 2))


def test_a_channels_last_graph_scores_both_splits_of_a_colour_study(build, tmp_path):
    rng, expected = np.random.default_rng(0), {}
    for index in range(24):
        path = tmp_path / "data" / ("train", "test")[index % 2] / "ab"[index % 4 // 2]
        path.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(16, 16, 3), dtype=np.uint8)
        Image.fromarray(pixels).save(path / f"i{index}.png")
        expected[f"i{index}"] = (pixels[..., 0].mean() - pixels[..., 2].mean()) / 255
    study = build(
        tmp_path / "data",
        settings={"color": True, "fold_by": "split"},
        labelling=pneumoprep.Labelling(target_class="a"),
        variants=["original"],
    )
    program = torch.export.export(ChannelsLastRedness(), (torch.zeros(5, 16, 16, 3),))
    torch.export.save(program, tmp_path / "model.pt2")
    runs = pneumotrain.evaluate(study, tmp_path / "runs", tmp_path / "model.pt2")
    scored = runs.predictions("original").set_index("image_id")["score"]
    actual = {name.rpartition("/")[2]: logit(score) for name, score in scored.items()}
    assert actual == pytest.approx(expected, abs=1e-5)
    assert pneumotrain.locate(study, runs)["original"]["image_count"] == 24


def test_two_models_are_never_mixed(phantom_study, tmp_path):
    first, second = (lambda x, sign=sign: sign * compute_brightness(x) for sign in (1, -1))
    pneumotrain.evaluate(phantom_study, tmp_path, first, variants=["original"])
    runs = pneumotrain.evaluate(phantom_study, tmp_path, first, variants=["blank"])
    assert runs.variants == ["original", "blank"]
    with pytest.raises(PneumoError, match="weights was"):
        pneumotrain.evaluate(phantom_study, tmp_path, second)
    with pytest.raises(PneumoError, match="mean was"):
        pneumotrain.evaluate(phantom_study, tmp_path, first, mean=0.5)


def test_the_command_imports_a_factory_from_the_working_directory(phantom_study, tmp_path):
    (tmp_path / "user_model.py").write_text(
        "def create():\n    return lambda x: x.mean(dim=(2, 3)) * x.new_tensor([1, 2, 4])\n"
    )
    options = "--mean", "0.1,0.2,0.3", "--std", 0.5, "--positive-index", "1,2", "--input-size", 32
    arguments = "evaluate", phantom_study.path, "runs", "--model", "user_model:create", *options
    run_command("pneumotrain", *arguments, "--variants", "original", cwd=tmp_path)
    model = runpy.run_path(tmp_path / "user_model.py")["create"]()
    outputs = compute_plain_outputs(model, phantom_study, 32, [0.1, 0.2, 0.3], [0.5])
    actual = read_scores(catalog.Runs.open(tmp_path / "runs"))
    assert actual == pytest.approx(1 - outputs.softmax(dim=1)[:, 0].numpy(), abs=1e-5)
    assert json.loads((tmp_path / "runs/run.json").read_text())["recipe"]["channels"] == 3


@pytest.fixture
def score_table(phantom_study):
    images = phantom_study.table("images")
    scores = np.random.default_rng(0).normal(size=len(images)) + images["label"]
    return pd.DataFrame({"image_id": images["image_id"], "score": scores})


def test_scores_from_a_file(phantom_study, score_table, tmp_path):
    negated = score_table.assign(variant="fixed-90", score=-score_table["score"])
    table = pd.concat([score_table.assign(variant="original"), negated]).assign(file="ignored")
    table.sample(frac=1, random_state=0).to_csv(tmp_path / "scores.csv", index=False)
    runs = pneumotrain.evaluate(
        phantom_study, tmp_path / "runs", predictions=tmp_path / "scores.csv"
    )
    assert read_scores(runs) == pytest.approx(score_table["score"].to_numpy())
    scored = runs.predictions("fixed-90").merge(negated, on="image_id")
    assert len(scored) > 100 and scored["score_x"].to_numpy() == pytest.approx(scored["score_y"])
    with pytest.raises(PneumoError, match="has to run the model"):
        pneumotrain.locate(phantom_study, runs)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda table: table.iloc[2:], "no score for 2 images of original"),
        (lambda table: table.iloc[:0], "has no rows"),
        (lambda table: pd.concat([table, table.iloc[:1]]), "several scores"),
        (lambda table: table.drop(columns="score"), "no column 'score'"),
        (lambda table: table.drop(columns="image_id"), "no column 'image_id'"),
        (lambda table: table.assign(score=table["score"].where(table.index != 3)), "line 5"),
        (lambda table: table.assign(variant="absent"), "has no variant absent"),
    ],
)
def test_bad_score_files_are_refused(edit, message, phantom_study, score_table, tmp_path):
    edit(score_table).to_csv(tmp_path / "scores.csv", index=False)
    with pytest.raises(PneumoError, match=message):
        pneumotrain.evaluate(phantom_study, tmp_path / "runs", predictions=tmp_path / "scores.csv")
    assert not (tmp_path / "runs").exists()


@pytest.mark.parametrize("recipe_name", ["probe", "paper"])
def test_a_trained_model_scores_another_study(
    recipe_name, phantom_study, phantom_source, build, tiny_weights, tmp_path, caplog
):
    settings = {"epochs": 1, "tta": 0} if recipe_name == "paper" else {}
    recipe = Recipe(recipe_name, TINY_MODEL, tiny_weights, **settings)
    source = pneumotrain.run(phantom_study, tmp_path / "source", recipe, variants=["original"])
    with pytest.raises(PneumoError, match="were trained on this study"):
        pneumotrain.evaluate(phantom_study, tmp_path / "same", source, weights=tiny_weights)

    # The same pixels in another study must reproduce each fold's own predictions.
    other, fold_logits = build(phantom_source, size=32, folds=2, variants=["original"]), []
    for fold in range(3):
        path = source.path / f"original/fold-{fold}"
        runs = pneumotrain.evaluate(other, tmp_path / str(fold), path, weights=tiny_weights)
        expected = source.predictions("original").query(f"fold == {fold}")
        assert read_scores(runs)[expected.index] == pytest.approx(expected["score"], abs=1e-5)
        fold_logits.append(torch.tensor(read_scores(runs)).logit())
    assert "150 image ids of this study also occur" in caplog.text
    ensemble = pneumotrain.evaluate(other, tmp_path / "ensemble", source, weights=tiny_weights)
    assert read_scores(ensemble) == pytest.approx(
        torch.stack(fold_logits).mean(0).sigmoid().numpy()
    )

    if recipe_name == "paper":  # as a timm checkpoint, it keeps its run's input size of 32 px
        weights = path / "weights.safetensors"
        as_checkpoint = pneumotrain.evaluate(other, tmp_path / "timm", TINY_MODEL, weights=weights)
        assert read_scores(as_checkpoint) == pytest.approx(read_scores(runs), abs=1e-5)

    shutil.copy(path / "weights.safetensors", source.path / "original/fold-0")
    with pytest.raises(PneumoError, match=r"fold-0/weights\.safetensors is missing or damaged"):
        pneumotrain.evaluate(other, tmp_path / "swapped", source, weights=tiny_weights)
