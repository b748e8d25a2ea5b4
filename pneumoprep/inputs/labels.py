"""An image's label, and the options that select images by it."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from catalog.columns import UNKNOWN
from catalog.errors import PneumoError, format_count, format_truncated_list
from pneumoprep.inputs.boxes import Box
from pneumoprep.inputs.roles import split_words
from pneumoprep.inputs.values import (
    NEGATIVE_CLASSES,
    NORMAL_CLASSES,
    has_class,
    parse_boolean,
    split_classes,
)
from pneumoprep.options import Negatives, Uncertain

POSITIVE, NORMAL, NOT_NORMAL = "positive", "normal", "not-normal"

_MAX_LISTED_CLASSES = 40
_LABEL_WORDS = frozenset(
    {"label", "labels", "target", "class", "category", "diagnosis", "dx", "finding", "findings"}
    | {"disease", "pathology", "outcome", "positive", "abnormal", "normal", "truth", "gt"}
    | {"pneumonia", "opacity", "benign", "malignant", "cancer"}
)


class ImageLabel(NamedTuple):
    label: bool | None
    """None is uncertain."""
    kind: str
    """positive, normal, not-normal or unknown. An uncertain image has its kind as a negative."""
    boxes: tuple[Box, ...] = ()


def is_label_name(column_name: str) -> bool:
    """Return whether a column's name suggests that it holds the label."""
    return bool(split_words(column_name) & _LABEL_WORDS)


def classify_negative(class_names: Iterable[str]) -> str:
    """Return the kind of a negative that has these classes."""
    names = {name.casefold() for name in class_names if name}
    return UNKNOWN if not names else NORMAL if names <= NORMAL_CLASSES else NOT_NORMAL


def select_target_class(class_cells: Collection[str], target_class: str | None) -> str:
    """Return the case-folded class that makes an image positive.

    Args:
        class_cells: The distinct values of the class column. Each may list several classes.
        target_class: `--class`. It may be None if only one class is not a negative's.

    Raises:
        PneumoError: `target_class` is not among the classes, or is needed.
    """
    classes = {n.casefold(): n for cell in sorted(class_cells) for n in split_classes(cell)}
    listed = format_truncated_list(sorted(classes.values()), _MAX_LISTED_CLASSES)
    if target_class is not None:
        target = target_class.strip().casefold()
        if not target or not any(has_class(cell, target) for cell in class_cells):
            raise PneumoError(
                f"The labels have no class {target_class!r}. Their classes are: "
                f"{listed or 'none, since there is no class column (--columns class=NAME)'}."
            )
        return target
    candidates = [n for n in classes if n not in NEGATIVE_CLASSES and parse_boolean(n) is not False]
    if len(candidates) != 1:
        raise PneumoError(f"Choose the positive class with --class. The classes are: {listed}.")
    return candidates[0]


def label_by_class(class_cell: str, target: str) -> ImageLabel:
    """Label an image by whether its class cell lists the case-folded `target`."""
    if has_class(class_cell, target):
        return ImageLabel(True, POSITIVE)
    is_class_name = parse_boolean(class_cell) is None
    return ImageLabel(False, classify_negative([class_cell] if is_class_name else []))


def resolve_uncertain(
    labels: Mapping[str, ImageLabel], policy: Uncertain
) -> tuple[dict[str, ImageLabel], list[str]]:
    """Apply `--uncertain`, and return the remaining labels and a note with the count."""
    uncertain_count = sum(label.label is None for label in labels.values())
    if not uncertain_count:
        return dict(labels), []
    images = f"{format_count(uncertain_count, 'image')} with an uncertain label"
    if policy == "drop":
        note = f"Left out {images}. --uncertain positive or negative keeps them."
        return {key: label for key, label in labels.items() if label.label is not None}, [note]
    if policy == "positive" and any(label.boxes for label in labels.values()):
        raise PneumoError(
            f"--uncertain positive does not apply to a box table: the {images} would be "
            "positive without a box. Use --uncertain drop or negative."
        )
    positive = ImageLabel(True, POSITIVE)
    resolved = {
        key: (positive if policy == "positive" else label._replace(label=False))
        if label.label is None
        else label
        for key, label in labels.items()
    }
    return resolved, [f"Counted {images} as {policy}."]


def select_negatives(labels: dict[str, ImageLabel], negatives: Negatives) -> dict[str, ImageLabel]:
    """Apply `--negatives`: keep the positives, and the negatives of that kind."""
    if negatives == "all":
        return labels
    if unknown := [key for key, label in labels.items() if label.kind == UNKNOWN]:
        raise PneumoError(
            f"--negatives {negatives} needs each negative's class, and {len(unknown):,} have none: "
            f"{format_truncated_list(unknown)}. Put stage_2_detailed_class_info.csv beside the "
            "labels, or add a class column to them."
        )
    return {key: label for key, label in labels.items() if label.kind in (POSITIVE, negatives)}
