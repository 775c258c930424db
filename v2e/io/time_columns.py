"""Converts a table's `date` and `time` columns to timestamps, or names the cell that is ambiguous."""

import re
from collections.abc import Sequence

from v2e.errors import FileFormatError, InvalidArgumentError, V2EError
from v2e.io.manifest_columns import MISSING_VALUES
from v2e.io.path_times import DAY
from v2e.io.tables import TableRow
from v2e.utils.timestamps import (
    MIN_EPOCH_SECONDS,
    NUMBER_PATTERN,
    DateOrder,
    list_date_orders,
    parse_timestamp,
    to_local_datetime,
)

TIME_COLUMN_ALIASES = {
    "time": ("timestamp", "time_stamp", "datetime", "date_time", "date/time", "capture_time", "time_of_day"),
    "date": ("capture_date",),
}
# A spreadsheet may store a time of day on its epoch's date.
TIME_OF_DAY_PATTERN = re.compile(
    r"(?:(?:1899-12-3[01]|1900-01-0[01])[ T])?(\d\d?(?::\d\d|\.\d\d\.\d\d(?!\d)|\s?[ap]\.?m).*|(?:[01]\d|2[0-3])\d{4})",
    re.I,
)
SCIENTIFIC_NOTATION_PATTERN = re.compile(r"\d([.,]\d+)?e\+?\d+", re.I)
SHORT_YEAR_DATE_PATTERN = re.compile(r"\d\d?([-/.])\d\d?\1\d\d?(?!\d)")
MIN_SPREADSHEET_DATE = 36_526  # the serial day number of the year 2000
MAX_SPREADSHEET_DATE = 55_000  # and of 2050
FORMAT_ADVICE = "Format that column as 2026-05-31 14:30:00"


def parse_time_columns(path: str, rows: Sequence[TableRow], start_timestamp: float | None) -> list[float | None]:
    """Return each row's timestamp, or `start_timestamp` if it has no date and no time.

    Raises:
        FileFormatError: a cell is invalid or ambiguous.
    """
    date_order = _infer_date_order(path, rows)
    timestamps = []
    for row in rows:
        try:
            timestamps.append(_parse_cells(_get_cell(row, "date"), _get_cell(row, "time"), start_timestamp, date_order))
        except V2EError as error:
            raise FileFormatError(f"{path}, line {row.line_number}: {error}") from None
    times = [timestamp for timestamp in timestamps if timestamp is not None]
    if start_timestamp is None and times and MIN_SPREADSHEET_DATE < min(times) <= max(times) < MAX_SPREADSHEET_DATE:
        raise FileFormatError(
            f"{path}: a time such as {times[0]:g} may be a spreadsheet's serial date. {FORMAT_ADVICE}, or pass "
            "`start` if it counts seconds."
        )
    return timestamps


def _get_cell(row: TableRow, column: str) -> str:
    cell = row.cells.get(column, "")
    return "" if cell.casefold() in MISSING_VALUES else cell


def _infer_date_order(path: str, rows: Sequence[TableRow]) -> DateOrder | None:
    """Return the order that a date such as 31/05/2026 determines for the whole table, if it has one."""
    example_by_order: dict[DateOrder, str] = {}
    for row in rows:
        for cell in (_get_cell(row, "date"), _get_cell(row, "time")):
            if len(orders := list_date_orders(cell)) == 1:
                example_by_order.setdefault(orders[0], f"{cell!r} on line {row.line_number} is {orders[0]}")
    if len(example_by_order) > 1:
        raise FileFormatError(f"{path}: {', but '.join(example_by_order.values())}. {FORMAT_ADVICE}.")
    return next(iter(example_by_order), None)


def _parse_cells(
    date_cell: str, time_cell: str, start_timestamp: float | None, date_order: DateOrder | None
) -> float | None:
    if not date_cell and not time_cell:
        return start_timestamp
    for cell in (date_cell, time_cell):
        if SCIENTIFIC_NOTATION_PATTERN.fullmatch(cell):
            raise InvalidArgumentError(f"{cell!r} appears to have been rounded by a spreadsheet. {FORMAT_ADVICE}.")
    time_of_day_match = TIME_OF_DAY_PATTERN.fullmatch(time_cell)
    dated_cell = date_cell or time_cell
    if SHORT_YEAR_DATE_PATTERN.match(dated_cell):
        raise InvalidArgumentError(f"the day, month and year in {dated_cell!r} are ambiguous. {FORMAT_ADVICE}.")
    if not date_cell:
        if time_of_day_match and not time_cell.isdecimal():
            raise InvalidArgumentError(f"the time {time_cell!r} has no date. {FORMAT_ADVICE}, or add a 'date' column.")
        return parse_timestamp(time_cell, start_timestamp or 0, date_order=date_order)
    date_timestamp = parse_timestamp(date_cell, date_order=date_order)
    if date_timestamp < MIN_EPOCH_SECONDS:
        raise InvalidArgumentError(f"the date {date_cell!r} may be a spreadsheet's serial date. {FORMAT_ADVICE}.")
    if not time_cell:
        return date_timestamp
    if time_of_day_match:
        return parse_timestamp(f"{to_local_datetime(date_timestamp).date()} {time_of_day_match[1]}")
    timestamp = parse_timestamp(time_cell, start_timestamp or 0, date_order=date_order)
    if timestamp < MIN_EPOCH_SECONDS and NUMBER_PATTERN.fullmatch(time_cell):
        raise InvalidArgumentError(
            f"the time {time_cell!r} is ambiguous: it may be seconds, a fraction of a day, or hours and minutes. "
            "Format that column as 14:30:00."
        )
    if not -DAY < timestamp - date_timestamp < 2 * DAY:  # the two may be in different zones
        raise InvalidArgumentError(f"the time {time_cell!r} is not on the date {date_cell!r}.")
    return timestamp
