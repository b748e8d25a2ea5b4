"""A data set's official split into training and test images."""

from collections.abc import Sequence
from typing import Literal, Protocol

from catalog.errors import PneumoError, format_count, format_truncated_list

type Split = Literal["train", "test"]
type Partition = Split | Literal["validation"]

_PARTITIONS: dict[str, Partition] = {
    "train": "train",
    "training": "train",
    "train_val": "train",
    "trainval": "train",
    "val": "validation",
    "valid": "validation",
    "validate": "validation",
    "validation": "validation",
    "test": "test",
    "testing": "test",
}


class SplitImage(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def label(self) -> bool: ...
    @property
    def split(self) -> Split | None: ...


def parse_split(text: str) -> Partition | None:
    """Return the partition that a cell or a directory name stands for, if any."""
    return _PARTITIONS.get(text.casefold())


def find_split_directory(path: str) -> Partition | None:
    """Return the partition that the innermost such directory of a POSIX file path names."""
    return next(filter(None, map(parse_split, reversed(path.split("/")[:-1]))), None)


def resolve_splits(partitions: Sequence[Partition | None]) -> list[Split | None]:
    """Merge validation into the training set, or use it as the test set if there is none."""
    validation_split: Split = "train" if "test" in partitions else "test"
    return [validation_split if name == "validation" else name for name in partitions]


def require_usable_split(images: Sequence[SplitImage]) -> None:
    """Check the split for `--fold-by split`.

    Raises:
        PneumoError: An image has no split, or the training or the test set lacks a class.
    """
    if unassigned := [image.id for image in images if image.split is None]:
        raise PneumoError(
            f"--fold-by split found no split for {format_count(len(unassigned), 'image')}: "
            f"{format_truncated_list(unassigned)}. Use train/ and test/ directories, or a column "
            "of train and test values (--columns split=NAME)."
        )
    for split in ("train", "test"):
        labels = [image.label for image in images if image.split == split]
        if len(set(labels)) < 2:
            raise PneumoError(
                f"The {split} split has {format_count(sum(labels), 'positive')} and "
                f"{format_count(labels.count(False), 'negative')}, and --fold-by split needs both "
                "classes in each split. Correct the split, or use --fold-by person."
            )
