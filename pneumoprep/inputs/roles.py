"""The roles that a table's columns can have, and the column names recognised for each."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from unicodedata import normalize

from catalog.errors import PneumoError

# In descending priority. A column gets the first role that lists its name.
ROLES = {
    "id": (
        "image_id image_index image file_name file path sop_instance_uid image_name image_path "
        "file_path dicom_id id patient_id"
    ),
    "label": "target label",
    "class": "class_name class finding_label finding category",
    "reader": "rad_id reader",
    "x_min": "x_min x x0 left bbox_x",
    "y_min": "y_min y y0 top bbox_y",
    "x_max": "x_max x1 right",
    "y_max": "y_max y1 bottom",
    "width": "width w bbox_w bbox_width",
    "height": "height h bbox_h bbox_height",
    "image_width": "image_width img_width",
    "image_height": "image_height img_height",
    "person": "person person_id subject_id subject patient_id patient",
    "view": "view view_position ap/pa",
    "sex": "sex patient_sex gender patient_gender",
    "age": "age patient_age",
    "split": "split set subset partition",
}
BOX_ROLES = ("x_min", "y_min", "x_max", "y_max", "width", "height")

_ONE_BASED_CORNERS = {"x_min": "x1", "y_min": "y1", "x_max": "x2", "y_max": "y2"}
_BRACKET_START = re.compile(r"([^\[\]]+)\[(\w+)")


@lru_cache(maxsize=4096)
def normalize_name(name: str) -> str:
    """Return a column name without case, whitespace, hyphens and underscores."""
    return re.sub(r"[\s_-]", "", normalize("NFKC", name)).casefold()


def split_words(name: str) -> set[str]:
    """Return the lower-case words of a snake_case, CamelCase or spaced column name."""
    return set(re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()))


def parse_column_names(columns: Mapping[str, str]) -> dict[str, str]:
    """Return `--columns` keyed by role. A role may be given by any name recognised for it."""
    return {_parse_role(role): name for role, name in columns.items()}


def _parse_role(name: str) -> str:
    for role, names in ROLES.items():
        if normalize_name(name) in map(normalize_name, [role, *names.split()]):
            return role
    raise PneumoError(f"--columns: {name!r} is not a role. Choose from {', '.join(ROLES)}.")


def expand_brackets(header: Sequence[str]) -> list[str]:
    """Rename the cells of an unquoted `Bbox [x,y]`, as in NIH's tables, to `Bbox x`, `Bbox y`."""
    names = list(header)
    start = None
    for index, cell in enumerate(header):
        if match := _BRACKET_START.fullmatch(cell):
            start, prefix, first_item = index, match[1].strip(), match[2]
        elif start is not None and cell.endswith("]"):
            items = [first_item, *header[start + 1 : index], cell[:-1]]
            names[start : index + 1] = [f"{prefix} {item}" for item in items]
            start = None
    return names


def assign_roles(header: Sequence[str], column_names: Mapping[str, str]) -> dict[str, int]:
    """Return the column index of each role found in `header`.

    Args:
        header: The cells of the header row.
        column_names: Column names by role, which take precedence over the recognised names.
    """
    indices = {
        normalize_name(name): index
        for names in (header, expand_brackets(header))
        for index, name in enumerate(names)
    }
    candidates = [*column_names.items()]
    if indices.keys() >= {*_ONE_BASED_CORNERS.values()}:
        candidates += _ONE_BASED_CORNERS.items()
    candidates += [(role, name) for role, names in ROLES.items() for name in names.split()]
    roles: dict[str, int] = {}
    for role, name in candidates:
        index = indices.get(normalize_name(name))
        if role not in roles and index is not None and index not in roles.values():
            roles[role] = index
    # A column that the user named outranks a recognised one.
    if "width" in column_names and "x_max" not in column_names:
        roles.pop("x_max", None)
    return roles
