"""A label table's rows as an index: a class for each image, several, or a row for each object or caption."""

import os
import re
from collections import Counter
from collections.abc import Callable

from gpuaug.datasets import _shapes, _table_shapes
from gpuaug.datasets._csv import Row
from gpuaug.datasets._index import Index
from gpuaug.datasets._pictures import Pictures, split_of
from gpuaug.datasets._report import BadFile, Report, option, quoted, some
from gpuaug.datasets._shapes import Labelled
from gpuaug.datasets._source import Request
from gpuaug.datasets._table_columns import Table, flag, key
from gpuaug.datasets._text import class_name, tidy
from gpuaug.errors import ImageError

_PLURAL = re.compile(r"(labels|tags|classes|categories|targets|ids|attributes)$")
_LIST = re.compile(r"\[.*\]")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
_FRACTION = re.compile(r"-?\d*[.,]\d+([eE][+-]?\d+)?")


def read_rows(
    table: Table,
    rows: list[Row],
    family: list[Table],
    locate: Callable[[str], str | None],
    pictures: Pictures,
    request: Request,
    report: Report,
) -> Index:
    """The `family` is every split's table: they share their classes."""
    sheet, columns = table.sheet, table.columns
    if columns.unread:
        message = f"{some(sheet.header[at] for at in columns.unread)}; {option('label_columns')} confirms"
        report.add("unread_columns", sheet.path, f"{message} the ones that are read")
    kin = [each for each in family if _kind(each) == _kind(table)]
    separator = None if columns.has_objects or columns.has_flags or not columns.labels else _separator(kin)
    shape_of, is_normalised, captions = None, False, []
    if columns.runs is not None:
        shape_of = _table_shapes.run_reader(table, kin, pictures, request)
    elif request.masks:
        raise BadFile(sheet.path, None, f"has no run lengths, so {option('masks', True)} cannot be served")
    elif columns.box:
        shape_of, is_normalised = _table_shapes.box_reader(table, kin, pictures, request)
    images: dict[str, Labelled] = {}
    for line, cells in report.track(rows):
        written = path = cells[columns.image]
        try:
            if not (path := locate(written) or ""):
                report.add("missing_image", sheet.path, f"no image {quoted(written)} in {pictures.top}", line)
                continue
            if len(cells) > len(sheet.header):
                raise ValueError(f"the row has {len(cells)} cells for {len(sheet.header)} columns")
            image, names = (
                images.setdefault(path, Labelled(path, sheet.path)),
                _names(table, cells, separator),
            )
            if columns.caption is not None:
                captions.append((path, cells[columns.caption]))
            elif shape_of is None:
                image.names += [name for name in names if name not in image.names]
            elif shape := shape_of((names or ["object"])[0], cells, path, line):
                if columns.labels and not names:
                    raise ValueError("the object has no class")
                image.size = _table_shapes.size_in(table, cells)
                image.shapes.append(shape)
        except (ValueError, ImageError) as error:
            report.reject(path, BadFile(sheet.path, line, str(error)))

    cells_named = (cell for each in family for cell in set(each.sheet.column(each.columns.image)))
    named = {path for cell in cells_named for path in pictures.named(cell)}
    folders = {os.path.dirname(path) for path in images}
    # In a folder that several splits share, there is no telling whose background an image would be.
    is_alone = len(rows) == len(sheet.rows) and not _is_shared(family, table, folders, pictures)
    for path in (path for path in pictures.paths if path not in named):
        if (is_near := os.path.dirname(path) in folders) and shape_of and is_alone:
            report.add("missing_labels", path, f"has no row in {sheet.path}")
            images[path] = Labelled(path)
        elif is_near or not split_of(path, pictures.top):
            report.add("unlabelled_image", path, f"has no row in {sheet.path}")
    if columns.caption is not None:
        return Index([path for path, _ in captions], captions=[text for _, text in captions])
    listed = list(images.values())
    if shape_of:
        boxed = ((row, each.columns) for each in kin for _, row in each.sheet.rows)
        used = (
            _tidy(row[at.labels[0]]) if at.labels else "object"
            for row, at in boxed
            if not at.box or row[at.box[0]]
        )
        index = _shapes.index_of_shapes(listed, _shapes.ordered(used), request, is_normalised)
        index.upright = False
        return index
    return _classified(table, listed, kin, separator, report) if columns.labels else Index(list(images))


