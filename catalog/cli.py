"""The `pneumocatalog` command. Heavy libraries load only once a command runs."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import catalog
from catalog.runtime.application import create_app, run_app

LEAKAGE_EXIT_STATUS = 3

app = create_app("Verify a study, audit its masks, and report or export it.")

StudyArgument = Annotated[Path, Argument(help="The directory that `pneumoprep build` wrote.")]
ByOption = Annotated[
    str | None,
    Option(
        metavar="COLUMN",
        help="With --runs: the metadata column to adjust for, as in `pneumotrain table`.",
    ),
]
OverwriteOption = Annotated[
    bool,
    Option(
        "--overwrite",
        help="Also replace files that pneumocatalog did not write, or that were edited since.",
    ),
]


@app.command("verify")
def verify_study(study: StudyArgument) -> None:
    """Check every checksum, and that the pixels match the masks."""
    result = catalog.verify(study)
    if result.sound:
        print(result)
    result.require_sound()


@app.command("audit")
def audit_study(
    study: StudyArgument,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
) -> None:
    """Test whether the masks give the label away; exit with 3 if so."""
    result = catalog.audit(study)
    print(json.dumps(result.figures, indent=1) if as_json else result)
    if result.leaking:
        names = ", ".join(result.leaking)
        print(f"Mask leakage: the masks give the label away in {names}.", file=sys.stderr)
        raise typer.Exit(LEAKAGE_EXIT_STATUS)


@app.command("show")
def write_sheet(
    study: StudyArgument,
    output: Annotated[Path, Option("--output", "-o", help="The PNG file to write.")],
    image_id: Annotated[
        list[str] | None, Argument(help="The images to show. Default: three of each class.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write a contact sheet of images in every variant."""
    print(catalog.show(study, output, image_id or (), overwrite=overwrite))


@app.command("report")
def write_report(
    study: StudyArgument,
    output: Annotated[Path, Option("--output", "-o", help="The HTML file to write.")],
    runs: Annotated[
        Path | None,
        Option(
            help="Add the results in this RUNS directory, from `pneumotrain run` or `evaluate`."
        ),
    ] = None,
    images: Annotated[bool, Option(help="Whether to embed the study's images.")] = True,
    by: ByOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write the audit and any results as one offline HTML file."""
    print(catalog.report(study, output, runs, images=images, by=by, overwrite=overwrite))


@app.command("export")
def export_study(
    study: StudyArgument,
    output: Annotated[Path, Option("--output", "-o", help="The directory to write into.")],
    images: Annotated[
        bool,
        Option(
            "--images",
            help="Also write every variant's images as PNG, listed in image_files.csv. Add a "
            "score column to a copy of that file for `pneumotrain evaluate --predictions`.",
        ),
    ] = False,
    runs: Annotated[
        Path | None,
        Option(
            help="Also write the results in this RUNS directory: tables as CSV and LaTeX, plots "
            "as SVG and PDF, and a methods paragraph."
        ),
    ] = None,
    by: ByOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write the study's tables as CSV, and optionally images and results."""
    paths = catalog.export(study, output, images=images, runs=runs, by=by, overwrite=overwrite)
    print(*paths, sep="\n")


def main() -> None:
    run_app(app, "catalog")
