"""What a device can do: a job's cost, whether to compile, and how many jobs fit at once."""

import time
import warnings
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from catalog.runtime.logs import get_logger
from pneumotrain.inference import predict_batches
from pneumotrain.jobs import Job, Split
from pneumotrain.loaders import DeviceLoader
from pneumotrain.loop import FineTuneSettings, Trainer, TrainingSet
from pneumotrain.network import Network
from pneumotrain.streams import JobStream

logger = get_logger(__name__)

FORWARD_COST = 1 / 3
"""The cost of a forward pass, relative to a training pass."""
COMPILE_THRESHOLD_PASSES = 500_000
"""On one GPU, about this many training passes repay the time that compiling Inception-v4 takes."""
MEMORY_SAFETY_FACTOR = 3
"""Times a job's peak allocation: its CUDA graph and its eager steps have separate memory pools."""


@dataclass(frozen=True)
class Capacity:
    is_compiled: bool
    job_bytes: int | None
    """The GPU memory to reserve for each job. None on a CPU."""

    def limit_job_count(self, job_count: int) -> int:
        """Lower `job_count` to the number of jobs that fit in the GPU memory that is free now."""
        if self.job_bytes is None:
            return job_count
        torch.cuda.empty_cache()
        return max(1, min(job_count, torch.cuda.mem_get_info()[0] // self.job_bytes))


def count_passes(settings: FineTuneSettings, job: Job, split: Split) -> float:
    """Return the work of `job` and its device's remaining jobs, in training passes of one image."""
    test_passes = FORWARD_COST * max(settings.tta, 1) * len(split.test_rows)
    return (settings.epochs * len(split.train_rows) + test_passes) * job.remaining_job_count


def measure_cpu_seconds_per_pass(network: Network, image_shape: tuple[int, ...]) -> float:
    images = torch.zeros(2, *image_shape, dtype=torch.uint8)
    network.model.eval()
    with torch.no_grad():
        network.compute_logits(images)
        start_time = time.perf_counter()
        network.compute_logits(images)
    return (time.perf_counter() - start_time) / len(images) / FORWARD_COST


def warm_up_device(
    create_network: Callable[[bool], Network],
    settings: FineTuneSettings,
    image_shape: tuple[int, ...],
    compiled: bool,
) -> Capacity:
    """Train and test a throwaway model, so that compilation and kernel tuning precede every job.

    Kernels are chosen by timing, which jobs that run beside each other would disturb.

    Args:
        create_network: Returns a new network, compiled if its argument is true.
        settings: The run's settings.
        image_shape: The shape of one stored image.
        compiled: Whether to try compiling. If it fails, the result is not compiled.
    """
    if compiled:
        logger.info("Compiling the model, once for all jobs. This can take a few minutes.")
        try:
            with warnings.catch_warnings(action="ignore"):  # advice for the model's author
                return _run_trial(create_network(True), settings, image_shape)
        except torch.OutOfMemoryError:
            raise
        except Exception as error:  # the errors of torch's and Triton's compilers share no base
            cause = str(error).partition("\n")[0]
            logger.warning(f"Compiling failed, so training continues uncompiled: {cause}")
    return _run_trial(create_network(False), settings, image_shape)


def _run_trial(
    network: Network, settings: FineTuneSettings, image_shape: tuple[int, ...]
) -> Capacity:
    if not (network.is_gpu or network.is_compiled):
        return Capacity(False, None)
    rng, rows = np.random.default_rng(0), np.arange(settings.batch_size)
    pixels = torch.from_numpy(rng.integers(0, 256, (len(rows), *image_shape), np.uint8))
    loader = DeviceLoader(pixels.to(network.device))

    def run_each_pass() -> None:
        data = TrainingSet(loader, rows, rows % 2)
        deque(Trainer(network, settings).train_epoch(data, settings.learning_rate, rng), 0)
        deque(predict_batches(network, loader, rows, len(rows), settings.tta, rng), 0)

    with JobStream(network.device).activate():
        run_each_pass()
        if not network.is_gpu:
            return Capacity(network.is_compiled, None)
        torch.cuda.reset_peak_memory_stats()  # the first peak includes cuDNN's algorithm search
        run_each_pass()
    job_bytes = MEMORY_SAFETY_FACTOR * torch.cuda.max_memory_allocated()
    return Capacity(network.is_compiled, job_bytes)
