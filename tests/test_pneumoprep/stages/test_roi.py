"""The ROI variants, `shuffled`, and the mask files that they come from."""

import shutil

import numpy as np
import pytest
from fixtures import load_all_arrays, load_images_with_zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy.ndimage import distance_transform_edt

import catalog
import pneumoprep
from catalog import PneumoError
from catalog.regions import RoiFlag
from pneumoprep import FollowUps, Labelling
from pneumoprep.masks.roi import compute_roi_flags, dilate_mask
from pneumoprep.pixels.resize import resize_image

ROI_VARIANTS = ["without-roi", "without-roi-box", "only-roi", "only-roi-box", "roi-shape"]
LABELLING = Labelling(target_class="sick")
IMAGE_COUNT = 12


def create_mask(index, shape):
    """Return an off-centre ellipse that differs for each image."""
    y, x = np.indices(shape) / np.array(shape)[:, None, None]
    return ((x - 0.4) / 0.3) ** 2 + ((y - 0.45 - index / 100) / 0.2) ** 2 < 1


def write_dataset(directory, channels=(), invert=None):
    """Write class directories and masks. `invert(mask)` selects source pixels to change."""
    rng = np.random.default_rng(0)
    for index in range(IMAGE_COUNT):
        shape = (60 + 7 * index, 150 - 9 * index)
        pixels, mask = (
            rng.integers(1, 255, (*shape, *channels), np.uint8),
            create_mask(index, shape),
        )
        if invert:
            pixels[invert(mask)] ^= 255
        paths = {
            f"images/{['sick', 'healthy'][index % 2]}/i{index}.png": pixels,
            f"masks/i{index}_segmentation.png": mask,
        }
        for name, array in paths.items():
            (directory / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(array).save(directory / name)
    return directory


def fill_bounding_box(mask):
    return np.outer(mask.any(axis=1), mask.any(axis=0))


@pytest.fixture(scope="module")
def build_with_masks(build):
    def build_with_masks(directory, study=None, **options):
        follow_ups = FollowUps(roi_masks=directory / "masks")
        source = directory / "images"
        return build(source, study, size=32, labelling=LABELLING, follow_ups=follow_ups, **options)

    return build_with_masks


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("roi"))


@pytest.fixture(scope="module")
def roi_study(dataset, build_with_masks):
    return build_with_masks(dataset)


@given(st.integers(8, 400), st.integers(8, 400), st.integers(16, 128), st.integers(0, 2**32))
@settings(max_examples=60)
def test_flags_cover_every_stored_pixel_that_each_side_changes(width, height, size, seed):
    rng = np.random.default_rng(seed)
    mask = rng.random(rng.integers(1, 12, 2)) < 0.3
    rows, columns = (
        ((np.arange(length) + 0.5) * mask_length / length).astype(int)
        for length, mask_length in zip((height, width), mask.shape, strict=True)
    )
    flags = compute_roi_flags(mask, width, height, size)
    for flag, side in ((RoiFlag.INSIDE, mask), (RoiFlag.OUTSIDE, ~mask)):
        is_changed = resize_image(side[np.ix_(rows, columns)] * np.uint8(255), size) > 0
        assert (flags[is_changed] & flag.value).all()


def test_dilation_is_a_share_of_each_side():
    mask = create_mask(0, (100, 200))
    expected = distance_transform_edt(~mask, sampling=(1, 0.5)) <= 5
    assert np.array_equal(dilate_mask(mask, 5), expected) and expected.sum() > 1.3 * mask.sum()


def test_a_study_without_boxes_gets_the_variants_that_it_supports(roi_study):
    fixed = ["fixed-70", "fixed-90", "blank"]
    assert roi_study.variants == ["original", *fixed, *ROI_VARIANTS, "shuffled"]
    assert not roi_study.info.has_boxes
    assert catalog.verify(roi_study).problems == []


def test_each_variant_shows_its_side_of_the_region(roi_study):
    stored = {name: load_images_with_zarr(roi_study, name) for name in roi_study.variants}
    for image_id, original in stored["original"].items():
        mask = create_mask(int(image_id.rpartition("i")[2]), (32, 32))
        box = fill_bounding_box(mask)
        for name, visible in zip(ROI_VARIANTS, (~mask, ~box, mask, box), strict=False):
            image = stored[name][image_id]
            assert np.array_equal(image[image > 0], original[image > 0])
            assert image[distance_transform_edt(visible) > 3].all()
            assert not image[distance_transform_edt(~visible) > 1].any()
        expected_shape = np.where(stored["without-roi"][image_id] == 0, 255, 0)
        assert np.array_equal(stored["roi-shape"][image_id], expected_shape)


