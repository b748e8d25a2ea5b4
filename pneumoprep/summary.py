"""The text that `build` and `add` print when they finish."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from catalog.columns import FOLD, LABEL, PERSON, TRAINING_ONLY_FOLD, VIEW, has_views
from catalog.errors import format_count, format_truncated_list
from catalog.geometry import compute_areas, get_corners
from catalog.lung_geometry import get_chest_flags
from catalog.study import Study
from catalog.variant_rules import Variant
from catalog.variants import get_variant


def format_summary(study: Study, directory: Path) -> str:
    """Describe a study. `directory` is its path as the user typed it."""
    images, manifest = study.table("images"), study.manifest
    noun = "synthetic image" if manifest.dataset == "synthetic" else "image"
    people = f"{images[PERSON].nunique():,} people" if manifest.people_known else "people unknown"
    folds = f"{manifest.fold_count} folds by {manifest.folds_by}"
    if manifest.folds_by == "split":
        folds = f"the official split, with {(images[FOLD] == 0).sum():,} test images"
    quoted = shlex.quote(str(directory))
    lines = [
        f"{directory}: {format_count(len(images), noun)}, {images[LABEL].sum():,} positive, "
        f"{people}, {folds}.",
        *(_describe_variant(study, get_variant(name)) for name in study.variants),
        *_describe_folds(study),
        *_describe_images(study),
        *manifest.notes,
        f"Next, test the masks for leakage:  pneumocatalog audit {quoted}",
        f"Then train:  pneumotrain run {quoted} runs   (add --recipe probe on a CPU)",
    ]
    return "\n".join(lines)


def _describe_variant(study: Study, variant: Variant) -> str:
    kept_count = len(variant.select_images(study))
    line = f"  {variant.name:<17}{kept_count:>7,} images"
    if variant.square_percent:
        areas = compute_areas(get_corners(study.get_masks(variant.name)))
        line += f", {areas.mean() / study.size**2:.1%} hidden"
    if dropped_count := study.manifest.image_count - kept_count:
        line += f" ({format_count(dropped_count, 'positive')} dropped: a box lies outside)"
    return line


def _describe_folds(study: Study) -> Iterator[str]:
    images, manifest = study.table("images"), study.manifest
    if count := manifest.unknown_patient_count:
        yield (
            f"The patient is unknown for {format_count(count, 'image')}, so one patient may be in "
            "several folds. --people FILE prevents that."
        )
    if count := manifest.cross_fold_duplicate_count:
        yield (
            f"Duplicates could not be kept in one fold for {format_count(count, 'image')}, which "
            "weakens every verdict. `pneumocatalog audit` lists them: remove the copies."
        )
    tested = images[images[FOLD] != TRAINING_ONLY_FOLD]
    if tested.groupby(FOLD)[LABEL].nunique().eq(2).sum() < manifest.fold_count:
        yield "Some folds lack a class and cannot be scored. Use fewer --folds."


def _describe_images(study: Study) -> Iterator[str]:
    images, manifest = study.table("images"), study.manifest
    if has_views(images):
        counts = [f"{view} {count:,}" for view, count in images[VIEW].value_counts().items()]
        yield f"Views: {format_truncated_list(counts)}."
    if count := int((~get_chest_flags(study.read_lung_geometry())).sum()):
        consequences = _list_non_chest_consequences(study)
        if consequences or not manifest.roi:
            yield (
                f"Not recognised as a frontal chest: {format_count(count, 'image')}. "
                + " ".join(consequences)
            ).rstrip()
    if manifest.unlabelled_count:
        yield f"Left out {format_count(manifest.unlabelled_count, 'file')} with no label."
    if manifest.skipped:
        yield (
            f"Skipped {format_count(len(manifest.skipped), 'bad file')} (see study.json): "
            f"{format_truncated_list(manifest.skipped)}."
        )


def _list_non_chest_consequences(study: Study) -> list[str]:
    manifest = study.manifest
    prerequisites = {get_variant(name).prerequisite for name in study.variants}
    consequences = {
        "Their sampled boxes ignore the anatomy.": (
            "sampled" in prerequisites and manifest.settings.sampler == "anatomy"
        ),
        "`chest` hides them whole.": manifest.chest == "detected",
        "Their region of interest is the whole image.": (
            manifest.roi and manifest.roi.source == "detected"
        ),
    }
    return [sentence for sentence, applies in consequences.items() if applies]
