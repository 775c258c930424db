"""Assigns a role to each column of a CSV dataset: camera, split, attribute or metadata."""

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from v2e.data.datasets.custom.base import SPLIT_BY_ALIAS
from v2e.errors import DatasetError, create_unknown_name_error
from v2e.io.camera_inference import find_camera_column
from v2e.io.manifest_columns import PATH_COLUMN_ALIASES
from v2e.io.tables import normalize_column_name

MAX_VALUES_PER_ATTRIBUTE = 64
MAX_NUMERIC_CODE = 12  # a column with larger numbers is a measurement, such as a box's height
BOOLEAN_ALIASES = {"1": "yes", "true": "yes", "y": "yes", "0": "no", "false": "no", "n": "no"}
COLUMN_ALIASES = {
    "path": PATH_COLUMN_ALIASES,
    "identity": ("pid", "person", "person_id", "personid", "identity_id", "id"),
}
SPLIT_COLUMN_NAMES = ("split", "set", "subset", "partition", "split_name", "data_split", "phase")
VALIDATION_SPLIT_NAMES = ("val", "valid", "validation", "dev", "eval")
# Nouns that describe appearance, and the qualifiers that may accompany them in a column name.
APPEARANCE_PATTERN = re.compile(
    r"gender|sex|(fe)?male|(wo)?man|age|young|adult|child|teenager|old|elderly|height|weight|build|hair(style)?|bald"
    r"|beard|mo?ustache|(sun)?glasses|mask|head(wear)?|hat|cap|helmet|scarf|hood(ie)?|upper|lower|top|bottom|up|down"
    r"|sleeve|cloth(es|ing)|t?shirt|jacket|coat|sweater|vest|uniform|suit|dress|skirt|pants|trousers|jeans|shorts"
    r"|feet|footwear|shoe|boot|(hand|shoulder)?bag|backpack|luggage|suitcase|umbrella|carrying|accessor(y|ies)|logo|stripes|plaid"
)
QUALIFIER_PATTERN = re.compile(
    r"has|is|wears|wearing|with|body|colou?r|type|style|length|pattern|group|long|short|t|hi|high|vis|safety|hard"
    r"|black|white|red|blue|green|yellow|gr[ae]y|brown|purple|pink|orange|dark|light"
)
ATTRIBUTE_COLUMN_PATTERN = re.compile(
    rf"(({QUALIFIER_PATTERN.pattern})_?)*({APPEARANCE_PATTERN.pattern})s?"
    rf"(_?({APPEARANCE_PATTERN.pattern}|{QUALIFIER_PATTERN.pattern})s?)*"
)
MAX_ATTRIBUTE_NAME_LENGTH = 40


class ColumnRoles(NamedTuple):
    camera: str | None
    split: str | None
    attributes: list[str]
    metadata: list[str]  # never used for training, and never stored in a model


def classify_columns(
    values_by_column: Mapping[str, Collection[str]], attribute_columns: Sequence[str], source: object
) -> ColumnRoles:
    """Assign a role to each column except the path and the identity.

    Args:
        values_by_column: each column's distinct normalized values, without missing values.
        attribute_columns: the user's attribute columns. If empty, those whose names describe appearance are used.
        source: the file, for error messages.
    """
    columns = [column for column in values_by_column if column not in COLUMN_ALIASES]
    camera_column = find_camera_column(columns)
    split_column = _find_split_column(columns, values_by_column, source)
    columns = [column for column in columns if column not in (camera_column, split_column)]

    if attribute_columns:
        attributes = [normalize_column_name(name) for name in attribute_columns]
    else:
        attributes = [column for column in columns if _is_attribute_column(column, values_by_column[column])]
    for column in attributes:
        if column not in columns:
            raise DatasetError(f"{source}: {create_unknown_name_error('attribute column', column, columns)}")
        value_count = len(values_by_column[column])
        if value_count > MAX_VALUES_PER_ATTRIBUTE:
            raise DatasetError(
                f"{source}: column {column!r} has {value_count} values, "
                f"but an attribute can have at most {MAX_VALUES_PER_ATTRIBUTE}."
            )
    attributes = sorted({column for column in attributes if values_by_column[column]})
    metadata = [column for column in columns if column not in attributes]
    return ColumnRoles(camera_column, split_column, attributes, metadata)


def _find_split_column(
    columns: Sequence[str], values_by_column: Mapping[str, Collection[str]], source: object
) -> str | None:
    if "split" in columns:
        return "split"
    candidates = [column for column in columns if _is_split_column(column, values_by_column[column])]
    if len(candidates) > 1:
        raise DatasetError(
            f"{source}: both {candidates[0]!r} and {candidates[1]!r} could be the split column. Rename one to 'split'."
        )
    return candidates[0] if candidates else None


def _is_split_column(column: str, values: Collection[str]) -> bool:
    is_split_name = [
        normalize_column_name(value) in SPLIT_BY_ALIAS or value in VALIDATION_SPLIT_NAMES for value in values
    ]
    return any(is_split_name) if column in SPLIT_COLUMN_NAMES else len(values) > 1 and all(is_split_name)


def _is_attribute_column(column: str, values: Collection[str]) -> bool:
    if len(column) > MAX_ATTRIBUTE_NAME_LENGTH or not ATTRIBUTE_COLUMN_PATTERN.fullmatch(column):
        return False
    if all(re.fullmatch(r"[\d.,+-]+", value) for value in values):
        return all(value.isdecimal() and int(value) <= MAX_NUMERIC_CODE for value in values)
    return len(values) <= MAX_VALUES_PER_ATTRIBUTE
