"""What reading one image file reports, apart from its pixels."""

from msgspec import Struct

NO_CHECKSUM = -1


class Header(Struct, frozen=True, omit_defaults=True, gc=False):
    """The fields of an image's header. None means that the file does not give the field."""

    width: int
    height: int
    encoding: str
    grey_rule: str
    view: str | None = None
    sex: str | None = None
    age: float | None = None
    pixel_spacing: float | None = None
    """In millimetres."""
    manufacturer: str | None = None
    model: str | None = None
    synthetic: bool = False
    patient_id: str = ""
    """DICOM's PatientID. Neither it nor any value derived from it may be written to disk."""


class ValueRange(Struct, frozen=True, gc=False):
    """The stored values that an image uses, outside its annotated boxes and its padding."""

    low: int
    """The 1st percentile."""
    high: int
    """The 99th percentile."""
    border_high: int | None
    """The 99th percentile of the outermost 2% on each side, or None if that border is flat."""


class FileRecord(Struct, frozen=True, omit_defaults=True, gc=False):
    """The outcome of reading one file. If `problem` is None, `header` is set."""

    stamp: str
    checksum: int = NO_CHECKSUM
    header: Header | None = None
    problem: str | None = None
    value_range: ValueRange | None = None
    """Set if the header does not determine the contrast, so that the image needs a scale."""
    render_key: str | None = None
    """Set with `value_range`: a digest of the scale and the boxes that were used."""
    is_blank: bool = False
    lacks_patient_id: bool = False
    """The record was loaded from disk, and the file has a PatientID that must be read again."""
