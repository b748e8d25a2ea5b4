"""The list of variants. Adding a value to `_FOLLOW_UPS` adds one to every command."""

import re
from collections.abc import Callable, Iterable
from dataclasses import replace

import pandas as pd

from catalog import geometry
from catalog.columns import IMAGE_ID
from catalog.errors import PneumoError
from catalog.geometry import CORNER_COLUMNS, assign_corners, get_corners
from catalog.painting import BlurVisible, Operation, ShufflePixels, Silhouette
from catalog.regions import RoiFlag
from catalog.study import Study
from catalog.variant_rules import RectangleRule
from catalog.variant_rules import Variant as Variant

STANDARD_PERCENT = 70
ORIGINAL = "original"


def _list_boxes(study: Study, *table_names: str) -> pd.DataFrame:
    tables = [
        study.table(name).assign(origin="annotated" if name == "boxes" else "sampled")
        for name in table_names
    ]
    return pd.concat(tables)[[IMAGE_ID, *CORNER_COLUMNS, "origin"]]


def _combine_boxes(study: Study, boxes: pd.DataFrame) -> pd.DataFrame:
    extent = {"x0": "min", "y0": "min", "x1": "max", "y1": "max", "origin": "first"}
    return boxes.groupby(IMAGE_ID, as_index=False, sort=False).agg(extent)


def _standardize_boxes(study: Study, boxes: pd.DataFrame) -> pd.DataFrame:
    combined = _combine_boxes(study, boxes)
    source_sizes = study.get_source_sizes(combined)
    squares = geometry.centre_squares_on(get_corners(combined), STANDARD_PERCENT, source_sizes)
    return assign_corners(combined, squares)


def _create_square_rule(area_percent: float) -> RectangleRule:
    def list_squares(study: Study) -> pd.DataFrame:
        images = study.table("images")[[IMAGE_ID]]
        squares = geometry.compute_centred_squares(area_percent, study.get_source_sizes(images))
        return assign_corners(images, squares).assign(origin="rule")

    return list_squares


def _list_chests(study: Study) -> pd.DataFrame:
    return study.table("chest")


def _create_blur(study: Study) -> Operation:
    assert study.manifest.blur is not None
    return BlurVisible(study.manifest.blur)


def _list_roi_boxes(study: Study) -> pd.DataFrame:
    return study.table("roi")[[IMAGE_ID, *CORNER_COLUMNS, "origin"]]


def _list_roi_box_complements(study: Study) -> pd.DataFrame:
    boxes = _list_roi_boxes(study)
    strips = geometry.compute_complements(get_corners(boxes), study.get_source_sizes(boxes))
    table = assign_corners(boxes.loc[boxes.index.repeat(4)], strips.reshape(-1, 4))
    return table[geometry.compute_areas(get_corners(table)) > 0]


def _create_fixed_variant(percent: int) -> Variant:
    return Variant(
        f"fixed-{percent}",
        f"A centred square of {percent}% of the area is hidden",
        _create_square_rule(percent),
        _create_square_rule(STANDARD_PERCENT),
        square_percent=percent,
        claim="border" if STANDARD_PERCENT <= percent < 100 else None,
    )


def _create_box_variant(
    name: str, description: str, transform: Callable[[Study, pd.DataFrame], pd.DataFrame]
) -> Variant:
    return Variant(
        name,
        description,
        lambda study: transform(study, _list_boxes(study, "boxes", "sampled")),
        list_swap_rectangles=lambda study: transform(study, _list_boxes(study, "swap")),
        prerequisite="sampled",
        claim="boxes",
    )


_PAPER_VARIANTS = [
    Variant(ORIGINAL, "Nothing is hidden"),
    _create_box_variant(
        "random", "Each annotated or sampled box is hidden", lambda _, boxes: boxes
    ),
    _create_box_variant(
        "random-combined", "One rectangle around those boxes is hidden", _combine_boxes
    ),
    _create_box_variant(
        "standardized",
        "A square of 70% of the area, centred on those boxes, is hidden",
        _standardize_boxes,
    ),
    _create_fixed_variant(70),
    _create_fixed_variant(90),
    Variant("blank", "Everything is hidden", _create_square_rule(100), square_percent=100),
]
_FOLLOW_UPS = [
    Variant(
        "blurred", "The whole image is blurred", create_operation=_create_blur, prerequisite="blur"
    ),
    replace(
        _create_fixed_variant(70),
        name="fixed-70-blurred",
        description="What fixed-70 leaves visible is blurred",
        create_operation=_create_blur,
        prerequisite="blur",
    ),
    Variant(
        "chest",
        "A rectangle around the chest is hidden",
        _list_chests,
        _list_chests,
        prerequisite="chest",
        claim="chest",
        baseline="mask",
    ),
    Variant(
        "without-roi",
        "The region of interest is hidden",
        roi_flag=RoiFlag.INSIDE,
        prerequisite="roi",
        claim="roi",
        baseline="roi-shape",
    ),
    Variant(
        "without-roi-box",
        "The bounding box of the region of interest is hidden",
        _list_roi_boxes,
        prerequisite="roi",
        claim="roi",
        baseline="roi-shape",
    ),
    Variant(
        "only-roi",
        "Only the region of interest is visible",
        roi_flag=RoiFlag.OUTSIDE,
        prerequisite="roi",
        baseline="roi-shape",
    ),
    Variant(
        "only-roi-box",
        "Only the bounding box of the region of interest is visible",
        _list_roi_box_complements,
        prerequisite="roi",
        baseline="roi-shape",
    ),
    Variant(
        "roi-shape",
        "The region of interest in white on black: its outline alone",
        roi_flag=RoiFlag.INSIDE,
        create_operation=lambda _: Silhouette(),
        prerequisite="roi",
    ),
    Variant(
        "shuffled",
        "Each image's pixels are permuted: its histogram alone",
        create_operation=lambda study: ShufflePixels(study.manifest.settings.seed),
    ),
]
_VARIANTS = {variant.name: variant for variant in _PAPER_VARIANTS + _FOLLOW_UPS}
VARIANT_NAMES = tuple(_VARIANTS)
PAPER_VARIANT_NAMES = tuple(variant.name for variant in _PAPER_VARIANTS)


def parse_fixed_percent(name: str) -> int | None:
    """Return N if `name` is `fixed-N`."""
    match = re.fullmatch(r"fixed-([1-9][0-9]?|100)", name)
    return int(match[1]) if match else None


def get_variant(name: str) -> Variant:
    """Return the variant called `name`, or raise `PneumoError` with the valid names."""
    if name in _VARIANTS:
        return _VARIANTS[name]
    if percent := parse_fixed_percent(name):
        return _create_fixed_variant(percent)
    raise PneumoError(
        f"There is no variant {name!r}. Choose from {', '.join(_VARIANTS)}, "
        "or fixed-N with N from 1 to 100."
    )


def sort_variant_names(names: Iterable[str]) -> list[str]:
    """Return unique names in the order of the paper's tables, with `fixed-N` sorted by N."""
    ranks = {name: rank for rank, name in enumerate(_VARIANTS)}

    def get_sort_key(name: str) -> tuple[int, int, str]:
        if percent := parse_fixed_percent(name):
            return ranks["fixed-70"], percent, name
        return ranks.get(name, len(ranks)), 0, name

    return sorted(set(names), key=get_sort_key)
