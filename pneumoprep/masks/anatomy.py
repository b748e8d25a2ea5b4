"""The `anatomy` sampler: a donor's boxes, mapped into the recipient's own lungs."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog import lung_geometry
from catalog.columns import PERSON, VIEW
from catalog.geometry import Integers
from catalog.lung_geometry import LungGeometry
from catalog.schema import SamplerFit
from pneumoprep.masks.box_sets import BoxSet, Floats
from pneumoprep.masks.donors import NO_DONOR, choose_donors

RIDGE_PENALTY = 100
"""Keeps the shape correction near zero until there are some hundred boxes to fit it to."""
PATIENT_GROUP_COUNT = 5
"""The correction for an image is fitted to the other groups, so never to its own boxes."""
MAX_Z_SCORE = 3


class AnatomySampler:
    """Samples boxes given an image's lungs, by the same process for either label.

    1. Of a few positives of the image's fold and view, the one with the most similar lungs donates.
    2. Each box keeps its position relative to the outline of its lung.
    3. A regression corrects for the remaining difference in lung shape: opacities fill more of a
       small lung, for example.

    If either image is no frontal chest, the boxes are copied unchanged.
    """

    def __init__(self, images: pd.DataFrame, annotated: BoxSet, lungs: LungGeometry) -> None:
        self.fit = SamplerFit()
        self._images, self._annotated, self._lungs = images, annotated, lungs
        self._is_chest = lung_geometry.get_chest_flags(lungs)
        self._sizes, self._shapes = _describe_lungs(lungs, self._is_chest)
        self._patient_groups = pd.factorize(images[PERSON])[0] % PATIENT_GROUP_COUNT

        box_lungs = lungs[annotated.rows]
        self._sides = lung_geometry.assign_sides(box_lungs, annotated.corners)
        coordinates = lung_geometry.to_lung_coordinates(box_lungs, self._sides, annotated.corners)
        starts, stops = coordinates[:, :2], coordinates[:, 2:]
        self._parameters = np.hstack([(starts + stops) / 2, np.log(stops - starts)])
        # One regression for each side, for single boxes and for boxes that have a partner.
        self._layouts = 2 * self._sides + (annotated.count_boxes(annotated.rows) > 1)
        self._slopes = self._fit_slopes()

    def sample_negatives(self, rows: Integers, rng: np.random.Generator) -> BoxSet:
        donors = self._choose_donors(rows, rng)
        # Every negative needs boxes, even if its own patient has the only positives.
        donors[donors == NO_DONOR] = rng.choice(self._annotated.rows, (donors == NO_DONOR).sum())
        return self._transfer_boxes(donors, rows)

    def sample_positives(self, rows: Integers, rng: np.random.Generator) -> BoxSet:
        donors = self._choose_donors(rows, rng)
        return self._transfer_boxes(donors[donors != NO_DONOR], rows[donors != NO_DONOR])

    def _choose_donors(self, rows: Integers, rng: np.random.Generator) -> Integers:
        positives = np.unique(self._annotated.rows)
        return choose_donors(self._images, positives, rows, rng, self._is_chest, self._sizes)

    def _transfer_boxes(self, donors: Integers, recipients: Integers) -> BoxSet:
        is_mapped = self._is_chest[donors] & self._is_chest[recipients]
        copied = self._annotated.copy_boxes(donors[~is_mapped], recipients[~is_mapped])
        mapped = self._map_boxes(donors[is_mapped], recipients[is_mapped])
        return BoxSet.concatenate([copied, mapped])

    def _map_boxes(self, donors: Integers, recipients: Integers) -> BoxSet:
        boxes = self._annotated.find_boxes(donors)
        rows = np.repeat(recipients, self._annotated.count_boxes(donors))
        sides = self._sides[boxes]
        differences = self._shapes[rows, sides] - self._shapes[self._annotated.rows[boxes], sides]
        slopes = self._slopes[self._patient_groups[rows], self._layouts[boxes]]
        parameters = self._parameters[boxes] + np.einsum("nf,nfp->np", differences, slopes)
        centres, half_sides = parameters[:, :2], np.exp(parameters[:, 2:]) / 2
        coordinates = np.hstack([centres - half_sides, centres + half_sides])
        corners = lung_geometry.from_lung_coordinates(self._lungs[rows], sides, coordinates)
        # Shift a box back into the image: clipping could leave a sliver.
        shifts = (-corners[:, :2]).clip(min=0) - (corners[:, 2:] - 1).clip(min=0)
        sources = "mapped from " + self._annotated.sources[boxes]
        return BoxSet(rows, corners + np.tile(shifts, 2), sources)

    def _fit_slopes(self) -> Floats:
        """Return (patient groups, layouts, shape features, 4) ridge regression coefficients."""
        rows = self._annotated.rows
        features = self._shapes[rows, self._sides]
        views = pd.factorize(self._images[VIEW])[0][rows]
        penalty = RIDGE_PENALTY * np.eye(features.shape[1])
        slopes = np.zeros((PATIENT_GROUP_COUNT, 4, features.shape[1], 4))
        for group, layout in np.ndindex(slopes.shape[:2]):
            is_used = (self._layouts == layout) & (self._patient_groups[rows] != group)
            is_used &= self._is_chest[rows]
            table = pd.DataFrame(features[is_used])
            centred = (table - table.groupby(views[is_used]).transform("mean")).to_numpy()
            # einsum, unlike BLAS, sums in an order that does not depend on the thread count.
            slopes[group, layout] = np.linalg.solve(
                np.einsum("nf,ng->fg", centred, centred) + penalty,
                np.einsum("nf,np->fp", centred, self._parameters[is_used]),
            )
        return slopes


def _describe_lungs(lungs: LungGeometry, is_chest: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Return z-scores of both lungs' sizes, (n, 6), and of each side's shape, (n, 2, features)."""

    def standardize(values: Floats) -> Floats:
        reference = values[is_chest] if is_chest.any() else values
        scores = (values - reference.mean(axis=0)) / (reference.std(axis=0) + 1e-3)
        return np.asarray(scores.clip(-MAX_Z_SCORE, MAX_Z_SCORE))

    rectangles = lung_geometry.get_lung_rectangles(lungs)
    extents = rectangles[..., 2:] - rectangles[..., :2]
    sizes = np.log(np.hstack([extents.reshape(-1, 4), lung_geometry.get_lung_areas(lungs)]))
    gaps = rectangles[:, 1, 0] - rectangles[:, 0, 2]
    shared = np.column_stack([sizes, rectangles[..., 1], rectangles[:, 0, 0], gaps])
    bands = lung_geometry.get_lung_bands(lungs).reshape(len(lungs), 2, -1)
    outlines = (bands - rectangles[..., :1]) / extents[..., :1]
    return standardize(sizes), standardize(np.dstack([np.stack([shared] * 2, axis=1), outlines]))
