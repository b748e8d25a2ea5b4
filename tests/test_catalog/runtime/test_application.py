"""What the three commands share: help, version and error handling."""

import errno
import re
from importlib.metadata import version
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

import catalog.cli
import pneumoprep.cli
import pneumotrain.cli
from catalog import PneumoError
from catalog.runtime.application import create_app, run_app
from catalog.storage.locks import lock_directory

APPS = [pneumoprep.cli.app, pneumotrain.cli.app, catalog.cli.app]


@pytest.mark.parametrize("app", APPS)
def test_version(app):
    output = CliRunner().invoke(app, ["--version"]).output
    assert output == f"pneumo-shortcuts {version('pneumo-shortcuts')}\n"


@pytest.mark.parametrize("app", APPS)
def test_every_parameter_has_help(app):
    commands = typer.main.get_command(app).commands
    parameters = [(name, p) for name, command in commands.items() for p in command.params]
    assert parameters and [(name, p.name) for name, p in parameters if not p.help] == []


def test_build_help_lists_variants_and_column_roles():
    output = CliRunner().invoke(pneumoprep.cli.app, ["build", "--help"]).output
    assert re.search(r"without-roi-box +The bounding box", output)
    assert re.search(r"view +view, view_position", output)


def test_an_unexpected_error_keeps_its_traceback_in_a_file(monkeypatch, tmp_path):
    app = create_app("Fails.")

    @app.command()
    def divide():
        return 1 / 0

    monkeypatch.setattr("sys.argv", ["program", "divide"])
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    monkeypatch.setattr("gc.set_threshold", lambda _: None)
    with pytest.raises(SystemExit, match="unexpected ZeroDivisionError") as caught:
        run_app(app, "all")
    log_path = Path(re.search(r"is in (\S+\.log)", str(caught.value))[1])
    assert "return 1 / 0" in log_path.read_text()


def test_a_file_system_without_flock_is_refused(monkeypatch, tmp_path):
    def fail(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr("fcntl.flock", fail)
    with pytest.raises(PneumoError, match="does not support flock"), lock_directory(tmp_path):
        pass
