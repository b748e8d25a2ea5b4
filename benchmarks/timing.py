"""Whole-process time and memory of a command."""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

SCRIPTS_DIRECTORY = Path(sys.executable).parent


@dataclass(frozen=True)
class Cost:
    seconds: float
    main_mb: float
    child_mb: float
    """The peak of the largest child process."""
    cpu_seconds: float
    """Of all processes together."""

    def __str__(self):
        return (
            f"{self.seconds:7.1f} s   main {self.main_mb:5.0f} MB   child {self.child_mb:5.0f} MB"
        )


def read_child_cpu_seconds():
    times = os.times()
    return times.children_user + times.children_system


def measure_command(*command, statuses=(0,)):
    os.sync()  # so that no command pays for the writes of the one before
    with tempfile.TemporaryFile() as log:
        start, start_cpu_seconds = time.perf_counter(), read_child_cpu_seconds()
        process = subprocess.Popen([str(part) for part in command], stdout=log, stderr=log)
        main_bytes, child_bytes = 0, 0
        while process.poll() is None:
            with suppress(psutil.Error, subprocess.TimeoutExpired):
                parent = psutil.Process(process.pid)
                main_bytes = max(main_bytes, parent.memory_info().rss)
                child_bytes = max(
                    [child_bytes, *(p.memory_info().rss for p in parent.children(True))]
                )
                process.wait(0.25)
        seconds = time.perf_counter() - start
        if process.returncode not in statuses:
            log.seek(0)
            sys.exit(f"{command} failed:\n{log.read().decode()[-2000:]}")
    cpu_seconds = read_child_cpu_seconds() - start_cpu_seconds
    return Cost(seconds, main_bytes / 2**20, child_bytes / 2**20, cpu_seconds)
