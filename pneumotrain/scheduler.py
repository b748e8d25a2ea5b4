"""Distributing jobs over devices, in groups that share one variant."""

import math
import signal
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from itertools import takewhile

import torch

from catalog.errors import PneumoError
from catalog.runs import JobKey
from catalog.runtime.logs import get_logger
from catalog.runtime.processes import count_usable_cores, hide_main_module
from catalog.runtime.progress import create_progress_bar
from pneumotrain.jobs import Job, RunContext
from pneumotrain.recipes import RECIPES
from pneumotrain.worker import Worker
from pneumotrain.worker_process import WorkerProcess

logger = get_logger(__name__)

type Devices = Sequence[str | int] | str | None


def resolve_devices(names: Devices) -> list[str]:
    """Map GPU indices or `cpu` to torch's names. The default is GPU 0, or else the CPU."""
    if not names:
        return ["cuda:0" if torch.cuda.is_available() else "cpu"]
    gpu_count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    available = {"cpu": "cpu", **{str(index): f"cuda:{index}" for index in range(gpu_count)}}
    requested = names.split(",") if isinstance(names, str) else [str(name) for name in names]
    if missing := [name for name in requested if name not in available]:
        hint = (
            f" If it has a GPU, check with nvidia-smi that the driver supports torch "
            f"{torch.__version__}."
        )
        raise PneumoError(
            f"--devices names {', '.join(missing)}, and torch can use only: "
            f"{', '.join(available)}.{'' if gpu_count else hint}"
        )
    return [available[name] for name in requested]


def run_jobs(context: RunContext, keys: list[JobKey], devices: list[str]) -> dict[JobKey, str]:
    """Run every job, and return the cause for each one that failed."""
    with _stop_on_sigterm(context), ExitStack() as stack:
        queue = stack.enter_context(closing(_JobQueue(context, keys, devices)))
        if len(devices) == 1:
            queue.serve(Worker(context, devices[0], queue.report_status), devices[0])
            return queue.collect_failures()
        stack.enter_context(hide_main_module())
        thread_count = max(1, count_usable_cores() // len(devices))
        workers = [
            stack.enter_context(closing(WorkerProcess(context, device, thread_count)))
            for device in devices
        ]
        pool = stack.enter_context(ThreadPoolExecutor(len(workers)))
        try:
            list(pool.map(queue.serve, workers, devices))
        except KeyboardInterrupt:
            context.request_stop()
            raise
        return queue.collect_failures()


class _JobQueue:
    """The pending jobs. A faulted device returns its jobs to the queue, and takes no more."""

    def __init__(self, context: RunContext, keys: list[JobKey], devices: list[str]) -> None:
        self._context, self._pending = context, deque(keys)
        self._has_long_jobs = RECIPES[context.runs.recipe.name].has_long_jobs
        self._usable_device_count, self._running_group_count = len(devices), 0
        self._failures: dict[JobKey, str] = {}
        self._device_error: str | None = None
        self._condition = threading.Condition()
        job_count = 0 if self._has_long_jobs else len(keys)
        self._bar = create_progress_bar(context.runs.recipe.name.title(), job_count, unit="jobs")

    def close(self) -> None:
        self._bar.close()

    def report_status(self, status: str) -> None:
        self._bar.set_postfix_str(status, refresh=False)
        self._bar.update(0)

    def serve(self, worker: Worker | WorkerProcess, device: str) -> None:
        """Run groups on one device, until no job is left or the device faults."""
        while jobs := self._take_group(device):
            try:
                result = worker.run_group(jobs)
                for key, cause in result.failures.items():
                    logger.error(f"{key}: failed: {cause}")
                with self._condition:
                    self._failures.update(result.failures)
                    self._pending.extendleft(reversed(result.interrupted_keys))
                    self._bar.set_postfix_str("", refresh=False)
                    self._bar.update(len(jobs) - len(result.interrupted_keys))
                    if result.device_error:
                        logger.error(f"{device} takes no more jobs: {result.device_error}")
                        self._usable_device_count -= 1
                        self._device_error = result.device_error
                        return
            finally:
                with self._condition:
                    self._running_group_count -= 1
                    self._condition.notify_all()

    def collect_failures(self) -> dict[JobKey, str]:
        if self._usable_device_count:
            return self._failures
        cause = f"no usable device is left: {self._device_error}"
        return {**self._failures, **dict.fromkeys(self._pending, cause)}

    def _take_group(self, device: str) -> list[Job]:
        with self._condition:
            # A running group may yet return its jobs.
            self._condition.wait_for(lambda: self._pending or not self._running_group_count)
            if self._context.stop_flag.value or not self._pending:
                return []
            share = len(self._pending) / self._usable_device_count
            size = self._choose_group_size(math.ceil(share), self._context.get_job_limit(device))
            self._running_group_count += 1
            return [Job(self._pending.popleft(), max(share, size)) for _ in range(size)]

    def _choose_group_size(self, share: int, job_limit: int) -> int:
        """Split the next variant's jobs evenly, so that no job is left to run alone."""
        first = self._pending[0]
        if not self._has_long_jobs or first.tested_on:
            return 1
        same_variant = takewhile(lambda key: key.variant == first.variant, self._pending)
        count = min(share, len(list(same_variant)))
        return math.ceil(count / math.ceil(count / job_limit))


@contextmanager
def _stop_on_sigterm(context: RunContext) -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous_handler = signal.signal(signal.SIGTERM, context.request_stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
