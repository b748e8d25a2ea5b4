"""The `evaluate` and `locate` commands. Heavy libraries are imported only when one runs."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

import pneumotrain
from catalog.errors import PneumoError
from catalog.runtime.application import split_names
from pneumotrain.cli_options import (
    JsonOption,
    RunsArgument,
    StudyArgument,
    VariantsOption,
    print_next_command,
)

DeviceOption = Annotated[
    str | None,
    Option("--device", "--devices", help="A GPU index, or cpu. Default: GPU 0, or else the CPU."),
]


def register_commands(app: Typer) -> None:
    app.command("evaluate")(evaluate_model)
    app.command("locate")(locate_signal)


def evaluate_model(
    study: StudyArgument,
    runs: RunsArgument,
    model: Annotated[
        str | None,
        Option(
            help="A timm name, FILE.pt2, FILE.onnx, MODULE:FACTORY, or the RUNS/VARIANT directory "
            "of a run on another study."
        ),
    ] = None,
    weights: Annotated[
        Path | None, Option(help="The checkpoint, with its head, for a timm name or a factory.")
    ] = None,
    predictions: Annotated[
        Path | None,
        Option(
            help="Instead of a model: a CSV file with image_id, score and, optionally, variant."
        ),
    ] = None,
    input_size: Annotated[
        int | None, Option(help="The input's side in pixels. Default: the model's, or the study's.")
    ] = None,
    channels: Annotated[
        int | None,
        Option(metavar="1|3", help="Input channels. Default: the model's, or the study's."),
    ] = None,
    mean: Annotated[
        str | None,
        Option(metavar="M|R,G,B", help="Subtracted from pixels in 0 to 1. Default: timm's, or 0."),
    ] = None,
    std: Annotated[
        str | None, Option(metavar="S|R,G,B", help="The divisor after that. Default: timm's, or 1.")
    ] = None,
    positive_index: Annotated[
        str | None,
        Option(
            metavar="I,J", help="The positive outputs, from 0. Needed for more than two outputs."
        ),
    ] = None,
    activation: Annotated[
        str | None,
        Option(
            metavar="softmax|sigmoid|none",
            help="What turns outputs into probabilities; give sigmoid for a multi-label model. "
            "Default: sigmoid for one output, none for outputs that sum to 1, otherwise softmax.",
        ),
    ] = None,
    variants: VariantsOption = None,
    device: DeviceOption = None,
    batch_size: Annotated[int, Option(help="The most images in a forward pass.")] = 16,
) -> None:
    """Score a frozen model on each variant. The study must not hold its training images."""
    pneumotrain.evaluate(
        study,
        runs,
        model,
        weights=weights,
        predictions=predictions,
        input_size=input_size,
        channels=channels,
        mean=_parse_numbers("--mean", mean, float),
        std=_parse_numbers("--std", std, float),
        positive_index=_parse_numbers("--positive-index", positive_index, int),
        activation=activation,
        variants=split_names(variants),
        device=device,
        batch_size=batch_size,
    )
    print_next_command(runs)


def locate_signal(
    study: StudyArgument,
    runs: RunsArgument,
    variants: VariantsOption = None,
    images: Annotated[
        int, Option(help="Images to test in each variant. More find a weaker signal.")
    ] = 200,
    model: Annotated[
        str | None, Option(help="The model of `evaluate`, if it is a factory or has moved.")
    ] = None,
    weights: Annotated[
        Path | None, Option(help="The --weights of a probe, or those of `evaluate` if they moved.")
    ] = None,
    device: DeviceOption = None,
    as_json: JsonOption = False,
) -> None:
    """Map where in each variant the models find the label's signal."""
    from catalog.locations import format_locations

    results = pneumotrain.locate(
        study,
        runs,
        variants=split_names(variants),
        image_count=images,
        model=model,
        weights=weights,
        device=device,
    )
    print(json.dumps(results, indent=1) if as_json else format_locations(runs, results))


def _parse_numbers[Number](
    option: str, text: str | None, parse: Callable[[str], Number]
) -> list[Number] | None:
    try:
        return None if text is None else [parse(item) for item in text.split(",")]
    except ValueError:
        kind = "integers" if parse is int else "numbers"
        raise PneumoError(f"{option} is {text!r}. Give {kind}, separated by commas.") from None
