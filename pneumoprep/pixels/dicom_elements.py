"""The elements of a DICOM file, read without validation: real files break the rules."""

import io
import zlib
from functools import cached_property, lru_cache
from typing import Any

from pydicom import Dataset, dcmread, uid
from pydicom.datadict import keyword_dict
from pydicom.dataelem import RawDataElement, convert_raw_data_element
from pydicom.encaps import get_frame
from pydicom.filereader import read_dataset, read_preamble
from pydicom.multival import MultiValue

from pneumoprep.inputs.files import MAX_FILE_BYTES, BadFileError

_DEFLATED = uid.DeflatedExplicitVRLittleEndian
_SYNTAX_BY_ENCODING = {
    (True, True): uid.ImplicitVRLittleEndian,
    (False, True): uid.ExplicitVRLittleEndian,
    (False, False): uid.ExplicitVRBigEndian,
}
"""By (is_implicit_vr, is_little_endian)."""


class DicomElements:
    """Plain values by keyword. Most repeat from file to file, so their conversion is cached."""

    def __init__(self, data: bytes) -> None:
        inflated = _inflate_dataset(data)
        self.dataset: Dataset = dcmread(io.BytesIO(inflated or data), force=True)
        file_meta = self.dataset.file_meta
        if not file_meta.get("TransferSyntaxUID"):
            is_implicit, is_little_endian = map(bool, self.dataset.original_encoding)
            file_meta.TransferSyntaxUID = _SYNTAX_BY_ENCODING[is_implicit, is_little_endian]
        self.syntax: uid.UID = _DEFLATED if inflated else file_meta.TransferSyntaxUID
        self._elements = {int(element.tag): element for element in self.dataset.values()}

    @cached_property
    def frame(self) -> bytes:
        """The one frame of encapsulated pixel data."""
        return get_frame(self.get_bytes("PixelData"), 0, number_of_frames=1)

    def __contains__(self, keyword: str) -> bool:
        return keyword_dict[keyword] in self._elements

    def get_bytes(self, keyword: str) -> bytes:
        element = self._elements.get(keyword_dict[keyword])
        return (element.value or b"") if element else b""

    def get_text(self, keyword: str) -> str:
        return self.get_bytes(keyword).decode("latin-1").strip(" \0")

    def get_value(self, keyword: str, default: Any = None) -> Any:
        """Return the element's first value, or `default` if it is absent or empty."""
        element = self._elements.get(keyword_dict[keyword])
        if not isinstance(element, RawDataElement) or not element.value:
            return default
        value = _convert_first_value(element._replace(value_tell=0))
        return default if value is None or value == "" else value

    def get_float(self, keyword: str, default: float) -> float:
        """Return the first value of a decimal string, which may have a decimal comma."""
        text = str(self.get_value(keyword, default))
        try:
            return float(text.replace(",", "."))
        except ValueError:
            raise BadFileError(f"its {keyword} is {text!r}, which is not a number") from None


@lru_cache(maxsize=1024)
def _convert_first_value(element: RawDataElement) -> Any:
    value = convert_raw_data_element(element).value
    return value[0] if isinstance(value, MultiValue | list) else value


def _inflate_dataset(data: bytes) -> bytes | None:
    """The data set of a deflated file. `dcmread` would inflate it with no limit on its size."""
    if _DEFLATED.encode() not in data:
        return None
    stream = io.BytesIO(data)
    read_preamble(stream, force=True)
    file_meta = read_dataset(stream, False, True, stop_when=lambda tag, *_: tag.group != 2)
    if file_meta.get("TransferSyntaxUID") != _DEFLATED:
        return None
    inflater = zlib.decompressobj(-zlib.MAX_WBITS)
    inflated = inflater.decompress(stream.read(), MAX_FILE_BYTES)
    if inflater.unconsumed_tail:
        raise BadFileError(f"it inflates past the limit of {MAX_FILE_BYTES // 2**20} MB")
    return inflated
