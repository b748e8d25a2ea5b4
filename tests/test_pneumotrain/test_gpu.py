"""What differs on a GPU, against plain loops and the CPU. Run by `pytest --gpu`."""

import copy
import signal
import warnings
from functools import partial, reduce

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from fixtures import (
    TINY_MODEL,
    create_environment_without_compilers,
    load_images_with_zarr,
    run_command,
    start_command,
    wait_until,
)
from model_fixtures import create_short_inception, measure_relative_error
from safetensors.torch import load_file, save_file

import catalog
import pneumotrain
from catalog import PneumoError
from pneumotrain import Recipe, augment
from pneumotrain.inception import list_merged_stages
from pneumotrain.inference import predict_batches
from pneumotrain.kernels.inception import FusedInception
from pneumotrain.loaders import DeviceLoader, StreamingLoader, open_loader
from pneumotrain.loop import FineTuneSettings, Trainer, TrainingSet
from pneumotrain.models import Normalize
from pneumotrain.network import Network
from pneumotrain.streams import JobStream

GPU, CPU = torch.device("cuda", 0), torch.device("cpu")
ROWS = np.arange(150)
SETTINGS = FineTuneSettings(3, 0, 16, 0, 1e-4, 2, 0.9, 0.001)
"""At a higher learning rate, rounding alone makes two runs of so small a model diverge."""


@pytest.fixture
def model():
    torch.compiler.reset()
    torch.manual_seed(0)
    return timm.create_model(TINY_MODEL, num_classes=2)


@pytest.fixture(scope="module")
def store(phantom_study):
    return phantom_study.open_store("original")


@pytest.fixture
def full_precision(monkeypatch):
    autocast = torch.autocast
    monkeypatch.setattr("torch.autocast", lambda *a, **_: autocast(*a, enabled=False))
    monkeypatch.setattr("torch.backends.cudnn.allow_tf32", False)


def create_network(model, device, compiled=False, **options):
    normalize = Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return Network(model, normalize, device, compiled, **options)


def start_epoch(trainer, store, epoch):
    loader = open_loader(store, trainer.network.device)
    data = TrainingSet(loader, ROWS, store.read_columns()["label"].astype(np.int64))
    rng = np.random.default_rng(epoch)
    return trainer.train_epoch(data, SETTINGS.get_learning_rate(epoch), rng)


def flatten_weights(model):
    return torch.cat([parameter.detach().flatten().cpu() for parameter in model.parameters()])


def train_network(network, store):
    """Return each step's loss, and the change in each weight."""
    initial_weights = flatten_weights(network.model)
    with JobStream(network.device).activate():
        trainer = Trainer(network, SETTINGS)
        steps = [step for epoch in (1, 2, 3) for step in start_epoch(trainer, store, epoch)]
        losses = [step.loss_sum.item() / step.image_count for step in steps]
    return losses, flatten_weights(network.model) - initial_weights


@pytest.mark.parametrize("compiled", [False, True])
def test_replayed_steps_equal_the_cpus_in_fp32(model, store, compiled, full_precision):
    expected_losses, expected = train_network(create_network(copy.deepcopy(model), CPU), store)
    losses, changes = train_network(create_network(model, GPU, compiled), store)
    assert losses == pytest.approx(expected_losses, abs=2e-3)
    assert (changes - expected).norm() < 0.05 * expected.norm()


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("has_bf16", [True, False])
def test_mixed_precision_stays_near_the_cpus(model, store, has_bf16, compiled, monkeypatch):
    expected_losses, expected = train_network(create_network(copy.deepcopy(model), CPU), store)
    with monkeypatch.context() as patch:
        patch.setattr("torch.cuda.is_bf16_supported", lambda **_: has_bf16)
        network = create_network(model, GPU, compiled)
    losses, changes = train_network(network, store)
    assert network.autocast_dtype == (torch.bfloat16 if has_bf16 else torch.float16)
    assert losses == pytest.approx(expected_losses, abs=0.02)
    assert torch.cosine_similarity(changes, expected, dim=0) > 0.9


def test_no_step_synchronizes_with_the_gpu(model, store):
    with JobStream(GPU).activate():
        trainer = Trainer(create_network(model, GPU, compiled=True), SETTINGS)
        list(start_epoch(trainer, store, 1))
        steps = start_epoch(trainer, store, 2)
        next(steps)
        with warnings.catch_warnings(action="ignore"):  # the mode is a prototype
            torch.cuda.set_sync_debug_mode("error")
        try:
            later_steps = list(steps)
            with pytest.raises(RuntimeError, match="synchronizing"):
                later_steps[-1].loss_sum.item()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert sum(step.image_count for step in later_steps) == len(ROWS) - SETTINGS.batch_size


