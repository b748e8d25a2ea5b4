"""The unit of work, and the context that all of a run's jobs share."""

import ctypes
import multiprocessing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from catalog.columns import FOLD, IMAGE_ID
from catalog.errors import PneumoError
from catalog.runs import JobKey, Runs
from catalog.statistics.weights import compute_balancing_weights
from catalog.storage.image_array import RowIndices
from catalog.targets import EXCLUDED, encode_targets

DEFAULT_JOBS_PER_GPU = 5
"""An H100 gained little past three jobs, and ten folds divide into two groups of five."""


class StopRequestedError(PneumoError):
    """The run received a request to stop, and has saved its state."""


class UnscorableFoldError(PneumoError):
    """A fold's training or test images have only one class."""


def _create_shared_flag() -> ctypes.c_bool:
    return multiprocessing.get_context("spawn").RawValue(ctypes.c_bool, False)


@dataclass(frozen=True)
class RunContext:
    """What a worker needs besides the job. The settings that affect results are `runs.recipe`."""

    runs: Runs
    study_directory: Path
    weights: str | Path | None
    """The pretrained weights; None downloads them."""
    batch_size: int
    compiled: bool | None = False
    """Whether to use `torch.compile`. None compiles a long run on a GPU."""
    jobs_per_device: int | None = None
    """The most jobs that share a device at once. None chooses automatically."""
    experimental: bool = False
    """Whether to use the GPU paths that have not been validated on a GPU."""
    stop_flag: ctypes.c_bool = field(default_factory=_create_shared_flag)
    """Shared by all processes, and set by SIGTERM."""

    def get_job_limit(self, device: str) -> int:
        """Return the most jobs that share `device`, before its free memory is known."""
        is_shared = self.experimental and device != "cpu"
        return self.jobs_per_device or (DEFAULT_JOBS_PER_GPU if is_shared else 1)

    def request_stop(self, *_: object) -> None:
        """Usable as a signal handler."""
        self.stop_flag.value = True

    def raise_if_stopped(self) -> None:
        if self.stop_flag.value:
            raise StopRequestedError("Stopped on request. Repeat the command to resume.")


@dataclass(frozen=True)
class Split:
    """A fold's training and test rows of one variant."""

    image_ids: NDArray[np.str_]
    labels: NDArray[np.int64]
    """The job's target, for every row of the variant."""
    train_rows: RowIndices
    test_rows: RowIndices
    train_weights: NDArray[np.float64] | None = None
    """With --balance, the loss weight of each of `train_rows`. Their mean is 1."""

    @classmethod
    def from_images(cls, images: pd.DataFrame, key: JobKey, balance: str | None = None) -> Self:
        """Split a variant's images table for a job.

        Raises:
            UnscorableFoldError: The training or the test rows have only one class.
            PneumoError: The training rows cannot be balanced by the column `balance`.
        """
        labels, is_held_out = encode_targets(images, key.target), images[FOLD] == key.fold
        train_rows = np.flatnonzero(~is_held_out & (labels != EXCLUDED))
        test_rows = np.flatnonzero(is_held_out & (labels != EXCLUDED))
        for rows, role in ((train_rows, "training"), (test_rows, "test")):
            if len(np.unique(labels[rows])) < 2:
                raise UnscorableFoldError(
                    f"its {len(rows):,} {role} images do not have both values of the "
                    f"{key.target}, so it cannot be scored. Build the study with fewer --folds, "
                    "or choose others with --fold or --variants."
                )
        weights = None
        if balance is not None and not key.tested_on:
            training_images = images[[balance]].assign(label=labels).iloc[train_rows]
            weights = compute_balancing_weights(training_images, balance)
        return cls(images[IMAGE_ID].to_numpy(), labels, train_rows, test_rows, weights)


@dataclass(frozen=True)
class Job:
    key: JobKey
    remaining_job_count: float = 1
    """This job's group, plus its device's share of the jobs that have not started."""
