"""Process-level support: the Typer application, logging, progress and subprocesses."""
