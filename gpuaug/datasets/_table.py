"""Label tables in CSV or TSV: a class for each image, several, or a row for each box."""

import os
import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from gpuaug.datasets import _shapes, _table_columns
from gpuaug.datasets._csv import Row, Sheet, parse_sheet
from gpuaug.datasets._files import is_image
from gpuaug.datasets._index import Index
from gpuaug.datasets._label_studio import is_export
from gpuaug.datasets._pictures import Pictures
from gpuaug.datasets._report import BadFile, Report, option, quoted, some
from gpuaug.datasets._shapes import Labelled, Shape
from gpuaug.datasets._source import Request, Source, label_files, name_splits
from gpuaug.datasets._table_columns import Columns, flag, key
from gpuaug.datasets._text import MAX_LIST_BYTES, class_name, number, tidy

_NOT_LABELS = re.compile("submission|class_dict", re.I)
_PLURAL = re.compile(r"(labels|tags|classes|categories|targets|ids|attributes)$")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
_FRACTION = re.compile(r"-?\d*[.,]\d+([eE][+-]?\d+)?")


@dataclass
class _Table:
    sheet: Sheet
    columns: Columns


def find(path: str, request: Request) -> Source | None:
    files = request.files
    found = label_files(path, files, (".csv", ".tsv", *[".txt"] * (request.format == "table")))
    found = [each for each in found if each == path or not _NOT_LABELS.search(os.path.basename(each))]
    if not found:
        return None
    top = path if os.path.isdir(path) else os.path.dirname(path)
    pictures = Pictures.under(request.images or top, files)

    def sheet_of(file: str, report: Report) -> Sheet:
        def is_data(cells: list[str]) -> bool:
            # A class in a header may be a number, and so be an image's name too.
            return any(
                is_image(c) or (pictures.named(c) and (not c.isdecimal() or c is cells[0]))
                for c in cells
                if c
            )

        return parse_sheet(files.text(file, report, MAX_LIST_BYTES), file, is_data)

    sheets = {each: sheet_of(each, Report()) for each in found if not is_export(each)}
    if os.path.isdir(path):
        sheets = {
            each: s for each, s in sheets.items() if s.rows and _table_columns.image_columns(s, pictures)
        }
    if not sheets:
        return None
    splits: dict[str, tuple[str, str | None]] = {
        name: (each, None) for name, each in name_splits([*sheets], top).items()
    }
    if len(sheets) == 1 and (named := _table_columns.split_column(*sheets.values())) is not None:
        ((only, sheet),) = sheets.items()
        splits = {name: (only, name) for name in sorted(set(sheet.column(named)))}

    def read(split: str, report: Report) -> Index:
        file, part = splits[split]
        files.text(file, report, MAX_LIST_BYTES)  # which says if its encoding was guessed
        table = _Table(sheets[file], _table_columns.choose(sheets[file], pictures, request))
        family = [_Table(s, table.columns) for s in sheets.values() if _keys(s) == _keys(table.sheet)]
        for other in sheets.values() if len(table.columns.labels) > 1 else ():
            if _keys(other) != _keys(table.sheet) and len(other.header) > 1:
                family.append(_Table(other, _table_columns.choose(other, pictures, request)))
        family.sort(key=lambda each: ("train" not in each.sheet.path[len(top) :].lower(), each.sheet.path))
        rows = [row for row in table.sheet.rows if part is None or row[1][table.columns.split or 0] == part]
        return _read(
            table,
            rows,
            family,
            lambda name: pictures.find(name, os.path.dirname(file), split),
            pictures,
            request,
            report,
        )

    return Source("table", path, list(splits), read, sheets.__contains__)


def _keys(sheet: Sheet) -> list[str]:
    return [key(name) for name in sheet.header]


