"""Every check of a study, as numbers."""

from typing import Any, TypedDict

import msgspec

from catalog.audits.balance import FoldBalance, measure_fold_balance
from catalog.audits.chests import NonChestImages, find_non_chest_images
from catalog.audits.cohort import DroppedImages, profile_dropped_images
from catalog.audits.coverage import Coverage, measure_coverage
from catalog.audits.duplicates import DuplicateGroups, find_identical_images, list_near_duplicates
from catalog.audits.leakage import Leakage, LeakageVerdict, measure_leakage
from catalog.audits.likeness import Likeness, measure_likeness
from catalog.audits.patients import PatientCounts, count_patients
from catalog.audits.provenance import Provenance, trace_provenance
from catalog.errors import REPAIR_HINT, PneumoError
from catalog.runtime.progress import create_progress_bar
from catalog.statistics.baselines import Baselines, compute_baselines
from catalog.study import Study, get_table_path
from catalog.variants import get_variant
from catalog.verification import verify_files


class VariantAudit(TypedDict):
    verdict: LeakageVerdict
    images: int
    leak: Leakage
    coverage: Coverage
    dropped: DroppedImages
    provenance: Provenance


class Checks(TypedDict):
    """docs/audit.md defines the keys."""

    study: dict[str, Any]
    """`StudyInfo` as JSON."""
    variants: dict[str, VariantAudit]
    likeness: Likeness
    folds: list[FoldBalance]
    people: PatientCounts
    identical_images: DuplicateGroups
    near_duplicates: DuplicateGroups | None
    non_chests: NonChestImages | None
    baselines: Baselines


def run_checks(study: Study) -> Checks:
    """Run every check on `study`.

    Raises:
        PneumoError: A file is damaged, or a rectangle has no provenance.
    """
    verify_files(study).require_sound()
    images, variants = study.table("images"), {}
    with create_progress_bar("Auditing", len(study.variants), unit="variants") as bar:
        for name in study.variants:
            variants[name] = _audit_variant(study, name)
            bar.update()
    return Checks(
        study=msgspec.to_builtins(study.info),
        variants=variants,
        likeness=measure_likeness(study),
        folds=measure_fold_balance(images),
        people=count_patients(images, study.info),
        identical_images=find_identical_images(study),
        near_duplicates=list_near_duplicates(study),
        non_chests=find_non_chest_images(study),
        baselines=compute_baselines(images),
    )


def _audit_variant(study: Study, name: str) -> VariantAudit:
    variant = get_variant(name)
    kept = variant.select_images(study)
    provenance = trace_provenance(study, variant)
    if provenance["untraced"]:
        raise PneumoError(
            f"{get_table_path(study.path, 'masks')} has {provenance['untraced']:,} rectangles of "
            f"{name} that trace to no annotation, distribution or rule. {REPAIR_HINT}"
        )
    leakage = measure_leakage(kept, variant.build_geometry(study), variant, study.size).summary
    return VariantAudit(
        verdict=leakage["verdict"],
        images=len(kept),
        leak=leakage,
        coverage=measure_coverage(study, variant),
        dropped=profile_dropped_images(study.table("images"), kept),
        provenance=provenance,
    )
