"""The only writer of study.json and the tables. Each write returns a new read-only `Study`."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from msgspec import structs

from catalog.errors import PneumoError
from catalog.schema import PendingStudyManifest, StudyManifest, StudySettings
from catalog.storage.digests import compute_file_digest
from catalog.storage.locks import is_unused_directory, lock_directory
from catalog.storage.manifests import describe_differences, write_manifest
from catalog.storage.tables import write_parquet
from catalog.study import MANIFEST_FILE, Study, get_table_path, read_study_manifest
from pneumoprep.replacement import (
    commit_replacement,
    install_replacement,
    is_replaceable,
    is_replacement_committed,
    start_replacement,
)

STAGING_DIRECTORY = ".decoding"
OVERWRITE_HINT = "Use another directory, or add --overwrite to replace this study."

type Tables = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class StudyWriter:
    """Write access to a study directory whose lock the caller holds."""

    path: Path

    @property
    def staging_directory(self) -> Path:
        return self.path / STAGING_DIRECTORY

    def read_settings(self) -> StudySettings | None:
        """Return the settings that the directory is bound to, if any."""
        manifest = self._read_binding_manifest()
        return manifest.settings if manifest else None

    def _read_binding_manifest(self) -> StudyManifest | PendingStudyManifest | None:
        if not (self.path / MANIFEST_FILE).exists():
            return None
        manifest = read_study_manifest(self.path)
        is_unbound = isinstance(manifest, PendingStudyManifest) and manifest.awaiting_correction
        return None if is_unbound else manifest

    def start_or_resume(self, settings: StudySettings, inputs: dict[str, str]) -> Study | None:
        """Return the directory's study, or None if its tables are not written yet.

        Raises:
            PneumoError: The directory holds a study with other settings or inputs.
        """
        manifest = self._read_binding_manifest()
        if manifest is None:
            manifest = PendingStudyManifest(settings, inputs)
            write_manifest(self.path / MANIFEST_FILE, manifest)
        changes = describe_differences(manifest.settings, settings) + [
            f"the {name} have changed"
            for name, fingerprint in inputs.items()
            if manifest.inputs.get(name, fingerprint) != fingerprint
        ]
        if changes:
            raise PneumoError(
                f"{self.path} holds another study: {'; '.join(changes)}. {OVERWRITE_HINT}"
            )
        return Study(self.path, manifest) if isinstance(manifest, StudyManifest) else None

    def allow_correction(self) -> None:
        """Let the next build change the settings and inputs of a study that has no tables yet."""
        manifest = read_study_manifest(self.path)
        if isinstance(manifest, PendingStudyManifest):
            manifest = structs.replace(manifest, awaiting_correction=True)
            write_manifest(self.path / MANIFEST_FILE, manifest)

    def update(self, study: Study, tables: Tables | None = None, **changes: object) -> Study:
        """Write `tables`, then study.json with their digests and the `changes` to its fields."""
        digests, cache = dict(study.manifest.tables), dict(study.tables_by_digest)
        for name, table in (tables or {}).items():
            path, table = get_table_path(self.path, name), table.reset_index(drop=True)
            write_parquet(path, table)
            cache.pop(digests.get(name, ""), None)
            digests[name] = compute_file_digest(path)
            cache[digests[name]] = table
        manifest = structs.replace(study.manifest, tables=digests, **changes)
        if manifest != study.manifest:
            write_manifest(self.path / MANIFEST_FILE, manifest)
        return Study(self.path, manifest, cache)


@contextmanager
def open_study_writer(path: Path, *, overwrite: bool = False) -> Iterator[StudyWriter]:
    """Lock a study directory, or an unused one, and yield a writer.

    With `overwrite`, the writer is that of a replacement study. It takes the place of the existing
    one only if the block succeeds.
    """
    # Refuse a foreign directory before creating the lock file in it.
    if not (overwrite and is_replaceable(path)) and not is_replacement_committed(path):
        _require_study_or_unused(path)
    with lock_directory(path):
        install_replacement(path)
        if overwrite and (path / MANIFEST_FILE).exists():
            yield StudyWriter(start_replacement(path, keep=STAGING_DIRECTORY))
            commit_replacement(path)
            shutil.rmtree(path / STAGING_DIRECTORY, ignore_errors=True)
        else:
            yield StudyWriter(path)


def _require_study_or_unused(path: Path) -> None:
    if (path / MANIFEST_FILE).is_file():
        read_study_manifest(path)
    elif not is_unused_directory(path):
        raise PneumoError(f"{path} exists and is not a study. Give a new or empty directory.")
