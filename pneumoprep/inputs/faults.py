"""Reports the errors of many rows in one exception."""

from catalog.errors import PneumoError, format_count

MAX_LISTED_FAULTS = 20


def raise_faults(faults: list[str]) -> None:
    """Raise a `PneumoError` that lists the first `faults`, unless there are none."""
    if faults:
        lines = faults[:MAX_LISTED_FAULTS]
        if omitted_count := len(faults) - len(lines):
            lines.append(f"... and {format_count(omitted_count, 'more fault')}.")
        raise PneumoError("\n".join(lines))
