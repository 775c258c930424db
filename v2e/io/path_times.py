"""Parses the times that recorders, phones and drones write in file names and directory names."""

import os
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import PurePath
from typing import NamedTuple

SECOND, MINUTE, HOUR, DAY = 1, 60, 3600, 86_400
MIN_EPOCH_NAME_SECONDS = 1.3e9  # in 2011; a smaller number is more likely an ID
MAX_DATE_DIRECTORY_DEPTH = 6

_DATE = r"(?:DST)?(?P<year>20\d\d)[-_.]?(?P<month>[01]\d)[-_.]?(?P<day>[0-3]\d)"
_SHORT_DATE = r"(?P<year>[12]\d)[-_.]?(?P<month>[01]\d)[-_.]?(?P<day>[0-3]\d)"
_YEAR_LAST_DATE = r"(?P<first>[0-3]?\d)[-_.](?P<other>[0-3]?\d)[-_.](?P<year>20\d\d)"
_COMPACT_YEAR_LAST_DATE = r"(?P<first>[0-3]\d)(?P<other>[0-3]\d)(?P<year>20\d\d)"
_SEPARATOR = r"(?:[-_ ]at[-_ ]|[-_ .,T]{1,3})"
_HOUR = r"(?P<hour>[0-2]\d|\d(?=[.:h]))"
_MINUTE = r"[-_.:h ]?(?P<minute>[0-5]\d)"
_SECOND = r"[-_.:m ]?(?P<second>[0-5]\d)(?:s(?![a-z])|\.?(?P<fraction>\d{6}|\d{3}))?"
# A minus sign starts a UTC offset only in ISO 8601. Elsewhere it may start the end time.
_OFFSET = r"(?:\+|(?<=T\d{6})-|(?<=T\d\d:\d\d:\d\d)-)[01]\d:?(?:00|30|45)(?!\d)"
_SUFFIX = rf"(?!\d)(?:\s?(?P<meridiem>[ap]m)(?![a-z]))?(?P<zone>(?:Z|[ _]?UTC)(?![a-z])|{_OFFSET})?"
_SEQUENCE_NUMBER = r"00\d[1-46-9](?!\d)"  # 0001 after a date is a counter, whereas 0015 is a time


def _compile(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\d){pattern}", re.I)


FULL_TIME_PATTERNS = (
    _compile(f"{_DATE}{_SEPARATOR}?{_HOUR}{_MINUTE}{_SECOND}{_SUFFIX}"),
    _compile(f"{_YEAR_LAST_DATE}{_SEPARATOR}{_HOUR}{_MINUTE}{_SECOND}{_SUFFIX}"),
    _compile(f"{_COMPACT_YEAR_LAST_DATE}{_SEPARATOR}?{_HOUR}{_MINUTE}{_SECOND}{_SUFFIX}"),
    _compile(f"{_YEAR_LAST_DATE}{_SEPARATOR}(?!{_SEQUENCE_NUMBER}){_HOUR}{_MINUTE}{_SUFFIX}"),
    _compile(f"{_DATE}{_SEPARATOR}?(?!{_SEQUENCE_NUMBER}){_HOUR}{_MINUTE}{_SUFFIX}"),
)
SHORT_YEAR_PATTERN = _compile(f"{_SHORT_DATE}[-_T]{_HOUR}{_MINUTE}{_SECOND}{_SUFFIX}")
COARSE_TIME_PATTERNS = (
    _compile(rf"{_DATE}{_SEPARATOR}?(?P<hour>[0-2]\d)h?(?![\da-z])"),
    _compile(rf"{_DATE}(?!\d)"),
    _compile(rf"{_YEAR_LAST_DATE}(?!\d)"),
)
EPOCH_PATTERN = re.compile(r"(?<![\da-z])(?P<seconds>[12]\d{9})(?:\.(\d{1,9})|((?:\d{3}){0,3}))(?![\da-z])", re.I)
# A name whose date is in its directories: 14-30-00, gate_143000, or Dahua's 14.30.00-14.45.00[R][0@0][0].
TIME_OF_DAY_PATTERN = _compile(rf"(?P<hour>[0-2]\d){_MINUTE}{_SECOND}{_SUFFIX}")
SEPARATED_TIME_PATTERN = _compile(r"[0-2]\d([-.:])[0-5]\d\1[0-5]\d")
HOUR_NAME_PATTERN = re.compile(rf"(?!{_SEQUENCE_NUMBER})(?P<hour>[0-2]\d)(?:{_MINUTE})?")
TIME_SUFFIX_PATTERN = re.compile(r"(?<=[-_ ])(?P<hour>[0-2]\d)(?:[-.:h](?P<minute>[0-5]\d)|h|00)$")
MINUTE_NAME_PATTERN = re.compile(r"(?P<minute>[0-5]\d)(?:[-_.m]?(?P<second>[0-5]\d)s?)?", re.I)
DATE_DIRECTORY_PATTERN = re.compile(
    r"/(?P<year>20\d\d)[-_./]?(?P<month>[01]\d)[-_./]?(?P<day>[0-3]\d)"
    r"(?:(?:[-_ T/]?|/[^/]+/(?:dav/|jpg/)?)(?P<hour>[0-2]\d))?(?=/)"
)
FRIGATE_PATH_PATTERN = re.compile(r"/20\d\d-\d\d[-/]\d\d/[0-2]\d/(?P<camera>[^/]+)/[0-5]\d\.[0-5]\d\.\w+$")
UTC_NAME_PREFIX = "PXL_"  # a Pixel phone
EXTENSION_PATTERN = re.compile(r"\.(?:[a-z][a-z\d]{1,4}_?|26[45]|3g[p2])$", re.I)


