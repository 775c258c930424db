"""Parses and formats timestamps, which are seconds since the Unix epoch. A time without a zone is local time."""

import math
import re
from datetime import date, datetime
from enum import StrEnum

from v2e.errors import InvalidArgumentError

TimeLike = str | float | datetime | date
DATE_PATTERN = re.compile(r"\d{4}-\d\d-\d\d")
NUMBER_PATTERN = re.compile(r"\d+([.,]\d+)?")
# As epoch milliseconds, 202605311430 would be in 1976.
COMPACT_TIME_PATTERN = re.compile(r"(20\d{6})[_-]?(\d\d)(\d\d)(?:(\d\d)(?:[.,]?(\d{3}|\d{6})|[.,](\d+))?)?")
COMPACT_HOUR_PATTERN = re.compile(r"(20\d\d(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01]))([01]\d|2[0-3])")
YEAR_FIRST_PATTERN = re.compile(r"([12]\d{3})(?:[-/.:](\d\d?)[-/.:](\d\d?)|([01]\d)([0-3]\d))(?![\d.,])")
YEAR_LAST_PATTERN = re.compile(r"(\d\d?)([-/.])(\d\d?)\2([12]\d{3})(?!\d),?")
MONTH_NAME_PATTERN = re.compile(r"(?:[a-z]+, )?(\d\d?[- ][a-z]+|[a-z]+\.? \d\d?),?[- ]([12]\d{3})(?!\d),?", re.I)
MONTH_NAMES = "january february march april may june july august september october november december".split()
MERIDIEM_PATTERN = re.compile(r"(?<=[ T])(0?[1-9]|1[0-2])((?::\d\d){0,2}(?:\.\d+)?) ?([ap])\.?m\.?", re.I)
MIN_EPOCH_SECONDS = 1e8  # a smaller number would be before 1974, so it is an offset from the start of a recording
MAX_EPOCH_SECONDS = 2**32  # in 2106; a larger number is in milliseconds, microseconds or nanoseconds


class DateOrder(StrEnum):
    DAY_FIRST = "day/month/year"
    MONTH_FIRST = "month/day/year"


def parse_timestamp(
    time: TimeLike, start_timestamp: float = 0, end_of_day: bool = False, date_order: DateOrder | None = None
) -> float:
    """Convert `time` to seconds since the epoch.

    A small number is an offset from `start_timestamp`. A date is the start of that day, or with `end_of_day` its end.
    A date such as 05/06/2026 requires `date_order`.
    """
    text = time.isoformat() if isinstance(time, date) else str(time).strip()
    if date_order is None and len(list_date_orders(text)) > 1:
        raise InvalidArgumentError(
            f"{time!r} is ambiguous: it may be {' or '.join(DateOrder)}. Write it like 2026-05-31 14:30:00."
        )
    try:
        text = _normalize_date(text, date_order)
        if NUMBER_PATTERN.fullmatch(text):
            timestamp = _convert_number(float(text.replace(",", ".")), start_timestamp)
        else:
            if end_of_day and DATE_PATTERN.fullmatch(text):
                text += " 23:59:59.999999"
            timestamp = parse_datetime(text).timestamp()
        to_local_datetime(timestamp)  # raises if it is out of range
    except (ValueError, OverflowError, OSError):
        raise InvalidArgumentError(
            f"{time!r} is not a time such as 2026-05-31 14:30:00, or a number of seconds."
        ) from None
    return timestamp


def parse_datetime(text: str) -> datetime:
    """Parse a date and an optional time. The result is naive if `text` has no zone. Raises `ValueError`."""
    text = re.sub(r" ?(Z|UTC|GMT)$", "+00:00", _normalize_date(text, None))
    text = MERIDIEM_PATTERN.sub(
        lambda match: f"{int(match[1]) % 12 + 12 * (match[3].lower() == 'p'):02}{match[2]}", text
    )
    text = re.sub(r"(?<=[ T])(\d:)", r"0\1", text)  # pad a one-digit hour
    text = re.sub(r"(?<=[ T_]\d\d)[.-](\d\d)[.-](\d\d)", r":\1:\2", text)
    if re.search(r"^.{11}\d\d?[.,]", text):  # `fromisoformat` may read 14.30 as a fraction
        raise ValueError(f"Invalid time of day in {text!r}.")
    return datetime.fromisoformat(re.sub(r" (?:UTC|GMT)?(?=[+-]\d\d:?\d\d$)", "", text))


def list_date_orders(text: str) -> list[DateOrder]:
    """Return the orders in which a date that ends in its year is valid. Empty if the order has no effect on `text`."""
    match = YEAR_LAST_PATTERN.match(text)
    if match is None or int(match[1]) == int(match[3]):
        return []
    month_by_order = {DateOrder.DAY_FIRST: match[3], DateOrder.MONTH_FIRST: match[1]}
    return [order for order, month in month_by_order.items() if int(month) <= 12]


def _normalize_date(text: str, date_order: DateOrder | None) -> str:
    """Rewrite the date at the start of `text`, if it has one, as YYYY-MM-DD."""
    text = " ".join(text.split())
    if match := COMPACT_TIME_PATTERN.fullmatch(text):
        text = f"{match[1]} {match[2]}:{match[3]}:{match[4] or '00'}.{match[5] or match[6] or 0}"
    elif match := COMPACT_HOUR_PATTERN.fullmatch(text):  # as epoch seconds, it would be in 2033 or later
        text = f"{match[1]} {match[2]}:00"
    if match := YEAR_FIRST_PATTERN.match(text):
        year, month, day = filter(None, match.groups())
    elif match := YEAR_LAST_PATTERN.match(text):
        day, _, month, year = match.groups()
        orders = [date_order] if date_order else list_date_orders(text)
        if len(orders) > 1:
            raise ValueError(f"The day and the month of {text!r} are ambiguous.")
        if orders == [DateOrder.MONTH_FIRST]:
            day, month = month, day
    elif match := MONTH_NAME_PATTERN.match(text):
        day, month_name = sorted(re.findall(r"\w+", match[1].lower()))
        (month,) = (str(index) for index, name in enumerate(MONTH_NAMES, 1) if name.startswith(month_name))
        year = match[2]
    else:
        return text
    return f"{year}-{month:0>2}-{day:0>2}{text[match.end() :]}"


def _convert_number(number: float, start_timestamp: float) -> float:
    if number < MIN_EPOCH_SECONDS:
        return start_timestamp + number
    for units_per_second in (1, 1e3, 1e6, 1e9):
        if MIN_EPOCH_SECONDS <= number / units_per_second < MAX_EPOCH_SECONDS:
            return number / units_per_second
    raise ValueError(f"{number} is not a time since the epoch in any unit.")


def to_local_datetime(timestamp: float) -> datetime:
    return datetime.fromtimestamp(timestamp).astimezone()


def parse_time_range(since: TimeLike | None, until: TimeLike | None) -> tuple[float, float]:
    """Return the inclusive range's first and last timestamps. A bound that is None is infinite."""
    start_timestamp = -math.inf if since is None else parse_timestamp(since)
    end_timestamp = math.inf if until is None else parse_timestamp(until, end_of_day=True)
    if start_timestamp > end_timestamp:
        raise InvalidArgumentError(f"`until` ({until}) is earlier than `since` ({since}).")
    return start_timestamp, end_timestamp


def format_video_offset(offset_seconds: float) -> str:
    """Format a position in a video as players do: 1:05, or 2:01:05."""
    minutes, seconds = divmod(int(offset_seconds + 0.001), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{seconds:02}" if minutes >= 60 else f"{minutes}:{seconds:02}"
