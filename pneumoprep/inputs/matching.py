"""Matches image ids to paths by their longest unique suffix."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from pneumoprep.inputs.splits import parse_split


def get_suffix(path: str, depth: int) -> str:
    """Return the last `depth` components of a POSIX path."""
    return "/".join(path.rsplit("/", depth)[-depth:])


def count_common_components(first: str, second: str) -> int:
    """Return how many trailing components two POSIX paths share."""
    pairs = list(zip(reversed(first.split("/")), reversed(second.split("/")), strict=False))
    return next((depth for depth, (a, b) in enumerate(pairs) if a != b), len(pairs))


def match_suffixes(
    keys: Collection[str], paths: Sequence[str], root_name: str = ""
) -> dict[str, list[int]]:
    """Find the paths that share the longest suffix with each key.

    A key that is a suffix of several paths matches them all. A key with extra leading directories
    matches only if the shared suffix is unique among both keys and paths, and those directories
    do not identify a different image.

    Args:
        keys: Distinct ids, from `normalize_id`.
        paths: Paths, from `normalize_id`.
        root_name: The case-folded name of the directory that `paths` are relative to.

    Returns:
        Indices into `paths`, for each key that has a match.
    """
    directories = {name for path in paths for name in path.split("/")[:-1]}
    max_depth = min(_get_max_depth(keys), _get_max_depth(paths))
    matches: dict[str, list[int]] = {}
    pending = list(keys)
    for depth in range(max_depth, 0, -1):
        if not pending:
            break
        indices_by_suffix = defaultdict(list)
        for index, path in enumerate(paths):
            if path.count("/") + 1 >= depth:
                indices_by_suffix[get_suffix(path, depth)].append(index)
        key_counts = Counter(get_suffix(key, depth) for key in keys)
        unmatched = []
        for key in pending:
            suffix = get_suffix(key, depth)
            if not (indices := indices_by_suffix.get(suffix)):
                unmatched.append(key)
            elif suffix == key or (
                len(indices) == key_counts[suffix] == 1
                and not _is_other_image(key, f"{root_name}/{paths[indices[0]]}", depth, directories)
            ):
                matches[key] = indices
        pending = unmatched
    return matches


def _get_max_depth(paths: Collection[str]) -> int:
    return max((path.count("/") + 1 for path in paths), default=0)


def _is_other_image(key: str, path: str, depth: int, directories: set[str]) -> bool:
    """Return whether the directories before the shared suffix conflict.

    `train/1` is not `test/1`, and `patient2/view1` is not `patient3/view1`.
    """
    key_prefix, path_prefix = key.split("/")[:-depth], path.split("/")[:-depth]
    key_splits = {split for name in key_prefix if (split := parse_split(name))}
    path_splits = {split for name in path_prefix if (split := parse_split(name))}
    if key_splits and path_splits and not key_splits & path_splits:
        return True
    if len(path_prefix) == 1:  # the whole relative path matches
        return False
    is_sibling = re.sub(r"\d+", "0", key_prefix[-1]) == re.sub(r"\d+", "0", path_prefix[-1])
    return is_sibling or key_prefix[-1] in directories