class PathTime(NamedTuple):
    time: datetime  # naive unless the path determines the zone
    resolution_seconds: int


class NameMatch(NamedTuple):
    """The position of a time in a file name. `path_time` is None if its day and month are ambiguous."""

    start: int
    end: int
    path_time: PathTime | None


def get_stem(path: str) -> str:
    """Return the file name without its extension. A directory of frames, such as 14.30.00, has none."""
    return EXTENSION_PATTERN.sub("", os.path.basename(path))


def parse_path_time(path: str) -> PathTime | None:
    """Return the time in the file name of `path`, whose date and hour may be in its directories."""
    match = find_time_in_stem(path)
    return match.path_time if match else None


def find_time_in_stem(path: str) -> NameMatch | None:
    """Return the most precise time in `get_stem(path)`, or the first if it has a start and an end."""
    stem = get_stem(path)
    return _search_stem(stem) or _search_with_directories(path, stem)


def parse_image_path_time(path: str) -> PathTime | None:
    """Like `parse_path_time`, but a number below a date's directory is an ID, as in 2026-05-31/12/1430.jpg."""
    stem = get_stem(path)
    match = _search_stem(stem)
    if match is None and SEPARATED_TIME_PATTERN.search(stem):
        match = _search_with_directories(path, stem)
    return match.path_time if match else None


def _search_stem(stem: str) -> NameMatch | None:
    return (
        _search_patterns(FULL_TIME_PATTERNS, stem)
        or _search_epoch(stem)
        or _search_patterns((SHORT_YEAR_PATTERN,), stem)
        or _search_patterns(COARSE_TIME_PATTERNS, stem)
    )


def _search_patterns(patterns: tuple[re.Pattern[str], ...], stem: str) -> NameMatch | None:
    for pattern in patterns:
        for match in pattern.finditer(stem):
            fields = match.groupdict()
            if stem.startswith(UTC_NAME_PREFIX):
                fields["zone"] = "Z"
            if "first" in fields:
                orders = [(fields["first"], fields["other"]), (fields["other"], fields["first"])]
                readings = {_create_path_time({**fields, "day": day, "month": month}) for day, month in orders}
            else:
                readings = {_create_path_time(fields)}
            if readings := readings - {None}:
                return NameMatch(*match.span(), readings.pop() if len(readings) == 1 else None)
    return None


def _search_epoch(stem: str) -> NameMatch | None:
    for match in EPOCH_PATTERN.finditer(stem):
        timestamp = float(f"{match['seconds']}.{match[2] or match[3] or 0}")
        is_date_and_hour = COARSE_TIME_PATTERNS[0].fullmatch(match[0])
        if MIN_EPOCH_NAME_SECONDS < timestamp < time.time() + DAY and not is_date_and_hour:
            return NameMatch(*match.span(), PathTime(datetime.fromtimestamp(timestamp, UTC), SECOND))
    return None


def _search_with_directories(path: str, stem: str) -> NameMatch | None:
    directories = "/".join(["", *PurePath(path).parts[-1 - MAX_DATE_DIRECTORY_DEPTH : -1], ""])
    date_matches = list(DATE_DIRECTORY_PATTERN.finditer(directories))
    if not date_matches:
        return None
    fields = date_matches[-1].groupdict()
    if FRIGATE_PATH_PATTERN.search(directories + os.path.basename(path)):
        fields["zone"] = "Z"
    match = TIME_OF_DAY_PATTERN.search(stem)
    if match and match[0].isdecimal() and match[0].startswith("00") and fields["hour"] != "00":
        match = None  # a frame number, such as 000123
    match = match or (MINUTE_NAME_PATTERN if fields["hour"] else HOUR_NAME_PATTERN).fullmatch(stem)
    match = match or TIME_SUFFIX_PATTERN.search(stem)
    if match is None and not fields["hour"]:
        return None
    path_time = _create_path_time(fields | (match.groupdict() if match else {}))
    start, end = match.span() if match else (0, 0)
    return NameMatch(start, end, path_time) if path_time else None


def _create_path_time(fields: dict[str, str | None]) -> PathTime | None:
    """Convert a pattern's groups. Returns None if they are not a valid time."""
    year, month, day, hour, minute, second = (
        int(fields.get(name) or 0) for name in ("year", "month", "day", "hour", "minute", "second")
    )
    if meridiem := fields.get("meridiem"):
        hour = hour % 12 + (12 if meridiem.lower() == "pm" else 0)
    microsecond = int((fields.get("fraction") or "").ljust(6, "0"))
    resolutions = (("second", SECOND), ("minute", MINUTE), ("hour", HOUR))
    resolution = next((seconds for name, seconds in resolutions if fields.get(name)), DAY)
    with suppress(ValueError):
        zone = None
        if zone_text := fields.get("zone"):
            zone = datetime.strptime(zone_text, "%z").tzinfo if zone_text.startswith(("+", "-")) else UTC
        return PathTime(datetime(2000 + year % 100, month, day, hour, minute, second, microsecond, zone), resolution)
    return None
