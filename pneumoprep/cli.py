"""The `pneumoprep` command. Heavy libraries load only once a command runs."""

import shlex
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperCommand

import pneumoprep
from catalog.errors import PneumoError
from catalog.runtime.application import create_app, run_app, split_names
from pneumoprep.options import (
    DEFAULT_BLUR,
    DEFAULT_LUNG_DILATION,
    DEFAULT_SAMPLER,
    FoldBy,
    FollowUps,
    Labelling,
    Negatives,
    Sampler,
    Settings,
    Shortcut,
    Uncertain,
)

app = create_app("Turn images and their labels into a study: every masked variant, in Zarr.")

StudyDirectory = Annotated[Path, Argument(help="The study directory.")]
Workers = Annotated[int | None, Option(help="Local worker processes. Default: one for each core.")]
Scheduler = Annotated[str | None, Option(help="A Dask scheduler's address or scheduler file.")]
Metadata = Annotated[Path | None, Option(help="A table of further columns for each image.")]
ColumnNames = Annotated[str, Option(help="Column names by role, as in id=Scan,x_min=Left.")]
Blur = Annotated[
    float | None,
    Option(help=f"The blurred variants' sigma, in % of the side. Default: {DEFAULT_BLUR:g}."),
]
ChestMasks = Annotated[Path | None, Option(help="A directory of masks for the chest variant.")]
RoiMasks = Annotated[
    Path | None, Option(help="A directory of masks for the ROI variants. Default: the lungs.")
]
RoiDilation = Annotated[
    float | None,
    Option(
        help="Grow the region of interest by this % of the side. "
        f"Default: {DEFAULT_LUNG_DILATION:g} for detected lungs, 0 for --roi-masks."
    ),
]


class ReferenceCommand(TyperCommand):
    """Ends its help with the variants and the column roles, which are slow to import."""

    def format_epilog(self, ctx: Any, formatter: Any) -> None:
        from catalog.variants import VARIANT_NAMES, get_variant
        from pneumoprep.inputs.roles import ROLES

        variants = [(name, get_variant(name).description) for name in VARIANT_NAMES]
        with formatter.section("Variants"):
            formatter.write_dl([*variants, ("fixed-N", "As fixed-70, with N from 1 to 100")])
        with formatter.section("Column roles, and the names that are recognised for them"):
            formatter.write_dl([(role, ", ".join(names.split())) for role, names in ROLES.items()])


@app.command()
def phantom(
    directory: Annotated[Path, Argument(metavar="DIR", help="A new or empty directory.")],
    images: Annotated[int, Option(help="The number of images.")] = 300,
    shortcut: Annotated[Shortcut, Option(help="The shortcut to plant.")] = "border",
    seed: Annotated[int, Option(help="The random seed.")] = 0,
) -> None:
    """Draw synthetic chest-like DICOMs, with or without a planted shortcut."""
    pneumoprep.phantom(directory, images, shortcut, seed)
    print(f"{directory}: {images:,} synthetic images, shortcut: {shortcut}.")
    print(f"Next:  pneumoprep build {shlex.quote(str(directory))} study")


@app.command(cls=ReferenceCommand)
def build(
    source: Annotated[Path, Argument(help="A directory or zip of images.")],
    study: StudyDirectory,
    labels: Annotated[Path | None, Option(help="The label table, or COCO JSON.")] = None,
    people: Annotated[Path | None, Option(help="A table of each image's patient.")] = None,
    patient_pattern: Annotated[
        str | None, Option(help="A regular expression that finds the patient in an image's path.")
    ] = None,
    metadata: Metadata = None,
    columns: ColumnNames = "",
    target_class: Annotated[str | None, Option("--class", help="The positive class.")] = None,
    negatives: Annotated[Negatives, Option(help="Which negatives to keep.")] = "all",
    uncertain: Annotated[Uncertain, Option(help="What a label of -1 becomes.")] = "drop",
    variants: Annotated[
        str | None, Option(help="A,B. Default: the paper's seven, or those that need no boxes.")
    ] = None,
    size: Annotated[int, Option(help="The side of stored images, in pixels.")] = Settings.size,
    color: Annotated[bool, Option("--color", help="Store three channels.")] = False,
    sampler: Annotated[
        Sampler | None,
        Option(help=f"How negatives get boxes. Default: the study's, or {DEFAULT_SAMPLER}."),
    ] = None,
    folds: Annotated[int, Option(help="The number of cross-validation folds.")] = Settings.folds,
    fold_by: Annotated[
        FoldBy, Option(help="Split by patient or by image, or keep the official split.")
    ] = Settings.fold_by,
    seed: Annotated[int, Option(help="The seed of folds and sampled boxes.")] = Settings.seed,
    blur: Blur = None,
    chest_masks: ChestMasks = None,
    roi_masks: RoiMasks = None,
    roi_dilation: RoiDilation = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Leave out unreadable files.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace the study, once the new one is complete.")
    ] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Report, and write nothing.")] = False,
) -> None:
    """Build a study. Repeating the command resumes or repairs it."""
    settings = Settings(size, sampler, folds, fold_by, seed, color)
    follow_ups = FollowUps(blur, chest_masks, roi_masks, roi_dilation)
    labelling = Labelling(
        labels,
        people,
        metadata,
        _parse_column_names(columns),
        target_class,
        negatives,
        uncertain,
        patient_pattern,
    )
    if dry_run:
        inspection = pneumoprep.dry_run(
            source,
            settings=settings,
            labelling=labelling,
            variants=split_names(variants),
            follow_ups=follow_ups,
            workers=workers,
            scheduler=scheduler,
        )
        print(inspection)
        raise typer.Exit(int(not inspection.would_build(skip_bad)))
    from pneumoprep.summary import format_summary

    built_study = pneumoprep.build(
        source,
        study,
        settings=settings,
        labelling=labelling,
        variants=split_names(variants),
        follow_ups=follow_ups,
        workers=workers,
        scheduler=scheduler,
        skip_bad=skip_bad,
        overwrite=overwrite,
    )
    print(format_summary(built_study, study))


@app.command(cls=ReferenceCommand)
def add(
    study: StudyDirectory,
    variants: Annotated[str | None, Option(help="A,B, such as blurred,chest,fixed-50.")] = None,
    metadata: Metadata = None,
    columns: ColumnNames = "",
    blur: Blur = None,
    chest_masks: ChestMasks = None,
    roi_masks: RoiMasks = None,
    roi_dilation: RoiDilation = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Add variants or metadata columns to a finished study, without its source images."""
    from pneumoprep.summary import format_summary

    updated_study = pneumoprep.add(
        study,
        split_names(variants),
        follow_ups=FollowUps(blur, chest_masks, roi_masks, roi_dilation),
        metadata=metadata,
        columns=_parse_column_names(columns),
        workers=workers,
        scheduler=scheduler,
    )
    print(format_summary(updated_study, study))


def _parse_column_names(columns: str) -> dict[str, str]:
    pairs = [item.partition("=") for item in columns.split(",") if item.strip()]
    if not all(name.strip() for _, _, name in pairs):
        raise PneumoError(f"--columns is {columns!r}. Write it as id=Scan,x_min=Left.")
    return {role.strip(): name.strip() for role, _, name in pairs}


def main() -> None:
    run_app(app, "prep")
