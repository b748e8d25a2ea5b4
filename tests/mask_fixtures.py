"""Tables of images, boxes and lungs with no pixels, for the samplers and the leakage tests."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from catalog.audits.leakage import measure_leakage
from catalog.geometry import CORNER_COLUMNS, get_corners
from catalog.lung_geometry import LUNG_COLUMNS
from catalog.regions import MaskGeometry, Rectangles
from catalog.variants import get_variant
from pneumoprep.masks.samplers import sample_boxes

SIDE = 1024


class Cohort(NamedTuple):
    images: pd.DataFrame
    boxes: pd.DataFrame
    lungs: np.ndarray


def create_lungs(rectangles):
    """Return the geometry of rectangular lungs, from (n, 2, 4) corners in fractions."""
    columns = {"is_chest": np.ones(len(rectangles))}
    for side, (x0, y0, x1, y1) in zip(
        ("right", "left"), rectangles.transpose(1, 2, 0), strict=True
    ):
        values = {"x0": x0, "y0": y0, "x1": x1, "y1": y1, "area": (x1 - x0) * (y1 - y0)}
        columns |= {name: values[name.split("_")[-1]] for name in LUNG_COLUMNS if side in name}
    return pd.DataFrame(columns)[list(LUNG_COLUMNS)].to_numpy(np.float32, copy=True)


def create_cohort(positive_count, negative_count, seed=0, fold_count=5, positive_lung_scale=1):
    """Return chests of varying position and size. AP positives have two boxes, and PA ones one.

    Each box lies inside its lung. Each patient has two images.
    """
    rng = np.random.default_rng(seed)
    count = positive_count + negative_count
    labels = rng.permutation(count) < positive_count
    images = pd.DataFrame({"image_id": [f"i{row}" for row in range(count)], "label": labels * 1})
    images = images.assign(person=images.index // 2, fold=images.index // 2 % fold_count)
    images = images.assign(view=rng.choice(["AP", "PA"], count), width=SIDE, height=SIDE)
    scales = rng.uniform(0.7, 1.1, count) * np.where(labels, positive_lung_scale, 1)
    template = np.array([[-0.32, -0.3, -0.04, 0.25], [0.04, -0.3, 0.32, 0.25]])
    centres = np.tile(rng.uniform(0.4, 0.6, (count, 1, 2)), 2)
    rectangles = centres + scales[:, None, None] * template
    boxes = []
    for row in np.flatnonzero(labels):
        for side in [0, 1] if images["view"].iat[row] == "AP" else [rng.integers(2)]:
            origin, end = np.tile(rectangles[row, side].reshape(2, 2), 2)
            relative = rng.uniform([0.05, 0.05, 0.7, 0.65], [0.3, 0.45, 0.95, 0.95])
            boxes.append((f"i{row}", *np.rint(SIDE * (origin + relative * (end - origin)))))
    boxes = pd.DataFrame(boxes, columns=["image_id", *CORNER_COLUMNS])
    return Cohort(
        images, boxes.astype(dict.fromkeys(CORNER_COLUMNS, int)), create_lungs(rectangles)
    )


def to_rectangles(images, *tables):
    table = pd.concat(tables)
    rows = pd.Index(images["image_id"]).get_indexer(table["image_id"])
    order = np.argsort(rows, kind="stable")
    return Rectangles(rows[order], get_corners(table)[order])


def build_geometry(cohort, sampler, seed=0):
    """Return the geometry of `random`, as if stored at the source size."""
    sampled, swap, _ = sample_boxes(*cohort, sampler, seed)
    masks = to_rectangles(cohort.images, cohort.boxes, sampled)
    return MaskGeometry(masks, to_rectangles(cohort.images, swap), cohort.lungs)


def summarize_leakage(images, geometry, variant="random"):
    return measure_leakage(images, geometry, get_variant(variant), SIDE).summary
