"""The protocol between the worker and each recipe's model."""

from collections.abc import Generator
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from catalog.store import Store
from pneumotrain.jobs import Job, RunContext, Split

type Scores = NDArray[np.float64]
"""The positive-class probability of each test image."""

type Steps[Result] = Generator[str | None, None, Result]
"""A coroutine. At each yield, the worker may advance other jobs on the same device.

A yielded string is a status for the progress bar.
"""


class Classifier(Protocol):
    """One instance runs all of a device's jobs, so it can keep its model between them."""

    def __init__(self, context: RunContext, device: torch.device) -> None: ...

    def score_fold(self, job: Job, store: Store, split: Split) -> Steps[Scores]:
        """Return the scores of `split.test_rows`, after training if the job has no weights yet.

        The worker holds the lock of the job's directory, and writes the predictions.

        Args:
            job: The job. A cross test loads the weights of `job.key.training_key`.
            store: The variant that is tested.
            split: The fold's rows of `store`.

        Raises:
            StopRequestedError: `context.raise_if_stopped` found a request to stop.
        """
