"""No table: one directory for each class, optionally within or around `train/` and `test/`."""

import re
from itertools import takewhile

from catalog.errors import PneumoError
from pneumoprep.inputs.files import normalize_id
from pneumoprep.inputs.labels import label_by_class, select_target_class
from pneumoprep.inputs.layouts import LabelSet, LabelSource, Layout
from pneumoprep.inputs.matching import get_suffix
from pneumoprep.inputs.splits import parse_split

type Directories = tuple[str, ...]

_MASK_DIRECTORY = re.compile(r"(^|[\W_])(masks?|segmentations?)$", re.IGNORECASE)


def read_class_directories(label_source: LabelSource) -> LabelSet | None:
    if label_source.label_file is not None:
        return None
    target_class = label_source.target_class
    directories_by_path = {
        file.name: directories
        for file in label_source.files
        if file.has_image_name and (directories := _list_directories(file.name))
    }
    distinct = set(directories_by_path.values())
    parents = _find_class_parents(distinct, target_class)
    class_by_directories = {
        directories: directories[depth]
        for directories in distinct
        for depth in range(len(directories))
        if directories[:depth] in parents
    }
    class_names = set(class_by_directories.values())
    if len({name.casefold() for name in class_names}) < 2:
        return None
    try:
        target = select_target_class(class_names, target_class)
    except PneumoError as error:
        raise PneumoError(
            f"{label_source.source} has no label table, so its directories are read as classes. "
            f"{error} For a table, use --labels FILE."
        ) from error
    paths = [path for path, names in directories_by_path.items() if names in class_by_directories]
    labels = (label_by_class(class_by_directories[directories_by_path[p]], target) for p in paths)
    return LabelSet(dict(zip(_choose_keys(paths, label_source), labels, strict=True)))


def _list_directories(path: str) -> Directories:
    """Return a file's directories without those of the split, or none if the file is a mask."""
    names = path.split("/")[:-1]
    if any(map(_MASK_DIRECTORY.search, names)):
        return ()
    return tuple(name for name in names if not parse_split(name))


def _find_class_parents(distinct: set[Directories], target_class: str | None) -> set[Directories]:
    """Return the parents of the directories named `target_class`, or else the common parent."""
    target = (target_class or "").strip().casefold()
    parents = {
        directories[:depth]
        for directories in distinct
        for depth, name in enumerate(directories)
        if name.casefold() == target
    }
    shared_levels = takewhile(lambda names: len(set(names)) == 1, zip(*distinct, strict=False))
    return parents or {tuple(names[0] for names in shared_levels)}


def _choose_keys(paths: list[str], label_source: LabelSource) -> list[str]:
    """Identify images by file name if those are unique, and else by path."""
    keys = [normalize_id(path) for path in paths]
    names = [get_suffix(key, 1) for key in keys]
    labelled_names = set(names)
    file_count = sum(normalize_id(file.basename) in labelled_names for file in label_source.files)
    return names if file_count == len(labelled_names) else keys


LAYOUT = Layout(read_class_directories, priority=80)
