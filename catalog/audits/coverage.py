"""How much of each image a variant hides, and how much of each annotated box stays visible."""

from typing import TypedDict

import numpy as np
import pandas as pd

from catalog import geometry
from catalog.columns import IMAGE_ID
from catalog.painting import Silhouette
from catalog.storage.image_array import choose_layout
from catalog.study import Study
from catalog.variants import Variant


class Coverage(TypedDict):
    hidden_share: float
    """The share of the variant's stored pixels that are hidden."""
    boxes: int
    boxes_exposed: int
    visible_share: float
    """The visible share of all stored pixels that are computed from a box."""
    exposed: dict[str, float]
    """The visible share of each image's most visible box, in descending order, if above 0. Empty
    for a variant that is meant to show the disease."""


def measure_coverage(study: Study, variant: Variant) -> Coverage:
    """Render the hidden region of every image that `variant` keeps, and measure it."""
    plan, boxes = variant.create_plan(study), study.table("boxes")
    boxes = boxes[np.isin(study.find_rows(boxes), plan.source_rows)]
    box_rows = np.searchsorted(plan.source_rows, study.find_rows(boxes))
    source_sizes = study.get_source_sizes(boxes)
    corners = geometry.to_stored(geometry.get_corners(boxes), source_sizes, study.size)
    row_count = len(plan.source_rows)
    batch_size = choose_layout(row_count, study.size).shard_rows
    box_batches = pd.Series(box_rows).groupby(box_rows // batch_size).indices
    visible_shares, hidden_count = np.zeros(len(boxes)), 0
    for batch_index, start in enumerate(range(0, row_count, batch_size)):
        hidden = plan.select_rows(slice(start, start + batch_size)).render_region(study.size)
        if isinstance(plan.operation, Silhouette):
            hidden[:] = True  # both sides of the outline are painted
        hidden_count += int(np.count_nonzero(hidden))
        for index in box_batches.get(batch_index, ()):
            x0, y0, x1, y1 = corners[index].tolist()
            box = hidden[box_rows[index] - start, y0:y1, x0:x1]
            visible_shares[index] = (box.size - np.count_nonzero(box)) / box.size
    worst = pd.Series(visible_shares).groupby(boxes[IMAGE_ID].to_numpy()).max()
    worst = worst[worst > 0].sort_values(ascending=False, kind="stable")
    hides_disease = variant.claim or variant.square_percent
    areas = geometry.compute_areas(corners)
    return Coverage(
        hidden_share=hidden_count / (row_count * study.size**2),
        boxes=len(boxes),
        boxes_exposed=int(np.count_nonzero(visible_shares)),
        visible_share=float(np.average(visible_shares, weights=areas)) if len(boxes) else 0,
        exposed={str(key): share for key, share in worst.items()} if hides_disease else {},
    )
