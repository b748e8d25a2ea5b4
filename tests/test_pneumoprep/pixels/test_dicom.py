"""DICOM encodings and grey scales, against DCMTK, and headers that contradict their pixels."""

import subprocess

import imagecodecs
import numpy as np
import pydicom
import pytest
from fixtures import create_dicom, save_dicom
from hypothesis import given
from hypothesis import strategies as st
from image_fixtures import RAMP_8_BIT, RAMP_12_BIT, encode_dicom, render, set_compressed_frame
from PIL import Image
from pydicom import Dataset, uid

from pneumoprep.inputs.files import BadFileError
from pneumoprep.pixels.loading import open_image


def create_lut(entries, first, bits):
    item = Dataset()
    item.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    item.add_new("LUTData", "OW", entries.tobytes())
    return [item]


@pytest.fixture
def render_with_dcmtk(find_program, tmp_path):
    def run_dcmj2pnm(file, *voi):
        subprocess.run(
            [find_program("dcmj2pnm"), "-q", *voi, "+op", file, tmp_path / "a.pgm"], check=True
        )
        return np.array(Image.open(tmp_path / "a.pgm"), int)

    return run_dcmj2pnm


CURVE = (np.sqrt(np.arange(3000) / 2999) * 255).astype(np.uint16)
WINDOW = {"WindowCenter": [1500, 100], "WindowWidth": [2000, 50]}
RULES = {
    "first of two windows": ("+Wi 1", WINDOW),
    "sigmoid": ("+Wi 1", {**WINDOW, "VOILUTFunction": "SIGMOID"}),
    "rescale": ("+Wi 1", {**WINDOW, "RescaleSlope": 2, "RescaleIntercept": -1000}),
    "negative slope": ("+Wi 1", {**WINDOW, "RescaleSlope": -1, "RescaleIntercept": 3000}),
    "8-bit LUT beside a window": ("+Wl 1", {**WINDOW, "VOILUTSequence": create_lut(CURVE, 500, 8)}),
    "packed LUT": ("+Wl 1", {"VOILUTSequence": create_lut(CURVE.astype(np.uint8), 500, 8)}),
    "rescale, then LUT": (
        "+Wl 1",
        {
            "RescaleSlope": 1,
            "RescaleIntercept": -1024,
            "VOILUTSequence": create_lut(CURVE * 257, -500, 16),
        },
    ),
    "no window": ("-W", {}),
}


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("photometric", ["MONOCHROME2", "MONOCHROME1"])
def test_grey_scales_agree_with_dcmtk(render_with_dcmtk, tmp_path, rule, photometric):
    voi, fields = RULES[rule]
    file = save_dicom(create_dicom(RAMP_12_BIT, photometric, 12, **fields), tmp_path / "a.dcm")
    assert np.abs(render(file.read_bytes()) - render_with_dcmtk(file, *voi.split())).max() <= 1


def test_public_files_agree_with_dcmtk(shared, render_with_dcmtk, find_program, tmp_path):
    """DCMTK has no JPEG 2000, so Pillow decodes those for it."""
    files = sorted((shared / "dicom-forms").glob("*.dcm"))
    assert len(files) == 12
    for file in files:
        dataset, reference_file = pydicom.dcmread(file), tmp_path / "plain.dcm"
        syntax = dataset.file_meta.TransferSyntaxUID
        if syntax in uid.JPEG2000TransferSyntaxes:
            dataset.decompress(decoding_plugin="pillow")
            dataset.save_as(reference_file)
        elif syntax in uid.JPEGLSTransferSyntaxes:
            subprocess.run([find_program("dcmdjpls"), file, reference_file], check=True)
        else:  # DCMTK refuses the faulty scan header of one file, and its twin has the same data
            reference_file = file.with_name(file.name.replace("JPLY.", "JPLY_fixed."))
        voi = (
            "+Wl 1"
            if "VOILUTSequence" in dataset
            else "+Wi 1"
            if "WindowWidth" in dataset
            else "-W"
        )
        actual = render(file.read_bytes(), (0, 65535))
        assert np.abs(actual - render_with_dcmtk(reference_file, *voi.split())).max() <= 1, (
            file.name
        )


@pytest.mark.parametrize(
    "twins", [("RG2_JPLL", "RG2_JLSL"), ("MR2_J2KR", "JPEGLossless_1s_1f_u_16_12")]
)
def test_lossless_twins_are_equal(shared, twins):
    first, second = (open_image((shared / f"dicom-forms/{n}.dcm").read_bytes()) for n in twins)
    assert np.array_equal(first.decode(), second.decode())


@pytest.mark.parametrize(
    "tool",
    [
        "dcmcrle",
        "dcmconv +td",
        "dcmconv +tb",
        "dcmconv +ti -F",
        "dcmconv +te -F",
        "dcmcjpeg +e1",
        "dcmcjpls",
    ],
)
@pytest.mark.parametrize(("pixels", "bits"), [(RAMP_12_BIT, 12), (RAMP_8_BIT, 8)])
def test_lossless_encodings(find_program, tmp_path, tool, pixels, bits):
    name, *options = tool.split()
    file = save_dicom(create_dicom(pixels, bits=bits), tmp_path / "a.dcm")
    subprocess.run([find_program(name), *options, file, tmp_path / "b.dcm"], check=True)
    assert np.array_equal(render((tmp_path / "b.dcm").read_bytes()), RAMP_8_BIT)


@pytest.mark.parametrize("shape", [{}, {"PresentationLUTShape": "INVERSE"}])
def test_monochrome1_is_inverted_once(shape):
    assert np.array_equal(
        render(create_dicom(4095 - RAMP_12_BIT, "MONOCHROME1", 12, **shape)), RAMP_8_BIT
    )


