"""What the three commands share: the Typer application, and errors without tracebacks."""

import atexit
import errno
import gc
import os
import sys
from typing import Annotated

import typer

from catalog.distribution import DISTRIBUTION, get_version
from catalog.errors import PneumoError
from catalog.runtime.logs import write_traceback


def split_names(names: str | None) -> list[str] | None:
    """Split a comma-separated option into lower-case items."""
    if names is None:
        return None
    return [name.strip().lower() for name in names.split(",") if name.strip()]


def create_app(description: str) -> typer.Typer:
    """Return a Typer application with a --version option."""
    app = typer.Typer(
        help=description,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )

    @app.callback()
    def handle_global_options(
        _: Annotated[
            bool,
            typer.Option(
                "--version", callback=_print_version, is_eager=True, help="Show the version."
            ),
        ] = False,
    ) -> None:
        pass

    return app


def _print_version(requested: bool) -> None:
    if requested:
        print(f"{DISTRIBUTION} {get_version()}")
        raise typer.Exit


def _skip_final_collection() -> None:
    """Collecting the imported modules at exit takes up to a second."""
    if "triton" not in sys.modules:  # its extension prints a report of every uncollected object
        gc.freeze()


def run_app(app: typer.Typer, extra: str) -> None:
    """Run `app`, and turn any error into a message. `extra` is the install extra that it needs."""
    gc.set_threshold(100_000)  # imports and tables create many long-lived objects and few cycles
    atexit.register(_skip_final_collection)
    try:
        app()
    except PneumoError as error:
        sys.exit(f"Error: {error}")
    except ImportError as error:
        sys.exit(
            f"Error: {str(error).splitlines()[0]}\nThis command needs the `{extra}` extra. "
            f'In a clone of the project, run: pip install ".[{extra}]"'
        )
    except OSError as error:
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause = os.strerror(error.errno) if error.errno else error
        remedy = "Free some space" if is_disk_full else "Check the path and its permissions"
        location = f"{error.filename}: " if error.filename else ""
        sys.exit(f"Error: {location}{cause}. {remedy}, then repeat the command; it resumes.")
    except Exception as error:
        sys.exit(
            f"Error: unexpected {type(error).__name__}: {error}\n"
            f"The traceback is in {write_traceback(error)}. Attach that file to a bug report."
        )
