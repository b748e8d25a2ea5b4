"""The `joint` and `paper` samplers, which draw boxes from Gaussians and ignore the anatomy.

Studies repair their boxes by sampling again, so the order of the random draws must not change.
"""

import warnings
from collections.abc import Callable

import numpy as np
import pandas as pd

from catalog.columns import FOLD, VIEW
from catalog.geometry import Integers
from catalog.lung_geometry import LungGeometry
from catalog.schema import Distribution, SamplerFit
from pneumoprep.masks.box_sets import BoxSet, Floats
from pneumoprep.masks.donors import NO_DONOR, choose_donors

# With fewer positives for each component, a fit would amount to copying them. With fewer
# components, a classifier can tell its samples from annotated boxes.
POSITIVES_PER_COMPONENT = 150
MIN_COMPONENT_COUNT, MAX_COMPONENT_COUNT = 5, 12
MAX_DRAW_COUNT = 50


class JointSampler:
    """A Gaussian mixture over all of an image's boxes, for each view and box count.

    An image takes its view and count from a donor. Where those are too rare to fit, it takes a
    copy of the donor's boxes.
    """

    def __init__(self, images: pd.DataFrame, annotated: BoxSet, lungs: LungGeometry) -> None:
        self.fit = SamplerFit()
        self._images, self._annotated = images, annotated
        self._positives = np.unique(annotated.rows)

    def sample_negatives(self, rows: Integers, rng: np.random.Generator) -> BoxSet:
        folds, views = self._images[FOLD].to_numpy(), self._images[VIEW].to_numpy()
        donors = np.empty_like(rows)
        for (fold, view), indices in self._group_rows(folds[rows], views[rows]):
            in_fold = self._positives[folds[self._positives] == fold]
            pools = in_fold[views[in_fold] == view], in_fold, self._positives
            pool = next(pool for pool in pools if len(pool))
            donors[indices] = np.resize(rng.permutation(pool), len(indices))
        return self._imitate_donors(donors, rows, rng)

    def sample_positives(self, rows: Integers, rng: np.random.Generator) -> BoxSet:
        """Reuse the negatives' mixtures, in which one image has a weight of 1/750 at most."""
        donors = choose_donors(self._images, self._positives, rows, rng)
        return self._imitate_donors(donors[donors != NO_DONOR], rows[donors != NO_DONOR], rng)

    def _imitate_donors(self, donors: Integers, rows: Integers, rng: np.random.Generator) -> BoxSet:
        views = self._images[VIEW].to_numpy()[self._positives]
        counts = self._annotated.count_boxes(self._positives)
        parts = []
        for (view, count), indices in self._group_rows(views, counts):
            positives = self._positives[indices]
            is_served = np.isin(donors, positives)
            if len(positives) < POSITIVES_PER_COMPONENT * MIN_COMPONENT_COUNT:
                parts.append(self._annotated.copy_boxes(donors[is_served], rows[is_served]))
                continue
            name, distributions = f"{view}, {count} of them", self.fit.distributions
            if name not in distributions:
                corners = self._annotated.corners[self._annotated.find_boxes(positives)]
                distributions[name] = _fit_mixture(
                    _to_centres(corners).reshape(len(positives), -1), rng
                )
            corners = _draw_inside(distributions[name], _from_centres, int(is_served.sum()), rng)
            parts.append(BoxSet.from_stack(rows[is_served], corners, name))
        return BoxSet.concatenate(parts)

    @staticmethod
    def _group_rows(*keys: np.ndarray) -> list[tuple[tuple[object, ...], Integers]]:
        """Return each combination of `keys`, in ascending order, with its indices."""
        groups = pd.DataFrame(dict(enumerate(keys))).groupby(list(range(len(keys))))
        return [(key, group.index.to_numpy()) for key, group in groups]


class PaperSampler:
    """The paper's text: single boxes or pairs, with independent x, y, width and height."""

    def __init__(self, images: pd.DataFrame, annotated: BoxSet, lungs: LungGeometry) -> None:
        self.fit = SamplerFit()
        _, firsts, counts = np.unique(annotated.rows, return_index=True, return_counts=True)
        self._single_share = (counts == 1).mean()
        pairs = np.column_stack([firsts, firsts + counts - 1])
        for name, indices in (("lone", pairs[counts == 1, :1]), ("pair", pairs[counts > 1])):
            if len(indices):
                starts, stops = np.split(annotated.corners[indices], 2, axis=2)
                values = np.dstack([starts, stops - starts]).reshape(len(indices), -1)
                covariance = np.diag(values.var(axis=0) + 1e-9)
                self.fit.distributions[name] = Distribution(
                    [1.0], [values.mean(axis=0).tolist()], [covariance.tolist()]
                )

    def sample_negatives(self, rows: Integers, rng: np.random.Generator) -> BoxSet:
        is_single = rng.random(len(rows)) < self._single_share
        parts = []
        for name, distribution in self.fit.distributions.items():
            group = rows[is_single == (name == "lone")]
            corners = _draw_inside(distribution, _from_sides, len(group), rng)
            parts.append(BoxSet.from_stack(group, corners, name))
        return BoxSet.concatenate(parts)

    sample_positives = sample_negatives


def _fit_mixture(values: Floats, rng: np.random.Generator) -> Distribution:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.mixture import GaussianMixture
    from threadpoolctl import threadpool_limits

    component_count = min(len(values) // POSITIVES_PER_COMPONENT, MAX_COMPONENT_COUNT)
    model = GaussianMixture(component_count, reg_covar=1e-5, random_state=int(rng.integers(2**31)))
    # One thread, so that sums, and with them the masks, do not depend on the number of cores.
    with (
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore", category=ConvergenceWarning),
    ):
        model.fit(values)
    return Distribution(model.weights_.tolist(), model.means_.tolist(), model.covariances_.tolist())


def _draw_inside(
    distribution: Distribution,
    to_corners: Callable[[Floats], Floats],
    count: int,
    rng: np.random.Generator,
) -> Floats:
    """Return (count, boxes, 4) corners, by rejection: clipping would collect boxes at the edges."""
    means, factors = np.array(distribution.means), np.linalg.cholesky(distribution.covariances)
    box_count = means.shape[1] // 4
    corners = np.full((count, box_count, 4), -1.0)
    for _ in range(MAX_DRAW_COUNT):
        is_empty = (corners[..., 2:] <= corners[..., :2]).any(axis=(1, 2))
        is_rejected = is_empty | ((corners < 0) | (corners > 1)).any(axis=(1, 2))
        components = rng.choice(len(means), is_rejected.sum(), p=distribution.weights)
        noise = rng.standard_normal((len(components), means.shape[1]))
        values = means[components] + np.einsum("nij,nj->ni", factors[components], noise)
        corners[is_rejected] = to_corners(values.reshape(-1, box_count, 4))
    return corners


def _to_centres(corners: Floats) -> Floats:
    """Return each box's centre and the logarithms of its sides, which are closer to Gaussian."""
    starts, stops = corners[:, :2], corners[:, 2:]
    return np.hstack([(starts + stops) / 2, np.log(stops - starts) / 4])


def _from_centres(values: Floats) -> Floats:
    centres, half_sides = values[..., :2], np.exp(4 * values[..., 2:]) / 2
    return np.dstack([centres - half_sides, centres + half_sides])


def _from_sides(values: Floats) -> Floats:
    return np.dstack([values[..., :2], values[..., :2] + values[..., 2:]])