def _kind(table: Table) -> tuple[bool, ...]:
    return (
        bool(table.columns.box),
        table.columns.has_objects,
        bool(table.columns.labels),
        table.columns.has_flags,
    )


def _is_shared(family: list[Table], own: Table, folders: set[str], pictures: Pictures) -> bool:
    others = (each for each in family if each.sheet is not own.sheet and each.sheet.rows)
    firsts = (each.sheet.rows[0][1][each.columns.image] for each in others)
    places = (set(map(os.path.dirname, pictures.named(first))) for first in firsts)
    return any(place and place <= folders for place in places)


def _classified(
    table: Table, images: list[Labelled], family: list[Table], separator: str | None, report: Report
) -> Index:
    if table.columns.has_flags:
        flags = (tidy(each.sheet.header[at]) for each in family for at in each.columns.labels)
        return _shapes.index_of_classes(images, (list(dict.fromkeys(flags)), None), several=True)
    columns = (
        (each.sheet.column(each.columns.image), each.sheet.column(*each.columns.labels)) for each in family
    )
    pairs = [{(image, _tidy(cell)) for image, cell in zip(*own, strict=True) if cell} for own in columns]
    several = separator is not None or any(len(own) > len(dict(own)) for own in pairs)
    cells = {cell for own in pairs for _, cell in own}
    names = (name for cell in cells for name in _parted(cell, separator) if not _FRACTION.fullmatch(name))
    for each in () if several else images:
        if not each.names and each.path not in report.rejected:
            report.add("unlabelled_image", each.path, f"has no class in {table.sheet.path}")
    images = [each for each in images if several or each.names]
    return _shapes.index_of_classes(images, _shapes.ordered(names), several)


def _tidy(cell: str) -> str:
    """A spreadsheet may save the class 3 as 3.0."""
    whole = _WHOLE_NUMBER.fullmatch(cell)
    return whole[1] if whole else tidy(cell)


def _parted(cell: str, separator: str | None) -> list[str]:
    if separator and _LIST.fullmatch(cell):
        return [_tidy(name.strip(" '\"")) for name in cell[1:-1].split(",")]
    return [_tidy(name.strip()) for name in (cell.split(separator) if separator else [cell])]


def _names(table: Table, cells: list[str], separator: str | None) -> list[str]:
    header, labels = table.sheet.header, table.columns.labels
    if table.columns.has_flags:
        if odd := [cells[at] for at in labels if flag(cells[at]) is None]:
            raise ValueError(f"{quoted(odd[0])} is not 0 or 1, as a flag for a class must be")
        return [class_name(header[at]) for at in labels if flag(cells[at])]
    names = _parted(cells[labels[0]] if labels else "", separator)
    if fractions := [name for name in names if _FRACTION.fullmatch(name)]:
        raise ValueError(f"{quoted(fractions[0])} is a measure, not a class; see {option('label_columns')}")
    return [class_name(name) for name in names if name]


def _separator(family: list[Table]) -> str | None:
    """What parts the classes in one cell, if it holds several. One class may well have spaces in its name."""
    cells = {cell for each in family for cell in each.sheet.column(*each.columns.labels)}
    values = {cell for cell in cells if cell and not _FRACTION.fullmatch(cell)}
    if values and all(map(_LIST.fullmatch, values)):
        return ","
    is_plural = _PLURAL.search(key(family[0].sheet.header[family[0].columns.labels[0]])) is not None
    for separator in "|;, ":
        if any(separator in value for value in values):
            parts = Counter(part.strip() for value in values for part in value.split(separator))
            # Tags recur in other company, and are not capitalised as the words of a name are.
            are_tags = separator != " " or (max(parts.values()) > 1 and all(p == p.lower() for p in parts))
            are_known = separator != " " and not values.isdisjoint(
                part.strip() for value in values if separator in value for part in value.split(separator)
            )
            are_numbers = all(map(str.isdecimal, filter(None, parts)))
            if separator == "|" or are_numbers or are_known or (is_plural and are_tags):
                return separator
    return None
