"""Reads PETA's Label.txt (Deng et al., ACM MM 2014), and maps its labels to 44 binary attributes in 13 classes.

The classes are those of the attribute search paper (projects/AttributeSearch).
"""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from v2e.errors import DatasetError, FileFormatError, create_unknown_name_error
from v2e.structures.attributes import AttributeSchema
from v2e.utils.paths import PathLike, get_datasets_root, read_text

CANDIDATE_DIRECTORIES = ("PETA dataset", "PETA_dataset", "PETA")
DOWNLOAD_URL = "http://mmlab.ie.cuhk.edu.hk/projects/PETA.html"
SUBSETS = ("3DPeS", "CAVIAR4REID", "CUHK", "GRID", "MIT", "PRID", "SARC3D", "TownCentre", "VIPeR", "i-LID")


class Question(NamedTuple):
    """One class of the paper's Table I."""

    number: str
    group: str
    prefix: str
    options: Mapping[str, str]  # attribute value -> the PETA labels, without the prefix, any of which sets it
    has_none_option: bool = False  # whether "none of the above" counts as an option
    is_multi_select: bool = False

    @property
    def chance_level(self) -> float:
        """The expected score of a random guess, in percent."""
        return 50.0 if self.is_multi_select else 100 / (len(self.options) + self.has_none_option)


def _create_options(*values: str) -> dict[str, str]:
    """Map each value to the PETA label of the same name, which has no underscores."""
    return {value: value.replace("_", "") for value in values}


TONE_OPTIONS = {"dark": "black blue purple brown", "light": "white pink orange green yellow grey red"}
COLOR_OPTIONS = _create_options("red", "blue", "green") | {
    "dark": "black purple brown",
    "light": "white pink orange yellow grey",
}
SLEEVE_OPTIONS = {"long": "longsleeve", "short": "shortsleeve", "sleeveless": "nosleeve"}
PATTERN_OPTIONS = {"stripes": "thickstripes thinstripes", **_create_options("plaid", "logo")}
LOWER_BODY_OPTIONS = {
    "formal_pants": "formal suits",
    "informal_pants": "jeans trousers",
    "shorts": "shorts capri hotpants",
    "skirt": "shortskirt longskirt",
}
FOOTWEAR_OPTIONS = {"sandals": "sandals", "shoes": "shoes sneakers sneaker leathershoes", "boots": "boots"}
CARRYING_OPTIONS = _create_options("backpack", "messenger_bag") | {"plastic_bag": "plasticbags", "folder": "folder"}
ACCESSORY_OPTIONS = {"headphones": "headphone", **_create_options("sunglasses", "hairband", "hat")}
QUESTIONS = (
    Question("Q1", "gender", "personal", _create_options("female", "male")),
    Question("Q2", "hair", "hair", _create_options("short", "long", "bald")),
    Question("Q3", "hair_color", "hair", TONE_OPTIONS),
    Question("Q4", "upper", "upperbody", _create_options("jacket", "suit", "sweater", "tshirt"), has_none_option=True),
    Question("Q5", "sleeves", "upperbody", SLEEVE_OPTIONS),
    Question("Q6", "upper_color", "upperbody", COLOR_OPTIONS),
    Question("Q7", "upper_pattern", "upperbody", PATTERN_OPTIONS, has_none_option=True),
    Question("Q8", "lower", "lowerbody", LOWER_BODY_OPTIONS, has_none_option=True),
    Question("Q9", "lower_color", "lowerbody", COLOR_OPTIONS),
    Question("Q10", "footwear", "footwear", FOOTWEAR_OPTIONS, has_none_option=True),
    Question("Q11", "footwear_color", "footwear", TONE_OPTIONS),
    Question("Q12", "carrying", "carrying", CARRYING_OPTIONS, is_multi_select=True),
    Question("Q13", "accessory", "accessory", ACCESSORY_OPTIONS, is_multi_select=True),
)
SCHEMA = AttributeSchema.create_one_hot({question.group: list(question.options) for question in QUESTIONS})
# The classes that the paper's observers answered above chance level: 34 binary attributes.
DISTINCT_GROUPS = tuple(question.group for question in QUESTIONS if question.number not in ("Q4", "Q11", "Q12"))
MULTI_VALUED_GROUPS = ("upper_color", "lower_color", "footwear_color", "carrying", "accessory")
_LABELS_BY_ATTRIBUTE = [
    {question.prefix + label for label in labels.split()}
    for question in QUESTIONS
    for labels in question.options.values()
]
# PETA's labels that set no attribute. They are listed so that a misspelled label is an error instead of being ignored.
_UNUSED_LABELS = {
    "personal": "less15 less30 less45 less60 larger60",
    "upperbody": "casual formal other vneck",
    "lowerbody": "casual logo plaid thickstripes thinstripes",
    "footwear": "stocking",
    "carrying": "babybuggy luggagecase nothing other shoppingtro suitcase umbrella",
    "accessory": "facemask kerchief muffler nothing shawl",
}
_VALID_LABELS = {prefix + label for prefix, labels in _UNUSED_LABELS.items() for label in labels.split()}.union(
    *_LABELS_BY_ATTRIBUTE
)