@pytest.mark.parametrize("shape", [(32, 299, 299), (32, 99, 99, 3)])
def test_the_warp_equals_the_cpus(shape):
    rng = np.random.default_rng(0)
    images = torch.from_numpy(rng.integers(1, 256, shape, np.uint8))
    coefficients = augment.sample_coefficients(32, shape[1], rng)
    actual = augment.warp_images(images.to(GPU), coefficients.to(GPU)).cpu()
    errors = (actual - augment.warp_images(images, coefficients)).abs()
    assert (errors > 0.1).sum() <= 32  # a pixel on the crop's edge may round to either side


@pytest.mark.parametrize("tta_count", [0, 13])
def test_large_test_batches_score_as_the_cpu_does(model, noise_study, tta_count, full_precision):
    store, rows = noise_study.open_store("original"), np.arange(1, 300, 2)
    images = load_images_with_zarr(noise_study.path, "original")
    pixels = torch.from_numpy(np.stack(list(images.values())))
    with torch.no_grad():  # fitting BatchNorm spreads the scores, so that a wrong row shows
        for _ in range(30):
            create_network(model, CPU).compute_logits(pixels)

    def predict(loader, device, compiled=False):
        network = create_network(model, device, compiled, experimental=compiled)
        rng = np.random.default_rng(0)
        batches = predict_batches(network, loader, rows, 16, tta_count, rng)
        return torch.cat(list(batches)).cpu()

    expected = predict(DeviceLoader(pixels), CPU)
    for loader, compiled in (
        (open_loader(store, GPU), True),
        (StreamingLoader(store, GPU, 1), False),
    ):
        error = (predict(loader, GPU, compiled) - expected).abs().mean()
        assert error.item() < 0.01 * expected.std().item()


def run_inception_passes(compute_features, model, images):
    """Return the results of a training pass and then of a test pass, each as one vector."""
    features = compute_features(images)
    generator = torch.Generator(GPU).manual_seed(0)
    features.backward(torch.randn(features.shape, generator=generator, device=GPU))
    model.eval()
    with torch.no_grad():
        results = {
            "features": [features],
            "gradients": [p.grad / p.grad.norm() for p in model.features.parameters()],
            "statistics": [tensor for tensor in model.buffers() if tensor.is_floating_point()],
            "test features": [compute_features(images)],
        }
        return {name: torch.cat([t.flatten() for t in parts]) for name, parts in results.items()}


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16], ids=str)
def test_merged_and_fused_inception_round_no_more_than_timms(dtype, monkeypatch):
    monkeypatch.setattr("torch.backends.cudnn.allow_tf32", False)
    monkeypatch.setattr("torch.backends.cudnn.benchmark", False)
    model, images = create_short_inception().to(GPU), torch.randn(32, 3, 299, 299, device=GPU)
    peer, merged, reference = (copy.deepcopy(model) for _ in range(3))
    reference.double()
    expected = run_inception_passes(reference.forward_features, reference, images.double())
    autocast = torch.autocast("cuda", dtype, enabled=dtype != torch.float32)
    timms = run_inception_passes(autocast(peer.forward_features), peer, images)
    run_stages = partial(reduce, lambda inputs, stage: stage(inputs), list_merged_stages(merged))
    results = [
        timms,
        run_inception_passes(autocast(run_stages), merged, images),
        run_inception_passes(FusedInception(model, dtype), model, images),
    ]
    errors = {
        name: [measure_relative_error(result[name], expected[name]) for result in results]
        for name in expected
    }
    print(errors)
    assert all(max(ours) < 1.5 * timms_error + 1e-6 for timms_error, *ours in errors.values())


