"""CSV files and spreadsheets as rows with named cells.

The header is found by the names of the columns that are wanted, and it decides the delimiter. Sniffers go by
the data, and on prose they drop rows as titles or comments, or take an apostrophe for a quote.
"""

import csv
import datetime
import itertools
import re
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import IO, Any, NamedTuple

Cells = list[str]

_ONE_COLUMN = "\x1f"  # a delimiter that no text holds
_DELIMITERS = (_ONE_COLUMN, ",", ";", "\t", "|")
_OPENING_ROWS, _TITLE_ROWS = 50, 12
_NAME = re.compile(r"(?=.{1,60}$)(?=.*[^\W\d])\S+( \S+){0,4}(?<![:,;.!])|#")
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


class Header(NamedTuple):
    is_known: bool  # it names a wanted column
    width: int
    row: int

    @property
    def merit(self) -> tuple[int, ...]:
        """Commas in prose can make a wide row of short cells, so width counts for little without a wanted name."""
        return self.is_known, self.width if self.is_known else self.width > 1, -self.row, self.width


def column_key(name: Any) -> str:
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def delimited_rows(lines: Callable[[], Iterator[str]], columns: Collection[str]) -> Iterator[dict[str, str]]:
    csv.field_size_limit(2**31 - 1)
    openings = {d: list(itertools.islice(csv.reader(lines(), delimiter=d), _OPENING_ROWS)) for d in _DELIMITERS}
    headers = {d: header for d, rows in openings.items() if (header := _find_header(rows, columns))}
    if not headers:
        raise ValueError("it has no row of column names. Add one, such as `text`.")
    delimiter = max(headers, key=lambda d: headers[d].merit)
    index = headers[delimiter].row
    is_raw = delimiter == "\t" and _has_no_quoting(itertools.islice(lines(), index, None))
    is_spaced = all(name.startswith(" ") for name in openings[delimiter][index][1:]) and headers[delimiter].width > 1
    quoting: Any = csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL
    reader = csv.reader(lines(), delimiter=delimiter, quoting=quoting, skipinitialspace=is_spaced, strict=True)
    try:
        yield from _named(itertools.islice(reader, index, None), columns)
    except (csv.Error, _RowError) as error:
        raise ValueError(
            f"line {reader.line_num}: {error}. A cell that holds the delimiter or starts with a quote must "
            "be in quotes, with its own quotes doubled."
        ) from None


def sheet_rows(stream: IO[bytes], columns: Collection[str]) -> Iterator[dict[str, str]]:
    """The rows of a workbook's only table, or of the only one that has a wanted column."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(stream)
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in book.sheet_names}
    except CalamineError as error:
        raise ValueError(f"it is no workbook ({error}).") from error
    grids = {name: [list(map(_shown, row)) for row in rows] for name, rows in sheets.items()}
    headers = {name: own for name, rows in grids.items() if (own := _find_header(rows[:_OPENING_ROWS], columns))}
    names = [name for name, header in headers.items() if header.is_known] or list(headers)
    if len(names) != 1:
        raise ValueError(f"it needs one sheet with a row of column names, and has {len(names)}: {names}.")
    yield from _named(iter(grids[names[0]][headers[names[0]].row :]), columns)


def _shown(cell: Any) -> str:
    """A cell as a spreadsheet shows it by default."""
    if isinstance(cell, float):
        return f"{cell:.15g}"
    return cell.isoformat() if isinstance(cell, datetime.date | datetime.time) else str(cell)


def _filled(row: Cells) -> Cells:
    return [words for cell in row if (words := cell.strip())]


def _find_header(rows: list[Cells], columns: Collection[str]) -> Header | None:
    """The first row of names that is as wide as the table. Titles and notes may stand above it."""
    if not (counts := [count for row in rows if (count := len(_filled(row)))]):
        return None
    least = min(2, statistics.median_high(counts))
    fallback = None
    for index, row in enumerate(rows[:_TITLE_ROWS]):
        names, below = _filled(row), [len(cells) for cells in rows[index + 1 :] if cells]
        if index and 2 * below.count(len(row)) < len(below):
            continue
        is_known = any(column_key(name) in columns for name in names)
        follows_index = len(row) == 2 and not row[0]  # pandas leaves its index unnamed
        if is_known and (len(names) >= least or follows_index):
            return Header(True, len(names) + follows_index, index)
        # Below a row of text, one word is more text.
        if len(names) >= (least if not any(map(_filled, rows[:index])) else 2) and all(map(_NAME.fullmatch, names)):
            fallback = fallback or Header(False, len(names), index)
            if len(names) > 1 and all(name.isidentifier() for name in row[1:]):  # no title looks like this
                return Header(False, len(names), index)
    return fallback


def _has_no_quoting(lines: Iterable[str]) -> bool:
    """Many tab-separated files are written with no quoting, so that a cell may start with a quote of its own."""
    rows = (line.rstrip("\r\n").split("\t") for line in lines if line.strip())
    header, has_own_quotes = next(rows), False
    if header[-1].startswith('"'):
        return False
    for row in rows:
        if len(row) != len(header) and any(cell.count('"') % 2 for cell in row):  # a quoted line break or tab
            return False
        for cell in (cell for cell in row if '"' in cell):
            # A writer that quotes does it for a reason, and leaves no quote bare.
            has_reason = cell == '""' or any(mark in cell[1:-1] for mark in '",;')
            has_own_quotes |= not (_QUOTED.fullmatch(cell) and has_reason)
    return has_own_quotes


class _RowError(ValueError):
    pass


def _named(rows: Iterator[Cells], columns: Collection[str]) -> Iterator[dict[str, str]]:
    header = next(rows)
    names = [name.strip() or f"column {place}" for place, name in enumerate(header, 1)]
    keys = list(map(column_key, names))
    if twice := [key for key in keys if keys.count(key) > 1 and key in columns]:
        raise ValueError(f"it has two columns named {twice[0]!r}.")
    for row in rows:
        if _filled(row[len(names) :]):
            raise _RowError(f"it has {len(row)} cells, and the header has {len(names)}")
        if _filled(row) and row != header:  # files that were joined repeat their header
            yield dict(itertools.zip_longest(names, row[: len(names)], fillvalue=""))
