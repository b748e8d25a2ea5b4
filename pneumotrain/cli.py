"""The `pneumotrain` command. Heavy libraries are imported only when a command runs."""

import json
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import catalog
import pneumotrain
from catalog.columns import LABEL
from catalog.errors import PneumoError
from catalog.runtime.application import create_app, run_app, split_names
from pneumotrain.audit_commands import register_commands
from pneumotrain.cli_options import (
    ByOption,
    DevicesOption,
    JsonOption,
    RunsArgument,
    StudyArgument,
    VariantsOption,
    WeightsOption,
    print_next_command,
)
from pneumotrain.recipes import RECIPES, Recipe

app = create_app("Train on each variant of a study, or score your own model, and compare the AUCs.")

PartOption = Annotated[
    str, Option(metavar="I/N", help="Run only share I of N of the jobs, as in a SLURM array.")
]
_RECIPE_HELP = " ".join(f"`{name}` {recipe.description}." for name, recipe in RECIPES.items())
_MODEL_DEFAULTS = ", ".join(f"{recipe.default_model} ({name})" for name, recipe in RECIPES.items())


@app.command("run")
def run_training(
    study: StudyArgument,
    runs: RunsArgument,
    variants: VariantsOption = None,
    fold: Annotated[
        list[int] | None, Option(help="A fold to run, from 0; repeatable. Default: all.")
    ] = None,
    recipe: Annotated[str, Option(metavar="|".join(RECIPES), help=_RECIPE_HELP)] = Recipe.name,
    model: Annotated[
        str | None, Option(help=f"A timm model. Default: the one in RUNS, or {_MODEL_DEFAULTS}.")
    ] = None,
    weights: WeightsOption = None,
    epochs: Annotated[int | None, Option(help="Epochs of fine-tuning. Default: 60.")] = None,
    tta: Annotated[
        int | None, Option(help="Test-time augmentations of each image; 0 for none. Default: 50.")
    ] = None,
    batch_size: Annotated[int, Option(help="Images in each step.")] = Recipe.batch_size,
    learning_rate: Annotated[
        float | None, Option(help="For fine-tuning; divided by 10 after epoch 25. Default: 0.001.")
    ] = None,
    seed: Annotated[
        int, Option(help="For fine-tuning's new head, batch order and augmentations.")
    ] = Recipe.seed,
    target: Annotated[
        str, Option(metavar="COLUMN", help="What the model learns to predict, such as view.")
    ] = LABEL,
    balance: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Weight training so that the label is independent of it."),
    ] = None,
    devices: DevicesOption = None,
    jobs_per_device: Annotated[
        int | None,
        Option(help="Folds fine-tuned at once on each device. Default: 1; 5 with --experimental."),
    ] = None,
    part: PartOption = "1/1",
    compiled: Annotated[
        bool | None,
        Option("--compile/--no-compile", help="Compile the model. Default: in a long GPU run."),
    ] = None,
    experimental: Annotated[
        bool, Option("--experimental", help="Use the unvalidated GPU paths; see docs/gpus.md.")
    ] = False,
) -> None:
    """Train and test a model on each variant and fold. Repeat the command to resume."""
    pneumotrain.run(
        study,
        runs,
        Recipe(recipe, model, weights, epochs, tta, batch_size, seed, learning_rate, balance),
        variants=split_names(variants),
        folds=fold,
        target=target,
        devices=split_names(devices),
        part=_parse_part(part),
        compiled=compiled,
        jobs_per_device=jobs_per_device,
        experimental=experimental,
    )
    print_next_command(runs)


@app.command("cross")
def run_cross_tests(
    study: StudyArgument,
    runs: RunsArgument,
    variants: VariantsOption = None,
    weights: WeightsOption = None,
    devices: DevicesOption = None,
    part: PartOption = "1/1",
) -> None:
    """Test each fold's model on that fold of the other variants."""
    pneumotrain.cross(
        study,
        runs,
        variants=split_names(variants),
        weights=weights,
        devices=split_names(devices),
        part=_parse_part(part),
    )
    print_next_command(runs)


@app.command("table")
def print_table(runs: RunsArgument, by: ByOption = None, as_json: JsonOption = False) -> None:
    """Print each variant's AUC and verdict, and the confounders."""
    if as_json:
        print(json.dumps(catalog.analyse(runs, by), indent=1))
    else:
        print(pneumotrain.table(runs, by))


register_commands(app)


@app.command("compare")
def print_comparison(
    runs_a: Annotated[Path, Argument(help="The reference results.")],
    runs_b: Annotated[Path, Argument(help="Results on the same study, such as a --balance run.")],
    by: ByOption = None,
    as_json: JsonOption = False,
) -> None:
    """Print the paired differences between two runs, B minus A."""
    from catalog.reporting.comparison import format_comparison

    comparison = catalog.compare(runs_a, runs_b, by)
    print(json.dumps(comparison, indent=1) if as_json else format_comparison(comparison))


def _parse_part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not match:
        raise PneumoError(f"--part is {text!r}. Write it as I/N, such as 2/4.")
    return int(match[1]), int(match[2])


def main() -> None:
    run_app(app, "train")
