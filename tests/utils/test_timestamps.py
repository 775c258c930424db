import re
from datetime import UTC, date, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from v2e.errors import InvalidArgumentError
from v2e.utils.timestamps import parse_timestamp, to_local_datetime

LOCAL_TIME = datetime(2026, 5, 31, 9, 30)


@pytest.mark.parametrize(
    "value",
    [
        LOCAL_TIME,
        "2026-05-31T09:30",
        " 2026/05/31 9:30:00",
        "2026:05:31 09:30:00",
        "20260531093000",
        "202605310930",
        "20260531093000000",
        "20260531093000.0",
        "20260531_093000",
        "20260531T093000",
        "2026/5/31 9:30 AM",
        "31.05.2026 09.30.00",
        "5/31/2026  9:30:00 am",
        "31-May-2026 09:30",
        "May 31, 2026, 9:30\u202fAM",
        f"{LOCAL_TIME:%s}000000000",
        LOCAL_TIME.timestamp(),
        f"{LOCAL_TIME:%s}000",
    ],
)
def test_parse_timestamp_accepts_equivalent_formats(value):
    assert parse_timestamp(value) == LOCAL_TIME.timestamp()


def test_parse_timestamp_applies_time_zone():
    assert parse_timestamp("2026-05-31T09:30:00Z") == LOCAL_TIME.replace(tzinfo=UTC).timestamp()


def test_parse_timestamp_reads_date_as_start_or_end_of_day():
    assert parse_timestamp("20260531") == parse_timestamp(date(2026, 5, 31)) == datetime(2026, 5, 31).timestamp()
    assert parse_timestamp("2026-05-31", end_of_day=True) == pytest.approx(parse_timestamp("2026-06-01"), abs=1e-3)


def test_parse_timestamp_reads_small_number_as_offset():
    assert parse_timestamp("12,5", start_timestamp=1000) == 1012.5


@given(st.floats(1e8, 4e9))
def test_parse_timestamp_round_trips_iso_format(timestamp):
    assert parse_timestamp(to_local_datetime(timestamp).isoformat()) == pytest.approx(timestamp, abs=1e-5)
    assert parse_timestamp(timestamp) == timestamp


@pytest.mark.parametrize(
    "value", ["05/06/2026", "yesterday", "", "2026-13-01", "9" * 30, "20261331093000", "2026-05-31 14.30", float("nan")]
)
def test_parse_timestamp_rejects_invalid_or_ambiguous_value(value):
    with pytest.raises(InvalidArgumentError, match=re.escape(repr(value))):
        parse_timestamp(value)
