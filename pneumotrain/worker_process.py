"""A worker in a subprocess, for a run on several devices."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor

import torch

from pneumotrain.jobs import Job, RunContext
from pneumotrain.worker import GroupResult, Worker

_worker: Worker
"""In a subprocess, its one worker."""


class WorkerProcess:
    """Replaces a subprocess that dies. A second death in a row marks the device as unusable."""

    def __init__(self, context: RunContext, device: str, thread_count: int) -> None:
        self._arguments = context, device, thread_count
        self._pool, self._has_just_died = self._create_pool(), False

    def _create_pool(self) -> ProcessPoolExecutor:
        spawn = multiprocessing.get_context("spawn")  # a fork can deadlock on torch's threads
        return ProcessPoolExecutor(1, spawn, _initialize_process, self._arguments)

    def run_group(self, jobs: list[Job]) -> GroupResult:
        try:
            result = self._pool.submit(_run_group, jobs).result()
        except BrokenExecutor:
            keys = [job.key for job in jobs]
            cause = "its process died, most often for lack of memory. Repeat the command to resume."
            if self._has_just_died:
                return GroupResult(device_error=cause, interrupted_keys=keys)
            self._pool, self._has_just_died = self._create_pool(), True
            return GroupResult(dict.fromkeys(keys, cause))
        self._has_just_died = False
        return result

    def close(self) -> None:
        self._pool.shutdown()


def _initialize_process(context: RunContext, device: str, thread_count: int) -> None:
    global _worker
    _worker = Worker(context, device)
    torch.set_num_threads(thread_count)
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, context.request_stop)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_group(jobs: list[Job]) -> GroupResult:
    return _worker.run_group(jobs)
