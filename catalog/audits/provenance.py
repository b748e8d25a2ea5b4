"""That every rectangle traces to an annotation, the sampler, the segmenter or a rule."""

from typing import NotRequired, TypedDict

from catalog.columns import IMAGE_ID
from catalog.study import Study
from catalog.variants import Variant


class Provenance(TypedDict):
    """The optional keys are present for a variant of sampled boxes."""

    origins: dict[str, int]
    untraced: int
    sampler: NotRequired[str]
    seed: NotRequired[int]
    boxes_from_distributions: NotRequired[int]
    boxes_copied: NotRequired[int]
    boxes_mapped: NotRequired[int]
    """Mapped from a positive's lungs to the negative's, by the `anatomy` sampler."""


def trace_provenance(study: Study, variant: Variant) -> Provenance:
    """Derive the variant's masks again, and count the stored ones that are not among them."""
    stored = study.get_masks(variant.name)
    merged = stored.merge(variant.derive_masks(study), how="outer", indicator=True)
    provenance = Provenance(
        origins={str(origin): count for origin, count in stored["origin"].value_counts().items()},
        untraced=int((merged["_merge"] != "both").sum()),
    )
    if variant.prerequisite == "sampled":
        sources = study.table("sampled")["source"]
        donor_ids = study.table("boxes")[IMAGE_ID]
        is_copied = sources.isin("copy of " + donor_ids)
        is_mapped = sources.isin("mapped from " + donor_ids)
        is_fitted = sources.isin(list(study.manifest.sampler.distributions))
        provenance["untraced"] += int((~(is_copied | is_mapped | is_fitted)).sum())
        provenance["sampler"] = study.manifest.settings.sampler
        provenance["seed"] = study.manifest.settings.seed
        provenance["boxes_from_distributions"] = int(is_fitted.sum())
        provenance["boxes_copied"] = int(is_copied.sum())
        provenance["boxes_mapped"] = int(is_mapped.sum())
    return provenance