@pytest.mark.parametrize(
    ("model_name", "compiled"), [(TINY_MODEL, False), (TINY_MODEL, True), ("inception_v4", True)]
)
def test_results_depend_on_neither_other_jobs_nor_a_stop(
    phantom_study, tmp_path, model_name, compiled, monkeypatch, caplog
):
    """Dropout makes the result depend on the CUDA generator too."""
    torch.compiler.reset()
    monkeypatch.setattr("timm.create_model", partial(timm.create_model, drop_rate=0.3))
    monkeypatch.setattr("torch.backends.cudnn.deterministic", True)
    weights = tmp_path / "weights.safetensors"
    save_file(timm.create_model(model_name).state_dict(), weights)
    recipe = Recipe(model=model_name, weights=weights, epochs=2, tta=2, batch_size=12)

    def run(name, jobs_per_device):
        options = {
            "compiled": compiled,
            "experimental": compiled,
            "jobs_per_device": jobs_per_device,
        }
        pneumotrain.run(phantom_study, tmp_path / name, recipe, variants=["original"], **options)
        states = [load_file(path) for path in sorted(tmp_path.glob(f"{name}/*/*/weights.*"))]
        tables = [pd.read_csv(path) for path in sorted(tmp_path.glob(f"{name}/*/*/predictions.*"))]
        scores = [torch.tensor(table["score"].to_numpy()) for table in tables]
        return torch.cat([*(t.flatten() for state in states for t in state.values()), *scores])

    def request_stop(*_):
        signal.raise_signal(signal.SIGTERM)

    expected = run("alone", 1)
    results = {"together": run("together", 3)}
    for job_count in (1, 3):
        name = f"resumed-{job_count}"
        with monkeypatch.context() as patch:
            patch.setattr("pneumotrain.finetune.FineTuneClassifier._log_progress", request_stop)
            with pytest.raises(PneumoError, match="Stopped"):
                run(name, job_count)
        results[name] = run(name, job_count)
    errors = {name: (result - expected).abs().max().item() for name, result in results.items()}
    assert errors == dict.fromkeys(results, 0), str(errors)
    assert "uncompiled" not in caplog.text


def test_two_workers_stop_resume_and_learn(phantom_study, tiny_weights, tmp_path):
    arguments = "run", phantom_study.path, tmp_path, "--variants", "original,blank"
    arguments += "--devices", "0,0", "--jobs-per-device", 3
    arguments += "--model", TINY_MODEL, "--weights", tiny_weights, "--batch-size", 8, "--tta", 4
    process = start_command("pneumotrain", *arguments)
    wait_until(lambda: (tmp_path / "original/fold-0/history.csv").exists() or process.poll())
    process.send_signal(signal.SIGTERM)
    assert "Repeat the command to resume" in process.communicate()[1]
    assert (tmp_path / "original/fold-0/checkpoint.pt").exists()
    run_command("pneumotrain", *arguments)
    history = pd.read_csv(tmp_path / "original/fold-0/history.csv")
    assert history["epoch"].tolist() == [*range(1, 61)] and history["images"].nunique() == 1
    results = catalog.analyse(tmp_path)
    assert results["original"]["auc_mean"] > 0.8
    assert results["blank"]["folds"] == [0.5] * 3


@pytest.mark.parametrize("is_long", [False, True])
def test_only_a_long_run_is_compiled_and_once(
    phantom_study, tiny_weights, tmp_path, is_long, monkeypatch, caplog
):
    if is_long:
        torch.compiler.reset()
        monkeypatch.setattr("pneumotrain.capacity.COMPILE_THRESHOLD_PASSES", 400)
    recipe = Recipe(model=TINY_MODEL, weights=tiny_weights, epochs=2, tta=2)
    pneumotrain.run(phantom_study, tmp_path, recipe, variants=["original"])
    assert caplog.text.count("Compiling") == is_long and "uncompiled" not in caplog.text


def test_a_node_with_no_compiler_still_trains(phantom_study, tiny_weights, tmp_path):
    arguments = "run", phantom_study.path, tmp_path / "runs", "--variants", "original", "--compile"
    arguments += "--model", TINY_MODEL, "--weights", tiny_weights, "--batch-size", 8, "--tta", 4
    environment = create_environment_without_compilers(tmp_path)
    process = start_command("pneumotrain", *arguments, env=environment)
    assert "continues uncompiled" in process.communicate()[1] and process.returncode == 0
    assert catalog.analyse(tmp_path / "runs")["original"]["auc_mean"] > 0.8


def test_the_probe_equals_the_cpus(phantom_study, tiny_weights, tmp_path):
    def run_probe(device):
        recipe, runs = Recipe("probe", TINY_MODEL, tiny_weights), tmp_path / device
        pneumotrain.run(phantom_study, runs, recipe, variants=["original"], devices=device)
        return pd.read_csv(runs / "original/fold-0/predictions.csv")["score"].to_numpy()

    assert run_probe("0") == pytest.approx(run_probe("cpu"), abs=5e-3)


def test_out_of_memory_is_explained(phantom_study, tiny_weights, tmp_path, monkeypatch):
    monkeypatch.setattr(augment, "warp_images", lambda *_: torch.empty(2**40, device=GPU))
    recipe = Recipe(model=TINY_MODEL, weights=tiny_weights)
    with pytest.raises(PneumoError, match=r"out of memory on cuda:0.*--batch-size"):
        pneumotrain.run(phantom_study, tmp_path, recipe, variants=["original"], folds=[0])
