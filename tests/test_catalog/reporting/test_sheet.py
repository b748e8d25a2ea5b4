import numpy as np
import pytest
from fixtures import load_images_with_zarr
from PIL import Image

import catalog
from catalog import PneumoError
from catalog.reporting.sheet import CAPTION_HEIGHT, GAP, TILE_SIZE


def test_each_tile_shows_the_stored_variant(phantom_study, tmp_path):
    image_ids = phantom_study.table("images").query("label == 0")["image_id"][:2].tolist()
    sheet = Image.open(catalog.show(phantom_study, tmp_path / "a.png", image_ids)).convert("L")
    for column, variant in enumerate(phantom_study.variants):
        stored = load_images_with_zarr(phantom_study, variant)
        for row, image_id in enumerate(image_ids):
            left = GAP + column * (TILE_SIZE + GAP)
            top = 2 * CAPTION_HEIGHT + row * (TILE_SIZE + CAPTION_HEIGHT)
            expected = Image.fromarray(stored[image_id]).resize((TILE_SIZE, TILE_SIZE))
            assert np.array_equal(
                sheet.crop((left, top, left + TILE_SIZE, top + TILE_SIZE)), expected
            )


@pytest.mark.parametrize(
    ("name", "image_ids", "message"),
    [("a.png", ["absent"], "has no image absent"), ("a.jpg", [], r"does not end in \.png")],
)
def test_bad_arguments_are_refused(name, image_ids, message, phantom_study, tmp_path):
    with pytest.raises(PneumoError, match=message):
        catalog.show(phantom_study, tmp_path / name, image_ids)
    assert list(tmp_path.iterdir()) == []
