"""A RUNS directory and its file names. It holds everything that the table of results needs."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from msgspec import structs
from numpy.typing import NDArray

from catalog import run_variants
from catalog.audits.leakage import Leakage
from catalog.columns import FOLD, IMAGE_ID, LABEL, SCORE, TRAINING_ONLY_FOLD, to_file_name
from catalog.errors import PneumoError
from catalog.identity import require_same_study
from catalog.run_schema import JobManifest, JobOutputs, RecipeRecord, RunManifest, VariantManifest
from catalog.run_variants import REPAIR_HINT, VARIANT_FILE
from catalog.schema import StudyInfo
from catalog.storage.atomic import remove_partial_files
from catalog.storage.digests import compute_checksum, compute_file_checksum
from catalog.storage.locks import is_unused_directory, lock_directory
from catalog.storage.manifests import describe_differences, read_manifest, write_manifest
from catalog.storage.paths import to_local_path
from catalog.storage.tables import format_csv, read_csv, write_csv
from catalog.store import Store
from catalog.targets import EXCLUDED, encode_targets
from catalog.variants import sort_variant_names

RUN_FILE = "run.json"
FEATURES_FILE = "features.safetensors"
SETTINGS_FILE = "settings.json"
PREDICTIONS_FILE = "predictions.csv"
WEIGHTS_FILE = "weights.safetensors"
HISTORY_FILE = "history.csv"
CHECKPOINT_FILE = "checkpoint.pt"

LOCK_TIMEOUT = 600
_NEW_DIRECTORY_HINT = "Runs that differ are never mixed: use another RUNS directory."
_DELETE_HINT = "Delete its directory and repeat the `pneumotrain run` command."


@dataclass(frozen=True)
class JobKey:
    """One model, or one test of it on another variant. It is finished once it has predictions."""

    variant: str
    fold: int
    target: str = LABEL
    tested_on: str | None = None

    def __str__(self) -> str:
        target = "" if self.target == LABEL else f", target {self.target}"
        tested_on = f", tested on {self.tested_on}" if self.tested_on else ""
        return f"{self.variant} fold {self.fold}{target}{tested_on}"

    @property
    def training_key(self) -> "JobKey":
        """The job that trains this job's model."""
        return replace(self, tested_on=None)


