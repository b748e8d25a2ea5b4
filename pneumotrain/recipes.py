"""The recipes: how a model is trained and tested. To add one, add it to this file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from catalog.errors import PneumoError, require_between, require_one_of
from catalog.reporting import published

type Normalization = tuple[tuple[float, ...], tuple[float, ...]]
"""The mean and the standard deviation of each channel."""


@dataclass(frozen=True)
class RecipeDefinition:
    description: str
    classifier: str
    """`module:class` of its `Classifier`, imported only when a job runs."""
    default_model: str
    settings: Mapping[str, Any]
    """The fields of `RecipeRecord` that apply, with their defaults."""
    has_long_jobs: bool
    """Long jobs log their own progress and share a GPU. Short ones get one progress bar."""
    normalizations: Mapping[str, Normalization] = field(default_factory=dict)
    """By timm architecture, where the recipe overrides the model's own normalization."""


RECIPES = {
    "paper": RecipeDefinition(
        "fine-tunes every layer, as the paper did",
        "pneumotrain.finetune:FineTuneClassifier",
        published.MODEL,
        {
            "epochs": published.EPOCHS,
            "tta": published.TTA_COUNT,
            "batch_size": published.BATCH_SIZE,
            "seed": 0,
            "learning_rate": 0.001,
            "decay_epoch": 25,
            "momentum": 0.9,
            "weight_decay": 0.001,
        },
        has_long_jobs=True,
        # The paper used ImageNet's values, although these weights were trained with 0.5 and 0.5.
        normalizations={"inception_v4": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))},
    ),
    "probe": RecipeDefinition(
        "fits a logistic regression on frozen features, in minutes on a CPU",
        "pneumotrain.probe:ProbeClassifier",
        "mobilenetv3_large_100.ra_in1k",
        {"penalty": 100.0},
        has_long_jobs=False,
    ),
}


@dataclass(frozen=True)
class Recipe:
    """The user's choice of recipe and settings.

    Attributes:
        name: `paper` fine-tunes every layer. `probe` fits only on frozen features.
        model: A timm name. The default is the one that RUNS records, or else the recipe's.
        weights: The model's pretrained weights, for a machine that cannot download them.
        epochs: For `paper`; 60 by default.
        tta: Augmented copies of each test image, for `paper`; 50 by default. 0 uses none.
        batch_size: Images in a training step, or in a batch of the probe's feature extraction.
        seed: For the new head, the batch order and the augmentations.
        learning_rate: For `paper`; 0.001 by default. It is divided by 10 after epoch 25.
        balance: A column. Training is weighted so that the label is independent of it.

    Raises:
        PneumoError: A value is out of range, or does not apply to the recipe.
    """

    name: str = "paper"
    model: str | None = None
    weights: str | Path | None = None
    epochs: int | None = None
    tta: int | None = None
    batch_size: int = published.BATCH_SIZE
    seed: int = 0
    learning_rate: float | None = None
    balance: str | None = None

    def __post_init__(self) -> None:
        require_one_of("--recipe", self.name, RECIPES)
        require_between("--batch-size", self.batch_size, 2, 65_536)
        require_between("--seed", self.seed, 0, 2**32 - 1)
        limits = {"epochs": (1, 10_000), "tta": (0, 10_000), "learning_rate": (1e-9, 10)}
        for name, (low, high) in limits.items():
            if (value := getattr(self, name)) is None:
                continue
            option = f"--{name.replace('_', '-')}"
            if name not in self.definition.settings:
                raise PneumoError(f"{option} does not apply to --recipe {self.name}. Leave it out.")
            require_between(option, value, low, high)

    @property
    def definition(self) -> RecipeDefinition:
        return RECIPES[self.name]
