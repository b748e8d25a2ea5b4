"""Stored values to 8 bits, bone white, in the order of DICOM PS3.4 N.2.

Modality LUT or rescale; then VOI LUT or window; then polarity. The steps act on every possible
stored value once, to make a table. No step reads the image, so contrast cannot carry what a mask
hides.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pneumoprep.pixels.codecs import StoredValues

type Values = NDArray[np.float64]
type Range = tuple[int, int]
"""The lowest and the highest stored value, both included."""

_BLOCK_ROWS = 32


@dataclass(frozen=True)
class Lut:
    """PS3.3 C.11.1.1.1 and C.11.2.1.1. Inputs beyond either end take that end's entry."""

    first_input: int
    maximum: int
    """The output value that is white."""
    entries: bytes
    """Native uint16."""

    def __str__(self) -> str:
        return "VOI LUT"

    def apply(self, values: Values) -> Values:
        entries = np.frombuffer(self.entries, np.uint16)
        indices = np.clip(np.rint(values) - self.first_input, 0, len(entries) - 1).astype(np.intp)
        return np.asarray(entries[indices].astype(np.float64))


@dataclass(frozen=True)
class Window:
    """PS3.3 C.11.2.1.2 and C.11.2.1.3."""

    centre: float
    width: float
    function: str

    def __str__(self) -> str:
        return f"window (WindowCenter {self.centre:g}, WindowWidth {self.width:g})"

    def apply(self, values: Values) -> Values:
        if self.function == "SIGMOID":
            return np.asarray((1 + np.tanh(2 * (values - self.centre) / self.width)) / 2)
        if self.function == "LINEAR_EXACT":
            return (values - self.centre) / self.width + 0.5
        if self.width <= 1:
            return (values > self.centre - 0.5).astype(np.float64)
        return (values - (self.centre - 0.5)) / (self.width - 1) + 0.5


@dataclass(frozen=True)
class Greyscale:
    """The transformation from one file's stored values to 8 bits."""

    bits: int
    signed: bool = False
    slope: float = 1
    intercept: float = 0
    modality_lut: Lut | None = None
    voi: Lut | Window | None = None
    inverted: bool = False
    padding: Range | None = None
    """Stored values that are not part of the image."""

    @property
    def needs_scale(self) -> bool:
        """Whether the header does not give the range in use: 16 bits often hold 12 or 14."""
        return self.bits == 16 and self.voi is None and self.modality_lut is None

    @property
    def is_constant(self) -> bool:
        """Whether every possible stored value maps to one level."""
        return not np.ptp(_build_table(self, None))

    @property
    def is_linear_8_bit(self) -> bool:
        """Whether averaging the stored values before `render` equals averaging the levels."""
        return self.bits == 8 and not (self.signed or self.modality_lut or self.voi)

    @property
    def stored_range(self) -> Range:
        low = -(2 ** (self.bits - 1)) if self.signed else 0
        return low, low + 2**self.bits - 1

    @property
    def rule(self) -> str:
        if isinstance(self.voi, Window):
            rule = f"window {self.voi.function.lower()}"
        else:
            rule = "voi lut" if self.voi else "data set scale" if self.needs_scale else "full range"
        return f"{rule}, inverted" if self.inverted else rule

    def unpack_values(self, words: StoredValues) -> NDArray[np.int64]:
        """Return the low `bits` bits of each word, sign-extended if the pixels are signed."""
        values = words.astype(np.int64) & (2**self.bits - 1)
        return np.asarray(
            values - (values >> (self.bits - 1) << self.bits) if self.signed else values
        )

    def find_padding(self, values: StoredValues) -> NDArray[np.bool_]:
        if self.padding is None:
            return np.zeros(values.shape, bool)
        return (self.padding[0] <= values) & (values <= self.padding[1])

    def render(self, stored: StoredValues, scale: Range | None) -> NDArray[np.uint8]:
        """Map `stored` to 8 bits. `scale` is the range from black to white if `needs_scale`."""
        words = stored.view(f"u{stored.itemsize}")
        if self == _IDENTITY and stored.itemsize == 1:
            return words.astype(np.uint8, copy=False)
        table = _build_table(self, scale if self.needs_scale else None)
        levels = np.empty(words.shape, np.uint8)
        for start in range(0, len(words), _BLOCK_ROWS):  # take() widens its indices to 64 bits
            rows = slice(start, start + _BLOCK_ROWS)
            table.take(words[rows], out=levels[rows], mode="wrap")
        return levels


_IDENTITY = Greyscale(8)


@lru_cache(maxsize=16)
def _build_table(greyscale: Greyscale, scale: Range | None) -> NDArray[np.uint8]:
    """The level of each of the 65,536 words."""
    stored = greyscale.unpack_values(np.arange(2**greyscale.bits))
    slope, intercept, voi = float(greyscale.slope), greyscale.intercept, greyscale.voi
    if greyscale.modality_lut:
        values = greyscale.modality_lut.apply(stored.astype(np.float64))
        low, high = 0.0, float(greyscale.modality_lut.maximum)
    else:
        values = stored * slope + intercept
        low, high = sorted(end * slope + intercept for end in scale or greyscale.stored_range)
    if isinstance(voi, Lut):
        brightness = voi.apply(values) / voi.maximum
    else:
        brightness = voi.apply(values) if voi else (values - low) / (high - low)
    levels = np.rint(255 * np.clip(brightness, 0, 1)).astype(np.uint8)
    return np.tile(255 - levels if greyscale.inverted else levels, 2 ** (16 - greyscale.bits))
