"""Reading, writing and comparing JSON manifests."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from msgspec import Struct, structs

from catalog.errors import PneumoError
from catalog.schema import parse_manifest, serialize_manifest
from catalog.storage.atomic import write_atomically

RESTORE_HINT = "Restore it from a copy, or start again in a new directory."
_GROUP_METADATA_FILE = "zarr.json"


def read_manifest[Manifest](
    path: Path, manifest_type: type[Manifest], hint: str = RESTORE_HINT
) -> Manifest:
    """Read, migrate and validate a manifest.

    Raises:
        FileNotFoundError: `path` does not exist.
        NewerFormatError: The file is from a later release.
        PneumoError: The file is invalid. The message ends with `hint`.
    """
    with _translate_parse_errors(path, hint):
        return parse_manifest(json.loads(path.read_bytes()), manifest_type, path)


def write_manifest(path: Path, manifest: Struct, *, durable: bool = True) -> None:
    """Write a manifest atomically, with the current format version."""
    _write_json(path, serialize_manifest(manifest), durable)


def read_group_manifest[Manifest](
    group: Path, manifest_type: type[Manifest], hint: str
) -> Manifest:
    """Like `read_manifest`, from the attributes of a Zarr 3 group."""
    path = group / _GROUP_METADATA_FILE
    with _translate_parse_errors(path, hint):
        return parse_manifest(json.loads(path.read_bytes())["attributes"], manifest_type, path)


def write_group_manifest(group: Path, manifest: Struct) -> None:
    """Write a Zarr 3 group's metadata. zarr-python would not sync it before the rename."""
    document = {"zarr_format": 3, "node_type": "group", "attributes": serialize_manifest(manifest)}
    _write_json(group / _GROUP_METADATA_FILE, document, durable=True)


def describe_differences(old: Struct, new: Struct) -> list[str]:
    """Return one phrase for each field that differs between two values of one type."""
    old_fields, new_fields = structs.asdict(old), structs.asdict(new)
    return [
        f"{name} was {value} and is now {new_fields[name]}"
        for name, value in old_fields.items()
        if value != new_fields[name]
    ]


def _write_json(path: Path, document: object, durable: bool) -> None:
    with write_atomically(path, durable=durable) as temporary_path:
        temporary_path.write_text(json.dumps(document, indent=1) + "\n", encoding="utf-8")


@contextmanager
def _translate_parse_errors(path: Path, hint: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
        raise PneumoError(
            f"{path} is damaged, or was written by another program ({cause}). {hint}"
        ) from error
