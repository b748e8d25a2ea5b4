"""Arguments and options that several commands share."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

StudyArgument = Annotated[Path, Argument(help="A study, or a directory of its <variant>.zarr.")]
RunsArgument = Annotated[Path, Argument(help="The directory of results.")]
VariantsOption = Annotated[
    str | None,
    Option(metavar="A,B", help="Variants, such as original,fixed-90. Default: all that exist."),
]
WeightsOption = Annotated[
    Path | None, Option(help="The model's pretrained weights. Default: download them.")
]
DevicesOption = Annotated[
    str | None,
    Option(help="GPU indices such as 0,1, or cpu. Default: GPU 0, or else the CPU."),
]
ByOption = Annotated[
    str | None,
    Option(metavar="COLUMN", help="The column to stratify by. Default: view, if there are views."),
]
JsonOption = Annotated[bool, Option("--json", help="Print every figure as JSON.")]


def print_next_command(runs: Path) -> None:
    print(f"Next:  pneumotrain table {shlex.quote(str(runs))}")
