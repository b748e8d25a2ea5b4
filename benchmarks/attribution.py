"""The accuracy and the error rate of `locate`: python benchmarks/attribution.py STUDY.

With the default probe on the study's real images:
- a white square is planted at a random position in 80% of the positives, beside the real disease;
- with no marker, labels are drawn at random, and every image is tested, which is the worst case for
  the dependence between folds.
"""

import argparse
import tempfile
from itertools import product

import numpy as np
import torch

import catalog
import pneumotrain
from catalog.features import read_features
from catalog.locations import SIGNIFICANCE_LEVEL
from pneumotrain.attribution import bound_variance_inflation, select_sample
from pneumotrain.occlusion import (
    GRID_SIZE,
    HeldOutSample,
    Window,
    compute_corrected_p_values,
    map_signal,
)
from pneumotrain.probe import LinearHead, load_feature_extractor


def fit_heads(features, labels, folds):
    return {k: LinearHead.fit(features[folds != k], labels[folds != k]) for k in np.unique(folds)}


def check_placement(images, pixels, features, extractor, arguments, rng):
    labels, folds, side = images["label"].to_numpy(), images["fold"].to_numpy(), arguments.side
    x, y = rng.integers(pixels.shape[1] - side + 1, size=2)
    is_marked = (labels == 1) & (rng.random(len(labels)) < 0.8)
    pixels, features = pixels.copy(), features.copy()
    pixels[is_marked, y : y + side, x : x + side] = 255
    features[is_marked] = extractor(pixels[is_marked])
    heads, rows = fit_heads(features, labels, folds), select_sample(images, arguments.images, rng)
    inflation = bound_variance_inflation(rows, images)
    sample = HeldOutSample(pixels[rows.index], labels[rows.index], folds[rows.index], inflation)
    signal = map_signal(sample, lambda k, batch: heads[k].compute_logits(extractor(batch)), rng)
    offset = np.array(signal.peak) * pixels.shape[1] - (x + side / 2, y + side / 2)
    print(
        f"marker at ({x}, {y}): the peak is {offset.round(1)} px from its centre, "
        f"{signal.significant.sum()} cells are marked",
        flush=True,
    )
    return abs(offset).max() <= side / 2


def count_false_maps(images, pixels, features, extractor, arguments, rng):
    """The occluded images do not depend on the labels, so their features are computed once."""
    rows = select_sample(images, arguments.images, rng).index
    pixels, features, folds = pixels[rows], features[rows], images["fold"].to_numpy()[rows]
    mean_image = HeldOutSample(pixels, np.zeros(len(rows), int), folds).mean_image
    differences = []
    for y, x in product((np.arange(GRID_SIZE) + 0.5) / GRID_SIZE, repeat=2):
        window, occluded = Window.create(x, y, mean_image.shape), pixels.copy()
        for image in occluded:
            window.occlude(image, mean_image)
        differences.append(features - extractor(occluded))
    differences, counts = np.stack(differences, axis=1), {1: 0, 2: 0}
    for _ in range(arguments.null_maps):
        labels = rng.integers(2, size=len(rows))
        heads = fit_heads(features, labels, folds)
        drops = np.stack([differences[row] @ heads[k].weight for row, k in enumerate(folds)])
        for inflation in counts:
            sample = HeldOutSample(pixels, labels, folds, inflation)
            counts[inflation] += (
                compute_corrected_p_values(sample, drops, rng).min() <= SIGNIFICANCE_LEVEL
            )
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--placements", type=int, default=20)
    parser.add_argument("--null-maps", type=int, default=200)
    parser.add_argument("--side", type=int, default=12, help="of the marker, in stored pixels")
    parser.add_argument("--images", type=int, default=200, help="as for `locate`")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    study, rng = catalog.Study.open(arguments.study), np.random.default_rng(arguments.seed)
    with tempfile.TemporaryDirectory() as directory:
        recipe = pneumotrain.Recipe("probe")
        runs = pneumotrain.run(study, directory, recipe, variants=["original"], folds=[0])
        images, features = runs.read_images("original"), read_features(runs, "original").copy()
        extractor = load_feature_extractor(runs, None, torch.device("cpu"), 32)
    pixels = study.open_store("original").images.read_rows(images.index.to_numpy())
    inputs = images, pixels, features, extractor, arguments, rng
    hit_count = sum(check_placement(*inputs) for _ in range(arguments.placements))
    print(f"The peak is on the marker in {hit_count} of {arguments.placements} placements.")
    if arguments.null_maps:
        counts = count_false_maps(*inputs)
        print(
            f"With random labels, {counts[2]} of {arguments.null_maps} maps mark a cell "
            f"({counts[1]} without the allowance for the folds)."
        )


if __name__ == "__main__":
    main()
