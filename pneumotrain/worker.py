"""Running a group of jobs on one device. A job that fails is reported, and the others continue."""

import pkgutil
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from catalog.errors import PneumoError
from catalog.identity import require_same_study
from catalog.runs import JobKey
from catalog.runtime.logs import get_logger, write_traceback
from catalog.storage.locks import lock_directory
from catalog.store import Store, get_store_path
from pneumotrain.classifier import Classifier, Steps
from pneumotrain.jobs import Job, RunContext, Split, StopRequestedError
from pneumotrain.recipes import RECIPES

logger = get_logger(__name__)


@dataclass
class GroupResult:
    failures: dict[JobKey, str] = field(default_factory=dict)
    """The cause for each job that failed by itself."""
    device_error: str | None = None
    """Set if the device cannot run any more jobs."""
    interrupted_keys: list[JobKey] = field(default_factory=list)
    """The jobs that `device_error` left unfinished."""


class Worker:
    """Interleaves jobs as coroutines in one thread.

    A GPU runs their kernels concurrently. Threads would share torch's global generators, and would
    invalidate each other's CUDA graph captures.
    """

    def __init__(
        self,
        context: RunContext,
        device: str,
        report_status: Callable[[str], None] = lambda _: None,
    ) -> None:
        self._context, self._device = context, torch.device(device)
        self._definition = RECIPES[context.runs.recipe.name]
        self._report_status = report_status
        self._traceback_paths: dict[str, Path] = {}

    @cached_property
    def _classifier(self) -> Classifier:
        if self._device.type == "cuda":
            torch.cuda.set_device(self._device)
        classifier_type: type[Classifier] = pkgutil.resolve_name(self._definition.classifier)
        return classifier_type(self._context, self._device)

    def run_group(self, jobs: list[Job]) -> GroupResult:
        """Advance the jobs in turn, until each has finished, failed or stopped."""
        result = GroupResult()
        with ExitStack() as stack:
            active = {job.key: stack.enter_context(closing(self._run_job(job))) for job in jobs}
            while active:
                for key, steps in list(active.items()):
                    try:
                        if status := next(steps):
                            self._report_status(status)
                        continue
                    except (StopIteration, StopRequestedError):
                        pass
                    except PneumoError as error:
                        result.failures[key] = str(error)
                    except Exception as error:
                        if not self._is_device_usable(error):
                            return GroupResult(result.failures, self._describe(error), list(active))
                        result.failures[key] = self._describe(error)
                    del active[key]
        return result

    def _run_job(self, job: Job) -> Steps[None]:
        runs, key = self._context.runs, job.key
        with lock_directory(runs.get_job_directory(key)):
            if not runs.start_job(key):
                return
            store_path = get_store_path(self._context.study_directory, key.tested_on or key.variant)
            store = Store.open(store_path)
            require_same_study(
                runs, store, "The store has changed since the run began. Restore it."
            )
            split = Split.from_images(runs.read_images(store.variant), key, runs.recipe.balance)
            scores = yield from self._classifier.score_fold(job, store, split)
            if not np.isfinite(scores).all():
                raise PneumoError("the model gives non-finite scores. Check --weights.")
            rows = split.test_rows
            runs.write_predictions(key, split.image_ids[rows], split.labels[rows], scores)
        if self._definition.has_long_jobs:
            logger.info(f"{key}: finished")

    def _is_device_usable(self, error: Exception) -> bool:
        """Every job needs about the same memory, and a CUDA fault persists in its process."""
        if _is_out_of_memory(error):
            return False
        try:
            torch.ones(1, device=self._device).item()
        except RuntimeError:
            return False
        return True

    def _describe(self, error: Exception) -> str:
        if _is_out_of_memory(error):
            return (
                f"out of memory on {self._device}. Free the device, lower --jobs-per-device, or "
                "use a smaller --batch-size in a new RUNS directory."
            )
        if isinstance(error, OSError):
            return f"{error}. Check the free space and the permissions, then repeat the command."
        summary = f"{type(error).__name__}: {error}".partition("\n")[0]
        if summary not in self._traceback_paths:
            self._traceback_paths[summary] = write_traceback(error, self._context.runs.path)
        return f"unexpected {summary}. The traceback is in {self._traceback_paths[summary]}."


def _is_out_of_memory(error: Exception) -> bool:
    """torch's CPU allocator raises a plain RuntimeError."""
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or "t allocate" in str(error)
