"""Definitions of the variants and of the terms in their descriptions."""

from collections.abc import Collection

from catalog.audits.summary import Checks
from catalog.schema import StudyManifest
from catalog.variants import get_variant


def describe_variant(name: str, checks: Checks) -> str:
    """Return the variant's description, with the share that a fixed square really hides."""
    variant = get_variant(name)
    if variant.square_percent in (None, 100) or name not in checks["variants"]:
        return variant.description
    hidden_share = checks["variants"][name]["coverage"]["hidden_share"]
    return f"{variant.description}, {hidden_share:.1%} as stored"


def define_regions(names: Collection[str], manifest: StudyManifest) -> list[str]:
    """Return a sentence for each kind of region that the variants called `names` refer to."""
    prerequisites = {get_variant(name).prerequisite for name in names}
    sentences = []
    if "sampled" in prerequisites:
        sentences.append(
            "Annotated boxes mark the disease in positives; negatives get sampled boxes that "
            "imitate them."
        )
    if "chest" in prerequisites:
        origin = "a supplied mask" if manifest.chest == "supplied" else "the segmented lungs"
        sentences.append(f"The chest rectangle bounds {origin}.")
    if "roi" in prerequisites and (roi := manifest.roi):
        origin = "the supplied mask" if roi.source == "supplied" else "the segmented lungs"
        dilation = f", dilated by {roi.dilation_percent:g}% of the image side"
        sentences.append(
            f"The region of interest (ROI) is {origin}{dilation if roi.dilation_percent else ''}."
        )
    if "blur" in prerequisites and manifest.blur:
        sentences.append(f"The blur is Gaussian, with a sigma of {manifest.blur:g}% of the side.")
    return sentences
