"""Opening a Dask client. Dask is imported on first use, since a finished build does not need it."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from catalog.errors import PneumoError
from catalog.runtime.processes import count_usable_cores, hide_main_module

if TYPE_CHECKING:
    from distributed import Client

CONNECT_TIMEOUT_SECONDS = 5
# Dask's default trim threshold returns freed memory at once, so each image buffer page-faults.
WORKER_ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": 256 * 2**20,
    "MALLOC_MMAP_THRESHOLD_": 32 * 2**20,
    "OMP_NUM_THREADS": 1,
    "MKL_NUM_THREADS": 1,
    "OPENBLAS_NUM_THREADS": 1,
}
_LOCAL_CONFIG = {
    "distributed.nanny.pre-spawn-environ": WORKER_ENVIRONMENT,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.tick.interval": "1s",
}


@contextmanager
def start_local_cluster(worker_count: int | None) -> Iterator["Client"]:
    """Yield a client of single-threaded worker processes that listen on loopback only."""
    import dask
    from distributed import Client, LocalCluster

    with (
        _preserve_environment(),
        dask.config.set(_LOCAL_CONFIG),
        hide_main_module(),
        LocalCluster(
            n_workers=worker_count or count_usable_cores(),
            threads_per_worker=1,
            memory_limit=0,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
            silence_logs=logging.CRITICAL,
            # SIGINT reaches the whole process group. The main process closes the workers.
            preload=["import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)"],
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


@contextmanager
def connect_to_scheduler(scheduler: str) -> Iterator["Client"]:
    """Yield a client of the scheduler at an address, or in a scheduler file."""
    from distributed import Client
    from distributed.utils import silence_logging_cmgr

    is_file = Path(scheduler).is_file()
    if not is_file and ":" not in scheduler:
        raise PneumoError(
            f"The scheduler file {scheduler} does not exist. Start the scheduler first, "
            "or give its address as tcp://HOST:PORT."
        )
    location = {"scheduler_file" if is_file else "address": scheduler}
    # A constructor that fails leaves its client open, and that prints a traceback at exit.
    client = Client.__new__(Client)
    try:
        Client.__init__(client, **location, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, KeyError, TypeError, RuntimeError) as error:
        client.close()
        raise PneumoError(
            f"No Dask scheduler answers at {scheduler} ({error}). Check that it is running, and "
            "for a tls:// address, that Dask's TLS settings are in the environment."
        ) from error
    # Dask logs tracebacks while it tries to reconnect. `Cluster` reports the loss as one error.
    with silence_logging_cmgr(logging.CRITICAL), client:
        yield client


@contextmanager
def _preserve_environment() -> Iterator[None]:
    """Dask's nanny sets the workers' variables in this process too."""
    saved = {name: os.environ.get(name) for name in (*WORKER_ENVIRONMENT, "PYTHONHASHSEED")}
    try:
        yield
    finally:
        for name, value in saved.items():
            os.environ.pop(name, None)
            if value is not None:
                os.environ[name] = value
