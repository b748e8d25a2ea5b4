"""Paths that users give."""

import re
from pathlib import Path

from catalog.errors import PneumoError

# `Path` collapses the two slashes of a URL into one. A single letter would be a Windows drive.
_URL_SCHEME = re.compile(r"([a-z][a-z0-9+.-]+):/+", re.IGNORECASE)


def to_local_path(path: str | Path) -> Path:
    """Convert a user's path argument to a `Path`.

    Raises:
        PneumoError: `path` is a URL.
    """
    if match := _URL_SCHEME.match(str(path)):
        raise PneumoError(
            f"{match[1]}://{str(path)[match.end() :]} is a URL, and only local paths are "
            "supported. Mount the storage, or use a local path and copy the files."
        )
    return Path(path)
