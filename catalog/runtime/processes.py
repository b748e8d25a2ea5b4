"""Core counts, thread limits, and starting subprocesses."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

import joblib
from threadpoolctl import threadpool_limits


def count_usable_cores() -> int:
    """Return the cores that this process's CPU affinity and cgroup quota allow."""
    return int(joblib.cpu_count())


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Run BLAS on one thread, in the whole process.

    scikit-learn's solvers alternate between NumPy's and SciPy's copies of BLAS. The idle threads of
    each spin on the cores that the other needs, so one thread is two to three times as fast.
    """
    with threadpool_limits(1, "blas"):
        yield


@contextmanager
def hide_main_module() -> Iterator[None]:
    """Keep spawned processes from importing the caller's script, which may lack a main guard."""
    main_module = sys.modules["__main__"]
    sys.modules["__main__"] = ModuleType("__main__")
    try:
        yield
    finally:
        sys.modules["__main__"] = main_module
