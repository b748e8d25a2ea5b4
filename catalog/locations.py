"""The maps that `pneumotrain locate` saves in a RUNS directory."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from catalog.errors import format_count
from catalog.runs import Runs
from catalog.storage.manifests import read_manifest, write_manifest

LOCATION_FILE = "location.json"
SIGNIFICANCE_LEVEL = 0.01
"""The family-wise error rate of one map."""
MAP_CAPTION = (
    "Each cell shows how far the mean scores of positives and negatives move together, in standard "
    "deviations of the score, when that cell is replaced by the mean image. Marked cells exceed "
    f"chance (permutation test, family-wise error rate {SIGNIFICANCE_LEVEL:.0%})."
)
_EDGE_MARGIN = 1 / 6


class Location(Struct, frozen=True):
    """Where a model finds the label's signal in one variant. Grids are rows from top to bottom."""

    map: list[list[float]]
    """The value that `MAP_CAPTION` describes."""
    significant: list[list[bool]]
    """Whether each cell exceeds chance."""
    peak: tuple[float, float] | None
    """[x, y] in fractions of the image, from its top left. None if no cell has a positive value."""
    description: str
    """The position of the peak, such as `top left corner`, or that no region exceeds chance."""
    p_value: float
    """The smallest p-value of any cell, corrected for the number of cells."""
    image_count: int
    """The held-out images that were tested, one for each patient."""
    store_id: str

    @property
    def exceeds_chance(self) -> bool:
        return any(map(any, self.significant))


def describe_position(x: float, y: float) -> str:
    """Name a point, given in fractions of the image. Left and right are as displayed."""
    column, row = (min(int(3 * value), 2) for value in (x, y))
    is_x_at_edge, is_y_at_edge = (min(value, 1 - value) < _EDGE_MARGIN for value in (x, y))
    horizontal, vertical = ("left", "", "right")[column], ("top", "", "bottom")[row]
    height = ("upper", "middle", "lower")[row]
    if is_x_at_edge and is_y_at_edge:
        return f"{vertical} {horizontal} corner"
    if is_y_at_edge:
        return f"{vertical} edge, {horizontal} of centre" if horizontal else f"{vertical} edge"
    if is_x_at_edge:
        return f"{height} {horizontal} edge" if vertical else f"{horizontal} edge"
    return f"{height} {horizontal or 'centre'}" if vertical or horizontal else "centre"


def read_location(runs: str | Path | Runs, variant: str) -> Location | None:
    """Return a variant's saved map, or None if `pneumotrain locate` has not mapped it.

    Raises:
        PneumoError: The file is damaged.
    """
    runs = Runs.open(runs)
    path = runs.path / variant / LOCATION_FILE
    if not path.exists():
        return None
    location = read_manifest(path, Location, "Repeat the `pneumotrain locate` command.")
    return location if location.store_id == runs.read_variant_manifest(variant).store_id else None


def write_location(runs: Runs, variant: str, location: Location) -> None:
    write_manifest(runs.path / variant / LOCATION_FILE, location)


def format_locations(runs: str | Path | Runs, variants: Iterable[str]) -> str:
    """Return the saved maps of `variants` as text: a sentence each, and a grid if it has marks."""
    paragraphs, has_grid = [], False
    for variant in variants:
        if (location := read_location(runs, variant)) is None:
            continue
        evidence = f"p = {location.p_value:.2g}, {format_count(location.image_count, 'image')}"
        if location.peak is None or not location.exceeds_chance:
            paragraphs.append(f"{variant}: {location.description} ({evidence}).")
            continue
        (x, y), has_grid = location.peak, True
        grid = [
            "".join(
                f"{value:z6.2f}{'*' if is_marked else ' '}"
                for value, is_marked in zip(*rows, strict=True)
            )
            for rows in zip(location.map, location.significant, strict=True)
        ]
        heading = (
            f"{variant}: peak at the {location.description} (x {x:.2f}, y {y:.2f}; {evidence})."
        )
        paragraphs.append("\n".join([heading, *grid]))
    caption = f"{MAP_CAPTION} Left and right are as displayed, not the patient's."
    return "\n\n".join(paragraphs + [textwrap.fill(caption, 100)] * has_grid)
