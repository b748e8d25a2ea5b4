"""Messages that name the image files which are bad or have unusual contrast."""

from collections.abc import Sequence

from catalog.errors import PneumoError, format_count, format_truncated_list
from pneumoprep.inputs.dataset import LabelledImage
from pneumoprep.pixels.records import FileRecord
from pneumoprep.pixels.scales import GreyScales
from pneumoprep.pixels.source_image import COLOR_PROBLEM

MAX_LISTED_COLOR_FILES = 5


def describe_problems(images: Sequence[LabelledImage], records: Sequence[FileRecord]) -> list[str]:
    """Return `file: cause` for each bad file, sorted."""
    pairs = zip(images, records, strict=True)
    return sorted(f"{image.file}: {record.problem}" for image, record in pairs if record.problem)


def abbreviate_problems(problems: Sequence[str]) -> list[str]:
    """Keep every problem, but list only the first few files whose cause is colour."""
    colored = [problem for problem in problems if problem.endswith(COLOR_PROBLEM)]
    lines = [problem for problem in problems if not problem.endswith(COLOR_PROBLEM)]
    lines += colored[:MAX_LISTED_COLOR_FILES]
    if (omitted_count := len(colored) - MAX_LISTED_COLOR_FILES) > 0:
        lines.append(f"and {omitted_count:,} more in colour")
    return lines


def reject_bad_files(problems: Sequence[str]) -> None:
    """Raise `PneumoError` with the result of `describe_problems`, unless it is empty."""
    if not problems:
        return
    if all(problem.endswith(COLOR_PROBLEM) for problem in problems):
        remedy = "Repeat the command with --color, or add --skip-bad to leave them out."
    else:
        remedy = (
            "Replace them and repeat the command, or add --skip-bad to leave them out. "
            "The other files will not be decoded again."
        )
    heading = f"{format_count(len(problems), 'file')} cannot be used:"
    raise PneumoError("\n  ".join([heading, *abbreviate_problems(problems)]) + f"\n{remedy}")


def describe_contrast(
    images: Sequence[LabelledImage], records: Sequence[FileRecord], scales: GreyScales
) -> list[str]:
    """Return a sentence for each kind of usable image with unusual contrast, naming the files."""
    rescaled, clipped, blank = [], [], []
    for image, record in zip(images, records, strict=True):
        if record.problem:
            continue
        if image.id in scales.by_image:
            rescaled.append(image.file.name)
        scale, used = scales.get_scale(image.id), record.value_range
        if scale and used and not scale[0] <= used.low <= used.high <= scale[1]:
            clipped.append(image.file.name)
        if record.is_blank:
            blank.append(image.file.name)
    shared = " to ".join(map(str, scales.shared or ()))
    descriptions = [
        (rescaled, f"scaled separately, since the other 16-bit images fit {shared}"),
        (clipped, "with over 1% of the pixels clipped by the shared grey scale"),
        (blank, "blank or nearly blank"),
    ]
    return [
        f"{format_count(len(names), 'image')} {description}: "
        f"{format_truncated_list(sorted(names))}."
        for names, description in descriptions
        if names
    ]
