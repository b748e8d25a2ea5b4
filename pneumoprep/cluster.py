"""The Dask cluster: one that is started on this machine, or the user's."""

import os
import pickle
import socket
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from itertools import chain, islice
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, Self

from catalog.distribution import DISTRIBUTION, get_version
from catalog.errors import PneumoError, require_between
from catalog.runtime.logs import get_logger
from pneumoprep.cluster_clients import connect_to_scheduler, start_local_cluster

if TYPE_CHECKING:
    from distributed import Client, Future

TASKS_PER_THREAD = 3
POLL_INTERVAL_SECONDS = 2
FIRST_WORKER_TIMEOUT_SECONDS = 600
LOST_WORKERS_TIMEOUT_SECONDS = 30
_RESUME_HINT = "then repeat the command; it resumes."

logger = get_logger(__name__)


class Cluster:
    """Starts or connects on first use, and closes only what it opened."""

    def __init__(
        self,
        workers: int | None,
        scheduler: str | Path | None,
        client: "Client | None",
        paths: Iterable[Path],
    ) -> None:
        """Choose a cluster. With `workers`, `scheduler` and `client` all None, it is local.

        Args:
            workers: The number of local worker processes.
            scheduler: A scheduler's address or scheduler file.
            client: A connected client, which is left open.
            paths: What every worker must see. They are checked before the first task.
        """
        if sum(choice is not None for choice in (workers, scheduler, client)) > 1:
            raise PneumoError("Give one of --workers, --scheduler and a Client, not several.")
        if workers is not None:
            require_between("--workers", workers, 1, 1024)
        self._worker_count, self._scheduler, self._given_client = workers, scheduler, client
        self._unchecked_paths: list[Path] | None = list(paths)
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self._resources.close()

    def check(self, paths: Iterable[Path]) -> None:
        """Connect to an external cluster, and check that its workers can run tasks on `paths`.

        Raises:
            PneumoError: If the scheduler does not answer, no worker joins, or a worker lacks this
                version of the package or one of `paths`.
        """
        if self._given_client is None and self._scheduler is None:
            return
        client = self._client
        self._wait_for_worker(FIRST_WORKER_TIMEOUT_SECONDS)
        with self._translate_connection_errors():
            # Only functions of the standard library are sent, since a worker may lack this package.
            versions = client.run(version, DISTRIBUTION, on_error="return")
            faults = [
                f"{worker} has {DISTRIBUTION} {result}, and this machine has {get_version()}"
                if isinstance(result, str)
                else f"{worker} does not have {DISTRIBUTION} installed"
                for worker, result in versions.items()
                if result != get_version()
            ]
            for path in paths:
                exists = client.run(os.path.exists, str(path))
                faults += [f"{worker} cannot see {path}" for worker in exists if not exists[worker]]
        if faults:
            raise PneumoError(
                "Every worker needs this version, and the same paths:\n  " + "\n  ".join(faults)
            )

    def run_tasks[Result](
        self, tasks: Iterable[Callable[[], Result]]
    ) -> Iterator[tuple[int, Result]]:
        """Yield each task's index and result, in order of completion.

        Only a few tasks for each worker thread exist at once, so neither the graph nor the client
        grows with the data set.

        Raises:
            PneumoError: If the scheduler or all workers are lost, or a task keeps killing workers.
        """
        unsubmitted: Iterator[tuple[int, Callable[[], Result]]] = enumerate(tasks)
        if (first_task := next(unsubmitted, None)) is None:
            return
        unsubmitted = chain([first_task], unsubmitted)
        if self._unchecked_paths is not None:
            self.check(self._unchecked_paths)
            self._unchecked_paths = None
        client, next_poll_time, max_running = self._client, 0.0, 0
        running: dict[Future[bytes], int] = {}
        finished: SimpleQueue[Future[bytes]] = SimpleQueue()
        try:
            while True:
                if time.monotonic() >= next_poll_time:  # workers can join or leave at any time
                    thread_count = self._wait_for_worker(LOST_WORKERS_TIMEOUT_SECONDS)
                    max_running = TASKS_PER_THREAD * thread_count
                    next_poll_time = time.monotonic() + POLL_INTERVAL_SECONDS
                for index, task in islice(unsubmitted, max(0, max_running - len(running))):
                    payload = pickle.dumps(_CallOnLoad(pickle.dumps(task)))
                    with self._translate_connection_errors():
                        future = client.submit(pickle.loads, payload, pure=False)
                        running[future] = index
                        future.add_done_callback(finished.put)
                if not running:
                    return
                try:
                    future = finished.get(timeout=POLL_INTERVAL_SECONDS)
                except Empty:
                    continue
                yield running.pop(future), self._get_result(future)
        finally:
            if running and client.status == "running":
                with suppress(PneumoError), self._translate_connection_errors():
                    client.cancel(list(running))

    @cached_property
    def _client(self) -> "Client":
        if self._given_client is not None:
            return self._given_client
        if self._scheduler is not None:
            return self._resources.enter_context(connect_to_scheduler(str(self._scheduler)))
        return self._resources.enter_context(start_local_cluster(self._worker_count))

    def _wait_for_worker(self, timeout: float) -> int:
        """Return the number of worker threads as soon as it is not zero."""
        deadline = None
        while True:
            with self._translate_connection_errors():
                if thread_count := sum(self._client.nthreads().values()):
                    return int(thread_count)
            if deadline is None:
                logger.info("The cluster has no worker. Waiting up to %g s for one.", timeout)
                deadline = time.monotonic() + timeout
            if time.monotonic() > deadline:
                raise PneumoError(
                    f"The cluster has had no worker for {timeout:g} s. Check the workers' logs "
                    f"and time limits, and start workers, {_RESUME_HINT}"
                )
            time.sleep(0.1)

    def _get_result(self, future: "Future[bytes]") -> Any:
        from distributed import KilledWorker

        # A finished task's result is lost if its worker dies, and then waits for another worker.
        timeout = POLL_INTERVAL_SECONDS
        while True:
            with self._translate_connection_errors(), suppress(TimeoutError):
                if (error := future.exception(timeout)) is not None:
                    break
                return pickle.loads(future.result(timeout))
            self._wait_for_worker(LOST_WORKERS_TIMEOUT_SECONDS)
            timeout *= 2
        if isinstance(error, KilledWorker):
            raise PneumoError(
                "Workers keep dying on one shard, most often for lack of memory. Allow each "
                f"1 GB, {_RESUME_HINT}"
            ) from error
        if isinstance(error, ImportError):
            raise PneumoError(
                f"A worker cannot run the task ({error}). Install {DISTRIBUTION}[prep] "
                f"{get_version()} on every worker, {_RESUME_HINT}"
            ) from error
        raise error

    @contextmanager
    def _translate_connection_errors(self) -> Iterator[None]:
        """Wrap calls to the scheduler only: a task's own `OSError` has another cause."""
        try:
            yield
        except Exception as error:
            is_lost = (
                isinstance(error, OSError | CancelledError) or self._client.status != "running"
            )
            if not is_lost:
                raise
            raise PneumoError(
                f"The connection to the Dask scheduler was lost ({type(error).__name__}). "
                f"Start the scheduler and its workers again, {_RESUME_HINT}"
            ) from error


@dataclass(frozen=True)
class _CallOnLoad:
    """Unpickling this runs the task, so the only function that the scheduler sees is
    `pickle.loads`, and it does not need this package."""

    task: bytes

    def __reduce__(self) -> tuple[Callable[[bytes, str], bytes], tuple[bytes, str]]:
        return _run_task, (self.task, get_version())


def _run_task(task: bytes, client_version: str) -> bytes:
    if get_version() != client_version:  # the worker joined after `Cluster.check`
        raise PneumoError(
            f"A worker on {socket.gethostname()} has {DISTRIBUTION} {get_version()}, and the "
            f"build has {client_version}. Install the same version on both."
        )
    return pickle.dumps(pickle.loads(task)())
