"""The name and the version of the installed distribution."""

from functools import cache
from importlib.metadata import version

DISTRIBUTION = "pneumo-shortcuts"


@cache
def get_version() -> str:
    return version(DISTRIBUTION)
