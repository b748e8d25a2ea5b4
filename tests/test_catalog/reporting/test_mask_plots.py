import pytest

from catalog.reporting.mask_plots import compute_mask_density
from catalog.variants import get_variant


def test_density_weights_both_classes_to_the_same_view_shares(rsna_study):
    images, masks = rsna_study.table("images"), rsna_study.get_masks("random")
    covering = masks.query("x0 <= 90 < x1 and y0 <= 170 < y1")["image_id"].value_counts()
    counts = images["image_id"].map(covering).fillna(0)
    means = counts.groupby([images["label"], images["view"]]).mean()
    for label in (0, 1):
        expected = means[label] @ images["view"].value_counts(normalize=True)
        density = compute_mask_density(rsna_study, get_variant("random"), label)
        assert density[170, 90] == pytest.approx(expected) and expected > 0.1
