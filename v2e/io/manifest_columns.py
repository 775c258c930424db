"""Normalizes the labels and paths in a CSV manifest of images, which a spreadsheet may have reformatted."""

import os
import re
from pathlib import Path
from unicodedata import normalize

MISSING_VALUES = ("", "n/a", "na", "nan", "null", "-", "?", "unknown")
PATH_COLUMN_ALIASES = (
    "file",
    "filename",
    "file_name",
    "file_path",
    "filepath",
    "image",
    "image_path",
    "img_path",
    "img",
)
# A label that a spreadsheet has corrupted: an error code, a rounded 1.2E+10, or 1,007, which may or may not be 1007.
REFORMATTED_LABEL_PATTERN = re.compile(r"#.*[!?]|#n/a|nan|\d+([.,]\d+)?e[+-]\d+|\d{1,3}([,. ']\d{3})+([.,]\d+)?")


def normalize_label(cell: str) -> str:
    """Casefold `cell`, and convert 007 and 7.0, as spreadsheets may write them, to 7."""
    text = normalize("NFKC", cell).casefold()
    integer_match = re.fullmatch(r"(\d+)(?:[.,]00?)?", text, re.A)
    if integer_match is None:
        return text
    return integer_match[1].lstrip("0") or "0"


def resolve_cell_path(cell: str, directory: Path) -> str:
    """Resolve `cell` against `directory`. Tries both NFC and NFD, since macOS encodes accents differently."""
    text = cell.replace("\\", "/")
    variants = dict.fromkeys([text, normalize("NFC", text), normalize("NFD", text)])
    paths = [os.path.normpath(os.path.join(directory, variant)) for variant in variants]
    return paths[0] if len(paths) == 1 else next(filter(os.path.isfile, paths), paths[0])
