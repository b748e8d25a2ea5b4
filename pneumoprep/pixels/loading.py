"""Opening an image file of any supported format, and classifying what goes wrong with it."""

import socket
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from catalog.errors import PneumoError
from pneumoprep.inputs.files import BadFileError, SourceFile
from pneumoprep.pixels.dicom import has_dicom_prefix, open_dicom
from pneumoprep.pixels.raster import open_raster
from pneumoprep.pixels.source_image import SourceImage

DECODER_VERSION = 2
"""Increases when the same file would give other stored pixels. Repairs use the study's version."""


def open_image(data: bytes, decoder_version: int = DECODER_VERSION) -> SourceImage:
    """Parse a file's header. The format is detected from the content, never from the name.

    Raises:
        BadFileError: If the file is not a supported image. A damaged file can raise any
            exception, here or when it is decoded; see `translate_decode_errors`.
    """
    raster = None if has_dicom_prefix(data) else open_raster(data)
    return raster or open_dicom(data, decoder_version)


@contextmanager
def translate_decode_errors(file: SourceFile) -> Iterator[None]:
    """Raise `BadFileError` for a fault of `file`, and `PneumoError` for a fault of the host."""
    try:
        with warnings.catch_warnings(action="ignore"):  # pydicom warns of every broken rule
            yield
    except BadFileError:
        raise
    except Exception as error:  # parsers and codecs raise every type on damaged input
        if isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno):
            raise PneumoError(
                f"{socket.gethostname()} cannot read {file} ({error!r}). "
                "Fix that, then repeat the command; it resumes."
            ) from error
        raise BadFileError(f"it cannot be decoded ({error})") from error
