"""Plots of a study's masks."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.audits.likeness import BOX_MEASURES, measure_boxes
from catalog.columns import IMAGE_ID, LABEL, VIEW, has_views
from catalog.geometry import get_corners
from catalog.reporting.plots import Axis, HeatMap, Line, LinePlot
from catalog.study import Study
from catalog.variants import Variant, get_variant

MAX_VIEW_COUNT = 2
QUANTILES = np.linspace(0, 1, 51)
FRACTION_TICKS = (0, 0.25, 0.5, 0.75, 1)


def compute_mask_density(study: Study, variant: Variant, label: int) -> NDArray[np.float64]:
    """Return the mean number of rectangles over each pixel, in the images of class `label`.

    Masks differ between views, so the class is weighted to the view shares of all images.
    """
    kept, masks = variant.select_images(study), study.get_masks(variant.name)
    members = kept[kept[LABEL] == label]
    weights = members[VIEW].map(kept[VIEW].value_counts() / members[VIEW].value_counts())
    weights = pd.Series(weights / weights.sum()).set_axis(members[IMAGE_ID])
    mask_weights = weights.reindex(masks[IMAGE_ID], fill_value=0).to_numpy()
    x0, y0, x1, y1 = get_corners(masks).T
    differences = np.zeros((study.size + 1, study.size + 1))
    for ys, xs, sign in ((y0, x0, 1), (y0, x1, -1), (y1, x0, -1), (y1, x1, 1)):
        np.add.at(differences, (ys, xs), sign * mask_weights)
    return np.maximum(differences.cumsum(axis=0).cumsum(axis=1)[:-1, :-1], 0)


def build_density_maps(study: Study) -> list[HeatMap]:
    """Map where rectangles lie in each class, for the variants whose rectangles vary."""
    return [
        HeatMap(
            f"masks-{variant.name}",
            f"Masks of {variant.name}",
            "Masks per image",
            {
                "Positives": compute_mask_density(study, variant, 1),
                "Negatives": compute_mask_density(study, variant, 0),
            },
        )
        for variant in map(get_variant, study.variants)
        if variant.prerequisite in ("sampled", "chest")
    ]


def build_box_distributions(study: Study) -> list[LinePlot]:
    """Plot the cumulative distribution of each box measure, annotated against sampled."""
    boxes, shows_views = measure_boxes(study), has_views(study.table("images"))
    views = boxes[VIEW].value_counts().index[:MAX_VIEW_COUNT]
    return [
        LinePlot(
            f"boxes-{measure.replace(' ', '-')}",
            f"Distribution of box {measure}",
            Axis(f"Box {measure}, as a fraction of the image", FRACTION_TICKS),
            Axis("Cumulative share of boxes", FRACTION_TICKS),
            [
                Line(
                    f"{origin}, {view}" if shows_views else str(origin),
                    rows[measure].quantile(QUANTILES).tolist(),
                    QUANTILES.tolist(),
                )
                for (view, origin), rows in boxes[boxes[VIEW].isin(views)].groupby([VIEW, "origin"])
            ],
        )
        for measure in BOX_MEASURES
        if len(boxes)
    ]