def test_signed_pixels_are_sign_extended():
    signed = RAMP_12_BIT.astype(np.int16) - 2048
    words = signed.view(np.uint16) & 4095
    frames = [
        (uid.JPEGLSLossless, imagecodecs.jpegls_encode(words)),
        (
            uid.JPEG2000Lossless,
            imagecodecs.jpeg2k_encode(words, codecformat="j2k", bitspersample=12),
        ),
        (
            uid.JPEG2000Lossless,
            imagecodecs.jpeg2k_encode(signed, codecformat="j2k", bitspersample=12),
        ),
    ]
    for syntax, frame in frames:
        assert np.array_equal(
            render(set_compressed_frame(create_dicom(signed, bits=12), syntax, frame)), RAMP_8_BIT
        )


def declare_bits(pixels, bits, **fields):
    return create_dicom(pixels, **{"BitsStored": bits, "HighBit": bits - 1, **fields})


def encode_window_text(centre, width):
    """pydicom refuses to write invalid decimal strings, so placeholders are replaced."""
    data = encode_dicom(create_dicom(RAMP_12_BIT, bits=12, WindowCenter=111111, WindowWidth=222222))
    data = data.replace(b"111111.0", centre.ljust(8).encode())
    return data.replace(b"222222.0", width.ljust(8).encode())


@pytest.mark.parametrize("sequence", ["VOILUTSequence", "ModalityLUTSequence"])
def test_a_lut_is_scaled_by_the_real_depth_of_its_entries(sequence):
    dataset = create_dicom(
        RAMP_12_BIT, bits=12, **{sequence: create_lut(RAMP_12_BIT.ravel(), 0, 16)}
    )
    assert np.array_equal(render(dataset), RAMP_8_BIT)
    assert np.array_equal(render(dataset, decoder_version=1), np.rint(RAMP_12_BIT / 65535 * 255))


@given(bits=st.integers(9, 14), signed=st.booleans(), overshoot=st.integers(1, 100))
def test_values_beyond_bits_stored_are_clipped(bits, signed, overshoot):
    low = -(2 ** (bits - 1)) if signed else 0
    high = low + 2**bits - 1
    values = np.linspace(low - overshoot * signed, high + overshoot, 1024).round().reshape(32, 32)
    dataset = declare_bits(values.astype(np.int16 if signed else np.uint16), bits)
    expected = np.rint(255 * np.clip((values - low) / (high - low), 0, 1))
    assert np.array_equal(render(dataset), expected)


def test_lossy_overshoot_wraps_only_in_decoder_version_1():
    values = np.full((32, 32), 1023, np.uint16)
    values[:, :13] = 0
    frame = imagecodecs.jpeg8_encode(values, level=50, bitspersample=12)
    dataset = set_compressed_frame(create_dicom(values, bits=10), uid.JPEGExtended12Bit, frame)
    decoded = imagecodecs.jpeg8_decode(frame)
    assert decoded.max() > 1023
    assert np.array_equal(render(dataset), np.rint(np.minimum(decoded, 1023) / 1023 * 255))
    assert np.array_equal(render(dataset, decoder_version=1), np.rint(decoded % 1024 / 1023 * 255))


def test_other_uses_of_the_unused_bits():
    with_overlay = declare_bits(RAMP_12_BIT | (RAMP_12_BIT % 2 << 15), 12)
    with_overlay.add_new(0x6000_0100, "US", 16)
    left_aligned = declare_bits(RAMP_12_BIT << 4, 12, HighBit=15)
    for dataset in (with_overlay, left_aligned, declare_bits(RAMP_12_BIT | 0xF000, 12)):
        assert np.array_equal(render(dataset), RAMP_8_BIT)


def test_an_understated_bits_stored_needs_a_window_that_covers_the_values():
    deep = RAMP_12_BIT * 4
    windowed = declare_bits(deep, 12, WindowCenter=8190.5, WindowWidth=16381)
    assert np.array_equal(render(windowed), RAMP_8_BIT)
    with pytest.raises(BadFileError, match="do not fit in its BitsStored, 12"):
        render(declare_bits(deep, 12))


@pytest.mark.parametrize(
    ("centre", "width"), [("NaN", "NaN"), ("NaN", "100"), ("0", "0"), ("", ""), ("-900", "100")]
)
def test_a_window_that_can_show_nothing_is_ignored(centre, width):
    data = encode_window_text(centre, width)
    assert np.array_equal(render(data), RAMP_8_BIT)
    assert open_image(data).header.grey_rule == "full range"


def test_decimal_commas_are_read_and_other_text_is_named():
    expected = render(encode_window_text("1000.5", "800"))
    assert np.array_equal(render(encode_window_text("1000,5", "800,0")), expected)
    with pytest.raises(BadFileError, match="WindowCenter is 'auto', which is not a number"):
        render(encode_window_text("auto", "800"))


def test_manufacturer_and_model_are_read_in_their_character_set():
    fields = {"Manufacturer": "Röntgen AG", "ManufacturerModelName": "DX 1"}
    dataset = create_dicom(RAMP_8_BIT, SpecificCharacterSet="ISO_IR 192", **fields)
    header = open_image(encode_dicom(dataset)).header
    assert (header.manufacturer, header.model) == ("Röntgen AG", "DX 1")
    header = open_image(encode_dicom(create_dicom(RAMP_8_BIT))).header
    assert (header.manufacturer, header.model) == (None, None)


def test_a_deflated_file_is_refused_past_the_size_limit(monkeypatch):
    monkeypatch.setattr("pneumoprep.pixels.dicom_elements.MAX_FILE_BYTES", 2**20)
    dataset = create_dicom(np.zeros((1100, 1000), np.uint8))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    with pytest.raises(BadFileError, match="inflates past the limit of 1 MB"):
        render(dataset)
