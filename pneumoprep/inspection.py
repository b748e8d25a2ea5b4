"""What a build would find, without writing anything."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from catalog.columns import IMAGE_ID, LABEL, UNKNOWN, VIEW
from catalog.errors import PneumoError, format_count
from catalog.schema import StudySettings
from catalog.storage.paths import to_local_path
from catalog.variants import ORIGINAL, get_variant
from pneumoprep.cluster import Cluster
from pneumoprep.inputs.dataset import LabelledImage, read_dataset
from pneumoprep.masks.mask_files import match_mask_files
from pneumoprep.options import DEFAULT_SAMPLER, FollowUps, Labelling, Settings
from pneumoprep.pixels.records import FileRecord
from pneumoprep.pixels.scales import choose_scales
from pneumoprep.stages.decode import inspect_images
from pneumoprep.stages.file_reports import abbreviate_problems, describe_contrast, describe_problems
from pneumoprep.stages.partition import partition_images
from pneumoprep.stages.selection import list_default_variants, require_boxes, select_variants
from pneumoprep.stages.validate import (
    UsableImages,
    list_box_faults,
    require_positives,
    select_usable_images,
)
from pneumoprep.tasks import DecodeOptions

if TYPE_CHECKING:
    from distributed import Client

RANDOM_SAMPLE_SIZE = 200
MAX_SAMPLED_GROUPS = 56
MAX_LISTED_VALUES = 12
STORE_OVERHEAD = 0.03


@dataclass(frozen=True)
class Inspection:
    """The result of `dry_run`. Printing it gives the command's output."""

    images: int
    """The number of usable images."""
    unlabelled: int
    people: int | None
    """None if no patient is known."""
    counts: dict[str, dict[str, int]]
    """The number of images by class, view, encoding, grey-scale rule and size."""
    problems: list[str]
    """What would stop the build."""
    bad_file_count: int
    """How many of `problems` are bad files, which `skip_bad` would leave out."""
    notes: list[str]
    decoded_count: int
    """The size of the sample. Faults in the pixel data of other files are not in `problems`."""
    disk_bytes: int
    """An upper estimate, which counts on compression only under the fixed squares."""

    def would_build(self, skip_bad: bool = False) -> bool:
        """Return whether nothing was found that stops a build with this `skip_bad`."""
        return len(self.problems) == (self.bad_file_count if skip_bad else 0)

    def __str__(self) -> str:
        lines = [f"Images: {self.images:,} usable; {self.unlabelled:,} with no label are left out"]
        for title, counts in self.counts.items():
            items = [f"{value} ({count:,})" for value, count in counts.items()]
            suffix = ", ..." if len(items) > MAX_LISTED_VALUES else ""
            lines.append(f"{title}: {', '.join(items[:MAX_LISTED_VALUES])}{suffix}")
        lines.append(f"Patients: {self.people:,}" if self.people else "Patients: unknown")
        lines.append(f"Disk needed: up to {self.disk_bytes / 1e9:.2f} GB")
        lines += self.notes
        lines.append(
            f"Problems: {len(self.problems) or 'none'} (every header was read, and "
            f"{format_count(self.decoded_count, 'image')} decoded)"
        )
        return "\n".join(lines + [f"  {line}" for line in abbreviate_problems(self.problems)])


