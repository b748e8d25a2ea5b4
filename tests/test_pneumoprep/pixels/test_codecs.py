"""Stray bytes in a JPEG stream are ignored, and a damaged stream is refused."""

import imagecodecs
import numpy as np
import pydicom
import pytest
from fixtures import create_dicom
from hypothesis import given
from hypothesis import strategies as st
from image_fixtures import create_noise, render, set_compressed_frame
from pydicom import uid
from pydicom.encaps import get_frame

from pneumoprep.inputs.files import BadFileError

END_OF_IMAGE = b"\xff\xd9"
STRAY_BYTES = {
    "no EOI": lambda stream: stream[:-2],
    "zeros before EOI": lambda stream: stream[:-2] + bytes(16) + END_OF_IMAGE,
    "a trailer": lambda stream: stream + b"x" * 40,
    "bytes before a table": lambda stream: stream.replace(b"\xff\xc4", b"\0\7\xff\xc4", 1),
}
ENCODINGS = {
    "8-bit": (uid.JPEGBaseline8Bit, 8, {}),
    "12-bit": (uid.JPEGExtended12Bit, 12, {}),
    "lossless": (uid.JPEGLosslessSV1, 12, {"lossless": True}),
}


def render_modified_stream(encoding, seed, modify):
    syntax, bits, options = ENCODINGS[encoding]
    pixels = create_noise(bits, seed).astype(np.uint8 if bits == 8 else np.uint16)
    stream = bytes(imagecodecs.jpeg8_encode(pixels, bitspersample=bits, **options))
    return render(set_compressed_frame(create_dicom(pixels, bits=bits), syntax, modify(stream)))


@given(st.sampled_from(list(ENCODINGS)), st.sampled_from(list(STRAY_BYTES)), st.integers(0, 999))
def test_stray_bytes_change_no_pixel(encoding, fault, seed):
    expected = render_modified_stream(encoding, seed, bytes)
    assert np.array_equal(render_modified_stream(encoding, seed, STRAY_BYTES[fault]), expected)


@given(st.sampled_from(list(ENCODINGS)), st.integers(10, 400), st.booleans(), st.integers(0, 999))
def test_a_truncated_stream_is_refused(encoding, missing_count, is_zero_filled, seed):
    filler = bytes(missing_count * is_zero_filled)
    with pytest.raises(BadFileError, match="cut short"):
        render_modified_stream(encoding, seed, lambda stream: stream[:-missing_count] + filler)


def test_a_zeroed_tail_is_not_taken_for_padding():
    with pytest.raises(ValueError, match="Corrupt JPEG data"):
        render_modified_stream("8-bit", 0, lambda s: s[:-400] + bytes(398) + END_OF_IMAGE)


def test_a_real_stream_cut_in_half_is_refused(shared):
    dataset = pydicom.dcmread(shared / "dicom-forms/RG2_JPLY_fixed.dcm")
    frame = get_frame(dataset.PixelData, 0, number_of_frames=1)
    with pytest.raises(BadFileError, match="cut short"):
        render(set_compressed_frame(dataset, uid.JPEGExtended12Bit, frame[: len(frame) // 2]))
