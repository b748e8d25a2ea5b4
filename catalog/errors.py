"""User-facing errors, and helpers for their messages."""

from collections.abc import Collection
from itertools import islice

REPAIR_HINT = "Repeat the `pneumoprep build` command to repair it, or copy it again."


class PneumoError(Exception):
    """An error that the user can correct. The message names the file, the cause and the remedy."""


class NewerFormatError(PneumoError):
    """Data from a later release. It must never be treated as corrupt and repaired."""


def format_truncated_list(items: Collection[object], max_items: int = 5) -> str:
    """Join the first `max_items` items, and count the rest."""
    suffix = f" and {len(items) - max_items:,} more" if len(items) > max_items else ""
    return ", ".join(str(item) for item in islice(items, max_items)) + suffix


def format_count(count: int, noun: str) -> str:
    """Format as `1 image` or `2,000 images`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def require_between(option: str, value: float, low: float, high: float) -> None:
    """Raise `PneumoError` unless `low <= value <= high`."""
    if not low <= value <= high:
        raise PneumoError(f"{option} is {value}. Give a value from {low} to {high}.")


def require_one_of(option: str, value: object, choices: Collection[object]) -> None:
    """Raise `PneumoError` unless `value` is in `choices`."""
    if value not in choices:
        raise PneumoError(
            f"{option} is {value!r}. Choose from {format_truncated_list(choices, 30)}."
        )