def _read(
    table: _Table,
    rows: list[Row],
    family: list[_Table],
    locate: Callable[[str], str | None],
    pictures: Pictures,
    request: Request,
    report: Report,
) -> Index:
    """The `family` is every split's table: they share their classes."""
    sheet, columns = table.sheet, table.columns
    if columns.unread:
        unread = some(sheet.header[at] for at in columns.unread)
        report.add(
            "unread_columns",
            sheet.path,
            f"{unread}; {option('label_columns')} confirms the ones that are read",
        )
    separator = None if columns.box else _separator(family)
    corners, is_normalised = _corners(table) if columns.box else (None, False)
    images: dict[str, Labelled] = {}
    for line, cells in report.track(rows):
        written = path = cells[columns.image]
        try:
            if not (path := locate(written) or ""):
                report.add("missing_image", sheet.path, f"no image {quoted(written)} in {pictures.top}", line)
                continue
            if len(cells) > len(sheet.header):
                raise ValueError(f"the row has {len(cells)} cells for {len(sheet.header)} columns")
            image, names = images.setdefault(path, Labelled(path)), _names(table, cells, separator)
            if corners is None:
                image.names += [name for name in names if name not in image.names]
            elif any(cells[at] for at in columns.box):
                if columns.labels and not names:
                    raise ValueError("the box has no class")
                image.size = _shapes.recorded_size(
                    *[_number(sheet, cells[at] or "0") for at in columns.size] or (0, 0)
                )
                image.shapes.append(
                    Shape((names or ["object"])[0], [corners(cells)], (sheet.path, line, "the box"))
                )
        except ValueError as error:
            report.reject(path, BadFile(sheet.path, line, str(error)))

    named = {
        path
        for each in family
        for cell in set(each.sheet.column(each.columns.image))
        for path in pictures.named(cell)
    }
    folders = {os.path.dirname(path) for path in images}
    for path in pictures.paths:
        if path not in named and os.path.dirname(path) in folders:
            # In a folder that several splits share, there is no telling whose background it would be.
            if (
                corners is not None
                and len(rows) == len(sheet.rows)
                and not _is_shared(family, table, folders, pictures)
            ):
                report.add("missing_labels", path, f"has no row in {sheet.path}")
                images[path] = Labelled(path)
            else:
                report.add("unlabelled_image", path, f"has no row in {sheet.path}")
    listed = list(images.values())
    if corners is not None:
        boxes = (cells for each in family for _, cells in each.sheet.rows if cells[columns.box[0]])
        classes = (
            {_tidy(cells[columns.labels[0]]) for cells in boxes} - {""} if columns.labels else {"object"}
        )
        index = _shapes.index_of_shapes(listed, classes, request, is_normalised)
        index.upright = False
        return index
    return _classified(table, listed, family, separator, report) if columns.labels else Index(list(images))


def _is_shared(family: list[_Table], own: _Table, folders: set[str], pictures: Pictures) -> bool:
    firsts = (each.sheet.rows[0][1][each.columns.image] for each in family if each.sheet is not own.sheet)
    return any(all(os.path.dirname(path) in folders for path in pictures.named(first)) for first in firsts)


def _classified(
    table: _Table, images: list[Labelled], family: list[_Table], separator: str | None, report: Report
) -> Index:
    if len(table.columns.labels) > 1:
        flags = (tidy(each.sheet.header[at]) for each in family for at in each.columns.labels)
        return _shapes.index_of_classes(images, list(dict.fromkeys(flags)), None, several=True)
    at, image = table.columns.labels[0], table.columns.image
    pairs = [
        {(cells[image], _tidy(cells[at])) for _, cells in each.sheet.rows if cells[at]} for each in family
    ]
    several = separator is not None or any(len(own) > len(dict(own)) for own in pairs)
    cells = {cell for own in pairs for _, cell in own}
    names = (_tidy(name) for cell in cells for name in (cell.split(separator) if separator else [cell]))
    for each in () if several else images:
        if not each.names and each.path not in report.rejected:
            report.add("unlabelled_image", each.path, f"has no class in {table.sheet.path}")
    images = [each for each in images if several or each.names]
    return _shapes.index_of_classes(images, *_shapes.ordered(filter(None, names)), several)