def encode_labels(labels: Collection[str]) -> np.ndarray:
    """Return bool [44] for lowercase PETA `labels`. A class may have several attributes set, or none."""
    return np.array([not attribute_labels.isdisjoint(labels) for attribute_labels in _LABELS_BY_ATTRIBUTE])


def parse_identity(name: str) -> str:
    """Return the identity in a file name or a line's first token: 0017_a.png, 0017.png and 17 all give "17"."""
    return re.split(r"[_.]", name, maxsplit=1)[0].lstrip("0") or "0"


def find_peta_directory(root: Path | None = None) -> Path:
    root = root or get_datasets_root()
    for candidate in CANDIDATE_DIRECTORIES:
        if (root / candidate).is_dir():
            return root / candidate
    raise DatasetError(
        f"PETA was not found. Get it from {DOWNLOAD_URL} and put its subsets in "
        f"{(root / CANDIDATE_DIRECTORIES[0]).absolute()}. Set FASTREID_DATASETS to use another datasets directory."
    )


def read_subset_attributes(subset: str, root: Path | None = None) -> dict[str, np.ndarray]:
    """Return the bool [44] attributes of each identity in one of `SUBSETS`."""
    labels_by_identity = read_label_file(find_peta_directory(root) / subset / "archive" / "Label.txt")
    return {identity: encode_labels(labels) for identity, labels in labels_by_identity.items()}


def read_label_file(path: PathLike) -> dict[str, frozenset[str]]:
    """Return each identity's labels, in lowercase."""
    labels_by_identity: dict[str, frozenset[str]] = {}
    for line_number, line in enumerate(read_text(path).lower().splitlines(), 1):
        tokens = re.findall(r"[^\s,;\"]+", line)
        if not tokens:
            continue
        location = f"{path}, line {line_number}"
        identity = parse_identity(tokens[0])
        labels = frozenset(tokens[1:])
        if not (labels and re.fullmatch(r"[0-9]+", identity)):
            raise FileFormatError(
                f"{location}: expected an identity number followed by labels such as upperBodyRed, "
                f"got {line.strip()[:60]!r}."
            )
        if unknown_labels := labels - _VALID_LABELS:
            raise FileFormatError(
                f"{location}: {create_unknown_name_error('label', min(unknown_labels), _VALID_LABELS)}"
            )
        if labels_by_identity.setdefault(identity, labels) != labels:
            raise FileFormatError(f"{location} repeats identity {identity} with different labels.")
    if not labels_by_identity:
        raise FileFormatError(f"{path} holds no labels.")
    return labels_by_identity
