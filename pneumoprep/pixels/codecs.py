"""Compressed frames to arrays, through the fastest permissively licensed decoder for each."""

import math
import re
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import imagecodecs
import numpy as np
import simplejpeg
from numpy.typing import NDArray
from pydicom import uid

from pneumoprep.inputs.files import BadFileError

type StoredValues = NDArray[np.integer[Any]]
"""Pixel values as the file holds them: 8 or 16 bits, (rows, columns) or with channels last."""
type Shape = tuple[int, int, int]
"""Rows, columns and channels, as the header declares them."""

MAX_PIXELS = 50_000_000
MAX_CHANNELS = 4
_START_OF_IMAGE, _START_OF_SCAN, _END_OF_IMAGE = b"\xff\xd8", b"\xff\xda", b"\xff\xd9"
_SEGMENT_MARKER = re.compile(rb"\xff[\xc0-\xcf\xda-\xfe]")
_NEUTRAL_CHROMA = 128
_TRUNCATED = "its compressed pixel data is cut short"


def require_supported_shape(shape: Shape) -> None:
    rows, columns, channels = shape
    if not (0 < rows * columns <= MAX_PIXELS and 0 < channels <= MAX_CHANNELS):
        raise BadFileError(
            f"it is {columns} x {rows} with {channels} channel(s), and the limit is "
            f"{MAX_PIXELS // 10**6} million pixels of {MAX_CHANNELS} channels"
        )


def has_end_marker(frame: bytes) -> bool:
    """Whether the stream ends in EOI. A marker in the first half may be that of a thumbnail."""
    return frame.rfind(_END_OF_IMAGE) >= len(frame.rstrip(b"\0")) // 2


def _allocate_output_buffer(shape: Shape) -> Any:
    """A buffer for the declared size, so that a stream that is larger fails before it decodes."""
    return np.empty(2 * math.prod(shape), np.uint8).data


def decode_jpeg(frame: bytes, shape: Shape) -> StoredValues:
    """Decode a lossy stream to grey or RGB.

    8-bit streams go to simplejpeg, the only decoder here that reports corrupt data. A stream that
    it reports is accepted only if it decodes without any report once its stray bytes are removed.
    """
    try:
        return _decode_jpeg_strictly(frame, shape)
    except ValueError as error:
        if not _reports_corruption(error):
            return _decode_jpeg_leniently(frame, shape)
        stream = _remove_stray_bytes(frame)
        # The last byte of the data may be a zero, which was removed with the padding.
        for last_byte in (b"", b"\0") if stream[-16:] + b"\0" in frame else (b"",):
            try:
                return _decode_jpeg_strictly(stream + last_byte + _END_OF_IMAGE, shape)
            except ValueError as second_error:
                if not _reports_corruption(second_error):
                    return _decode_jpeg_leniently(frame, shape)
        if not has_end_marker(frame):
            raise BadFileError(_TRUNCATED) from error
        raise


def decode_jpeg_at_half_scale(frame: bytes, shape: Shape) -> StoredValues | None:
    """Return the means of 2x2 pixels of a plain 8-bit grey stream, or None for any other stream.

    libjpeg's 4x4 inverse DCT gives the means of what its 8x8 one gives, up to rounding.
    """
    rows, columns = math.ceil(shape[0] / 2), math.ceil(shape[1] / 2)
    with suppress(ValueError, KeyError):  # `decode_jpeg` repairs the stream, or reports the cause
        if simplejpeg.decode_jpeg_header(frame)[:3] == (*shape[:2], "Gray") and shape[2] == 1:
            values = simplejpeg.decode_jpeg(frame, "GRAY", min_height=rows, min_width=columns)
            return np.asarray(values)[..., 0]
    return None


def _reports_corruption(error: ValueError) -> bool:
    """simplejpeg's other errors mean that it does not support the stream, such as a 12-bit one."""
    return bool(re.search("corrupt|premature", str(error), re.IGNORECASE))


def _decode_jpeg_strictly(frame: bytes, shape: Shape) -> StoredValues:
    color_space = "GRAY" if shape[2] == 1 else "RGB"
    buffer = _allocate_output_buffer(shape)
    return np.asarray(simplejpeg.decode_jpeg(frame, color_space, buffer=buffer, strict=True))


