"""Parsers that normalize view, sex, age and patient, for DICOM headers and tables alike.

Each returns None for a value that is unknown or cannot be parsed.
"""

import re

from pneumoprep.inputs.values import UNKNOWN_VALUES

MAX_PLAUSIBLE_AGE = 120
MAX_STORED_AGE = 90
"""Higher ages are rare enough to identify a patient, so a study stores them as this."""
LATERAL = "lateral"

_VIEWS = {
    "AP": re.compile(r"\b(A ?P|ANTER(O|IOR) ?POSTERIOR)\b"),
    "PA": re.compile(r"\b(P ?A|POSTER(O|IOR) ?ANTERIOR)\b"),
    LATERAL: re.compile(r"^(L|LL|RL)$|\b[LR]?LAT(ERAL)?\b(?! DECUB)"),
}
_SEXES = {"m": "M", "male": "M", "man": "M", "f": "F", "female": "F", "woman": "F"}
_SEXES |= {"o": "O", "other": "O"}
_YEARS_PER_UNIT = {"": 1.0, "y": 1.0, "m": 1 / 12, "w": 7 / 365.25, "d": 1 / 365.25}
_AGE_TERM = re.compile(
    r"(\d+(?:[.,]\d+)?)[ -]?"
    r"(years?|yrs?|y[./]?o\.?|y|months?|mos?|m|weeks?|wks?|w|days?|d|)(?:[ -]old)?"
)
_TOP_CODED_AGE = re.compile(
    r"((>=?|≥|over) ?(89|90)|90 ?\+|89 ?\+|90 (or|and) (older|over))( ?y(ears)?)?"
)
_PLACEHOLDER_PATIENT = re.compile(
    r"(patient|pat)?"
    r"(unknown|unk|anon|anonym|anonymous|anonymi[sz]ed|deidentified|deid|removed|redacted|noid"
    r"|notset|notspecified|unspecified|unidentified|undefined|empty|xxx+|)"
    r"(patient)?(id)?"
)


def parse_view(text: str) -> str | None:
    """Map the spellings of AP, PA and lateral to one each, and other views to upper case."""
    if text.strip().casefold() in UNKNOWN_VALUES:
        return None
    words = re.sub(r"[\W_]+", " ", text.upper()).strip()
    views = [view for view, pattern in _VIEWS.items() if pattern.search(words)]
    return views[0] if len(views) == 1 else text.strip().upper()


def parse_sex(text: str) -> str | None:
    """Return M, F or O."""
    return _SEXES.get(text.strip().removesuffix(".").casefold())


def parse_age(text: str) -> float | None:
    """Return years from `51`, `051Y`, `51 years`, `018M`, `2y 6m` or the top-coded `90+`.

    An age above `MAX_PLAUSIBLE_AGE`, such as RSNA's 155, is unknown.
    """
    text = text.strip().casefold()
    if _TOP_CODED_AGE.fullmatch(text):
        return float(MAX_STORED_AGE)
    terms = _AGE_TERM.findall(text)
    if not terms or _AGE_TERM.sub("", text).strip():
        return None
    if len(terms) > 1 and not all(unit for _, unit in terms):  # a range, such as 40-49
        return None
    years: float = sum(
        float(number.replace(",", ".")) * _YEARS_PER_UNIT[unit[:1]] for number, unit in terms
    )
    return years if years <= MAX_PLAUSIBLE_AGE else None


def parse_patient(text: str) -> str | None:
    """Return a case-folded patient id, or None for a placeholder such as `ANONYMOUS`."""
    text = text.strip().casefold()
    if text in UNKNOWN_VALUES or text in ("-1", "-1.0"):
        return None
    return None if _PLACEHOLDER_PATIENT.fullmatch(re.sub(r"[\W_]", "", text)) else text
