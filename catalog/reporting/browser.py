"""The data of the report's image browser, which templates/browser.js reads."""

import json
from collections import Counter
from collections.abc import Mapping
from typing import TypedDict

import numpy as np
import pandas as pd

from catalog import geometry
from catalog.audits.summary import Checks
from catalog.columns import FOLD, IMAGE_ID, LABEL, SCORE
from catalog.geometry import Integers
from catalog.reporting.audit_tables import describe_fold
from catalog.reporting.browser_pictures import ImagePictures, encode_browser_pictures
from catalog.statistics.strata import assign_strata
from catalog.study import Study
from catalog.variants import get_variant

MAX_DATA_BYTES = 13_000_000
"""For rows and pictures together, which leaves 2 MB of the page's 15 MB for everything else."""
MAX_ROW_BYTES = 7_000_000
MAX_PICTURE_COUNT = 1500
MAX_GROUP_COUNT = 100
SAMPLE_TURN_RATE = 4
"""The random sample advances this many images for each one of any other queue."""


class BrowserVariant(TypedDict):
    name: str
    description: str
    rectangles: list[int]
    """The most common list of corners, which rows refer to as 0."""


class BrowserData(TypedDict):
    size: int
    variants: list[BrowserVariant]
    folds: dict[int, str]
    group_column: str | None
    groups: list[str]
    """The strata of `group_column`, which the browser filters by."""
    rows: list[list[object]]
    """Id, label, fold, group index, duplicate flag and box corners; then, as lists over variants,
    mask corners (null if excluded), the visible share of a box, and the score."""
    pictures: list[ImagePictures]
    """For the first rows."""


def build_browser_data(
    study: Study,
    checks: Checks,
    predictions: Mapping[str, pd.DataFrame],
    group_column: str | None,
    with_pictures: bool,
) -> BrowserData:
    """List images in order of priority, and embed pictures, as far as the size limits allow.

    Args:
        study: The study.
        checks: Its audit.
        predictions: The scores of each variant that has any, indexed by the variant's rows.
        group_column: The metadata column to filter by.
        with_pictures: Whether to embed pixels.
    """
    images = study.table("images")
    names = [name for name in study.variants if get_variant(name).square_percent != 100]
    audits = [checks["variants"][name] for name in names]
    duplicates = checks["near_duplicates"] or checks["identical_images"]
    duplicate_ids = {image_id for group in duplicates["groups"] for image_id in group}
    exposed_shares = [audit["coverage"]["exposed"] for audit in audits]
    dropped_ids = [set(audit["dropped"]["image_ids"]) for audit in audits]
    scores = np.full((len(images), len(names)), np.nan)
    for index, name in enumerate(names):
        if name in predictions:
            rows_of_variant = get_variant(name).select_images(study).index
            scores[rows_of_variant[predictions[name].index], index] = predictions[name][SCORE]
    queues = [*map(list, exposed_shares), *map(sorted, (*dropped_ids, duplicate_ids))]
    row_queues = [study.find_rows(pd.DataFrame({IMAGE_ID: queue})) for queue in queues]
    order = _interleave_queues(len(images), row_queues + _list_score_queues(images, scores))

    boxes = study.table("boxes")
    source_sizes = study.get_source_sizes(boxes)
    footprints = geometry.compute_footprints(geometry.get_corners(boxes), source_sizes, study.size)
    box_corners = _group_corners(study, boxes, footprints)
    mask_tables = [study.get_masks(name) for name in names]
    mask_corners = [_group_corners(study, t, geometry.get_corners(t)) for t in mask_tables]
    common_corners = [list(Counter(map(tuple, c)).most_common(1)[0][0]) for c in mask_corners]
    group_indices, groups = _assign_groups(images, group_column)
    fields = images[[IMAGE_ID, LABEL, FOLD]].to_numpy().tolist()

    rows: list[list[object]] = []
    byte_count = 0
    for row in order.tolist():
        image_id = fields[row][0]
        masks = [
            None if image_id in dropped else 0 if corners[row] == common else corners[row]
            for dropped, corners, common in zip(
                dropped_ids, mask_corners, common_corners, strict=True
            )
        ]
        exposed = [round(shares.get(image_id, 0), 4) for shares in exposed_shares]
        record = [
            *fields[row],
            group_indices[row],
            int(image_id in duplicate_ids),
            box_corners[row],
            masks,
            exposed if any(exposed) else [],
            [_round_score(score) for score in scores[row].tolist()] if predictions else [],
        ]
        # `tojson` writes each of <, >, & and ' as a six-character escape.
        escape_bytes = 5 * sum(map(image_id.count, "<>&'"))
        record_bytes = len(json.dumps(record, separators=(",", ":"))) + escape_bytes + 1
        if byte_count + record_bytes > MAX_ROW_BYTES:
            break
        byte_count += record_bytes
        rows.append(record)

    picture_rows = order[: min(MAX_PICTURE_COUNT, len(rows)) if with_pictures else 0]
    return BrowserData(
        size=study.size,
        variants=[
            BrowserVariant(name=name, description=get_variant(name).description, rectangles=common)
            for name, common in zip(names, common_corners, strict=True)
        ],
        folds={fold: describe_fold(fold, study.info) for fold in np.unique(images[FOLD]).tolist()},
        group_column=group_column,
        groups=groups,
        rows=rows,
        pictures=encode_browser_pictures(study, names, picture_rows, MAX_DATA_BYTES - byte_count),
    )


def _round_score(score: float) -> float | None:
    """Keep the digits that order float32 probabilities near 1."""
    return None if np.isnan(score) else float(f"{score:.7g}")


def _list_score_queues(images: pd.DataFrame, scores: np.ndarray) -> list[Integers]:
    """Return each class's rows by descending and by ascending score, for each variant."""
    queues = []
    for variant_scores in scores.T:
        for label in (0, 1):
            rows = np.flatnonzero((images[LABEL] == label) & ~np.isnan(variant_scores))
            rows = rows[np.argsort(variant_scores[rows], kind="stable")]
            queues += [rows, rows[::-1]]
    return queues


def _interleave_queues(image_count: int, queues: list[Integers]) -> Integers:
    """Order all rows round-robin over `queues` and the study's own shuffled order."""
    turns = (np.arange(image_count) + 0.5) / SAMPLE_TURN_RATE
    for queue in queues:
        turns[queue] = np.minimum(turns[queue], np.arange(len(queue)))
    return np.argsort(turns, kind="stable")


def _group_corners(study: Study, table: pd.DataFrame, corners: Integers) -> list[list[int]]:
    """Return one flat list of corners for each row of the images table."""
    grouped: list[list[int]] = [[] for _ in range(study.info.image_count)]
    for row, rectangle in zip(study.find_rows(table).tolist(), corners.tolist(), strict=True):
        grouped[row].extend(rectangle)
    return grouped


def _assign_groups(images: pd.DataFrame, column: str | None) -> tuple[list[int], list[str]]:
    """Return each image's index into the sorted strata of `column`, and those strata."""
    if column in images:
        indices, strata = pd.factorize(assign_strata(images[column]), sort=True)
        if len(strata) <= MAX_GROUP_COUNT:
            return indices.tolist(), strata.tolist()
    return [0] * len(images), []
