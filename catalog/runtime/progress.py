"""Progress bars on stderr."""

import sys
from typing import NoReturn

from tqdm import tqdm


def create_progress_bar(
    title: str, total: int, initial: int = 0, unit: str = "images"
) -> "tqdm[NoReturn]":
    """Return a progress bar. If stderr is not a terminal, it is redrawn every 10 seconds."""
    return tqdm(
        desc=title,
        total=total,
        initial=initial,
        unit=f" {unit}",
        mininterval=0.1 if sys.stderr.isatty() else 10,
        disable=not total,
    )
