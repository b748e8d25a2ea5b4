"""Types the columns that have no role, and screens out those that cannot be confounders."""

import re
from collections import Counter
from collections.abc import Sequence

import pandas as pd

from pneumoprep.inputs.alignment import AlignedTable, ConflictingRowsError
from pneumoprep.inputs.fields import MAX_STORED_AGE
from pneumoprep.inputs.labels import is_label_name
from pneumoprep.inputs.roles import split_words
from pneumoprep.inputs.table import Column
from pneumoprep.inputs.values import (
    NEGATIVE_CLASSES,
    UNKNOWN_VALUES,
    normalize_number,
    parse_boolean,
)

MAX_CATEGORIES = 200

_PERSONAL_WORDS = frozenset(
    {"mrn", "ssn", "accession", "dob", "birthdate", "birthday", "phone", "telephone", "email"}
    | {"address", "postcode", "zip", "zipcode", "surname", "firstname", "lastname", "initials"}
)
_PERSON_WORDS = frozenset(
    {"patient", "patients", "subject", "person", "first", "last", "full", "family", "given"}
    | {"physician", "physicians", "doctor", "operator", "operators"}
)
_IDENTIFIER_WORDS = frozenset({"id", "uid", "uuid", "index", "unnamed", "path", "url", "key"})
_FREE_TEXT_WORDS = frozenset({"note", "notes", "comment", "comments", "report", "impression"})
_NUMBER = re.compile(r"[-+]?((0|[1-9]\d*)([.,]\d*)?|[.,]\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")
_DATE = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.]\d{2,4})([ T].*)?")

_IDENTIFIER = "identifier"
_FREE_TEXT = "free text"


class UnusableColumnError(Exception):
    """The column is left out. The message is the reason."""


def read_extra_column(
    aligned: AlignedTable, column: Column, labels: Sequence[bool], target_class: str | None
) -> "pd.Series | None":
    """Return a column with one value for each image, as float64 or str with NaN for unknown.

    Returns:
        None if the column has no value for any image.

    Raises:
        UnusableColumnError: It is an identifier or free text, restates the label, or is not a
            property of the image.
    """
    try:
        texts = aligned.collect_values(column, _parse_text)
    except ConflictingRowsError as error:
        raise UnusableColumnError("differs between the rows of one image") from error
    counts = Counter(text for text in texts if text is not None)
    if not counts:
        return None
    if not column.name:
        raise UnusableColumnError("no name")
    words = split_words(column.name)
    if _is_personal(words, counts):
        raise UnusableColumnError(_IDENTIFIER)
    if numbers := _parse_numbers(counts):
        _screen_numbers(words, numbers, counts)
        values = pd.Series([numbers.get(text) if text else None for text in texts], dtype="float64")
        if "age" in words and not words & {"days", "weeks", "months"}:
            values = values.clip(upper=MAX_STORED_AGE)
    else:
        _screen_text(words, counts)
        spellings = {text.casefold(): text for text in sorted(counts, reverse=True)}
        values = pd.Series([text and spellings[text.casefold()] for text in texts], dtype="str")
    if _restates_label(column.name, texts, labels, target_class):
        raise UnusableColumnError("restates the label")
    return values


def _parse_text(cell: str) -> str | None:
    """Return None for an unknown value. `None` is a category, as in a column of devices."""
    return None if cell.casefold() in UNKNOWN_VALUES - {"none"} else cell


def _is_personal(words: set[str], counts: Counter[str]) -> bool:
    """Return whether the column identifies people, however few distinct values it has."""
    is_name = "name" in words and (len(words) == 1 or bool(words & _PERSON_WORDS))
    is_patient_id = bool(words & {"id", "number"}) and bool(words & _PERSON_WORDS)
    is_date = "date" in words or all(map(_DATE.fullmatch, counts))
    return is_name or is_patient_id or is_date or bool(words & _PERSONAL_WORDS)


def _parse_numbers(counts: Counter[str]) -> dict[str, float]:
    """Return the number for each text, or nothing unless all are numbers. `007` is a code."""
    cleaned = {text: normalize_number(text) for text in counts if text.casefold() != "none"}
    if not all(map(_NUMBER.fullmatch, cleaned.values())):
        return {}
    # 1,200 is ambiguous unless another value shows a decimal comma; 1.200 only beside 100 or more.
    has_hundreds = any(text.isdigit() and len(text) > 2 for text in cleaned.values())
    for mark in ",." if has_hundreds else ",":
        marked = [text for text in cleaned.values() if mark in text]
        if marked and all(map(_THOUSANDS.fullmatch, marked)):
            raise UnusableColumnError(f"{mark!r} in {marked[0]} could mark decimals or thousands")
    return {text: float(number.replace(",", ".")) for text, number in cleaned.items()}


def _has_many_values(words: set[str], counts: Counter[str]) -> bool:
    """Return whether there are too many distinct values for categories."""
    if words & _IDENTIFIER_WORDS and len(counts) > max(counts.total() / 20, 20):
        return True
    is_mostly_unique = len(counts) > max(counts.total() / 2, 5)
    return len(counts) > MAX_CATEGORIES or is_mostly_unique or len(counts) == counts.total() > 2


def _screen_numbers(words: set[str], numbers: dict[str, float], counts: Counter[str]) -> None:
    values = numbers.values()
    if not all(value.is_integer() for value in values) or not _has_many_values(words, counts):
        return
    is_row_number = len(counts) == counts.total() == max(values) - min(values) + 1 > 10
    is_long_code = min(values) >= 10**6 and len(set(map(len, numbers))) == 1
    if words & _IDENTIFIER_WORDS or is_row_number or is_long_code:
        raise UnusableColumnError(_IDENTIFIER)


def _screen_text(words: set[str], counts: Counter[str]) -> None:
    mean_word_count = sum(len(text.split()) for text in counts) / len(counts)
    if mean_word_count > 8 or (words & _FREE_TEXT_WORDS and mean_word_count > 1):
        raise UnusableColumnError(_FREE_TEXT)
    if not _has_many_values(words, counts):
        return
    if mean_word_count > 2:
        raise UnusableColumnError(_FREE_TEXT)
    non_numbers = [text for text in counts if not _NUMBER.fullmatch(text)]
    if len(non_numbers) < len(counts) / 2 and not words & _IDENTIFIER_WORDS:
        raise UnusableColumnError(f"numbers mixed with text such as {non_numbers[0][:20]!r}")
    raise UnusableColumnError(_IDENTIFIER)


def _restates_label(
    name: str, texts: Sequence[str | None], labels: Sequence[bool], target_class: str | None
) -> bool:
    """Return whether the column determines the label and looks like a label.

    A site that determines the label is the strongest of confounders, so it must be kept.
    """
    values: dict[bool, set[str | None]] = {True: set(), False: set()}
    for text, label in zip(texts, labels, strict=True):
        values[label].add(text and text.casefold())
    if values[True] & values[False] or not (values[True] and values[False]):
        return False
    if {None} in values.values():  # only one class has values, such as the area of a box
        return True
    if _has_many_values(set(), Counter(filter(None, texts))):  # unique values determine anything
        return False
    known = {value for value in values[True] | values[False] if value}
    target = (target_class or "").strip().casefold()
    return (
        is_label_name(name)
        or target in split_words(name) | known
        or bool(known & NEGATIVE_CLASSES)
        or any(map(is_label_name, known))
        or all(parse_boolean(value) is not None for value in known)
    )
