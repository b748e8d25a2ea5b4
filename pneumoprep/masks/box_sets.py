"""The boxes of many images, in fractions of the image so that all sizes share a distribution."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.columns import HEIGHT, IMAGE_ID, WIDTH
from catalog.geometry import Integers, assign_corners, clip_rectangles, get_corners

type Floats = NDArray[np.float64]


@dataclass(frozen=True)
class BoxSet:
    rows: Integers
    """The row of the images table that each box is on, ascending."""
    corners: Floats
    """(n, 4): x0, y0, x1, y1."""
    sources: NDArray[np.object_]
    """For an annotated box, its image's id. For a sampled box, its donor or distribution."""

    @classmethod
    def from_table(cls, images: pd.DataFrame, boxes: pd.DataFrame) -> "BoxSet":
        """Convert a table of annotated boxes in source pixels."""
        rows = pd.Index(images[IMAGE_ID]).get_indexer(pd.Index(boxes[IMAGE_ID]))
        corners = get_corners(boxes) / np.tile(images[[WIDTH, HEIGHT]].to_numpy()[rows], 2)
        return cls.concatenate([cls(rows, corners, boxes[IMAGE_ID].to_numpy(object))])

    @classmethod
    def from_stack(cls, rows: Integers, corners: Floats, source: str) -> "BoxSet":
        """Convert (len(rows), boxes, 4) corners that have one `source`."""
        rows = np.repeat(rows, corners.shape[1])
        return cls(rows, corners.reshape(-1, 4), np.full(len(rows), source, object))

    @classmethod
    def concatenate(cls, parts: Sequence["BoxSet"]) -> "BoxSet":
        parts = [cls.from_stack(np.empty(0, np.int64), np.empty((0, 1, 4)), ""), *parts]
        rows = np.concatenate([part.rows for part in parts])
        order = np.argsort(rows, kind="stable")
        corners = np.concatenate([part.corners for part in parts])
        sources = np.concatenate([part.sources for part in parts])
        return cls(rows[order], corners[order], sources[order])

    def count_boxes(self, rows: Integers) -> Integers:
        return np.searchsorted(self.rows, rows, "right") - np.searchsorted(self.rows, rows)

    def find_boxes(self, rows: Integers) -> Integers:
        """Return the indices of the boxes of `rows`, image after image."""
        counts = self.count_boxes(rows)
        offsets = np.searchsorted(self.rows, rows) - (counts.cumsum() - counts)
        return np.asarray(np.repeat(offsets, counts) + np.arange(counts.sum()))

    def copy_boxes(self, donors: Integers, recipients: Integers) -> "BoxSet":
        """Return each donor's boxes, unchanged, on its recipient."""
        indices, rows = self.find_boxes(donors), np.repeat(recipients, self.count_boxes(donors))
        return BoxSet(rows, self.corners[indices], "copy of " + self.sources[indices])

    def to_table(self, images: pd.DataFrame) -> pd.DataFrame:
        """Return sampled boxes in whole source pixels inside the image, as annotated boxes are."""
        sizes = images[[WIDTH, HEIGHT]].to_numpy(np.int64)[self.rows]
        rectangles = clip_rectangles(np.rint(self.corners * np.tile(sizes, 2)), sizes)
        rectangles[:, :2] = np.minimum(rectangles[:, :2], sizes - 1)
        rectangles[:, 2:] = np.maximum(rectangles[:, 2:], rectangles[:, :2] + 1)
        table = assign_corners(images[[IMAGE_ID]].iloc[self.rows], rectangles)
        table = table.assign(origin="sampled", source=self.sources)
        return table.astype({"origin": str, "source": str}).reset_index(drop=True)
