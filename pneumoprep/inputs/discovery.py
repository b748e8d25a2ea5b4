"""Finds the label file and the tables that accompany it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from catalog.errors import PneumoError, format_truncated_list
from pneumoprep.inputs.files import SourceFile
from pneumoprep.inputs.layouts import LabelSource, load_layouts


def list_label_names() -> list[str]:
    """Return the names of label files to search for, in descending precedence."""
    return [name for layout in load_layouts() for name in layout.file_names]


def find_label_file(
    source: Path, files: list[SourceFile], target_class: str | None
) -> SourceFile | None:
    """Search the source for a label file, then the directory above it.

    A directory named `target_class` takes precedence over a table outside the source.

    Raises:
        PneumoError: Several files have the first name found.
    """
    names = _add_variants(list_label_names())
    if label_file := _select_label_file(source, files, names):
        return label_file
    class_directory = f"/{(target_class or '').strip().casefold()}/"
    if any(class_directory in f"/{file.name.casefold()}" for file in files):
        return None
    return _select_label_file(source.parent, _list_named_files(source.parent, names), names)


def find_sidecar_file(label_source: LabelSource, names: Sequence[str]) -> SourceFile | None:
    """Return the first of `names` beside the labels, at the top of the source, or beside it."""
    names = _add_variants(names)
    label_file, files = label_source.label_file, label_source.files
    candidates = _list_named_files(label_source.source.parent, names)
    candidates += [file for file in files if file.name.lower() in names]
    if label_file and label_file.is_zipped:
        prefix = label_file.name.removesuffix(label_file.basename)
        candidates += [file for file in files if file.name.removeprefix(prefix).lower() in names]
    elif label_file:
        candidates += _list_named_files(Path(label_file.root, label_file.name).parent, names)
    by_name = {file.basename.lower(): file for file in candidates}
    return next((by_name[name] for name in names if name in by_name), None)


def _add_variants(names: Sequence[str]) -> list[str]:
    """Append the .csv.gz and .xlsx form of each CSV file name."""
    stems = [name.removesuffix(".csv") for name in names if name.endswith(".csv")]
    return [*names, *(stem + extension for stem in stems for extension in (".csv.gz", ".xlsx"))]


def _list_named_files(directory: Path, names: Sequence[str]) -> list[SourceFile]:
    try:
        paths = [path for path in directory.iterdir() if path.name.lower() in names]
    except PermissionError:  # a parent directory may be traversable and not listable
        return []
    return [SourceFile.from_path(path) for path in paths if path.is_file()]


def _select_label_file(
    directory: Path, files: Iterable[SourceFile], names: Sequence[str]
) -> SourceFile | None:
    candidates = [file for file in files if file.basename.lower() in names]
    for name in names:
        matches = [file for file in candidates if file.basename.lower() == name]
        if len(matches) > 1:
            raise PneumoError(
                f"{directory} has several label tables: {format_truncated_list(matches)}. "
                "Choose one with --labels."
            )
        if matches:
            return matches[0]
    return None
