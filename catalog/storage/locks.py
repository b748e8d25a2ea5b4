"""An exclusive lock on a directory."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from catalog.errors import PneumoError
from catalog.storage.atomic import PARTIAL_SUFFIX

LOCK_FILE = ".lock"


@contextmanager
def lock_directory(directory: Path, timeout: float = 0) -> Iterator[None]:
    """Create `directory` and be its only writer. The kernel releases the lock if the process dies.

    Args:
        directory: The directory to lock.
        timeout: Seconds to wait for another holder; -1 waits indefinitely.
    """
    directory.mkdir(parents=True, exist_ok=True)
    # A soft lock is a marker file, which a dead node would never release.
    lock = FileLock(directory / LOCK_FILE, fallback_to_soft=False)
    try:
        lock.acquire(timeout=timeout)
    except Timeout:
        raise PneumoError(
            f"Another process is writing to {directory}. Wait for it to end, or use another "
            "directory."
        ) from None
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise
        raise PneumoError(
            f"The file system of {directory} does not support flock. Use another file system, or "
            "mount this one with locking enabled (Lustre: -o flock)."
        ) from error
    try:
        yield
    finally:
        lock.release()


def is_unused_directory(directory: Path) -> bool:
    """Return whether `directory` is absent, or holds only a lock file and temporary files."""
    return not directory.exists() or (
        directory.is_dir()
        and all(
            path.name == LOCK_FILE or path.suffix == PARTIAL_SUFFIX for path in directory.iterdir()
        )
    )
