"""Log messages on stderr, and tracebacks in a file."""

import logging
import sys
import tempfile
import traceback
from functools import cache
from pathlib import Path


class _DefaultHandler(logging.Handler):
    """Writes to stderr unless the caller has configured logging."""

    def emit(self, record: logging.LogRecord) -> None:
        if not logging.getLogger().handlers:
            sys.stderr.write(self.format(record) + "\n")  # one write keeps processes' lines whole
            sys.stderr.flush()


def get_logger(module_name: str) -> logging.Logger:
    """Return a module's logger. Its INFO messages show by default, in subprocesses too."""
    _configure_package_logger(module_name.partition(".")[0])
    return logging.getLogger(module_name)


@cache
def _configure_package_logger(package: str) -> None:
    logger = logging.getLogger(package)
    logger.setLevel(logger.level or logging.INFO)
    logger.addHandler(_DefaultHandler())


def write_traceback(error: BaseException, directory: Path | None = None) -> Path:
    """Write the traceback to a new file in `directory` or the temporary directory; return it."""
    with tempfile.NamedTemporaryFile(
        "w", encoding="utf-8", prefix="pneumo-error-", suffix=".log", dir=directory, delete=False
    ) as file:
        traceback.print_exception(error, file=file)
    return Path(file.name)
