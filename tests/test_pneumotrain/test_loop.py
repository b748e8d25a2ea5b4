"""Training and inference, against plain PyTorch loops."""

import copy

import numpy as np
import pytest
import timm
import torch
from fixtures import TINY_MODEL

from pneumotrain import augment
from pneumotrain.inference import predict_batches
from pneumotrain.loaders import DeviceLoader
from pneumotrain.loop import FineTuneSettings, Trainer, TrainingSet
from pneumotrain.models import Normalize
from pneumotrain.network import Network

MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SETTINGS = FineTuneSettings(60, 0, 8, 0, 0.001, 25, 0.9, 0.001)


@pytest.fixture
def network():
    torch.manual_seed(0)
    model = timm.create_model(TINY_MODEL, num_classes=2, zero_init_last=False)
    return Network(model, Normalize(MEAN, STD), torch.device("cpu"))


def normalize_images(images):
    channels = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2)
    return (channels / 255 - torch.tensor(MEAN)[:, None, None]) / torch.tensor(STD)[:, None, None]


def test_the_learning_rate_decays_after_epoch_25():
    rates = [SETTINGS.get_learning_rate(epoch) for epoch in (1, 25, 26, 60)]
    assert rates == [1e-3, 1e-3, 1e-4, 1e-4]


@pytest.mark.parametrize(
    ("shape", "is_weighted"),
    [((24, 32, 32), False), ((24, 32, 32), True), ((24, 32, 32, 3), False)],
)
def test_steps_equal_a_plain_loop(network, shape, is_weighted, monkeypatch):
    monkeypatch.setattr(augment, "warp_images", lambda images, _: images.float())
    reference = copy.deepcopy(network.model)
    images, labels = torch.randint(256, shape, dtype=torch.uint8), np.arange(24) % 2
    weights = np.linspace(0.1, 1.9, 24, dtype=np.float32) if is_weighted else None
    data = TrainingSet(DeviceLoader(images), np.arange(24), labels, weights)
    steps = list(Trainer(network, SETTINGS).train_epoch(data, 0.002, np.random.default_rng(5)))

    optimizer = torch.optim.SGD(reference.parameters(), 0.002, momentum=0.9, weight_decay=0.001)
    batches = np.random.default_rng(5).permutation(24).reshape(3, 8)
    for rows, step in zip(batches, steps, strict=True):
        optimizer.zero_grad()
        losses = -reference(normalize_images(images[rows])).log_softmax(1)[range(8), labels[rows]]
        loss = (losses * torch.from_numpy(weights[rows]) if is_weighted else losses).mean()
        loss.backward()
        optimizer.step()
        assert step.loss_sum.item() / 8 == pytest.approx(loss.item(), abs=1e-4)
    torch.testing.assert_close(
        network.model.state_dict(), reference.state_dict(), atol=1e-4, rtol=1e-3
    )


def predict_scores(network, images, rows, tta_count):
    rng = np.random.default_rng(1)
    return torch.cat(list(predict_batches(network, DeviceLoader(images), rows, 8, tta_count, rng)))


def test_tta_0_scores_the_unchanged_images(network):
    images, rows = torch.randint(256, (40, 32, 32), dtype=torch.uint8), np.arange(1, 40, 2)
    scores = predict_scores(network, images, rows, 0)
    expected = network.model(normalize_images(images[rows])).softmax(1)[:, 1]
    assert scores.tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    assert (predict_scores(network, images, rows, 3) - scores).abs().max() > 1e-4


@pytest.mark.parametrize("tta_count", [0, 1, 13])
def test_the_large_batches_of_a_gpu_use_the_same_augmentations(network, tta_count, monkeypatch):
    images, rows = torch.randint(256, (40, 32, 32), dtype=torch.uint8), np.arange(1, 40, 2)
    expected = predict_scores(network, images, rows, tta_count)
    autocast = torch.autocast
    monkeypatch.setattr("torch.autocast", lambda *a, **_: autocast(*a, enabled=False))
    network.is_gpu = network.is_experimental = True
    scores = predict_scores(network, images, rows, tta_count)
    assert scores.tolist() == pytest.approx(expected.tolist(), abs=1e-6)
    assert expected.std() > 1e-4
