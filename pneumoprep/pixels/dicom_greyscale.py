"""A DICOM header's grey-scale transformation, and the corrections that decoder version 2 adds."""

import math
from dataclasses import replace

import numpy as np

from pneumoprep.pixels.dicom_elements import DicomElements
from pneumoprep.pixels.greyscale import Greyscale, Lut, Range, Window


def read_greyscale(elements: DicomElements, bits_allocated: int) -> Greyscale:
    """Return the transformation as declared: the first VOI LUT, or else the first window."""
    signed = elements.get_value("PixelRepresentation") == 1
    slope = elements.get_float("RescaleSlope", 1) or 1
    intercept = elements.get_float("RescaleIntercept", 0)
    modality_lut = _read_lut(elements, "ModalityLUTSequence", signed)
    may_be_negative = modality_lut is None and (signed or slope < 0 or intercept < 0)
    return Greyscale(
        bits=min(elements.get_value("BitsStored", bits_allocated), bits_allocated),
        signed=signed,
        slope=slope,
        intercept=intercept,
        modality_lut=modality_lut,
        voi=_read_lut(elements, "VOILUTSequence", may_be_negative) or _read_window(elements),
        inverted=elements.get_text("PhotometricInterpretation") == "MONOCHROME1"
        or elements.get_text("PresentationLUTShape") == "INVERSE",
        padding=_read_padding(elements, signed),
    )


def correct_greyscale(declared: Greyscale, bits_allocated: int) -> Greyscale:
    """Resolve the contradictions within a header. No correction depends on the pixels."""
    greyscale = replace(
        declared,
        slope=declared.slope if math.isfinite(declared.slope) else 1,
        intercept=declared.intercept if math.isfinite(declared.intercept) else 0,
        modality_lut=declared.modality_lut and _correct_lut_depth(declared.modality_lut),
    )
    voi = greyscale.voi
    if isinstance(voi, Lut):
        return replace(greyscale, voi=_correct_lut_depth(voi))
    if voi is None:
        return greyscale
    if not math.isfinite(voi.centre + voi.width):
        return replace(greyscale, voi=None)
    if greyscale.modality_lut is None and _is_window_for_deeper_pixels(greyscale, voi):
        greyscale = replace(greyscale, bits=bits_allocated)
    return replace(greyscale, voi=None) if greyscale.is_constant else greyscale


def _is_window_for_deeper_pixels(greyscale: Greyscale, window: Window) -> bool:
    """Whether the window starts within BitsStored's range, and is centred beyond it."""
    centre = (window.centre - greyscale.intercept) / greyscale.slope
    start = centre - abs(window.width / greyscale.slope) / 2
    return not greyscale.signed and start < 2**greyscale.bits <= centre


def _correct_lut_depth(lut: Lut) -> Lut:
    """A LUT whose entries fill at most a quarter of the declared range has fewer real bits."""
    real_maximum = 2 ** max(8, int(np.frombuffer(lut.entries, np.uint16).max()).bit_length()) - 1
    return replace(lut, maximum=real_maximum) if real_maximum <= lut.maximum // 4 else lut


def _read_window(elements: DicomElements) -> Window | None:
    width = elements.get_float("WindowWidth", 0)
    if not width > 0 or elements.get_value("WindowCenter") is None:
        return None
    function = elements.get_text("VOILUTFunction") or "LINEAR"
    return Window(elements.get_float("WindowCenter", 0), width, function)


def _read_padding(elements: DicomElements, signed: bool) -> Range | None:
    """The VR of these elements is US or SS and often wrong, so PixelRepresentation decides."""
    is_little_endian = elements.dataset.original_encoding[1]
    limits = [
        int.from_bytes(data[:2], "little" if is_little_endian else "big", signed=signed)
        for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit")
        if (data := elements.get_bytes(keyword))
    ]
    return (min(limits), max(limits)) if limits else None


def _read_lut(elements: DicomElements, keyword: str, signed_input: bool) -> Lut | None:
    if keyword not in elements or not elements.dataset[keyword].value:
        return None
    item = elements.dataset[keyword][0]
    if not item.get("LUTData"):  # some devices write the item and leave it empty
        return None
    entry_count, first_input, bits = (int(value) % 2**16 for value in item.LUTDescriptor)
    entry_count = entry_count or 2**16
    if isinstance(item.LUTData, bytes):
        is_packed = len(item.LUTData) < 2 * entry_count
        word_dtype = "<u2" if elements.dataset.original_encoding[1] else ">u2"
        entries = np.frombuffer(item.LUTData, "u1" if is_packed else word_dtype)[:entry_count]
    else:
        entries = np.array(item.LUTData, ndmin=1)
        if len(entries) < entry_count:  # 8-bit entries, two in each word
            entries = entries.astype("<u2").view("u1")[:entry_count]
    first_input -= 2**16 * (signed_input and first_input >= 2**15)
    maximum = 2 ** max(bits, int(entries.max()).bit_length()) - 1
    return Lut(first_input, maximum, entries.astype(np.uint16).tobytes())
