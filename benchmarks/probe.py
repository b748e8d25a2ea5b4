"""The default probe against ResNet-18: python benchmarks/probe.py STUDY.

Prints the speed of a whole run, its AUCs, and the AUCs for a thin border and small markers that
are planted in a random half of the images. STUDY needs `original` and `fixed-90` at 299 px.
"""

import argparse
import tempfile
import time

import numpy as np
import torch
from sklearn.metrics import roc_auc_score

import catalog
import pneumotrain
import pneumotrain.pipeline  # imported before the timers start
from catalog.features import read_features
from pneumotrain.probe import LinearHead, load_feature_extractor

VARIANTS = ["original", "fixed-90"]
MAX_PLANTED_IMAGES = 400


def plant_border(images, width):
    images[:, :width] = images[:, -width:] = images[:, :, :width] = images[:, :, -width:] = 128


def plant_marker(images, side):
    images[:, 20 : 20 + side, 20 : 20 + side] = 255


SIGNALS = {
    "1 px border": lambda images: plant_border(images, 1),
    "6 px marker": lambda images: plant_marker(images, 6),
    "12 px marker": lambda images: plant_marker(images, 12),
}


def measure_planted_aucs(study, runs):
    folds = runs.read_images("original")["fold"].to_numpy()[:MAX_PLANTED_IMAGES]
    labels = np.random.default_rng(0).integers(2, size=len(folds))
    extractor = load_feature_extractor(runs, None, torch.device("cpu"), 32)
    features, aucs = read_features(runs, "original")[: len(folds)].copy(), {}
    for name, plant in SIGNALS.items():
        images = study.open_store("original").images.read_rows(np.flatnonzero(labels))
        plant(images)
        features[labels == 1], scores = extractor(images), np.zeros(len(folds))
        for fold in np.unique(folds):
            head = LinearHead.fit(features[folds != fold], labels[folds != fold])
            scores[folds == fold] = head.compute_logits(features[folds == fold])
        aucs[name] = roc_auc_score(labels, scores)
    return aucs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    study = catalog.Study.open(parser.parse_args().study)
    for model in ("resnet18.a1_in1k", None):
        with tempfile.TemporaryDirectory() as directory:
            recipe = pneumotrain.Recipe("probe", model)
            wall_start, cpu_start = time.perf_counter(), time.process_time()
            runs = pneumotrain.run(study, directory, recipe, variants=VARIANTS, devices="cpu")
            wall, cpu = time.perf_counter() - wall_start, time.process_time() - cpu_start
            image_count = sum(len(runs.read_images(name)) for name in VARIANTS)
            aucs = {name: result["auc_mean"] for name, result in catalog.analyse(runs).items()}
            aucs |= measure_planted_aucs(study, runs)
        print(
            f"{runs.recipe.model}: {wall:.1f} s, {image_count / wall:.0f} images/s, "
            f"{image_count / cpu:.1f} images per CPU second"
        )
        print("  " + ", ".join(f"{name} {auc:.3f}" for name, auc in aucs.items()), flush=True)


if __name__ == "__main__":
    main()
