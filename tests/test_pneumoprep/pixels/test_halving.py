"""The resize through half scale: its reach, its accuracy, and its agreement between encodings."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from fixtures import create_dicom
from hypothesis import given, settings
from hypothesis import strategies as st
from image_fixtures import encode_dicom, set_compressed_frame
from PIL import Image
from pydicom import uid

from catalog.geometry import to_stored
from pneumoprep.pixels.loading import open_image
from pneumoprep.pixels.rendering import DecodeOptions, render_image

SCALES = st.floats(3, 16)


def render_file(data, size, decoder_version=2):
    image = open_image(bytes(data), decoder_version)
    return render_image(image, [], None, DecodeOptions(size, False, decoder_version)).pixels.astype(
        int
    )


@given(st.integers(16, 50), SCALES, SCALES, st.booleans(), st.integers(0, 2**32))
@settings(max_examples=200)
def test_a_mask_covers_every_pixel_that_its_rectangle_changes(
    size, x_scale, y_scale, is_jpeg, seed
):
    """JPEG codes 8x8 blocks, so only whole blocks can change without changing their neighbours."""
    rng, step = np.random.default_rng(seed), 8 if is_jpeg else 1
    width, height = int(size * x_scale), int(size * y_scale)
    x0, x1 = step * np.sort(rng.choice(width // step + 1, 2, replace=False))
    y0, y1 = step * np.sort(rng.choice(height // step + 1, 2, replace=False))
    pixels, results = rng.integers(0, 256, (height, width), np.uint8), []
    for level in (0, 255):
        pixels[y0:y1, x0:x1] = level
        data = imagecodecs.jpeg8_encode(pixels) if is_jpeg else encode_dicom(create_dicom(pixels))
        results.append(render_file(data, size))
    is_changed = results[0] != results[1]
    rectangle, source_size = np.array([[x0, y0, x1, y1]]), np.array([[width, height]])
    left, top, right, bottom = to_stored(rectangle, source_size, size)[0]
    assert is_changed.any() and is_changed.sum() == is_changed[top:bottom, left:right].sum()


@pytest.fixture(scope="module")
def radiograph(shared):
    return pydicom.dcmread(min((shared / "rsna").rglob("*.dcm"))).pixel_array


@pytest.mark.parametrize(("height", "width", "size"), [(1024, 1024, 299), (1001, 603, 64)])
def test_jpeg_and_png_give_the_same_image(radiograph, height, width, size):
    jpeg = imagecodecs.jpeg8_encode(radiograph[:height, :width].copy(), 90)
    decoded = imagecodecs.jpeg8_decode(jpeg)
    inverted = create_dicom(decoded, "MONOCHROME1")
    inverted = encode_dicom(set_compressed_frame(inverted, uid.JPEGBaseline8Bit, jpeg))
    assert open_image(inverted).half_scale_decoder() is not None
    from_png = render_file(imagecodecs.png_encode(decoded), size)
    for pixels in (render_file(jpeg, size), 255 - render_file(inverted, size)):
        assert np.abs(pixels - from_png).max() <= 1
        assert abs(np.mean(pixels - from_png)) < 0.05

    expected = np.array(Image.fromarray(decoded).resize((size, size), Image.Resampling.BILINEAR))
    assert np.sqrt(np.mean((from_png - expected) ** 2)) < 1
    assert np.abs(render_file(jpeg, size, decoder_version=1) - expected).max() <= 1


def test_a_damaged_stream_is_still_refused(radiograph):
    jpeg = bytes(imagecodecs.jpeg8_encode(radiograph))
    with pytest.raises(ValueError, match="Corrupt JPEG data"):
        render_file(jpeg[: len(jpeg) // 2] + b"\xff\xd9", 299)
