"""What sampled boxes reveal, over seeds: python benchmarks/sampler.py STUDY.

Boxes are sampled again for each seed. The audit's classifier runs the swap test and the rectangle
test; --classifiers adds others, on the same features. With --reference-masks, extra trees instead
predict the label from the boxes' position on reference lung masks.
"""

import argparse
import warnings
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.ensemble import ExtraTreesClassifier, HistGradientBoostingClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from catalog import Study
from catalog.audits.leakage import build_swap_samples, measure_leakage
from catalog.audits.mask_features import describe_rectangles
from catalog.statistics.auc import estimate_auc
from catalog.statistics.cross_validation import predict_out_of_fold
from catalog.variants import get_variant
from pneumoprep.masks.samplers import SAMPLERS, sample_boxes

VARIANTS = ("random", "random-combined", "standardized")
CLASSIFIERS = {
    "boosting": lambda: HistGradientBoostingClassifier(
        max_iter=40, learning_rate=0.2, max_leaf_nodes=16, max_bins=127, early_stopping=False
    ),
    "trees": lambda: ExtraTreesClassifier(100, min_samples_leaf=3, random_state=0),
    "network": lambda: make_pipeline(
        StandardScaler(),
        MLPClassifier((64, 32), max_iter=20, learning_rate_init=0.003, random_state=0),
    ),
}


def replace_tables(study, **tables):
    """Return a view of `study` with other tables, which exist only in memory."""
    digests = {**study.manifest.tables, **{name: name for name in tables}}
    manifest = msgspec.structs.replace(study.manifest, tables=digests)
    return replace(study, manifest=manifest, tables_by_digest={**study.tables_by_digest, **tables})


def resample_study(study, sampler, seed):
    images, boxes, lungs = study.table("images"), study.table("boxes"), study.read_lung_geometry()
    sampled, swap, _ = sample_boxes(images, boxes, lungs, sampler, seed)
    study = replace_tables(study, sampled=sampled, swap=swap)
    masks = pd.concat([get_variant(name).derive_masks(study) for name in VARIANTS])
    return replace_tables(study, masks=masks)


def score_views(classifier, samples, features):
    """Return the classifier's out-of-fold AUC in each view."""

    def score_view(view_samples, inputs):
        labels, folds = view_samples["label"].to_numpy(), view_samples["fold"].to_numpy()

        def fit_predict(is_training, is_test):
            model = CLASSIFIERS[classifier]().fit(inputs[is_training], labels[is_training])
            return model.predict_proba(inputs[is_test])[:, 1]

        scores = predict_out_of_fold(fit_predict, labels, folds)
        return estimate_auc(view_samples.assign(score=scores))

    views = samples.groupby("view").indices.items()
    with warnings.catch_warnings(action="ignore"):
        return {v: score_view(samples.iloc[r], features[r].astype(np.float32)) for v, r in views}


def run_tests(study, variant, classifiers):
    """Return the audit's verdict, and the AUC in each view for each test and classifier."""
    images, geometry = study.table("images"), variant.build_geometry(study)
    summary = measure_leakage(images, geometry, variant, study.size).summary
    aucs = {("swap", "audit"): summary["anatomy"], ("rectangles", "audit"): summary["within"]}
    inputs = {
        "swap": build_swap_samples(
            images, geometry.masks, geometry.swap_masks, geometry.lungs, study.size
        ),
        "rectangles": (images, describe_rectangles(geometry.masks, len(images))),
    }
    for test, (samples, features) in inputs.items():
        aucs |= {(test, name): score_views(name, samples, features) for name in classifiers}
    return summary["verdict"], aucs


def describe_on_reference(corners, mask):
    """Return the outer two boxes' share of lung, and their position relative to the lungs."""
    features = [len(corners)]
    chest = np.array(Image.fromarray(mask).getbbox())
    for x0, y0, x1, y1 in corners[[0, -1]]:
        half = np.arange(len(mask)) < chest[::2].mean()
        lung = mask & (half if x0 + x1 < chest[::2].sum() else ~half)
        features.append(mask[y0:y1, x0:x1].mean())
        for frame in (chest, np.array(Image.fromarray(lung).getbbox())):
            origin, extent = np.tile(frame[:2], 2), np.tile(frame[2:] - frame[:2], 2)
            features += list(([x0, y0, x1, y1] - origin) / extent)
    return features


def score_on_reference(study, variant, directory):
    paths = {path.stem: path for path in directory.glob("*.png")}
    images = study.table("images").query("image_id in @paths")
    masks = study.get_masks(variant.name).set_index("image_id")[["x0", "y0", "x1", "y1"]]
    features = []
    for image_id in images["image_id"]:
        mask = np.asarray(Image.open(paths[image_id]).convert("L").resize((study.size,) * 2))
        features.append(describe_on_reference(masks.loc[[image_id]].to_numpy(), mask > 127))
    return {("reference", "trees"): score_views("trees", images, np.array(features))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study")
    parser.add_argument("--samplers", nargs="+", choices=SAMPLERS, default=list(SAMPLERS))
    parser.add_argument("--variants", nargs="+", choices=VARIANTS, default=VARIANTS)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--classifiers", nargs="+", choices=CLASSIFIERS, default=[])
    parser.add_argument("--reference-masks", type=Path)
    arguments = parser.parse_args()
    rows = []
    for sampler in arguments.samplers:
        for seed in arguments.seeds:
            study = resample_study(Study.open(arguments.study), sampler, seed)
            for variant in map(get_variant, arguments.variants):
                if arguments.reference_masks:
                    aucs = score_on_reference(study, variant, arguments.reference_masks)
                else:
                    verdict, aucs = run_tests(study, variant, arguments.classifiers)
                    print(f"{sampler}, seed {seed}, {variant.name}: {verdict}")
                rows += [
                    (sampler, variant.name, test, classifier, view, auc["value"])
                    for (test, classifier), by_view in aucs.items()
                    for view, auc in by_view.items()
                    if auc
                ]
    table = pd.DataFrame(rows, columns=["sampler", "variant", "test", "classifier", "view", "auc"])
    summary = table.pivot_table(
        "auc", ["test", "sampler", "variant", "classifier"], "view", ["mean", "max"]
    )
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main()
