"""Checksums of files, and fingerprints of values."""

import hashlib
import json
from pathlib import Path

from zlib_ng import zlib_ng


def compute_checksum(data: bytes | memoryview) -> int:
    """Return the CRC-32 of `data`.

    Not CRC-32C: Zarr chunks end in their own CRC-32C, which would cancel their content out of it.
    """
    return zlib_ng.crc32(data)


def compute_file_checksum(path: Path) -> int | None:
    """Return the CRC-32 of a file, or None if it is missing."""
    try:
        return compute_checksum(path.read_bytes())
    except FileNotFoundError:
        return None


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_fingerprint(value: object) -> str:
    """Return a 16-digit digest of a JSON-serializable value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
