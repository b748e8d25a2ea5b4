"""Parsers for the text of one cell."""

import re
from functools import lru_cache

BLANKS = frozenset({"", "nan", "na", "n/a", "#n/a", "null", "none", "-"})
"""Case-folded spellings of an empty cell."""
UNKNOWN_VALUES = (
    BLANKS
    | {"unknown", "unk", "?", "missing", "not recorded", "not available"}
    | {"#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!", "inf", "-inf"}
)
NORMAL_CLASSES = frozenset({"no finding", "normal"})
NEGATIVE_CLASSES = NORMAL_CLASSES | {"no findings", "no_finding", "healthy", "control"}
"""Class names that cannot be the default target class."""

MAYBE_THOUSANDS = re.compile(r"-?[1-9]\d?[.,]\d{3}")
"""A number such as `1,024`, whose separator could mark either decimals or thousands."""

_BOOLEANS = {"1": True, "true": True, "yes": True, "positive": True}
_BOOLEANS |= {"0": False, "false": False, "no": False, "negative": False}
_GROUPED_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?:([ ',.])\d{3})(?:\1\d{3})*(?!\1)([.,]\d+)?")
_UNCERTAIN = re.compile(r"[-\u2212]1([.,]0*)?|uncertain", re.IGNORECASE)


def is_blank(text: str) -> bool:
    return text.casefold() in BLANKS


def normalize_number(text: str) -> str:
    """Replace a typographic minus sign, and remove thousands separators that are unambiguous."""
    text = text.replace("\u2212", "-")
    match = _GROUPED_NUMBER.fullmatch(text)
    if match and (match[1] in " '" or match[2] or text.count(match[1]) > 1):
        return text.replace(match[1], "")
    return text


def is_uncertain(text: str) -> bool:
    """Return whether `text` is the uncertain label: -1, as in CheXpert."""
    return bool(_UNCERTAIN.fullmatch(text))


@lru_cache(maxsize=1024)
def parse_boolean(text: str) -> bool | None:
    """Parse `1`, `0.0`, `yes`, `False` and the like. Return None for any other text."""
    integer_part, _, decimals = text.casefold().replace(",", ".").partition(".")
    return None if decimals.strip("0") else _BOOLEANS.get(integer_part)


@lru_cache(maxsize=4096)
def split_classes(text: str) -> tuple[str, ...]:
    """Split a list of classes, such as `Infiltration|Pneumonia` or `['Mass', 'Edema']`."""
    names = (name.strip(" []'\"") for name in re.split(r"[|;,]", text))
    return tuple(name for name in names if name)


def has_class(text: str, target_class: str) -> bool:
    """Return whether a class cell equals or lists the case-folded `target_class`."""
    return text.casefold() == target_class or target_class in split_classes(text.casefold())
