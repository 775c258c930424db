import csv

from hypothesis import given
from hypothesis import strategies as st

from v2e.io.tables import read_table

CELLS = (
    st.text(st.characters(categories=["L", "N", "P", "S"], include_characters=" \t\n"), min_size=1)
    .map(str.strip)
    .filter(bool)
)


@given(st.lists(st.tuples(CELLS, CELLS), max_size=5), st.sampled_from(",;\t"))
def test_read_table_round_trips_csv_writer_output(tmp_path, rows, delimiter):
    with (tmp_path / "t.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows([("path", "identity"), *rows])
    assert [tuple(row.cells.values()) for row in read_table(tmp_path / "t.csv", ["path", "identity"])] == rows
