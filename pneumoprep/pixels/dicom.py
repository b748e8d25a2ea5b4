"""Opening a DICOM file: its header fields and its one frame."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from pydicom import uid
from pydicom.pixels.processing import apply_color_lut, convert_color_space
from pydicom.pixels.utils import pixel_array

from pneumoprep.inputs.fields import MAX_STORED_AGE, parse_age, parse_sex, parse_view
from pneumoprep.inputs.files import BadFileError
from pneumoprep.pixels import codecs
from pneumoprep.pixels.codecs import StoredValues
from pneumoprep.pixels.dicom_elements import DicomElements
from pneumoprep.pixels.dicom_greyscale import correct_greyscale, read_greyscale
from pneumoprep.pixels.greyscale import Greyscale
from pneumoprep.pixels.records import Header
from pneumoprep.pixels.source_image import SourceImage

SYNTHETIC_MANUFACTURER = "SYNTHETIC PHANTOM"
"""The Manufacturer of the images that `pneumoprep phantom` draws."""
_OVERLAY_BITS_ALLOCATED = 0x6000_0100

type Decoder = Callable[[], StoredValues]


def has_dicom_prefix(data: bytes) -> bool:
    return data[128:132] == b"DICM"


def open_dicom(data: bytes, decoder_version: int) -> SourceImage:
    """Decoder version 1 takes the header at its word, and ignores the bits above BitsStored."""
    elements = DicomElements(data)
    if not elements.get_bytes("PixelData"):
        raise BadFileError(
            "it has no pixel data: the file is cut short, or is not an image"
            if has_dicom_prefix(data)
            else "it is not a DICOM, PNG, JPEG, TIFF, BMP or WebP image"
        )
    if (frame_count := elements.get_value("NumberOfFrames", 1)) > 1:
        raise BadFileError(f"it is multi-frame ({frame_count} frames), and only one is supported")
    if (bits_allocated := elements.get_value("BitsAllocated")) not in (8, 16):
        raise BadFileError(f"its BitsAllocated is {bits_allocated}; only 8 and 16 are supported")
    shape = (
        elements.get_value("Rows", 0),
        elements.get_value("Columns", 0),
        elements.get_value("SamplesPerPixel", 1),
    )
    codecs.require_supported_shape(shape)
    decoder = _select_decoder(elements, shape, bits_allocated)
    greyscale = read_greyscale(elements, bits_allocated)
    is_palette = elements.get_text("PhotometricInterpretation") == "PALETTE COLOR"
    if is_palette:
        greyscale, decoder = Greyscale(8), partial(_apply_palette, decoder, elements)
    elif decoder_version > 1:
        greyscale = correct_greyscale(greyscale, bits_allocated)
        decoder = partial(_clip_to_stored_bits, decoder, elements, greyscale)
    header = _read_header(elements, shape, greyscale)
    if is_palette or elements.syntax not in codecs.LOSSY_JPEG_SYNTAXES:
        return SourceImage(header, greyscale, decoder)
    half_scale_decoder = partial(codecs.decode_jpeg_at_half_scale, elements.frame, shape)
    return SourceImage(header, greyscale, decoder, half_scale_decoder)


def _select_decoder(elements: DicomElements, shape: codecs.Shape, bits_allocated: int) -> Decoder:
    """The decoder returns grey values, palette indices or RGB."""
    pixel_data, syntax = elements.get_bytes("PixelData"), elements.syntax
    if syntax in uid.UncompressedTransferSyntaxes:
        if shape[2] == 1 and len(pixel_data) < math.prod(shape) * bits_allocated // 8:
            raise BadFileError("its pixel data is cut short")
        return partial(pixel_array, elements.dataset, view_only=True, correct_unused_bits=False)
    if syntax != uid.RLELossless and syntax not in codecs.JPEG_DECODERS:
        raise BadFileError(f"its transfer syntax, {syntax.name}, is not supported")
    frame = elements.frame
    color_space = elements.get_text("PhotometricInterpretation") if shape[2] == 3 else ""
    is_lossy_jpeg = syntax in codecs.LOSSY_JPEG_SYNTAXES
    if syntax == uid.RLELossless:
        decoder = partial(codecs.decode_rle, frame, shape, bits_allocated)
    else:
        is_rgb_jpeg = is_lossy_jpeg and color_space == "RGB"
        decode = codecs.decode_rgb_jpeg if is_rgb_jpeg else codecs.JPEG_DECODERS[syntax]
        decoder = partial(decode, frame, shape)
        if not codecs.has_end_marker(frame):
            decoder()  # only decoding tells a missing marker from a truncated stream
    if color_space.startswith("YBR_FULL") and not is_lossy_jpeg:
        return lambda: _convert_ybr(decoder())
    return decoder


def _convert_ybr(values: StoredValues) -> StoredValues:
    """Some writers label three equal channels as YBR; converted, they would be green or magenta."""
    if (values == values[..., :1]).all():
        return values
    return convert_color_space(values, "YBR_FULL", "RGB")


def _apply_palette(decoder: Decoder, elements: DicomElements) -> StoredValues:
    """Return 8-bit RGB. The depth comes from the entries, since descriptors often overstate it."""
    indices = np.atleast_3d(decoder())[..., 0]
    all_indices = np.arange(256**indices.itemsize).astype(indices.dtype)
    palette = apply_color_lut(all_indices, elements.dataset)[:, :3]
    shift = max(0, int(palette.max()).bit_length() - 8)
    return np.asarray((palette >> shift).astype(np.uint8)[indices])


def _clip_to_stored_bits(
    decoder: Decoder, elements: DicomElements, greyscale: Greyscale
) -> StoredValues:
    """Clip the values that exceed BitsStored, which the grey-scale table would wrap around."""
    values, bits = decoder(), greyscale.bits
    if bits >= 8 * values.itemsize:
        return values
    words = values.astype(f"u{values.itemsize}", copy=False)
    if words.max() < 2**bits:
        return values
    shift = elements.get_value("HighBit", 0) + 1 - bits
    if 0 < shift < 8 * values.itemsize and not (words & (2**shift - 1)).any():
        return np.asarray(words >> shift)
    unused_bits = words >> bits
    has_embedded_overlay = getattr(elements.dataset.get(_OVERLAY_BITS_ALLOCATED), "value", 1) > 1
    if has_embedded_overlay or unused_bits.min() == unused_bits.max():
        return values  # the unused bits are not part of the value, and the table ignores them
    values = _extend_sign(words, bits) if greyscale.signed else words
    clipped = np.clip(values, *greyscale.stored_range)
    if np.mean((clipped != values) & ~greyscale.find_padding(values)) > 0.5:
        raise BadFileError(f"most of its values do not fit in its BitsStored, {bits}")
    return clipped


def _extend_sign(words: StoredValues, bits: int) -> StoredValues:
    """A word with its sign bit set and no higher bit is negative, unless the writer extends signs.

    Then it is a positive value out of range. Some files mix both forms, so the majority decides.
    """
    values = words.view(f"i{words.itemsize}")
    is_ambiguous = words >> (bits - 1) == 1
    if np.count_nonzero(values < 0) >= np.count_nonzero(is_ambiguous):
        return values
    return np.where(is_ambiguous, values + -(2**bits), values)


def _read_header(elements: DicomElements, shape: codecs.Shape, greyscale: Greyscale) -> Header:
    manufacturer = _read_device_name(elements, "Manufacturer")
    age = parse_age(elements.get_text("PatientAge"))
    return Header(
        width=shape[1],
        height=shape[0],
        encoding=elements.syntax.name,
        grey_rule=greyscale.rule,
        view=parse_view(elements.get_text("ViewPosition")),
        sex=parse_sex(elements.get_text("PatientSex")),
        age=None if age is None else min(age, MAX_STORED_AGE),
        pixel_spacing=_read_pixel_spacing(elements),
        manufacturer=manufacturer,
        model=_read_device_name(elements, "ManufacturerModelName"),
        synthetic=manufacturer == SYNTHETIC_MANUFACTURER,
        patient_id=elements.get_text("PatientID"),
    )


def _read_device_name(elements: DicomElements, keyword: str) -> str | None:
    """Text that is not ASCII goes through pydicom, which applies SpecificCharacterSet."""
    text = elements.get_text(keyword)
    return (text if text.isascii() else str(elements.dataset[keyword].value)) or None


def _read_pixel_spacing(elements: DicomElements) -> float | None:
    text = elements.get_text("PixelSpacing") or elements.get_text("ImagerPixelSpacing")
    try:
        spacing = round(float(text.split("\\")[0].replace(",", ".")), 6)
    except ValueError:
        return None
    return spacing if math.isfinite(spacing) else None
