"""Writing into a user's directory without replacing the user's files.

The directory's digest log has a line for each file written there: the SHA-256 of its content, then
its relative path. A file is replaceable only while its content matches a line.
"""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from catalog.errors import PneumoError, format_truncated_list
from catalog.storage.atomic import write_atomically
from catalog.storage.digests import compute_file_digest

DIGEST_LOG = ".pneumo-outputs"


@dataclass(frozen=True)
class OutputWriter:
    """Writes the files that `open` has checked."""

    directory: Path
    names: frozenset[str]
    log_entries: frozenset[bytes]

    @classmethod
    def open(cls, directory: Path, names: Iterable[str], overwrite: bool) -> "OutputWriter":
        """Check every target, and write nothing.

        Args:
            directory: The output directory. It need not exist.
            names: The path of each target, relative to `directory`.
            overwrite: Whether to replace files that match no line of the digest log.

        Raises:
            PneumoError: A target is a directory, lies below a file, or is not replaceable.
        """
        log_path = directory / DIGEST_LOG
        log_entries = log_path.read_bytes().splitlines() if log_path.is_file() else []
        writer = cls(directory, frozenset(names), frozenset(log_entries))
        for parent in {(directory / name).parent for name in writer.names}:
            _require_directory_path(parent)
        existing = sorted(name for name in writer.names if os.path.lexists(directory / name))
        for path in (directory / name for name in existing):
            if path.exists() and not path.is_file():
                raise PneumoError(f"{path} exists and is not a file. Choose another --output.")
        protected = [] if overwrite else [n for n in existing if not writer._is_unchanged(n)]
        if protected:
            paths = format_truncated_list([directory / name for name in protected])
            raise PneumoError(
                f"Refusing to replace {paths}: not written by pneumocatalog, or edited since. "
                "Nothing was written. Choose another --output, or pass --overwrite."
            )
        return writer

    def write(self, name: str, content: bytes, *, durable: bool = True) -> Path:
        """Write the target `name` atomically, and return its path.

        `durable` is that of `write_atomically`.
        """
        assert name in self.names, f"{name} was not passed to OutputWriter.open"
        entry = _format_log_entry(hashlib.sha256(content).hexdigest(), name)
        with write_atomically(self.directory / name, durable=durable) as temporary_path:
            temporary_path.write_bytes(content)
            # Append before the rename, so an interrupted command leaves no unlisted file.
            if entry not in self.log_entries:
                with (self.directory / DIGEST_LOG).open("ab") as log:
                    log.write(entry + b"\n")
        return self.directory / name

    def _is_unchanged(self, name: str) -> bool:
        path = self.directory / name
        if path.is_symlink():
            return False
        return _format_log_entry(compute_file_digest(path), name) in self.log_entries


def _format_log_entry(digest: str, name: str) -> bytes:
    return f"{digest}  {quote(os.fsencode(name))}".encode()


def _require_directory_path(path: Path) -> None:
    nearest = next(parent for parent in (path, *path.parents) if os.path.lexists(parent))
    if not nearest.is_dir():
        raise PneumoError(f"{nearest} exists and is not a directory. Choose another --output.")
