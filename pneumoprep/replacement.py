"""Replacing a study for --overwrite, so that one complete study exists at every moment.

The new study is built in a subdirectory. Renaming that subdirectory commits it. Its files are then
moved over the old ones, in steps that the next build repeats if they are interrupted.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from catalog.errors import PneumoError
from catalog.storage.atomic import sync_path
from catalog.store import Store, get_store_path, list_stored_variants
from catalog.study import (
    MANIFEST_FILE,
    REGIONS_DIRECTORY,
    TABLE_NAMES,
    Study,
    get_table_path,
    read_study_manifest,
)

UNCOMMITTED_DIRECTORY = ".replacement"
COMMITTED_DIRECTORY = ".replacement-committed"


def is_replaceable(path: Path) -> bool:
    """Return whether `path` is a study, even one whose study.json a power cut has destroyed."""
    if not (path / MANIFEST_FILE).is_file():
        return False
    with suppress(PneumoError):
        return bool(read_study_manifest(path))
    return not (path / MANIFEST_FILE).read_bytes().strip(b"\0") or bool(_list_own_stores(path))


def is_replacement_committed(path: Path) -> bool:
    return (path / COMMITTED_DIRECTORY).is_dir()


def start_replacement(path: Path, keep: str) -> Path:
    """Return the new study's directory, emptied of any failed attempt except its entry `keep`."""
    directory = path / UNCOMMITTED_DIRECTORY
    directory.mkdir(exist_ok=True)
    for entry in directory.iterdir():
        if entry.name != keep:
            _remove(entry)
    return directory


def commit_replacement(path: Path) -> None:
    (path / UNCOMMITTED_DIRECTORY).rename(path / COMMITTED_DIRECTORY)
    sync_path(path)
    install_replacement(path)


def install_replacement(path: Path) -> None:
    """Move a committed replacement into `path`, if there is one. Each step is idempotent."""
    directory = path / COMMITTED_DIRECTORY
    if (directory / MANIFEST_FILE).exists():
        manifest = Study.open(directory).manifest
        obsolete = [get_table_path(path, name) for name in set(TABLE_NAMES) - set(manifest.tables)]
        obsolete += [
            get_store_path(path, name)
            for name in _list_own_stores(path)
            if name not in manifest.variants
        ]
        if manifest.roi is None:
            obsolete += [get_store_path(path / REGIONS_DIRECTORY, "roi")]
        for entry in obsolete:
            _remove(entry)
        entries = [*directory.glob("*.parquet"), *directory.glob("*.zarr")]
        for entry in [*entries, *directory.glob(f"{REGIONS_DIRECTORY}/*")]:
            destination = path / entry.relative_to(directory)
            destination.parent.mkdir(exist_ok=True)
            _remove(destination)
            entry.rename(destination)
        sync_path(path)
        (directory / MANIFEST_FILE).replace(path / MANIFEST_FILE)
        sync_path(path)
    _remove(directory)


def _list_own_stores(path: Path) -> list[str]:
    """Return the variants that study.json lists, and those with a manifest of this package."""
    names = set()
    for name in list_stored_variants(path):
        with suppress(PneumoError):
            if Store.open_unchecked(get_store_path(path, name)).variant == name:
                names.add(name)
    with suppress(PneumoError):
        names.update(set(Study.open(path).variants) & set(list_stored_variants(path)))
    return sorted(names)


def _remove(path: Path) -> None:
    """A symbolic link is removed without its target, which another study may share."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
