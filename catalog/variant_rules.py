"""How a variant's definition becomes its images, its masks and its painting plan."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from catalog import geometry
from catalog.columns import IMAGE_ID
from catalog.geometry import CORNER_COLUMNS, assign_corners, get_corners
from catalog.painting import Blackout, MaskPlan, Operation
from catalog.regions import MaskGeometry, PixelMask, Rectangles, Region, RoiFlag
from catalog.study import Study

type RectangleRule = Callable[[Study], pd.DataFrame]
"""Returns a row for each rectangle: image_id, x0, y0, x1, y1 in source pixels, and origin."""

Claim = Literal["boxes", "border", "chest", "roi"]
"""What a variant hides for a verdict: the boxes, all but the border, the chest, or the ROI."""
Baseline = Literal["mask", "roi-shape"]
"""What a variant must beat: the score from its rectangles alone, or the `roi-shape` variant."""
Prerequisite = Literal["sampled", "chest", "roi", "blur"]
"""What a build must prepare before it can paint the variant."""


def _list_no_rectangles(study: Study) -> pd.DataFrame:
    return study.table("boxes").assign(origin="annotated").iloc[:0]


@dataclass(frozen=True)
class Variant:
    """The images that a variant keeps, its region, and its pixel operation."""

    name: str
    description: str
    list_rectangles: RectangleRule = _list_no_rectangles
    list_bounds: RectangleRule | None = None
    """One rectangle for each image. A positive with a box not wholly inside it is dropped."""
    list_swap_rectangles: RectangleRule | None = None
    """The rectangles that each positive would have with sampled boxes."""
    roi_flag: RoiFlag | None = None
    """If set, the region is a pixel mask instead of rectangles."""
    create_operation: Callable[[Study], Operation] = lambda _: Blackout()
    prerequisite: Prerequisite | None = None
    square_percent: int | None = None
    """The area of the centred square, if the variant hides one."""
    claim: Claim | None = None
    """None if the variant gets no verdict: it shows the disease, or it is a control."""
    baseline: Baseline | None = None

    def select_images(self, study: Study) -> pd.DataFrame:
        """Return the rows of the images table that the variant keeps, with their own index."""
        images = study.table("images")
        if self.list_bounds is None:
            return images
        if self.list_bounds not in study.selected_images:
            boxes = study.table("boxes")
            bounds = self.list_bounds(study).set_index(IMAGE_ID).reindex(boxes[IMAGE_ID])
            is_outside = ~geometry.is_inside(get_corners(boxes), get_corners(bounds))
            dropped_rows = np.unique(study.find_rows(boxes[is_outside])).tolist()
            study.selected_images[self.list_bounds] = images.drop(index=dropped_rows)
        return study.selected_images[self.list_bounds].copy(deep=False)

    def derive_masks(self, study: Study) -> pd.DataFrame:
        """Compute the variant's rows of the masks table, in stored pixels and in image order."""
        return self._to_masks(study, self.list_rectangles(study))

    def create_plan(self, study: Study, masks: pd.DataFrame | None = None) -> MaskPlan:
        """Return how to paint the variant. `masks` defaults to its rows of the masks table."""
        region: Region
        if self.roi_flag is None:
            masks = study.get_masks(self.name) if masks is None else masks
            region = Rectangles(study.find_rows(masks), get_corners(masks))
        else:
            digest = hashlib.sha256(study.table("roi")["checksum"].to_numpy(np.int64).tobytes())
            region = PixelMask(study.open_roi_store().images, self.roi_flag, digest.hexdigest())
        source_rows = self.select_images(study).index.to_numpy(np.int64)
        return MaskPlan(source_rows, region, self.create_operation(study))

    def build_geometry(self, study: Study) -> MaskGeometry:
        """Return the input of the mask leakage tests."""
        source_rows = self.select_images(study).index.to_numpy(np.int64)

        def to_rectangles(masks: pd.DataFrame) -> Rectangles:
            return Rectangles(source_rows.searchsorted(study.find_rows(masks)), get_corners(masks))

        masks = study.get_masks(self.name)
        if self.roi_flag is not None:
            masks = self._to_masks(study, study.table("roi"))
        swap_masks = lungs = None
        if self.list_swap_rectangles and study.has_table("swap"):
            swap_masks = to_rectangles(self._to_masks(study, self.list_swap_rectangles(study)))
        if (swap_masks or self.baseline) and study.has_table("lungs"):
            lungs = study.read_lung_geometry()[source_rows]
        return MaskGeometry(to_rectangles(masks), swap_masks, lungs)

    def _to_masks(self, study: Study, rectangles: pd.DataFrame) -> pd.DataFrame:
        source_sizes = study.get_source_sizes(rectangles)
        stored = geometry.to_stored(get_corners(rectangles), source_sizes, study.size)
        if self.square_percent and self.name not in study.manifest.format_1_variants:
            # Rounding differs between source sizes, and the size may tell the label.
            stored[:] = *stored[:, :2].min(axis=0), *stored[:, 2:].max(axis=0)
        masks = assign_corners(rectangles, stored).assign(
            variant=self.name, row=study.find_rows(rectangles)
        )
        masks = masks[masks["row"].isin(self.select_images(study).index)]
        masks = masks.sort_values(["row", *CORNER_COLUMNS])
        return masks[["variant", IMAGE_ID, *CORNER_COLUMNS, "origin"]].reset_index(drop=True)
