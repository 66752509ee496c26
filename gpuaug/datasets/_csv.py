"""CSV, TSV and JSON Lines as programs and spreadsheets save them, with a title, or empty rows and columns."""

import ast
import csv
import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from gpuaug.datasets._report import BadFile, quoted
from gpuaug.datasets._text import parse_json, tidy
from gpuaug.datasets._text import rows as text_rows

_SEPARATORS = ["\t", ";", ",", "|"]
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t]*\n', re.I)
_IMAGE_COLUMN = re.compile(r"([ _]?(image|img|file|path|name|id))+", re.I)
NESTED = re.compile(r"""\[?\s*\{\s*(["'])""")
BOXES = re.compile("(b|bounding_?)?box(es)?")
PROSE = re.compile(r"(caption|text|prompt|description|comment|note)s?")
_SAMPLED_ROWS, _SAMPLED_CHARACTERS = 50, 8192
_LONGEST_LITERAL, _MOST_PADDING, _MOST_COLUMNS = 1 << 20, 1 << 24, 100_000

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
    has_header: bool = True
    has_decimal_commas: bool = False

    def column(self, position: int) -> list[str]:
        return [cells[position] for _, cells in self.rows]

    def records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        """Each row by its columns' names, with the cells that nest records parsed."""
        for line, cells in self.rows:
            yield line, dict(zip(self.header, (self._value(cell, line) for cell in cells), strict=False))

    def _value(self, cell: str, line: int) -> Any:
        if not (start := NESTED.match(cell)):
            return "" if cell == "[]" else cell
        if start[1] == '"':
            return parse_json(tidy(cell).encode(), Any, self.path, line)
        try:  # pandas saves lists and dicts as Python prints them.
            return ast.literal_eval(cell if len(cell) <= _LONGEST_LITERAL else "")
        except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
            raise BadFile(self.path, line, f"{quoted(cell)} is not a list of records under 1 MiB") from None


def parse_sheet(text: str, path: str, is_data: Callable[[list[str]], bool]) -> Sheet:
    """The header is the first row that is as wide as the data, unless that `is_data` itself."""
    if declared := _DECLARED_SEPARATOR.match(text):
        separator, text = declared[1], text[declared.end() - 1 :]
    else:
        separator = _separator(text)
    rows = _rows(text, separator, path)
    filled = [sum(map(bool, cells)) for _, cells in rows[:_SAMPLED_ROWS]]
    first_data = next((at for at in range(len(filled)) if is_data(rows[at][1])), len(filled))
    # pandas leaves its index without a name, so a header may have one cell fewer.
    least = max(max(filled, default=0) - 1, min(max(filled, default=0), 2))
    wide = [at for at in range(first_data) if filled[at] >= least]
    # A title may be as wide as the header, but does not name the images' column.
    start = next(iter([at for at in wide if any(map(_IMAGE_COLUMN.fullmatch, rows[at][1]))] or wide), None)
    header = [] if start is None else rows[start][1]
    # Joined files repeat their header.
    body = [row for row in rows[first_data if start is None else start :] if row[1] != header]
    width = len(header) or max((len(cells) for _, cells in body), default=0)
    _require_filled(path, width, [cells for _, cells in body])
    for _, cells in body:
        cells += [""] * (width - len(cells))
    names = [(header[at] if header else "") or str(at + 1) for at in range(width)]
    return Sheet(path, names, body, bool(header), separator == ";")


def _require_filled(path: str, width: int, rows: list[Any]) -> None:
    """Short rows are padded, which would let a small file take any amount of memory."""
    if width > _MOST_COLUMNS or width * len(rows) > _MOST_PADDING + 16 * sum(map(len, rows)):
        raise BadFile(path, None, f"has {width:,} columns, which is too many for what its rows hold")


def _separator(text: str) -> str:
    """A table that has none is aligned with spaces, or else has one column."""
    from clevercsv import Detector

    start = text[:_SAMPLED_CHARACTERS].lstrip()
    dialect = Detector().detect(start.rpartition("\n")[0] or start, _SEPARATORS) if start else None
    return (dialect and dialect.delimiter) or (" " if " " in start.partition("\n")[0].strip() else ",")


def _rows(text: str, separator: str, path: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    line, limit = 1, csv.field_size_limit(len(text) + csv.field_size_limit())  # for run lengths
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
    finally:
        csv.field_size_limit(limit)
    return rows


def parse_lines(text: str, path: str) -> Sheet:
    records = ((line, parse_json(row.encode(), dict, path, line)) for line, row in text_rows(text))
    return unnested(path, records)


def unnested(path: str, records: Iterable[tuple[int, dict[str, Any]]]) -> Sheet:
    """With a row for each of the objects or captions that Hugging Face's metadata files nest."""
    flat = [(line, row) for line, record in records for row in _flat(record, path, line)]
    header = list(dict.fromkeys(name for _, row in flat for name in row))
    _require_filled(path, len(header), [row for _, row in flat])
    return Sheet(path, header, [(line, [_cell(row.get(name)) for name in header]) for line, row in flat])


def _flat(record: dict[str, Any], path: str, line: int) -> list[dict[str, Any]]:
    lists = {name: value for name, value in record.items() if isinstance(value, list)}
    if any(BOXES.fullmatch(name) and {*map(type, value)} <= {list} for name, value in lists.items()):
        record = {name: value for name, value in record.items() if name not in lists} | {"objects": lists}
    for name, value in record.items():
        if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
            if len(set(map(len, value.values()))) > 1:
                raise BadFile(path, line, f"the lists in {name!r} differ in length")
            value = [dict(zip(value, each, strict=True)) for each in zip(*value.values(), strict=True)]
        elif isinstance(value, list) and PROSE.fullmatch(name):
            value = [{name: each} for each in value]
        if isinstance(value, list) and (set(map(type, value)) == {dict} or (name == "objects" and not value)):
            rest = {other: cell for other, cell in record.items() if other != name}
            return [rest | {str(k): v for k, v in each.items() if k != "area"} for each in value or [{}]]
    return [record]


def _cell(value: Any) -> str:
    if value is None or isinstance(value, str):
        return (value or "").strip()
    return json.dumps(value, ensure_ascii=False, default=str)
