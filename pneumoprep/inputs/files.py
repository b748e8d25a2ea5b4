"""The files of a directory or a zip.

Image ids only select from the listing, and nothing is extracted, so neither an id nor a zip entry
name can cause path traversal.
"""

import os
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from catalog.errors import PneumoError, format_count, format_truncated_list
from catalog.storage.paths import to_local_path
from pneumoprep.inputs.matching import get_suffix, match_suffixes

MAX_FILE_BYTES = 256 * 2**20
_IMAGE_EXTENSION = re.compile(r"\.(dcm|dicom|png|jpe?g|tiff?|bmp|webp)$", re.IGNORECASE)
_ANY_EXTENSION = re.compile(r"\.[a-z][a-z0-9]{0,7}$", re.IGNORECASE)


class BadFileError(PneumoError):
    """One file is unusable. The message gives the cause; the handler adds the file name."""


class SourceFile(NamedTuple):
    """A file or zip entry. `name` is its POSIX path relative to `root`, a directory or zip."""

    root: str
    name: str
    size: int
    stamp: str
    """Size and modification time, or size and CRC: detects changes without reading the file."""
    is_zipped: bool = False

    @classmethod
    def from_path(cls, path: str | Path) -> "SourceFile":
        path = to_local_path(path).absolute()
        if not path.is_file():
            raise PneumoError(f"{path} is not a file. Check the path.")
        return _create_source_file(str(path.parent), path.name, path.stat())

    def __str__(self) -> str:
        return f"{self.root}{':' if self.is_zipped else '/'}{self.name}"

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def has_image_name(self) -> bool:
        """Whether the name has an image extension, or none, as DICOM files often do."""
        return bool(_IMAGE_EXTENSION.search(self.basename)) or not _ANY_EXTENSION.search(
            self.basename
        )

    def read_bytes(self) -> bytes:
        """Return the content, or raise `BadFileError` if it is too large or a corrupt entry."""
        if self.size > MAX_FILE_BYTES:
            raise BadFileError(
                f"its size is {self.size / 2**20:,.0f} MB, and the limit for one file is "
                f"{MAX_FILE_BYTES // 2**20} MB"
            )
        if not self.is_zipped:
            return Path(self.root, self.name).read_bytes()
        archive = _open_zip(self.root, Path(self.root).stat().st_mtime_ns)
        try:
            with archive.open(self.name) as entry:
                return entry.read(self.size)  # bounded by the declared size
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise BadFileError(f"its zip entry cannot be read ({error})") from error


def strip_extension(name: str) -> str:
    """Return `name` with forward slashes and without its image extension."""
    return _IMAGE_EXTENSION.sub("", name.replace("\\", "/"))


def normalize_id(text: str) -> str:
    """Return the matching key of an image id or path: case-folded, without image extension."""
    return strip_extension(normalize("NFKC", text)).casefold().removeprefix("./")


def list_files(source: Path) -> list[SourceFile]:
    """List a directory or zip recursively, except hidden files, `__MACOSX` and studies."""
    if source.is_dir():
        return sorted(_walk_directory(str(source), "", set()))
    if not source.exists():
        raise PneumoError(f"{source} does not exist. Give the data set's directory or zip.")
    try:
        with zipfile.ZipFile(source) as archive:
            entries = archive.infolist()
    except zipfile.BadZipFile as error:
        raise PneumoError(
            f"{source} is not a directory or a complete zip. If a download was truncated, repeat "
            "it."
        ) from error
    root = str(source)
    return sorted(
        SourceFile(
            root, entry.filename, entry.file_size, f"{entry.file_size}:{entry.CRC}", is_zipped=True
        )
        for entry in entries
        if not entry.is_dir() and not any(map(_is_ignored_name, entry.filename.split("/")))
    )


def match_files(
    keys: Collection[str], files: list[SourceFile], source: Path
) -> dict[str, SourceFile]:
    """Find the file of each image id, by the longest unique path suffix.

    Args:
        keys: Distinct ids, from `normalize_id`.
        files: The listing of `source`.
        source: The directory or zip.

    Raises:
        PneumoError: An id matches no file or several, or two ids match one file.
    """
    matches = match_suffixes(keys, [normalize_id(f.name) for f in files], source.name.casefold())
    if missing := sorted(key for key in keys if key not in matches):
        name = get_suffix(missing[0], 1)
        namesakes = [file.name for file in files if normalize_id(file.basename) == name]
        cause = (
            f"The directories of {missing[0]} do not identify "
            f"{format_truncated_list(namesakes, 2)}."
            if namesakes
            else "A file is named by its id, alone or with an image extension such as .dcm or .png."
        )
        raise PneumoError(
            f"{source} has no file for {format_count(len(missing), 'labelled image')}: "
            f"{format_truncated_list(missing)}. {cause} Add the files, or remove their rows."
        )
    if ambiguous := sorted(key for key, indices in matches.items() if len(indices) > 1):
        names = [" and ".join(files[i].name for i in matches[key][:3]) for key in ambiguous]
        raise PneumoError(
            f"{source} has more than one file for {format_count(len(ambiguous), 'id')}: "
            f"{format_truncated_list(names)}. Remove the extra files, or give the directory that "
            "holds only one set."
        )
    key_by_index = {index: key for key, (index,) in matches.items()}
    if collisions := [
        f"{key} and {key_by_index[index]}"
        for key, (index,) in matches.items()
        if key_by_index[index] != key
    ]:
        raise PneumoError(
            f"These ids name one file in {source}: {format_truncated_list(collisions)}. "
            "Keep one spelling."
        )
    return {key: files[matches[key][0]] for key in keys}


def _walk_directory(root: str, prefix: str, visited: set[tuple[int, int]]) -> Iterator[SourceFile]:
    """Yield the files below `root/prefix`. `visited` has the inodes seen, to stop cycles."""
    directory = f"{root}/{prefix}"
    status = Path(directory).stat()
    if (status.st_dev, status.st_ino) in visited:
        return
    visited.add((status.st_dev, status.st_ino))
    with os.scandir(directory) as scan:
        entries = [entry for entry in scan if not _is_ignored_name(entry.name)]
    if prefix and any(entry.name == "study.json" for entry in entries):
        return
    for entry in entries:
        if entry.is_file():
            yield _create_source_file(root, prefix + entry.name, entry.stat())
        elif entry.is_dir():
            yield from _walk_directory(root, f"{prefix}{entry.name}/", visited)


def _create_source_file(root: str, name: str, status: os.stat_result) -> SourceFile:
    return SourceFile(root, name, status.st_size, f"{status.st_size}:{status.st_mtime_ns}")


def _is_ignored_name(name: str) -> bool:
    return (name.startswith(".") and name != ".") or name.upper() in ("__MACOSX", "DICOMDIR")


@lru_cache(maxsize=1)
def _open_zip(path: str, modification_time: int) -> zipfile.ZipFile:
    """Cached: parsing the central directory of RSNA's zip costs as much as 50 image decodes."""
    return zipfile.ZipFile(path)
