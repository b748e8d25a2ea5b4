"""Train the lung segmenter and write its weights.

    OMP_NUM_THREADS=1 python tools/train_segmenter.py ADULTS CHILDREN UNLABELLED

ADULTS holds images/<name>.png, masks/<name>.png and index.csv (name, patient, mask); rows whose
`mask` is `outline` are used. CHILDREN holds images/train/<class>/<name>.* and
lung-masks/<name>.png. UNLABELLED holds frontal radiographs, which the network pseudo-labels.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from segmenter_data import (
    SOURCE_SIDE,
    augment_samples,
    draw_non_chest,
    draw_phantoms,
    load_image,
    load_samples,
)
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from pneumoprep.masks.segmenter import CONTEXT, ENCODER, INPUT_SIDE

STEP_COUNT = 10_000
PSEUDO_LABEL_AT = (0.35, 0.6, 0.8)
"""The fractions of training at which the averaged network labels UNLABELLED."""
PSEUDO_LABEL_SHARE = 0.85
"""The share of UNLABELLED that is kept: the images that agree best with their mirror image."""
NON_CHEST_COUNT = 3


def _create_block(in_channels: int, layers: tuple[tuple[int, int, int], ...]) -> nn.Sequential:
    modules: list[nn.Module] = []
    for channels, stride, dilation in layers:
        modules += [nn.Conv2d(in_channels, channels, 3, stride, dilation, dilation, bias=False)]
        modules += [nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        in_channels = channels
    return nn.Sequential(*modules)


class Network(nn.Module):
    """The trainable equivalent of `pneumoprep.masks.segmenter.run_network`."""

    def __init__(self) -> None:
        super().__init__()
        fine, coarse = ENCODER[-1][0], CONTEXT[-1][0]
        self.encoder = _create_block(1, ENCODER)
        self.context = _create_block(fine, CONTEXT)
        self.upsample = nn.Conv2d(coarse, 4 * fine, 1)
        self.decoder = _create_block(fine, ((fine, 1, 1),))
        self.lungs = nn.Conv2d(fine, 2 * 16, 1)
        self.chest = nn.Conv2d(coarse, 1, 1)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Lung logits (n, 2, 64, 64) and chest logits (n,) for images (n, 1, 64, 64) in [0, 1]."""
        std, mean = torch.std_mean(images, (2, 3), correction=0, keepdim=True)
        inputs = ((images - mean) / (std + 1 / 255)).to(memory_format=torch.channels_last)
        fine = self.encoder(inputs)
        coarse = self.context(fine)
        fine = self.decoder(fine + functional.pixel_shuffle(self.upsample(coarse), 2))
        chest = self.chest(coarse.mean((2, 3), keepdim=True)).flatten()
        return functional.pixel_shuffle(self.lungs(fine), 4), chest


def export_weights(network: Network) -> dict[str, np.ndarray]:
    """Kernels as (height, width, in, out) and biases, with batch normalisation folded in."""
    layers = {name: getattr(network, name) for name in ("upsample", "lungs", "chest")}
    for name in ("encoder", "context", "decoder"):
        block = getattr(network, name).eval()
        for index in range(len(block) // 3):
            layers[f"{name}{index}"] = nn.utils.fuse_conv_bn_eval(*block[3 * index : 3 * index + 2])
    weights = {}
    for name, layer in layers.items():
        weights[f"{name}.kernel"] = layer.weight.detach().permute(2, 3, 1, 0).contiguous().numpy()
        weights[f"{name}.bias"] = layer.bias.detach().numpy()
    return weights


@torch.no_grad()
def compute_pseudo_labels(teacher: nn.Module, images: Tensor) -> Tensor:
    """Samples from (n, 1, side, side) images, labelled with the mean over both mirror images."""
    samples, disagreements = [], []
    for batch in images.split(64):
        inputs = functional.interpolate(batch, INPUT_SIDE, mode="bilinear")
        direct = teacher(inputs)[0]
        mirrored = teacher(inputs.flip(3))[0].flip(1, 3)
        lungs = functional.interpolate(direct + mirrored, SOURCE_SIDE, mode="bilinear").sigmoid()
        difference = (direct.sigmoid() - mirrored.sigmoid()).abs().sum((1, 2, 3))
        disagreements.append(difference / lungs.sum((2, 3)).amin(1))
        samples.append(torch.cat([batch, lungs], 1))
    kept = torch.cat(disagreements).argsort()[: int(PSEUDO_LABEL_SHARE * len(images))]
    return torch.cat(samples)[kept]


def _choose_samples(samples: Tensor, count: int) -> Tensor:
    return samples[torch.randint(len(samples), (count,))]


def train_network(adults: Tensor, children: Tensor, unlabelled: Tensor, output: Path) -> None:
    network = Network().to(memory_format=torch.channels_last)
    teacher = AveragedModel(network, multi_avg_fn=get_ema_multi_avg_fn(0.95), use_buffers=True)
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimizer, 0.01, total_steps=STEP_COUNT, pct_start=0.1
    )
    phantoms, pseudo_labelled = draw_phantoms(500), torch.cat([adults.repeat(6, 1, 1, 1), children])
    for step in range(1, STEP_COUNT + 1):
        sources = (adults, 7), (children, 9), (pseudo_labelled, 12), (phantoms, 1)
        chests = torch.cat([_choose_samples(*source) for source in sources])
        others = [draw_non_chest(chest) for chest in _choose_samples(chests, NON_CHEST_COUNT)]
        batch = augment_samples(torch.cat([chests, torch.stack(others)]))
        is_chest = torch.arange(len(batch)) < len(chests)
        lung_logits, chest_logits = network(batch[:, :1])
        loss = functional.binary_cross_entropy_with_logits(
            lung_logits[: len(chests)], batch[: len(chests), 1:]
        ) + 0.05 * functional.binary_cross_entropy_with_logits(chest_logits, is_chest.float())
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        if step % 5 == 0:
            teacher.update_parameters(network)
        if step in {round(fraction * STEP_COUNT) for fraction in PSEUDO_LABEL_AT}:
            pseudo_labelled = compute_pseudo_labels(teacher.eval(), unlabelled)
        if step % 500 == 0 or step == STEP_COUNT:
            print(f"step {step}: loss {loss.item():.4f}", flush=True)
            np.savez(output, **export_weights(teacher.module))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("adults", "children", "unlabelled"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--output", type=Path, default=Path("pneumoprep/masks/segmenter.npz"))
    arguments = parser.parse_args()
    torch.manual_seed(0)
    index = pd.read_csv(arguments.adults / "index.csv", dtype=str)
    adults = load_samples(
        (arguments.adults / "images" / f"{name}.png", arguments.adults / "masks" / f"{name}.png")
        for name in index.loc[index["mask"] == "outline", "name"]
    )
    children = load_samples(
        (path, arguments.children / "lung-masks" / f"{path.stem}.png")
        for path in sorted(arguments.children.glob("images/train/*/*"))
    )
    unlabelled = torch.stack([load_image(path) for path in sorted(arguments.unlabelled.iterdir())])
    print(f"{len(adults)} adults, {len(children)} children, {len(unlabelled)} unlabelled")
    train_network(adults, children, unlabelled[:, None], arguments.output)


if __name__ == "__main__":
    main()