@dataclass(frozen=True)
class Runs:
    """The results of `pneumotrain run`."""

    path: Path
    manifest: RunManifest

    @classmethod
    def open(cls, runs: "str | Path | Runs") -> "Runs":
        """Open a RUNS directory, given its path or an opened `Runs`."""
        if isinstance(runs, Runs):
            return runs
        path = to_local_path(runs)
        if not (path / RUN_FILE).is_file():
            raise PneumoError(
                f"{path} holds no run: it has no {RUN_FILE}. "
                "Give the RUNS directory of `pneumotrain run`."
            )
        return cls(path, read_manifest(path / RUN_FILE, RunManifest))

    @classmethod
    def read_recorded_recipe(cls, path: Path) -> RecipeRecord | None:
        """Return the settings of the run in `path`, or None if a new run can start there.

        Raises:
            PneumoError: `path` holds files, but no run.
        """
        if is_unused_directory(path):
            return None
        if not (path / RUN_FILE).is_file():
            raise PneumoError(
                f"{path} is not empty, and holds no run: it has no {RUN_FILE}. Nothing was "
                "written. Give a new or empty directory as RUNS."
            )
        return cls.open(path).recipe

    @classmethod
    def open_or_create(cls, path: Path, stores: list[Store], recipe: RecipeRecord) -> "Runs":
        """Start a run, or join the one in `path` if it has this study and recipe."""
        cls.read_recorded_recipe(path)  # refuse a foreign directory before creating a lock in it
        with lock_directory(path, LOCK_TIMEOUT):
            if not (path / RUN_FILE).exists():
                write_manifest(path / RUN_FILE, RunManifest(stores[0].info, recipe))
            runs = cls.open(path)
            if changes := describe_differences(runs.recipe, recipe):
                raise PneumoError(
                    f"{path} has other settings: {'; '.join(changes)}. {_NEW_DIRECTORY_HINT}"
                )
            for store in stores:
                require_same_study(runs, store, _NEW_DIRECTORY_HINT)
            for store in stores:
                run_variants.register_store(path / store.variant, store)
        return runs

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def info(self) -> StudyInfo:
        return self.manifest.study

    @property
    def recipe(self) -> RecipeRecord:
        return self.manifest.recipe

    @property
    def variants(self) -> list[str]:
        return sort_variant_names(path.parent.name for path in self.path.glob(f"*/{VARIANT_FILE}"))

    @property
    def fold_indices(self) -> range:
        return range(self.info.fold_count)

    def read_variant_manifest(self, variant: str) -> VariantManifest:
        return run_variants.read_variant_manifest(self.path / variant)

    def get_store_ids(self) -> dict[str, str]:
        return {name: self.read_variant_manifest(name).store_id for name in self.variants}

    def read_images(self, variant: str) -> pd.DataFrame:
        """Return the variant's rows of the images table."""
        return run_variants.read_variant_images(self.path / variant)

    def read_leakage(self, variant: str) -> Leakage | None:
        """Return the variant's mask leakage, or None if its store was in format 1."""
        return run_variants.read_variant_leakage(self.path / variant)

    def get_job_directory(self, key: JobKey) -> Path:
        directory = self.path / key.variant / f"fold-{key.fold}"
        if key.tested_on:
            return directory / "cross" / key.tested_on
        if key.target == LABEL:
            return directory
        return directory / f"target-{to_file_name(key.target)}"

    def list_targets(self, variant: str) -> list[str]:
        """Return the columns, other than the label, that a finished job has predicted."""
        paths = (self.path / variant).glob(f"fold-*/target-*/{PREDICTIONS_FILE}")
        return sorted({_read_job_manifest(path.parent).target for path in paths})

    def is_finished(self, key: JobKey) -> bool:
        """Return whether the job has predictions. Reading them checks that they are intact."""
        if not (self.get_job_directory(key) / PREDICTIONS_FILE).exists():
            return False
        self._read_outputs(key)
        return True

    def select_pending_jobs(self, keys: list[JobKey]) -> list[JobKey]:
        """Return the jobs whose predictions are missing or damaged."""
        read_images = cache(self.read_images)

        def is_pending(key: JobKey) -> bool:
            if not self.is_finished(key):
                return True
            images = read_images(key.tested_on or key.variant)
            try:
                self._read_scores(key, images.assign(label=encode_targets(images, key.target)))
            except PneumoError:
                return True
            return False

        return list(filter(is_pending, keys))

    def start_job(self, key: JobKey) -> bool:
        """Discard the job's damaged files. Return False if it is finished. Hold its lock first."""
        if not self.select_pending_jobs([key]):
            return False
        directory = self.get_job_directory(key)
        remove_partial_files(directory)
        if key.tested_on:
            self.require_intact_weights(key.training_key)
        if (directory / SETTINGS_FILE).exists() and (recorded := self._read_outputs(key)):
            actual = _compute_outputs(directory)
            # Unchanged predictions are pending only if the values of the target have changed.
            has_new_target = actual.predictions is not None and actual == recorded
            if has_new_target or recorded.weights not in (None, actual.weights):
                (directory / WEIGHTS_FILE).unlink(missing_ok=True)
        (directory / PREDICTIONS_FILE).unlink(missing_ok=True)
        write_manifest(directory / SETTINGS_FILE, self._create_job_manifest(key, JobOutputs()))
        return True

    def write_predictions(
        self,
        key: JobKey,
        image_ids: NDArray[np.str_],
        labels: NDArray[np.int64],
        scores: NDArray[np.float64],
    ) -> None:
        """Finish a job. The checksums are written first, so predictions never lack one."""
        directory = self.get_job_directory(key)
        table = pd.DataFrame({IMAGE_ID: image_ids, LABEL: labels, SCORE: scores})
        outputs = JobOutputs(
            compute_checksum(format_csv(table).encode()),
            compute_file_checksum(directory / WEIGHTS_FILE),
        )
        write_manifest(directory / SETTINGS_FILE, self._create_job_manifest(key, outputs))
        write_csv(directory / PREDICTIONS_FILE, table)

    def require_intact_weights(self, key: JobKey) -> None:
        """Raise `PneumoError` unless a finished job's weights are those that it was tested with."""
        path, outputs = self.get_job_directory(key) / WEIGHTS_FILE, self._read_outputs(key)
        if not path.exists() or (outputs and outputs.weights != compute_file_checksum(path)):
            raise PneumoError(f"{path} is missing or damaged. {_DELETE_HINT}")

    def predictions(
        self, variant: str, target: str = LABEL, tested_on: str | None = None
    ) -> pd.DataFrame:
        """Return the images of the finished folds, with the target as `label`, and `score`.

        Args:
            variant: The variant that the models were trained on.
            target: The column that they were trained to predict.
            tested_on: The variant of a cross test; by default `variant`.

        Raises:
            PneumoError: A file is damaged, or belongs to another job.
        """
        folds = [TRAINING_ONLY_FOLD, *self.fold_indices]  # only `evaluate` scores the first
        keys = [JobKey(variant, fold, target, tested_on) for fold in folds]
        if not (keys := [key for key in keys if self.is_finished(key)]):
            return pd.DataFrame()
        images = self.read_images(tested_on or variant)
        images = images.assign(label=encode_targets(images, target))
        scores = pd.concat([self._read_scores(key, images) for key in keys])
        return images.assign(score=scores).dropna(subset=SCORE)

    def _create_job_manifest(self, key: JobKey, outputs: JobOutputs | None) -> JobManifest:
        variants = [name for name in (key.variant, key.tested_on) if name]
        return JobManifest(
            **structs.asdict(self.recipe),
            **vars(key),
            study_id=self.info.id,
            store_ids=tuple(self.read_variant_manifest(name).store_id for name in variants),
            outputs=outputs,
        )

    def _read_outputs(self, key: JobKey) -> JobOutputs | None:
        """Return the recorded checksums, and refuse a directory copied in from another job."""
        directory = self.get_job_directory(key)
        actual = _read_job_manifest(directory)
        if changes := describe_differences(actual, self._create_job_manifest(key, actual.outputs)):
            raise PneumoError(
                f"{directory} is from another run: {'; '.join(changes)}. {_NEW_DIRECTORY_HINT}"
            )
        return actual.outputs

    def _read_scores(self, key: JobKey, images: pd.DataFrame) -> "pd.Series[float]":
        """Return the job's scores, with the index of `images`, whose label is the job's target."""
        path, outputs = self.get_job_directory(key) / PREDICTIONS_FILE, self._read_outputs(key)
        labels = images[LABEL].to_numpy()
        rows = np.flatnonzero((images[FOLD].to_numpy() == key.fold) & (labels != EXCLUDED))
        try:
            if outputs and outputs.predictions != compute_file_checksum(path):
                raise ValueError("it was edited or replaced")
            table = read_csv(path)
            scores = table[SCORE].to_numpy(float)
            positions = {image_id: index for index, image_id in enumerate(table[IMAGE_ID].tolist())}
            order = [
                positions.get(image_id, -1) for image_id in images[IMAGE_ID].array[rows].tolist()
            ]
            if len(table) != len(rows) or -1 in order or not np.isfinite(scores).all():
                raise ValueError(f"expected one score for each of the fold's {len(rows)} images")
            if (table[LABEL].to_numpy(float)[order] != labels[rows]).any():
                raise ValueError(f"its labels differ from the study's {key.target}")
        except (ValueError, KeyError) as error:
            raise PneumoError(f"{path} is damaged ({error}). {REPAIR_HINT}") from error
        return pd.Series(scores[order], images.index[rows], name=SCORE)


def _read_job_manifest(directory: Path) -> JobManifest:
    path = directory / SETTINGS_FILE
    if not path.exists():
        raise PneumoError(f"{path} is missing. {_DELETE_HINT}")
    return read_manifest(path, JobManifest, _DELETE_HINT)


def _compute_outputs(directory: Path) -> JobOutputs:
    paths = directory / PREDICTIONS_FILE, directory / WEIGHTS_FILE
    return JobOutputs(*map(compute_file_checksum, paths))
