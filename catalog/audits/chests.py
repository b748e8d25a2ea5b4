"""Images that the lung segmenter does not recognise as frontal chest radiographs."""

from typing import TypedDict

from catalog.columns import IMAGE_ID, LABEL
from catalog.study import Study
from catalog.variants import get_variant


class NonChestImages(TypedDict):
    images: int
    positives: int
    image_ids: list[str]
    variants: list[str]
    """The variants whose masks depend on the segmenter."""


def find_non_chest_images(study: Study) -> NonChestImages | None:
    """Return the images that are not frontal chests, or None if the study has no lungs table."""
    if not study.has_table("lungs"):
        return None
    manifest = study.manifest
    uses_segmenter = {
        "sampled": manifest.settings.sampler == "anatomy",
        "chest": manifest.chest == "detected",
        "roi": manifest.roi is not None and manifest.roi.source == "detected",
    }
    images = study.table("images")[~study.table("lungs")["is_chest"].to_numpy(bool)]
    return NonChestImages(
        images=len(images),
        positives=int(images[LABEL].sum()),
        image_ids=images[IMAGE_ID].tolist(),
        variants=[
            v for v in study.variants if uses_segmenter.get(get_variant(v).prerequisite or "")
        ],
    )
