"""The interface of a label layout. Each module of `formats` defines one as `LAYOUT`."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pneumoprep.inputs import formats
from pneumoprep.inputs.files import SourceFile
from pneumoprep.inputs.labels import ImageLabel
from pneumoprep.inputs.table import Table


@dataclass(frozen=True)
class LabelSource:
    """What a layout reads from."""

    source: Path
    files: list[SourceFile]
    basenames: set[str]
    """The normalized name of each file."""
    label_file: SourceFile | None
    table: Table | None
    """The content of `label_file`, unless that is JSON."""
    target_class: str | None
    column_names: Mapping[str, str]


@dataclass(frozen=True)
class LabelSet:
    """What a layout returns."""

    labels: dict[str, ImageLabel]
    """By normalized image id."""
    metadata_tables: list[Table] = field(default_factory=list)
    """The columns that did not define the label, in ascending precedence."""
    patient_pattern: str | None = None
    """A regular expression that extracts the patient from the layout's file paths."""
    is_rsna: bool = False
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Layout:
    read_labels: Callable[[LabelSource], LabelSet | None]
    """Returns None for input in another layout."""
    priority: int
    """Layouts are tried in ascending order, so a special case precedes the generic layout."""
    file_names: tuple[str, ...] = ()
    """Lower-case names of its label file, to search for when `--labels` is not given."""


@cache
def load_layouts() -> list[Layout]:
    """Return the `LAYOUT` of every module in `formats`, in ascending priority."""
    modules = pkgutil.iter_modules(formats.__path__, f"{formats.__name__}.")
    layouts = [importlib.import_module(module.name).LAYOUT for module in modules]
    return sorted(layouts, key=lambda layout: layout.priority)
