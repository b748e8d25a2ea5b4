"""Plots as values. The page draws them as HTML and SVG, and `figures` draws them for export."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from catalog.statistics.auc import Estimate

CHANCE = 0.5
COLORS = ("#0072b2", "#d55e00", "#009e73", "#000000", "#cc79a7", "#b07a00", "#56b4e9")
DASHES = (
    (),
    (4, 2),
    (1, 1.5),
    (5, 1.5, 1, 1.5),
    (9, 2),
    (2, 4),
    (5, 1.5, 1, 1.5, 1, 1.5),
    (8, 2, 3, 2),
    (1, 1.5, 1, 5),
    (6, 6),
)
"""Dash patterns in line widths, so that lines differ in greyscale too."""
HEAT_COLORS = ("#10103a", "#c43c4e", "#fff3b0")
"""The low, middle and high colours of a heat map, in ascending luminance."""
OUTLINE_COLOR = "#00d5ff"


@dataclass(frozen=True)
class Axis:
    """An axis that spans its ticks."""

    title: str
    ticks: Sequence[float]

    def compute_fraction(self, value: float) -> float:
        """Return the position of `value` along the axis, clipped to the range 0 to 1."""
        return min(max((value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0]), 0), 1)


@dataclass(frozen=True)
class ForestRow:
    variant: str
    estimate: Estimate | None
    verdict: str = ""
    """As in `table --json`; empty if the variant gets none."""
    reason: str = ""
    """Why the verdict is inconclusive, in a few words."""

    @property
    def verdict_title(self) -> str:
        return self.verdict.replace("-", " ").capitalize()


@dataclass(frozen=True)
class ForestPlot:
    """An AUC with its confidence interval for each variant."""

    name: str
    title: str
    rows: Sequence[ForestRow]

    @property
    def axis(self) -> Axis:
        return create_auc_axis(self.title, [row.estimate for row in self.rows])


@dataclass(frozen=True)
class Line:
    label: str
    x: Sequence[float]
    y: Sequence[float]
    intervals: Sequence[tuple[float, float]] = ()
    """The low and high ends of an error bar at each point, or nothing."""


@dataclass(frozen=True)
class LinePlot:
    name: str
    title: str
    x_axis: Axis
    y_axis: Axis
    lines: Sequence[Line]
    chance: tuple[float, float] | None = None
    """The y values of the chance line at the two ends of the x axis."""


@dataclass(frozen=True)
class HeatMap:
    """Panels on one colour scale."""

    name: str
    title: str
    scale_title: str
    panels: dict[str, NDArray[np.float64]]
    marked: NDArray[np.bool_] | None = None
    """Cells to outline in every panel."""

    @property
    def limits(self) -> tuple[float, float]:
        """The scale starts at 0, so that a cell with no effect or a negative one is dark."""
        return 0, max(1e-9, *(float(values.max()) for values in self.panels.values()))


type Plot = ForestPlot | LinePlot | HeatMap


def create_auc_axis(title: str, estimates: Sequence[Estimate | None]) -> Axis:
    """Return an axis up to 1 that includes chance and every interval of `estimates`."""
    lowest = min([0.4, *(estimate["low"] for estimate in estimates if estimate)])
    return Axis(title, [tenth / 10 for tenth in range(max(math.floor(lowest * 10), 0), 11)])


def get_line_style(index: int) -> tuple[str, tuple[float, ...]]:
    """Return the colour and dash pattern of line `index`. The first 70 pairs are distinct."""
    return COLORS[index % len(COLORS)], DASHES[index % len(DASHES)]


def find_outline_segments(marked: NDArray[np.bool_]) -> list[tuple[int, int, int, int]]:
    """Return the cell edges, as x0, y0, x1, y1, between marked and unmarked cells."""
    padded = np.pad(marked, 1)
    horizontal = np.argwhere(padded[1:, 1:-1] != padded[:-1, 1:-1]).tolist()
    vertical = np.argwhere(padded[1:-1, 1:] != padded[1:-1, :-1]).tolist()
    return [(x, y, x + 1, y) for y, x in horizontal] + [(x, y, x, y + 1) for y, x in vertical]
