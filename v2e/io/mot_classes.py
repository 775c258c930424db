"""Interprets the class column of a MOT file, which CVAT, MOT16, VisDrone and COCO trackers number differently."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from v2e.errors import FileFormatError, format_truncated_list
from v2e.utils.paths import PathLike, read_text

LABELS_FILE = "labels.txt"
PERSON_LABEL_PATTERN = re.compile(
    r"(?<![a-z])(persons?|people|pedestrians?|humans?|man|woman|child|adult|cyclist|rider)(?![a-z])", re.I
)
BODY_PART_PATTERN = re.compile(r"head|face|hand", re.I)
POSITION_PATTERN = re.compile(r"(?!-1([.,]0*)?$)[-+\d.,eE]+")  # any number but -1
MOT16_PERSON_CLASSES = {1, 2, 7}  # pedestrian, person on vehicle and static person
VISDRONE_PERSON_CLASSES = {1, 2}  # pedestrian and people
COCO_PERSON_CLASS = 0
NO_CLASS = -1
MAX_CLASS = 1000


def find_person_rows(path: PathLike, extra_cells: Sequence[tuple[str, ...]]) -> np.ndarray:
    """Return a mask of the rows that are people or have no class. `extra_cells` are each row's cells from column 8."""
    class_cells = [cells[0] if cells else "" for cells in extra_cells]
    names = set(class_cells) - {""}
    if names and all(name[0].isalpha() and name.casefold() not in ("nan", "none", "null", "na") for name in names):
        person_cells = set(filter(_is_person_label, names))
        if not person_cells:
            raise FileFormatError(f"{path} has no class named person, only {format_truncated_list(sorted(names))}.")
    else:
        class_by_cell = {name: _parse_class(name) for name in names}
        tenth_cells = {cells[2] for cells in extra_cells if len(cells) > 2 and cells[2]}
        is_visdrone = bool(tenth_cells) and all(
            _parse_class(cell) in (0, 1, 2) for cells in set(extra_cells) for cell in cells[1:3]
        )
        classes = {value for value in class_by_cell.values() if value is not None} - {NO_CLASS}
        has_position = not is_visdrone and any(map(POSITION_PATTERN.fullmatch, tenth_cells))
        if not classes or None in class_by_cell.values() or has_position:  # MOT15 has world coordinates here
            return np.ones(len(class_cells), bool)
        person_classes = _list_person_classes(Path(path), classes, is_visdrone) | {NO_CLASS}
        person_cells = {name for name, value in class_by_cell.items() if value in person_classes}
    return np.array([not cell or cell in person_cells for cell in class_cells], bool)


def _list_person_classes(path: Path, classes: set[int], is_visdrone: bool) -> set[int]:
    labels_path = path.with_name(LABELS_FILE)
    class_list = format_truncated_list(list(map(str, sorted(classes))))
    if labels_path != path and labels_path.is_file():
        labels = [line.strip() for line in read_text(labels_path).splitlines() if line.strip()]
        label_by_class = dict(enumerate(labels, min(1, *classes)))
        if not classes <= label_by_class.keys():
            raise FileFormatError(f"{path} has the classes {class_list}, but {labels_path} has {len(labels)} names.")
        person_classes = {value for value in classes if _is_person_label(label_by_class[value])}
        if not person_classes:
            used_labels = format_truncated_list([label_by_class[value] for value in sorted(classes)])
            raise FileFormatError(
                f"{path} has no boxes of people, only of {used_labels}. Name their class person in {labels_path}."
            )
        return person_classes
    if COCO_PERSON_CLASS in classes:
        return {COCO_PERSON_CLASS}
    person_classes = classes & (VISDRONE_PERSON_CLASSES if is_visdrone else MOT16_PERSON_CLASSES)
    if not person_classes or (classes == {1, 2} and not is_visdrone):  # in a CVAT export, class 2 can be anything
        raise FileFormatError(
            f"{path} has the classes {class_list} in column 8, and it is ambiguous which are people. "
            f"Put a {LABELS_FILE} beside it, with the name of class N on line N."
        )
    return person_classes


def _is_person_label(label: str) -> bool:
    return bool(PERSON_LABEL_PATTERN.search(label)) and not BODY_PART_PATTERN.search(label)


def _parse_class(cell: str) -> int | None:
    try:
        value = float(cell.replace(",", "."))
    except ValueError:
        return None
    return int(value) if value.is_integer() and NO_CLASS <= value <= MAX_CLASS else None
