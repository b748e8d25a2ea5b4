"""What a user can choose about a study. Invalid values raise on construction."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, get_args

from catalog.errors import require_between, require_one_of

Sampler = Literal["anatomy", "joint", "paper"]
FoldBy = Literal["person", "image", "split"]
Negatives = Literal["all", "normal", "not-normal"]
Uncertain = Literal["drop", "positive", "negative"]
Shortcut = Literal["border", "view", "none"]

DEFAULT_SAMPLER: Sampler = "anatomy"
DEFAULT_BLUR = 2.0
DEFAULT_LUNG_DILATION = 3.0


@dataclass(frozen=True)
class Settings:
    """With the inputs, these define a study."""

    size: int = 299
    sampler: Sampler | None = None
    """By default the sampler of the existing study, or `anatomy` for a new one."""
    folds: int = 10
    fold_by: FoldBy = "person"
    seed: int = 0
    color: bool = False
    """Whether to store three channels."""

    def __post_init__(self) -> None:
        require_between("--size", self.size, 16, 1024)
        require_one_of("--sampler", self.sampler or DEFAULT_SAMPLER, get_args(Sampler))
        require_between("--folds", self.folds, 2, 100)
        require_one_of("--fold-by", self.fold_by, get_args(FoldBy))
        require_between("--seed", self.seed, 0, 2**32 - 1)


@dataclass(frozen=True)
class Labelling:
    """Where the tables are and how to read them. RSNA's download needs none of this."""

    labels: str | Path | None = None
    people: str | Path | None = None
    metadata: str | Path | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    """A column's name for each role that is not recognised, such as `{"id": "Scan"}`."""
    target_class: str | None = None
    negatives: Negatives = "all"
    uncertain: Uncertain = "drop"
    """What an uncertain label (-1) becomes."""
    patient_pattern: str | None = None
    """A regular expression that finds the patient in an image's path."""

    def __post_init__(self) -> None:
        require_one_of("--negatives", self.negatives, get_args(Negatives))
        require_one_of("--uncertain", self.uncertain, get_args(Uncertain))


@dataclass(frozen=True)
class FollowUps:
    """Settings of the blurred, chest and ROI variants. By default, those of the study."""

    blur: float | None = None
    """The Gaussian's sigma, in percent of the image's side."""
    chest_masks: str | Path | None = None
    """A directory of `<image_id>.png` masks, used instead of the lung segmenter."""
    roi_masks: str | Path | None = None
    """Likewise, for the region of interest."""
    roi_dilation: float | None = None
    """How far the region is grown, in percent of the side: by default 3 for lungs, 0 for masks."""

    def __post_init__(self) -> None:
        if self.blur is not None:
            require_between("--blur", self.blur, 0.1, 25)
        require_between("--roi-dilation", self.roi_dilation or 0, 0, 50)