@pytest.mark.parametrize("channels", [(), (3,)], ids=["grey", "colour"])
@pytest.mark.parametrize(
    ("hidden_region", "unchanged_variants"),
    [
        (lambda mask: mask, {"without-roi", "without-roi-box"}),
        (lambda mask: ~mask, {"only-roi"}),
        (fill_bounding_box, {"without-roi-box"}),
        (lambda mask: ~fill_bounding_box(mask), {"only-roi", "only-roi-box"}),
    ],
    ids=["roi", "outside", "box", "outside-box"],
)
def test_no_stored_pixel_depends_on_a_hidden_source_pixel(
    build_with_masks, tmp_path, channels, hidden_region, unchanged_variants
):
    options = {"variants": ROI_VARIANTS, "settings": {"color": bool(channels)}}
    before, after = (
        load_all_arrays(
            build_with_masks(write_dataset(tmp_path / name, channels, invert), **options)
        )
        for name, invert in (("before", None), ("after", hidden_region))
    )
    keys = {name: (f"{name}.zarr", "image") for name in ROI_VARIANTS}
    unchanged = {name for name, key in keys.items() if before[key] == after[key]}
    assert unchanged == {*unchanged_variants, "roi-shape"}


def test_shuffling_keeps_each_images_colours_and_nothing_else(build, tmp_path):
    source = write_dataset(tmp_path, (3,)) / "images"
    study = build(source, labelling=LABELLING, variants=["shuffled"], settings={"color": True})
    originals, permutations = load_images_with_zarr(study, "original"), set()
    for image_id, image in load_images_with_zarr(study, "shuffled").items():
        before, after = (i.reshape(-1, 3).tolist() for i in (originals[image_id], image))
        assert sorted(before) == sorted(after) and before != after
        permutations.add(tuple(before.index(pixel) for pixel in after[:4]))
    assert len(permutations) == IMAGE_COUNT
    assert catalog.verify(study).problems == []


def test_a_masked_variant_brings_roi_shape(dataset, build, client):
    study = build(dataset / "images", labelling=LABELLING, variants=[])
    follow_ups = FollowUps(roi_masks=dataset / "masks")
    study = pneumoprep.add(study, ["without-roi"], follow_ups=follow_ups, client=client)
    assert study.variants == ["original", "without-roi", "roi-shape"]
    assert pneumoprep.add(study, ["only-roi"], client=client).open_store("only-roi")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda path: path.unlink(), r"no mask for 1 image: i3\. .*<image_id>_segmentation\.png"),
        (
            lambda path: Image.new("L", (9, 9)).save(path),
            r"i3_segmentation\.png: the mask is empty",
        ),
        (lambda path: path.write_text("mask"), r"i3_segmentation\.png: it is not"),
        (lambda path: Image.new("L", (9, 9), 1).save(path), "has other regions than"),
    ],
    ids=["missing", "empty", "unreadable", "different"],
)
def test_a_bad_mask_is_named_and_loses_nothing(
    dataset, roi_study, client, tmp_path, corrupt, message
):
    study = shutil.copytree(roi_study.path, tmp_path / "study")
    masks = shutil.copytree(dataset / "masks", tmp_path / "masks")
    corrupt(masks / "i3_segmentation.png")
    with pytest.raises(PneumoError, match=message):
        pneumoprep.add(study, follow_ups=FollowUps(roi_masks=masks), client=client)
    assert catalog.verify(study).problems == []
    assert load_all_arrays(study) == load_all_arrays(roi_study)


def test_damaged_regions_are_detected_and_repaired(dataset, roi_study, client, tmp_path):
    study = shutil.copytree(roi_study.path, tmp_path / "study")
    (study / "regions/roi.zarr/image/c.0.0.0").unlink()
    (problem,) = catalog.verify(study).problems
    assert "roi.zarr is damaged" in problem
    with pytest.raises(PneumoError, match="Give --roi-masks again"):
        pneumoprep.add(study, ["only-roi"], client=client)
    pneumoprep.add(study, follow_ups=FollowUps(roi_masks=dataset / "masks"), client=client)
    assert catalog.verify(study).problems == []


def test_the_segmenter_is_refused_on_images_that_are_not_chests(noise_study_copy, client):
    with pytest.raises(PneumoError, match=r"of the 300 images.*frontal chest.*--roi-masks"):
        pneumoprep.add(noise_study_copy, ["without-roi"], client=client)
    assert catalog.verify(noise_study_copy).problems == []


def test_without_roi_hides_the_reference_lungs(rsna_study, shared, client, tmp_path):
    study = shutil.copytree(rsna_study.path, tmp_path / "study")
    pneumoprep.add(study, ["roi-shape"], client=client)
    regions, hidden_shares = load_images_with_zarr(study, "roi-shape"), []
    for path in (shared / "lungs/test/masks").glob("*.png"):
        lungs = np.array(Image.open(path).convert("L").resize((299, 299))) > 127
        hidden_shares.append((regions[path.stem] > 0)[lungs].mean())
    area = np.mean(list(regions.values())) / 255
    print(f"{np.mean(hidden_shares):.1%} of lung hidden, at {area:.1%} of the area")
    assert np.mean(hidden_shares) > 0.97 and area < 0.55
