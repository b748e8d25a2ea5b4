"""The classifier of the mask leakage tests: ridge regression on random Fourier features.

On mask geometry it is about as strong as gradient-boosted trees (`benchmarks/sampler.py`). All
folds share one Gram matrix, which makes cross-validation about as fast as one fit.
"""

import numpy as np
from numpy.typing import NDArray

from catalog.geometry import Integers
from catalog.statistics.cross_validation import RowMask, predict_out_of_fold

type Floats = NDArray[np.float64]

RIDGE_PENALTY = 100
ROWS_PER_FEATURE = 4
MIN_FEATURE_COUNT, MAX_FEATURE_COUNT = 192, 512
INPUTS_PER_FEATURE = 2
"""Like a shallow tree, each feature reads few inputs, so irrelevant inputs do not dilute it."""
MAX_Z_SCORE = 4


def score_out_of_fold(inputs: Floats, labels: Integers, folds: Integers) -> Floats:
    """Return an out-of-fold score for each row of (n, d) `inputs`; 0 if they are all equal."""
    inputs = inputs[:, np.ptp(inputs, axis=0) > 1e-9]
    if not inputs.size:
        return np.zeros(len(labels))
    # Equal rows must tie exactly, and BLAS rounds a row according to its position.
    features, row_indices = expand_features(inputs), _find_first_occurrences(inputs)
    gram = features.T @ features + RIDGE_PENALTY * np.eye(features.shape[1])

    def fit_predict(is_training: RowMask, is_test: RowMask) -> Floats:
        test_features, prevalence = features[is_test], labels[is_training].mean()
        targets = np.where(is_training, labels - prevalence, 0).astype(np.float32)
        weights = np.linalg.solve(gram - test_features.T @ test_features, targets @ features)
        scores = features @ weights.astype(np.float32)
        return np.asarray(prevalence + scores[row_indices[is_test]], np.float64)

    return predict_out_of_fold(fit_predict, labels, folds)


def _find_first_occurrences(inputs: Floats) -> Integers:
    first_indices: dict[bytes, int] = {}
    return np.array([first_indices.setdefault(row.tobytes(), i) for i, row in enumerate(inputs)])


def expand_features(inputs: Floats) -> NDArray[np.float32]:
    """Return the standardised inputs with cosines of random sparse projections, all centred."""
    z_scores = (inputs - inputs.mean(axis=0)) / inputs.std(axis=0)
    z_scores = z_scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE).astype(np.float32)
    count = np.clip(len(inputs) // ROWS_PER_FEATURE, MIN_FEATURE_COUNT, MAX_FEATURE_COUNT)
    rng = np.random.default_rng(0)
    projections = np.zeros((inputs.shape[1], count), np.float32)
    for _ in range(INPUTS_PER_FEATURE):
        input_indices = rng.integers(inputs.shape[1], size=count)
        projections[input_indices, np.arange(count)] += rng.standard_normal(count)
    phases = rng.uniform(0, 2 * np.pi, count).astype(np.float32)
    features = np.hstack([np.cos(z_scores @ projections + phases), z_scores / 2])
    features -= features.mean(axis=0)
    return features
