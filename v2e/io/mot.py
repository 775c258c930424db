"""Reads and writes MOTChallenge text files: one line of frame, track, left, top, width and height per box."""

import csv
import re
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from itertools import compress, islice
from typing import NamedTuple

import numpy as np

from v2e.errors import FileFormatError
from v2e.io.files import write_text
from v2e.io.mot_classes import find_person_rows
from v2e.utils.hashing import compute_digest
from v2e.utils.paths import PathLike, read_text

COLUMNS = "frame, track, left, top, width, height"
# The column names of other box formats, which give corners or centers.
UNSUPPORTED_COLUMN_PATTERN = re.compile(r"\b(x_?2|x_?max|right|x_?c|c_?x|x_?cent(er|re))\b", re.I)
OPTIONAL_COLUMN_PATTERNS = ("conf|score|ignore|consider|flag|mark", "class|cls|label|categ", "truncat", "occlu")
MAX_TITLE_LINES = 5
MOT_ORIGIN = 1  # the coordinate of the top left pixel in a file
MIN_HASHED_TRACK_ID = 2**52  # float64 is exact up to twice this
MIN_ROUNDED_TRACK_ID = 10**11  # spreadsheets save larger numbers in scientific notation
GROUPED_NUMBER_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}([,.'\u2019 \xa0\u202f])\d{3}(\1\d{3})*((?!\1)[,.]\d*)?")


class MotRows(NamedTuple):
    table: np.ndarray  # [N, 6] in the order of `COLUMNS`, with the file's coordinates
    cells: list[list[str]]  # of each row


def read_tracks(path: PathLike) -> np.ndarray:
    """Return the boxes of people as [N, 6] in the order of `COLUMNS`, sorted by frame and track.

    Frames are counted from 1 and pixels from 0. A track ID from `MIN_HASHED_TRACK_ID` is replaced by a hash.
    """
    return _select_people(path, _read_boxes(path))


def compute_tracks_digest(path: PathLike, stored_digest: str | None = None) -> str:
    """Hash the parsed boxes, so that reformatting the file does not change the result.

    Gallery formats 1 and 2 hashed the boxes of all classes. If `stored_digest` is that hash, it is returned.
    """
    rows = _read_boxes(path)
    legacy_digest = compute_digest(np.unique(rows.table, axis=0))
    if legacy_digest == stored_digest or not rows.cells:
        return legacy_digest
    return compute_digest("people", _select_people(path, rows))


def write_tracks(path: PathLike, boxes: Mapping[int, np.ndarray], origin: int = 0) -> None:
    """Write `boxes`, which maps each track ID to the result of `Trajectory.to_mot_array`.

    `origin` is the coordinate of the top left pixel in `boxes`. In the file, it is 1.
    """
    offset = MOT_ORIGIN - origin
    rows = sorted(
        (int(frame), track_id, left + offset, top + offset, width, height)
        for track_id, track_rows in boxes.items()
        for frame, left, top, width, height in track_rows.tolist()
    )
    write_text(path, "".join("{},{},{:.2f},{:.2f},{:.2f},{:.2f},1,-1,-1,-1\n".format(*row) for row in rows))


def _read_boxes(path: PathLike) -> MotRows:
    """Return the rows that have a track and an area, and are not marked as ignored."""
    table, cells_by_line = _read_rows(path)
    is_valid = np.isfinite(table[:, :6]).all(1) & (table[:, :2] == np.rint(table[:, :2])).all(1) & (table[:, 0] >= 0)
    invalid_rows = np.flatnonzero(~is_valid | (table[:, 4:6] < 0).any(1))
    if len(invalid_rows):
        raise FileFormatError(
            f"{path}, line {list(cells_by_line)[invalid_rows[0]]} is not {COLUMNS}, "
            "with an integer frame and track and a non-negative size."
        )
    if len(table) and (table[:, 1] < 0).all():
        raise FileFormatError(f"{path} holds detections with no track IDs. Omit `tracks` to run v2e's tracker.")
    if len(table) and table[:, 2:6].max() <= 1:
        raise FileFormatError(f"{path} gives boxes as fractions of the frame. A MOT file must give them in pixels.")
    table[:, 0] += table[:, 0].min(initial=1) == 0  # convert zero-based frame numbers
    is_ignored = (table[:, 6] == 0) & table[:, 6].any()  # ground truth gives cars and reflections a confidence of 0
    is_box = ~is_ignored & (table[:, 1] >= 0) & (table[:, 4:6] > 0).all(1)
    return MotRows(table[is_box, :6], list(compress(cells_by_line.values(), is_box)))


def _select_people(path: PathLike, rows: MotRows) -> np.ndarray:
    is_person = find_person_rows(path, [tuple(cells[7:]) for cells in rows.cells])
    table = rows.table - [0, 0, MOT_ORIGIN, MOT_ORIGIN, 0, 0]
    for row in np.flatnonzero(table[:, 1] >= MIN_ROUNDED_TRACK_ID):
        table[row, 1] = _parse_large_track_id(path, rows.cells[row][1])
    table, row_indices = np.unique(table[is_person], return_index=True, axis=0)
    duplicate_rows = np.flatnonzero((table[1:, :2] == table[:-1, :2]).all(1))
    if len(duplicate_rows):
        frame, track_id = rows.cells[np.flatnonzero(is_person)[row_indices[duplicate_rows[0]]]][:2]
        raise FileFormatError(f"{path} has two boxes for track {track_id} in frame {frame}.")
    return np.asarray(table)


def _parse_large_track_id(path: PathLike, cell: str) -> int:
    number = Decimal(cell)
    if int(number.as_tuple().exponent) > 0:
        raise FileFormatError(
            f"{path} has the track ID {cell}, which was rounded, so that tracks may have merged. "
            "Save the track column as text."
        )
    track_id = int(number)
    if track_id < MIN_HASHED_TRACK_ID:
        return track_id
    return MIN_HASHED_TRACK_ID + int(compute_digest(str(track_id)), 16) % MIN_HASHED_TRACK_ID


def _read_rows(path: PathLike) -> tuple[np.ndarray, dict[int, list[str]]]:
    """Return [N, 7] of `COLUMNS` and the confidence, and the cells of each row by line number."""
    lines = read_text(path, max_bytes=2**31).splitlines()
    cells_by_line = {
        line_number: cells
        for line_number, line in enumerate(lines, 1)
        if any(cells := _split_cells(line)) and not cells[0].startswith("#")
    }
    has_title = False
    header: list[str] = []
    for line_number, cells in list(islice(cells_by_line.items(), MAX_TITLE_LINES)):
        if re.match(r"[\d.+-]", cells[0]):
            break
        if not _is_supported_header(cells):
            raise FileFormatError(
                f"{path}, line {line_number} has the columns {', '.join(cells[:6])}. Expected {COLUMNS}."
            )
        header = cells if len(cells) >= 6 else header
        has_title = has_title or len(cells) < 6
        del cells_by_line[line_number]
    if has_title and not cells_by_line:
        raise FileFormatError(f"{path} has no boxes. Expected lines of {COLUMNS}.")
    _select_optional_columns(header, cells_by_line)
    _normalize_numbers(path, cells_by_line, has_semicolons=any(";" in line for line in lines[-MAX_TITLE_LINES:]))
    rows = []
    for line_number, cells in cells_by_line.items():
        try:
            row = [float(cell) for cell in cells[:6]] + [float(cells[6] or 1) if len(cells) > 6 else 1]
        except ValueError:
            row = []
        if len(row) != 7:
            raise FileFormatError(f"{path}, line {line_number} is not {COLUMNS}: {lines[line_number - 1][:80]!r}.")
        rows.append(row)
    return np.array(rows).reshape(-1, 7), cells_by_line


def _split_cells(line: str) -> list[str]:
    """Split a line at semicolons, pipes or tabs, or else at commas, or else at spaces."""
    line = line.strip()
    match = re.search(r"[;|]|(?<!,)\t", line.strip(";|"))
    if not match and "," not in line:
        return line.strip(";|").replace('"', "").split()
    delimiter = match[0] if match else ","
    line = line.strip(",;|")
    cells = line.split(delimiter)
    if '"' in line:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        if len(cells) == 1 and '"' not in cells[0]:  # a spreadsheet saved the whole line as one cell
            return _split_cells(cells[0])
    return [cell.strip() for cell in cells]


def _select_optional_columns(header: list[str], cells_by_line: dict[int, list[str]]) -> None:
    """If `header` names a class column, put the columns after the sixth in the standard order, in place."""
    columns = [
        next((index for index, name in enumerate(header[6:], 6) if re.search(pattern, name, re.I)), None)
        for pattern in OPTIONAL_COLUMN_PATTERNS
    ]
    if columns[1] is not None:
        for cells in cells_by_line.values():
            cells[6:] = [cells[column] if column and column < len(cells) else "" for column in columns]


def _normalize_numbers(path: PathLike, cells_by_line: dict[int, list[str]], has_semicolons: bool) -> None:
    """Rewrite decimal commas and digit groups in place. The unambiguous numbers determine the decimal separator."""
    numbers = {cell for cells in cells_by_line.values() for cell in cells[:7]}
    # A locale that separates cells by semicolons may write 1012 as 1.012.
    may_group_digits = has_semicolons and any(
        cell.isdecimal() for cells in cells_by_line.values() for cell in cells[2:6]
    )
    if not may_group_digits and not re.search(r"[,'\u2019 \xa0\u202f]|\.\d+\.", "\n".join(numbers)):
        return
    separators = set()
    for number in numbers:
        match = GROUPED_NUMBER_PATTERN.fullmatch(number)
        separators.update(re.findall("[,.]", (match[3] or "") if match else number))
    for line_number, cells in cells_by_line.items():
        for column, cell in enumerate(cells[:7]):
            match = GROUPED_NUMBER_PATTERN.fullmatch(cell)
            if match:
                is_grouped = bool(match[2] or match[3]) or match[1] not in ",."
                if not is_grouped and len(separators) != 1:
                    raise FileFormatError(
                        f"{path}, line {line_number}: {cell} is ambiguous, since {match[1]!r} can separate decimals "
                        "or thousands. Save the numbers with a decimal point and without digit grouping."
                    )
                if is_grouped or match[1] not in separators:
                    cell = cell.replace(match[1], "")
            cells[column] = cell.replace(",", ".")


def _is_supported_header(cells: list[str]) -> bool:
    """Return whether `cells` are a title, or a header with the MOT column order and sizes instead of corners."""
    names = [cell.casefold() for cell in cells]
    if len(names) < 6:
        return True
    is_in_order = (
        "frame" in names[0] and re.search(r"left|(^|[^a-z])x", names[2]) and re.search(r"(^|[^a-z])w|width", names[4])
    )
    return bool(is_in_order and not UNSUPPORTED_COLUMN_PATTERN.search(" ".join(names[:6])))
