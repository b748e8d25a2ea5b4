"""Annotated boxes compared with sampled ones: count, position, size and side."""

from typing import TypedDict

import numpy as np
import pandas as pd

from catalog.columns import VIEW
from catalog.geometry import get_corners
from catalog.study import Study
from catalog.variants import get_variant

BOX_MEASURES = ("centre x", "centre y", "width", "height")


class MeanPair(TypedDict):
    annotated: float
    sampled: float
    gap: float
    """Sampled minus annotated, in standard deviations."""


type Likeness = dict[str, dict[str, MeanPair]]
"""By view, then by measure."""


def measure_boxes(study: Study) -> pd.DataFrame:
    """Return `BOX_MEASURES` in fractions of the image, with row, view and origin, for each box."""
    if not study.has_table("sampled"):
        return pd.DataFrame(columns=[*BOX_MEASURES, "row", VIEW, "origin"])
    boxes = get_variant("random").list_rectangles(study)
    fractions = get_corners(boxes) / np.tile(study.get_source_sizes(boxes), 2)
    start, stop, rows = fractions[:, :2], fractions[:, 2:], study.find_rows(boxes)
    measures = pd.DataFrame(np.hstack([(start + stop) / 2, stop - start]), columns=BOX_MEASURES)
    return measures.assign(
        row=rows,
        view=study.table("images")[VIEW].to_numpy()[rows],
        origin=boxes["origin"].to_numpy(),
    )


def measure_likeness(study: Study) -> Likeness:
    """Compare the means of annotated and sampled boxes in each view that has both."""
    boxes = measure_boxes(study)
    if boxes.empty:
        return {}
    # The image's left is the patient's right.
    sides = boxes.assign(left=boxes["centre x"] < 0.5).groupby([VIEW, "origin", "row"])["left"]
    left_share = sides.mean()
    images = pd.DataFrame(
        {
            "boxes an image": sides.size(),  # a released JSON key
            "right lung only": left_share == 1,
            "left lung only": left_share == 0,
            "both lungs": left_share.between(0, 1, inclusive="neither"),
        }
    )
    likeness: Likeness = {}
    for table, measures in ((images.reset_index(), list(images)), (boxes, list(BOX_MEASURES))):
        for view, rows in table.groupby(VIEW):
            if rows["origin"].nunique() < 2:
                continue
            values = rows[measures].astype(float)
            means, deviations = values.groupby(rows["origin"]).mean(), values.std()
            for measure in map(str, measures):
                annotated, sampled = map(float, means[measure][["annotated", "sampled"]])
                gap = (sampled - annotated) / float(deviations[measure] or 1)
                pair = MeanPair(annotated=annotated, sampled=sampled, gap=gap)
                likeness.setdefault(str(view), {})[measure] = pair
    return likeness
