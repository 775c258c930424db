"""Reads CSV files as spreadsheets save them, and escapes formulas in the cells that v2e writes."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from v2e.errors import FileFormatError
from v2e.utils.paths import PathLike, read_text

DELIMITERS = (",", ";", "\t", "|")
MAX_HEADER_SEARCH_ROWS = 20
END_SENTINEL = "\ufdd0"  # a Unicode noncharacter, which no valid text contains


class TableRow(NamedTuple):
    line_number: int
    cells: dict[str, str]  # by normalized column name, without surrounding whitespace


def read_table(
    path: PathLike, required_columns: Sequence[str], column_aliases: Mapping[str, Sequence[str]] | None = None
) -> list[TableRow]:
    """Return the rows below the first row that has all `required_columns`. That row determines the delimiter.

    `column_aliases` maps a canonical column name to its alternatives, in order of precedence.
    """
    text = read_text(path)
    try:
        for delimiter in DELIMITERS:
            records = _iter_records(text, delimiter)
            for _, cells in islice(records, MAX_HEADER_SEARCH_ROWS):
                names = [normalize_column_name(cell) for cell in cells]
                header = _resolve_aliases(names, column_aliases or {})
                if set(required_columns) <= set(header):
                    return list(_iter_rows(path, header, records, required_columns, delimiter))
    except csv.Error as error:
        raise FileFormatError(f"{path} is not a CSV file: {error}.") from None
    raise FileFormatError(f"{path} has no header row with the columns {', '.join(required_columns)}.")


def normalize_column_name(text: str) -> str:
    return re.sub(r"[\s=_-]+", "_", text.strip().casefold())


def escape_formula(cell: str) -> str:
    """Prevent a spreadsheet from evaluating user-supplied text as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell


def _resolve_aliases(names: list[str], column_aliases: Mapping[str, Sequence[str]]) -> list[str]:
    """Replace aliases with canonical names. Only the alias that is listed first is replaced: person_id, not id."""
    canonical_by_alias = {
        next((name for name in (canonical, *aliases) if name in names), None): canonical
        for canonical, aliases in column_aliases.items()
    }
    return [canonical_by_alias.get(name, name) for name in names]


def _iter_records(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each record's first line number and cells. A cell with an unclosed quote contains `END_SENTINEL`."""
    reader = csv.reader(io.StringIO(f"{text}\n{END_SENTINEL}"), delimiter=delimiter, skipinitialspace=True)
    line_number = 1
    try:
        for cells in reader:
            if cells != [END_SENTINEL]:
                yield line_number, [cell.strip() for cell in cells]
            line_number = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f'line {line_number} cannot be parsed, and may have an unclosed quote ("): {error}') from None


def _iter_rows(
    path: PathLike,
    header: list[str],
    records: Iterator[tuple[int, list[str]]],
    required_columns: Sequence[str],
    delimiter: str,
) -> Iterator[TableRow]:
    for name in filter(None, header):
        if header.count(name) > 1:
            raise FileFormatError(f"{path} has more than one {name!r} column.")
    min_row_delimiters = max(2, len(required_columns), len(header) - 2)
    for line_number, cells in records:
        if not any(cells):
            continue
        # A multi-line cell whose further lines resemble whole rows starts with an unmatched quote.
        continuation_lines = (line for cell in cells for line in cell.split("\n")[1:])
        if any(line.count(delimiter) >= min_row_delimiters or END_SENTINEL in line for line in continuation_lines):
            raise FileFormatError(f'{path}, line {line_number} opens a quote (") that is not closed in that row.')
        if any(cells[len(header) :]):
            raise FileFormatError(
                f"{path}, line {line_number} has more cells than the header. Quote cells that contain the delimiter."
            )
        row = TableRow(line_number, {name: cell for name, cell in zip(header, cells + [""] * len(header)) if name})
        for name in required_columns:
            if not row.cells[name]:
                raise FileFormatError(f"{path}, line {line_number}: {name!r} is empty.")
        yield row
