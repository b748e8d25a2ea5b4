import builtins
import os

import pytest

from catalog.runtime.processes import count_usable_cores


@pytest.mark.parametrize(
    ("cpu_max", "expected"), [("max 100000", 16), ("250000 100000", 3), ("3200000 100000", 16)]
)
def test_the_core_count_respects_affinity_and_quota(monkeypatch, tmp_path, cpu_max, expected):
    """The machine has 64 cores, of which the affinity mask allows 16."""
    (tmp_path / "cpu.max").write_text(cpu_max)
    redirects = {"/sys/fs/cgroup/cpu.max": tmp_path / "cpu.max"}

    def redirect(function):
        return lambda path, *args, **kwargs: function(redirects.get(path, path), *args, **kwargs)

    monkeypatch.setattr(builtins, "open", redirect(open))
    monkeypatch.setattr(os.path, "exists", redirect(os.path.exists))
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)))
    assert count_usable_cores() == expected