def dry_run(
    source: str | Path,
    *,
    settings: Settings = Settings(),
    labelling: Labelling = Labelling(),
    variants: Iterable[str] | None = None,
    follow_ups: FollowUps = FollowUps(),
    workers: int | None = None,
    scheduler: str | Path | None = None,
    client: "Client | None" = None,
) -> Inspection:
    """Read the tables and every header, and decode a sample of the images as `build` would.

    Args:
        source: A directory or zip of images.
        settings, labelling, variants, follow_ups, workers, scheduler, client: As for `build`.

    Returns:
        Counts, the disk space needed, and the problems that would stop the build.

    Raises:
        PneumoError: If the tables cannot be used, or the cluster fails.
    """
    source, options = to_local_path(source).absolute(), DecodeOptions(settings.size, settings.color)
    dataset = read_dataset(source, labelling)
    images, names = dataset.images, select_variants(variants, follow_ups)
    has_boxes = any(image.boxes for image in images)
    require_boxes(names, has_boxes)
    if variants is None:
        require_positives(dataset)
        names += list_default_variants(has_boxes, has_chests=True)
    for directory in filter(None, (follow_ups.chest_masks, follow_ups.roi_masks)):
        match_mask_files(directory, (image.id for image in images))
    with Cluster(workers, scheduler, client, [source]) as cluster:
        records = inspect_images(images, cluster)
        sample_rows = _choose_sample(records, settings.seed)
        sample = [images[row] for row in sample_rows]
        sample_records, notes = _decode_sample(sample, options, cluster)
    for row, record in zip(sample_rows, sample_records, strict=True):
        records[row] = record
    if len(sample) < len(images) and (failures := sum(bool(r.problem) for r in sample_records)):
        notes.append(f"{failures:,} of the {len(sample):,} sampled images failed; others may too.")

    usable, file_problems = (
        select_usable_images(images, records),
        describe_problems(images, records),
    )
    problems, patient_count = file_problems + list_box_faults(usable), None
    try:
        patient_count = _count_patients(usable, settings)
    except PneumoError as error:
        problems.append(str(error))
    hidden_percents = [get_variant(name).square_percent or 0 for name in {ORIGINAL, *names}]
    stored_share = sum(1 + STORE_OVERHEAD - percent / 100 for percent in hidden_percents)
    image_bytes = settings.size**2 * (3 if settings.color else 1)
    return Inspection(
        images=len(usable),
        unlabelled=dataset.unlabelled_count,
        people=patient_count,
        counts=_count_values(usable),
        problems=problems,
        bad_file_count=len(file_problems),
        notes=[*dataset.notes, *notes],
        decoded_count=len(sample),
        disk_bytes=round(len(usable) * image_bytes * stored_share),
    )


def _choose_sample(records: Sequence[FileRecord], seed: int) -> list[int]:
    """Random rows, and one row for each combination of encoding, grey-scale rule and device."""
    rows, group_rows = [], {}
    for row in np.random.default_rng(seed).permutation(len(records)).tolist():
        if (header := records[row].header) and not records[row].problem:
            rows.append(row)
            group_rows[header.encoding, header.grey_rule, header.manufacturer, header.model] = row
    return sorted({*rows[:RANDOM_SAMPLE_SIZE], *list(group_rows.values())[-MAX_SAMPLED_GROUPS:]})


def _decode_sample(
    images: Sequence[LabelledImage], options: DecodeOptions, cluster: Cluster
) -> tuple[list[FileRecord], list[str]]:
    """Return records and notes. Images that need a scale are measured, then decoded with it."""
    records = inspect_images(images, cluster, options)
    ranges = {row: record.value_range for row, record in enumerate(records) if record.value_range}
    scales = choose_scales({images[row].id: value_range for row, value_range in ranges.items()})
    scaled_records = inspect_images([images[row] for row in ranges], cluster, options, scales)
    for row, record in zip(ranges, scaled_records, strict=True):
        records[row] = record
    return records, describe_contrast(images, records, scales)


def _count_patients(usable: UsableImages, settings: Settings) -> int | None:
    """Assign folds as a build would, which raises its errors. Duplicates are not searched for."""
    if not usable:
        raise PneumoError("No file can be used.")
    table = pd.DataFrame(
        [(image.id, int(image.label), image.view or h.view or UNKNOWN) for image, h in usable],
        columns=[IMAGE_ID, LABEL, VIEW],
    )
    study_settings = StudySettings(**{**asdict(settings), "sampler": DEFAULT_SAMPLER})
    partition = partition_images(table, usable, np.arange(len(usable)), study_settings)
    is_any_known = partition.unknown_patient_count < len(usable)
    return len(np.unique(partition.patients)) if is_any_known else None


def _count_values(usable: UsableImages) -> dict[str, dict[str, int]]:
    values = {
        "Classes": ["negative" if image.kind == UNKNOWN else image.kind for image, _ in usable],
        "Views": [image.view or header.view or UNKNOWN for image, header in usable],
        "Encodings": [header.encoding for _, header in usable],
        "Grey scales": [header.grey_rule for _, header in usable],
        "Sizes": [f"{header.width}x{header.height}" for _, header in usable],
    }
    if set(values["Views"]) <= {UNKNOWN}:
        del values["Views"]
    return {title: dict(Counter(column).most_common()) for title, column in values.items()}