def _tidy(cell: str) -> str:
    """A spreadsheet may save the class 3 as 3.0."""
    whole = _WHOLE_NUMBER.fullmatch(cell)
    return whole[1] if whole else tidy(cell)


def _names(table: _Table, cells: list[str], separator: str | None) -> list[str]:
    header, labels = table.sheet.header, table.columns.labels
    if len(labels) > 1:
        if odd := [cells[at] for at in labels if flag(cells[at]) is None]:
            raise ValueError(f"{quoted(odd[0])} is not 0 or 1, as a flag for a class must be")
        return [class_name(header[at]) for at in labels if flag(cells[at])]
    written = cells[labels[0]] if labels else ""
    names = [_tidy(name) for name in (written.split(separator) if separator else [written])]
    if fractions := [name for name in names if _FRACTION.fullmatch(name)]:
        raise ValueError(f"{quoted(fractions[0])} is a measure, not a class; see {option('label_columns')}")
    return [class_name(name) for name in names if name]


def _separator(family: list[_Table]) -> str | None:
    """What parts the classes in one cell, if it holds several. One class may well have spaces in its name."""
    if len(labels := family[0].columns.labels) != 1:
        return None
    values = {
        cell for each in family for cell in each.sheet.column(labels[0]) if not _FRACTION.fullmatch(cell)
    }
    is_plural = _PLURAL.search(key(family[0].sheet.header[labels[0]])) is not None
    for separator in "|;, ":
        if any(separator in value for value in values):
            parts = Counter(part.strip() for value in values for part in value.split(separator))
            if (
                separator == "|"
                or all(map(str.isdecimal, filter(None, parts)))
                or (is_plural and (separator != " " or max(parts.values()) > 1))
            ):
                return separator
    return None


def _number(sheet: Sheet, cell: str) -> float:
    return number(cell.replace(",", ".") if sheet.has_decimal_commas and "." not in cell else cell)


def _corners(table: _Table) -> tuple[Callable[[list[str]], np.ndarray], bool]:
    """How to read a row's box, and whether that is in shares of the image's size."""
    sheet, columns = table.sheet, table.columns

    def numbers(cells: list[str]) -> list[float]:
        written = [cells[at] for at in columns.box]
        written = written if len(written) > 1 else re.split(r"[\s,;]+", written[0].strip("[]() "))
        if len(written) != 4:
            raise ValueError(f"a box needs four numbers, not {quoted(' '.join(written))}")
        return [_number(sheet, cell) for cell in written]

    sound = []
    for _, cells in sheet.rows:
        with suppress(ValueError):  # It is reported with its image.
            sound.append(numbers(cells))
    values, format = np.array(sound).reshape(-1, 4), columns.box_format
    is_normalised = bool(len(values)) and values.max() <= 1.01 and bool((values % 1).any())
    if format is None:
        is_ordered = bool((values[:, 2:] >= values[:, :2]).all())
        format = "xywh" if not is_ordered else None if sheet.has_header else "xyxy"
    if format is None or (format == "xywh" and is_normalised and not columns.is_format_given):
        raise BadFile(
            sheet.path,
            None,
            f"its boxes can be read in several ways; pass {option('box_format')}, such as xyxy or xywh",
        )
    is_normalised |= format.endswith("n")
    layout = format.removesuffix("n")

    def corners(cells: list[str]) -> np.ndarray:
        a, b, c, d = numbers(cells)
        if layout == "xyxy":
            return _shapes.rectangle(a, b, c, d)
        left, top = (a, b) if layout == "xywh" else (a - c / 2, b - d / 2)
        return _shapes.rectangle(left, top, left + c, top + d)

    return corners, is_normalised
