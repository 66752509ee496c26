"""A CSV or TSV file as programs and spreadsheets save it: any separator, a title, empty rows and columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice

from gpuaug.datasets._report import BadFile

# Of two separators that fit equally well, the earlier wins: a comma may be a decimal one.
_SEPARATORS = "\t;,|"
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.I)
_IMAGE_COLUMN = re.compile(r"([ _]?(image|img|file|path|name|id))+", re.I)
_SAMPLED_ROWS = 50

Row = tuple[int, list[str]]
"""A line number, and the cells."""


@dataclass
class Sheet:
    """Every cell is text, so that an id such as 007 stays as it was written.

    Attributes:
        header: Columns that have no name go by their number, from 1.
        rows: Each has a cell for each column, and may have more.
    """

    path: str
    header: list[str]
    rows: list[Row]
    has_header: bool
    has_decimal_commas: bool

    def column(self, position: int) -> list[str]:
        return [cells[position] for _, cells in self.rows]


def parse_sheet(text: str, path: str, is_data: Callable[[list[str]], bool]) -> Sheet:
    """The header is the first row that is as wide as the data, unless that `is_data` itself."""
    if declared := _DECLARED_SEPARATOR.match(text):
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = max(_SEPARATORS, key=lambda each: _regularity(text, each))
    rows = _rows(text, separator, path)
    filled = [sum(map(bool, cells)) for _, cells in rows[:_SAMPLED_ROWS]]
    first_data = next(
        (at for at, (_, cells) in enumerate(rows[:_SAMPLED_ROWS]) if is_data(cells)), len(filled)
    )
    # pandas leaves its index without a name, so a header may have one cell fewer.
    least = max(max(filled, default=0) - 1, min(max(filled, default=0), 2))
    wide = [at for at in range(first_data) if filled[at] >= least]
    # A title may be as wide as the header, but does not name the images' column.
    start = next(
        (at for at in wide if any(map(_IMAGE_COLUMN.fullmatch, rows[at][1]))), wide[0] if wide else None
    )
    header = [] if start is None else rows[start][1]
    # Joined files repeat their header.
    body = [row for row in rows[first_data if start is None else start :] if row[1] != header]
    width = len(header) or max((len(cells) for _, cells in body), default=0)
    for _, cells in body:
        cells += [""] * (width - len(cells))
    names = [(header[at] if header else "") or str(at + 1) for at in range(width)]
    return Sheet(path, names, body, bool(header), separator == ";")


def _regularity(text: str, separator: str) -> int:
    """How many of the first rows this separator splits into the same number of cells."""
    rows = islice(csv.reader(io.StringIO(text[: csv.field_size_limit()]), delimiter=separator), _SAMPLED_ROWS)
    widths = Counter(len(cells) for cells in rows if len(cells) > 1)
    return max(widths.values(), default=0)


def _rows(text: str, separator: str, path: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    line = 1
    try:
        for written in reader:
            cells = [cell.strip() for cell in written]
            while cells and not cells[-1]:
                cells.pop()
            if cells and not (cells[0].startswith("# ") and len(cells) == 1):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise BadFile(path, line, f"not a table that can be read; is a quote left open? ({error})") from None
    return rows
