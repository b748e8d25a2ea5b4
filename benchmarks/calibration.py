"""Error rates of the verdicts and intervals: python benchmarks/calibration.py RUNS.

RUNS is a probe run with at least 5,000 images. Each trial draws a study from its cached features,
assigns folds by patient, and trains the probe's classifier on every fold. With random labels the
true AUC is 0.5. With real labels it is the fold models' mean AUC on the patients left out.
"""

import argparse

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

from catalog import Runs
from catalog.features import read_features
from catalog.statistics.auc import compute_auc
from catalog.statistics.cross_validation import predict_out_of_fold
from catalog.statistics.folds import assign_folds
from catalog.statistics.verdicts import Evidence, decide_verdict
from pneumotrain.probe import LinearHead

FOLD_COUNT = 10
# Images, positives, and how many of the features are used: fewer keep a large trial affordable.
NULL_DESIGNS = [
    (60, 10, 256),
    (60, 30, 1280),
    (200, 10, 256),
    (200, 60, 256),
    (770, 250, 128),
    (5000, 10, 32),
    (5000, 1200, 32),
]
# Images, the share of labels that are flipped, and features.
SIGNAL_DESIGNS = [(60, 0, 256), (200, 0.3, 256), (200, 0, 256), (1000, 0.3, 64), (1000, 0, 64)]


def draw_patients(images, image_count, rng):
    """Return about `image_count` rows, as whole patients in random order."""
    order = rng.permutation(images["person"].max() + 1)[images["person"]]
    return images.iloc[np.argsort(order, kind="stable")[:image_count]]


def cross_validate(study, features):
    """Return the out-of-fold AUC as a `Statistic`, and the folds' models."""
    labels, features, models = study["label"].to_numpy(), features[study.index], []

    def fit_predict(train, test):
        models.append(LinearHead.fit(features[train], labels[train]))
        return models[-1].compute_logits(features[test])

    scores = predict_out_of_fold(fit_predict, labels, study["fold"].to_numpy())
    return compute_auc(study.assign(score=scores)), models


def add_folds(study):
    return study.assign(fold=assign_folds(study, study["person"].to_numpy(), FOLD_COUNT, seed=0))


def run_null_trial(images, features_by_variant, image_count, positive_count, rng):
    study = draw_patients(images, image_count, rng)
    # A patient's images are adjacent, so they share a label: the harder case for an interval.
    study = add_folds(study.assign(label=(np.arange(len(study)) < positive_count) * 1))
    aucs = [cross_validate(study, features)[0] for features in features_by_variant]
    verdicts = [decide_verdict(Evidence(auc, comparison_count=len(aucs)))[0] for auc in aucs]
    intervals = [auc.estimate() for auc in aucs]
    return {
        "studies with a shortcut": "shortcut" in verdicts,
        "no-shortcut": np.mean([verdict == "no-shortcut" for verdict in verdicts]),
        "coverage": np.mean([interval["low"] <= 0.5 <= interval["high"] for interval in intervals]),
    }


def run_signal_trial(images, features, image_count, flipped_share, rng):
    images = images.assign(label=images["label"] ^ (rng.random(len(images)) < flipped_share))
    study = add_folds(draw_patients(images, image_count, rng))
    auc, models = cross_validate(study, features)
    unseen = images[~images["person"].isin(study["person"])]
    unseen_features = features[unseen.index]
    truth = np.mean([roc_auc_score(unseen["label"], unseen_features @ m.weight) for m in models])
    interval = auc.estimate()
    return {
        "true AUC": truth,
        "coverage": interval["low"] <= truth <= interval["high"],
        "shortcut": decide_verdict(Evidence(auc))[0] == "shortcut",
    }


def print_means(title, trials):
    means = pd.DataFrame(trials).mean()
    print(
        f"{title}: " + ", ".join(f"{name} {mean:.3f}" for name, mean in means.items()), flush=True
    )


def load_shared_images(runs, variants):
    """Return the images that all `variants` keep, and each variant's features of them."""
    ids = [pd.Index(runs.read_images(variant)["image_id"]) for variant in variants]
    images = runs.read_images(variants[0])
    is_shared = np.all([images["image_id"].isin(variant_ids) for variant_ids in ids], axis=0)
    images = images[is_shared].reset_index(drop=True)
    features = [
        read_features(runs, variant)[variant_ids.get_indexer(images["image_id"])]
        for variant, variant_ids in zip(variants, ids, strict=True)
    ]
    return images[["label", "person", "view"]], features


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs")
    parser.add_argument("--variants", default="original,fixed-90")
    parser.add_argument("--trials", type=int, default=100)
    arguments = parser.parse_args()
    runs, variants = Runs.open(arguments.runs), arguments.variants.split(",")
    images, all_features = load_shared_images(runs, variants)
    rng = np.random.default_rng(0)
    for image_count, positive_count, feature_count in NULL_DESIGNS:
        features = [np.array(features[:, :feature_count]) for features in all_features]
        trials = [
            run_null_trial(images, features, image_count, positive_count, rng)
            for _ in range(arguments.trials)
        ]
        print_means(f"Random labels, {image_count} images, {positive_count} positive", trials)
    for image_count, flipped_share, feature_count in SIGNAL_DESIGNS:
        features = np.array(all_features[-1][:, :feature_count])
        trials = [
            run_signal_trial(images, features, image_count, flipped_share, rng)
            for _ in range(arguments.trials)
        ]
        print_means(f"Real labels, {image_count} images, {flipped_share:.0%} flipped", trials)


if __name__ == "__main__":
    main()
