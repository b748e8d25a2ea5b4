"""Occlusion maps of the label's signal, with a max-statistic permutation test.

Blending a window into the mean image changes each image's score. The window holds signal that the
model uses if that change is greater for positives than for negatives. Only forward passes are
needed, so the method applies to any model.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import NDArray

from catalog.locations import SIGNIFICANCE_LEVEL
from catalog.storage.image_array import Pixels

type Values = NDArray[np.float64]
type FoldScorer = Callable[[int, Pixels], Values]
"""Returns the log-odds that the model of a fold gives to images."""

GRID_SIZE = 8
PERMUTATION_COUNT = 4999
REFINEMENT_OFFSETS = np.linspace(-1.5, 1.5, 9) / GRID_SIZE
"""Shifts of the peak cell, in fractions of the image."""
MAX_REFINEMENT_IMAGES = 64
IMAGES_PER_CALL = 128
MAX_LOGIT = 50
"""A model that outputs probabilities can give infinite log-odds."""


@dataclass(frozen=True)
class Window:
    """A cell that is replaced, and a margin of half a cell over which the replacement fades out.

    A hard edge would itself change the score, which hides a weak signal.
    """

    cell: tuple[slice, slice]
    extent: tuple[slice, slice]
    opacity: NDArray[np.float32]
    """The mean image's weight, over `extent`."""

    @classmethod
    def create(cls, x: float, y: float, image_shape: tuple[int, ...]) -> Self:
        """Centre a window on (x, y), in fractions of the image."""
        positions = (np.arange(image_shape[0]) + 0.5) / image_shape[0]
        distances = [GRID_SIZE * abs(positions - centre) for centre in (y, x)]
        rows, columns = (np.sin(np.pi * (1 - d[d < 1]).clip(max=0.5)) ** 2 for d in distances)
        opacity = np.outer(rows, columns).astype(np.float32)
        return cls(
            (_to_slice(distances[0] <= 0.5), _to_slice(distances[1] <= 0.5)),
            (_to_slice(distances[0] < 1), _to_slice(distances[1] < 1)),
            opacity[..., None] if len(image_shape) == 3 else opacity,
        )

    def occlude(self, image: Pixels, mean_image: Pixels) -> None:
        pixels = image[self.extent].astype(np.float32)
        image[self.extent] = (pixels + self.opacity * (mean_image[self.extent] - pixels)).round()


def _to_slice(is_selected: NDArray[np.bool_]) -> slice:
    start = int(is_selected.argmax())
    return slice(start, start + int(is_selected.sum()))


@dataclass(frozen=True)
class HeldOutSample:
    """Images from distinct patients, each with the fold whose model did not train on it."""

    images: Pixels
    labels: NDArray[np.int64]
    folds: NDArray[np.int64]
    variance_inflation: float = 1
    """An upper bound on the statistic's null variance, relative to its permutation variance."""

    @cached_property
    def mean_image(self) -> Pixels:
        return np.asarray(self.images.mean(axis=0).round(), np.uint8)

    def centre_within_folds(self, values: NDArray[np.int64] | Values) -> Values:
        centred = values.astype(np.float64)
        for fold in np.unique(self.folds):
            centred[self.folds == fold] -= centred[self.folds == fold].mean(axis=0)
        return centred


@dataclass(frozen=True)
class SignalMap:
    effects: Values
    """(GRID_SIZE, GRID_SIZE): the lost difference of class means, in SDs of the score."""
    p_values: Values
    """One-sided, and corrected for all cells."""
    peak: tuple[float, float] | None

    @property
    def significant(self) -> NDArray[np.bool_]:
        return self.p_values <= SIGNIFICANCE_LEVEL


def count_max_passes(image_count: int) -> int:
    """Return the forward passes that `map_signal` needs if no cell is hidden."""
    refinement_count = min(image_count, MAX_REFINEMENT_IMAGES) * 2 * (len(REFINEMENT_OFFSETS) + 1)
    return image_count * (GRID_SIZE**2 + 1) + refinement_count