def _remove_stray_bytes(frame: bytes) -> bytes:
    """The stream without bytes between header segments, zero padding, EOI and any trailer."""
    segments, offset = [_START_OF_IMAGE], len(_START_OF_IMAGE)
    while (marker := _SEGMENT_MARKER.search(frame, offset)) and marker[0] != _START_OF_SCAN:
        offset = marker.end() + int.from_bytes(frame[marker.end() : marker.end() + 2])
        segments.append(frame[marker.start() : offset])
    scans = frame[marker.start() :].partition(_END_OF_IMAGE)[0] if marker else b""
    scans = scans.rstrip(b"\0")
    stuffed_zero = b"\0" if scans.endswith(b"\xff") else b""  # T.81, F.1.2.3
    return b"".join([*segments, scans, stuffed_zero])


def _decode_jpeg_leniently(frame: bytes, shape: Shape, **color_spaces: Any) -> StoredValues:
    """imagecodecs fills a truncated stream with grey and reports nothing.

    A stream without EOI is complete only if the bytes that follow it cannot change the result.
    """

    def decode(stream: bytes) -> StoredValues:
        buffer = _allocate_output_buffer(shape)
        return np.asarray(imagecodecs.jpeg8_decode(stream, out=buffer, **color_spaces))

    if has_end_marker(frame):
        return decode(frame)
    stream = _remove_stray_bytes(frame)
    values, alternative = (decode(stream + byte * 8 + _END_OF_IMAGE) for byte in (b"\0", b"\xaa"))
    if not np.array_equal(values, alternative):
        raise BadFileError(_TRUNCATED)
    return values


def decode_rgb_jpeg(frame: bytes, shape: Shape) -> StoredValues:
    """Decode a lossy stream that DICOM declares as RGB.

    libjpeg assumes YCbCr in a stream without a JFIF or Adobe segment. That is right only if the
    header is wrong, which constant chroma shows.
    """
    converted = decode_jpeg(frame, shape)  # this also detects corrupt data
    if re.search(b"JFIF\0|Adobe", frame.partition(_START_OF_SCAN)[0]):
        return converted
    components = _decode_jpeg_components(frame, shape)
    return converted if (components[..., 1:] == _NEUTRAL_CHROMA).all() else components


def _decode_jpeg_components(frame: bytes, shape: Shape) -> StoredValues:
    """Equal colour spaces return the components unconverted, which lossless JPEG requires."""
    color_spaces = {"colorspace": "RGB", "outcolorspace": "RGB"} if shape[2] == 3 else {}
    return _decode_jpeg_leniently(frame, shape, **color_spaces)


def _decode_jpeg_ls(frame: bytes, shape: Shape) -> StoredValues:
    if not has_end_marker(frame):
        raise BadFileError(_TRUNCATED)
    values = imagecodecs.jpegls_decode(frame, out=_allocate_output_buffer(shape))
    is_planar = values.shape != shape and values.shape == (shape[2], *shape[:2])
    return np.moveaxis(values, 0, -1) if is_planar else values


def _decode_jpeg_2000(frame: bytes, shape: Shape) -> StoredValues:
    if not has_end_marker(frame):
        raise BadFileError(_TRUNCATED)
    # OpenJPEG allocates before it checks an output buffer, so read the SIZ marker (T.800, A.5.1).
    columns, rows, left, top = struct.unpack_from(">4I", frame, frame.index(b"\xffO\xffQ") + 8)
    require_supported_shape((rows - top, columns - left, shape[2]))
    return imagecodecs.jpeg2k_decode(frame, numthreads=1)


def decode_rle(frame: bytes, shape: Shape, bits_allocated: int) -> StoredValues:
    rows, columns, channels = shape
    dtype = np.dtype(f"<u{bits_allocated // 8}")
    buffer = bytearray(math.prod(shape) * dtype.itemsize)
    planes = np.frombuffer(imagecodecs.dicomrle_decode(frame, dtype, out=buffer), dtype)
    return np.moveaxis(planes.reshape(channels, rows, columns), 0, -1)


LOSSY_JPEG_SYNTAXES = (uid.JPEGBaseline8Bit, uid.JPEGExtended12Bit)
JPEG_DECODERS: dict[str, Callable[[bytes, Shape], StoredValues]] = {
    **dict.fromkeys(LOSSY_JPEG_SYNTAXES, decode_jpeg),
    **dict.fromkeys((uid.JPEGLossless, uid.JPEGLosslessSV1), _decode_jpeg_components),
    **dict.fromkeys(uid.JPEGLSTransferSyntaxes, _decode_jpeg_ls),
    **dict.fromkeys(uid.JPEG2000TransferSyntaxes, _decode_jpeg_2000),
}
"""By transfer syntax."""
