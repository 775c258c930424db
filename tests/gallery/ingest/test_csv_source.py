from datetime import datetime

import pytest

from v2e.errors import FileFormatError
from v2e.gallery.ingest.csv_source import scan_csv

EXPECTED_TIMESTAMP = datetime(2026, 5, 3, 14, 30).timestamp()


def scan_table(directory, header, *rows):
    path = directory / "tracks.csv"
    path.write_text("\n".join([f"path;{header}", *(f"{index}.jpg;{row}" for index, row in enumerate(rows))]))
    return scan_csv(str(path), None, None).entries


@pytest.mark.parametrize(
    "table",
    [
        ("time", "20260503143000"),
        ("time", "202605031430"),
        ("Date", "2026-05-03 14:30"),
        ("Date;Time", "2026-05-03;14:30"),
        ("date;time", "20260503;143000"),
        ("date;time", "3 May 2026;2:30:00 PM"),
        ("date;time", "2026-05-03 00:00:00;1899-12-30 14:30:00"),
        ("date;timestamp", f"2026-05-03;{EXPECTED_TIMESTAMP}"),
        ("date;time", "03/05/2026;14:30", "31/05/2026;09:00"),
        ("time", "5/3/2026 14:30", "5/31/2026 9:00"),
    ],
)
def test_date_and_time_columns_are_parsed(tmp_path, table):
    assert scan_table(tmp_path, *table)[0].time == EXPECTED_TIMESTAMP


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (("time", "03/05/2026 14:30"), "line 2: '03/05/2026 14:30' is ambiguous: .*day/month/year or month/day/year"),
        (("date;time", "03.05.2026;14:30"), "line 2: '03.05.2026' is ambiguous"),
        (("time", "03.05.2026 14:30"), "line 2: '03.05.2026 14:30' is ambiguous"),
        (("date", "31/05/2026", "05/31/2026"), "line 2 is day/month/year, but .* line 3 is month/day/year"),
        (("time", "5/3/26 14:30"), "day, month and year in '5/3/26 14:30' are ambiguous"),
        (("time", "2.02605E+13"), "rounded by a spreadsheet"),
        (("time", "14:30:00"), "has no date"),
        (("time", "46145.6"), "serial date"),
        (("date;time", "46145;14:30"), "serial date"),
        (("date;time", "2026-05-03;0.604"), "'0.604' is ambiguous"),
        (("date;time", "2026-05-03;2026-06-03 14:30"), "is not on the date"),
    ],
)
def test_ambiguous_time_is_rejected(tmp_path, table, message):
    with pytest.raises(FileFormatError, match=message):
        scan_table(tmp_path, *table)


def test_unused_columns_are_named(tmp_path, caplog):
    scan_table(tmp_path, "cam_id;track_id;timestamp", "gate;1;2026-05-03")
    assert not caplog.messages
    scan_table(tmp_path, "camera;seen;notes", "gate;2026-05-03;")
    assert "ignoring the columns 'seen', 'notes'." in caplog.text
