"""Example images of a study, as each variant stores them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from catalog.columns import IMAGE_ID, LABEL
from catalog.storage.image_array import Pixels
from catalog.study import Study
from catalog.variants import get_variant


def select_examples(study: Study, count_per_class: int) -> list[str]:
    """Return ids of positives and negatives in turn, preferring those that every variant keeps."""
    images = study.table("images")
    variant_counts = np.zeros(len(images), np.int64)
    for name in study.variants:
        variant_counts[get_variant(name).select_images(study).index] += 1
    ranked = images[[IMAGE_ID, LABEL]].iloc[np.argsort(-variant_counts, kind="stable")]
    ranked = ranked.assign(rank=ranked.groupby(LABEL).cumcount())
    ranked = ranked[ranked["rank"] < count_per_class]
    return ranked.sort_values(["rank", LABEL], ascending=[True, False])[IMAGE_ID].tolist()


def read_stored_images(study: Study, variant: str, image_ids: Sequence[str]) -> dict[str, Pixels]:
    """Return the pixels of those `image_ids` that `variant` keeps."""
    kept_ids = get_variant(variant).select_images(study)[IMAGE_ID]
    rows = pd.Index(kept_ids).get_indexer(pd.Index(image_ids))
    found_ids = [image_id for image_id, row in zip(image_ids, rows, strict=True) if row >= 0]
    pixels = study.open_store(variant).images.read_rows(rows[rows >= 0])
    return dict(zip(found_ids, pixels, strict=True))