def map_signal(sample: HeldOutSample, score: FoldScorer, rng: np.random.Generator) -> SignalMap:
    """Occlude each cell of a grid in every image, test the cells, and refine the peak."""
    positions = (np.arange(GRID_SIZE) + 0.5) / GRID_SIZE
    centres = np.array([(x, y) for y, x in product(positions, positions)])
    logits, drops = measure_score_drops(sample, centres, score)
    score_deviation = sample.centre_within_folds(logits).std()
    effects = _compute_class_difference(sample, drops) / (score_deviation or 1)
    p_values = compute_corrected_p_values(sample, drops, rng)
    is_significant = p_values <= SIGNIFICANCE_LEVEL
    candidates = np.where(is_significant, effects, 0) if is_significant.any() else effects
    peak = None
    if candidates.max() > 0:
        peak = _refine_peak(sample, centres[candidates.argmax()], score, rng)
    return SignalMap(effects.reshape(GRID_SIZE, -1), p_values.reshape(GRID_SIZE, -1), peak)


def measure_score_drops(
    sample: HeldOutSample, centres: Values, score: FoldScorer
) -> tuple[Values, Values]:
    """Return the (n,) log-odds, and their (n, windows) drops on occluding each (x, y) centre."""
    windows = [Window.create(x, y, sample.images.shape[1:]) for x, y in centres]
    logits, occluded = (
        np.empty(len(sample.images)),
        np.full((len(sample.images), len(windows)), np.nan),
    )
    for fold in np.unique(sample.folds).tolist():
        fold_rows = np.flatnonzero(sample.folds == fold)
        logits[fold_rows] = score(fold, sample.images[fold_rows]).clip(-MAX_LOGIT, MAX_LOGIT)
        pairs = [
            (row, index)
            for row, (index, window) in product(fold_rows, enumerate(windows))
            if (sample.images[row][window.cell] != sample.mean_image[window.cell]).any()
        ]
        for start in range(0, len(pairs), IMAGES_PER_CALL):
            rows, indices = np.array(pairs[start : start + IMAGES_PER_CALL]).T
            batch = sample.images[rows]
            for image, index in zip(batch, indices, strict=True):
                windows[index].occlude(image, sample.mean_image)
            occluded[rows, indices] = score(fold, batch).clip(-MAX_LOGIT, MAX_LOGIT)
    # A cell that already equals the mean image, such as a hidden one, was not scored.
    return logits, np.nan_to_num(logits[:, None] - occluded)


def _compute_class_difference(sample: HeldOutSample, drops: Values) -> Values:
    """The mean for positives minus the mean for negatives, pooled over folds."""
    labels = sample.centre_within_folds(sample.labels)
    return np.asarray(labels @ drops / ((labels @ labels) or 1))


def compute_corrected_p_values(
    sample: HeldOutSample, drops: Values, rng: np.random.Generator
) -> Values:
    """Test each column of `drops` against the largest statistic under permuted labels.

    Labels are permuted within folds. Each row is another patient, so rows are exchangeable.
    """
    centred = sample.centre_within_folds(drops)
    norms = np.linalg.norm(centred, axis=0)
    standardised = centred / np.where(norms > 1e-9, norms, np.inf)
    permuted = np.tile(sample.labels.astype(np.float64), (PERMUTATION_COUNT, 1))
    for fold in np.unique(sample.folds):
        permuted[:, sample.folds == fold] = rng.permuted(permuted[:, sample.folds == fold], axis=1)
    null_maxima = (permuted @ standardised).max(axis=1)
    observed = sample.labels @ standardised / np.sqrt(sample.variance_inflation)
    exceedance_counts = (null_maxima[:, None] >= observed - 1e-9).sum(axis=0)
    return np.asarray((1 + exceedance_counts) / (1 + PERMUTATION_COUNT))


def _refine_peak(
    sample: HeldOutSample, centre: Values, score: FoldScorer, rng: np.random.Generator
) -> tuple[float, float]:
    """Slide the window along x, then y, and move to the centroid of the strongest positions."""
    rows = rng.permutation(len(sample.images))[:MAX_REFINEMENT_IMAGES]
    subset = HeldOutSample(sample.images[rows], sample.labels[rows], sample.folds[rows])
    for direction in np.eye(2):
        centres = centre + np.outer(REFINEMENT_OFFSETS, direction)
        effects = _compute_class_difference(subset, measure_score_drops(subset, centres, score)[1])
        if effects.max() > 0:
            centre = np.average(centres, axis=0, weights=(effects - effects.max() / 2).clip(min=0))
    x, y = centre.clip(0, 1).tolist()
    return x, y
