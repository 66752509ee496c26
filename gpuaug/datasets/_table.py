"""Label tables: a class for each image, several, or a row for each object or caption."""

import os
import re
from collections import Counter

from gpuaug.datasets import _shapes
from gpuaug.datasets._csv import BOXES, NESTED, Row, Sheet, parse_lines, parse_sheet, unnested
from gpuaug.datasets._files import is_image
from gpuaug.datasets._index import Index
from gpuaug.datasets._label_studio import is_export
from gpuaug.datasets._pictures import Pictures, split_of
from gpuaug.datasets._report import BadFile, Report, option, quoted, some
from gpuaug.datasets._shapes import Labelled
from gpuaug.datasets._source import Request, Source, canonical, label_files, label_files_beside, name_splits
from gpuaug.datasets._table_columns import Table, choose, flag, image_columns, key, runs_column, split_column
from gpuaug.datasets._table_shapes import Shapes
from gpuaug.datasets._text import MAX_LIST_BYTES, class_name, peek, tidy
from gpuaug.errors import ImageError

_SUFFIXES = (".csv", ".tsv", ".jsonl")
_NOT_LABELS = re.compile("submission|class_dict", re.I)
_IMAGES_AND_CLASSES = re.compile(r"\s*(\S+\.(jpe?g|png|bmp|tiff?|webp)[ \t]+[\w-]+[ \t]*\n+){2}", re.I)
_OBJECTS = re.compile(f"objects|annotations?|{BOXES.pattern}")
_PLURAL = re.compile(r"(labels|tags|classes|categories|targets|ids|attributes)$")
_LIST = re.compile(r"\[.*\]")
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+")
_FRACTION = re.compile(r"-?\d*[.,]\d+([eE][+-]?\d+)?")


def find(path: str, request: Request) -> Source | None:
    files = request.files
    found = label_files(path, files, _SUFFIXES)
    if not found:  # Text files hold all sorts of things, so only the plainest rows are taken unasked.
        texts = label_files(path, files, (".txt",))
        found = [each for each in texts if request.format or _IMAGES_AND_CLASSES.match(peek(each, 4096))]
    found = [each for each in found if each == path or not _NOT_LABELS.search(os.path.basename(each))]
    if not found:
        return None
    top = path if os.path.isdir(path) else os.path.dirname(path)
    pictures = Pictures.under(request.images or top, files)

    def sheet_of(file: str) -> Sheet:
        def is_data(cells: list[str]) -> bool:
            # A class in a header may be a number, and so be an image's name too.
            names = (c for c in cells if c and (not c.isdecimal() or c is cells[0]))
            return any(is_image(c) or pictures.named(c) for c in names)

        text = files.text(file, MAX_LIST_BYTES)
        if file.lower().endswith(".jsonl"):
            return parse_lines(text, file)
        sheet = parse_sheet(text, file, is_data)
        if sheet.header[:1] and key(sheet.header[0]) in ("imageidclassid", "imagelabel"):  # as `a.jpg_3`
            sheet.header[:1] = ["image", "class"]
            for _, cells in sheet.rows:
                cells[:1] = cells[0].rpartition("_")[::2]
        nesting = (at for at, name in enumerate(sheet.header) if _OBJECTS.fullmatch(key(name)))
        is_nested = any(NESTED.match(cell) for at in nesting for cell in sheet.column(at))
        return unnested(file, sheet.records()) if is_nested else sheet

    sheets, broken = {}, {}
    for each in (each for each in found if not is_export(each)):
        try:
            sheet = sheet_of(each)
        except BadFile as error:
            if each == path or any(map(pictures.named, re.findall(r'[^\s,;|"]+', peek(each, 4096)))):
                broken[each] = error
        else:
            if each == path or (sheet.rows and image_columns(sheet, pictures)):
                sheets[each] = sheet
    if not sheets and not broken:
        return None
    splits = {name: (each, "") for name, each in name_splits([*sheets, *broken], top).items()}
    if len(splits) == len(sheets) == 1 and (named := split_column(*sheets.values())) is not None:
        ((only, sheet),) = sheets.items()
        spellings = {name.lower(): name for name in sorted(set(sheet.column(named)))}
        splits = {name: (only, part) for part, name in spellings.items()}

    def family_of(table: Table, report: Report) -> list[Table]:
        """The tables of all the splits, with the training one first."""
        family, above = [], os.path.dirname(top)

        def split_of(file: str) -> str:
            return canonical(*name_splits([file], above))

        others = (*sheets, *broken, *label_files_beside(path, files, _SUFFIXES))
        for each in sorted(others, key=lambda each: (split_of(each) != "train", each)):
            try:
                sheet = sheets.get(each) or sheet_of(each)
                if [*map(key, sheet.header)] == [*map(key, table.sheet.header)]:
                    family.append(Table(sheet, table.columns))
                elif sheet.rows and split_of(each) and split_of(table.sheet.path):
                    family.append(Table(sheet, choose(sheet, pictures, request)))
            except BadFile as error:
                if split_of(each) != "test":  # which often lacks the columns that were asked for
                    report.add("unknown_classes", each, error.problem.message, error.problem.line)
        _without_side_facts(family)
        return family

    def read(split: str, report: Report) -> Index:
        file, part = splits[split]
        if file in broken:
            raise broken[file]
        table = Table(sheets[file], choose(sheets[file], pictures, request))
        rows = [row for row in table.sheet.rows if part in ("", row[1][table.columns.split or 0].lower())]
        return _read_rows(table, split, rows, family_of(table, report), pictures, request, report)

    has_runs = any(runs_column(sheet) is not None for sheet in sheets.values())
    return Source("table", path, list(splits), read, {*sheets, *broken}.__contains__, repeats_masks=has_runs)


def _without_side_facts(family: list[Table]) -> None:
    """A test split's only column is not its class if it stands beside the class in another table."""
    labelled = [each for each in family if each.columns.labels]
    unread = {key(each.sheet.header[at]) for each in labelled for at in each.columns.unread}
    for each in labelled:
        if unread.issuperset(key(each.sheet.header[at]) for at in each.columns.labels):
            each.columns.labels, each.columns.has_flags = [], False


def _read_rows(
    table: Table,
    split: str,
    rows: list[Row],
    family: list[Table],
    pictures: Pictures,
    request: Request,
    report: Report,
) -> Index:
    """The `family` is every split's table: they share their classes."""
    sheet, columns = table.sheet, table.columns
    if columns.unread:
        message = f"{some(sheet.header[at] for at in columns.unread)}; {option('label_columns')} confirms"
        report.add("unread_columns", sheet.path, f"{message} the ones that are read")
    kin = [each for each in family if each.kind == table.kind]
    separator = None if columns.has_objects or columns.has_flags or not columns.labels else _separator(kin)
    shapes, captions = Shapes(table, kin, pictures, request) if columns.has_objects else None, []
    images: dict[str, Labelled] = {}
    for line, cells in report.track(rows):
        written = path = cells[columns.image]
        try:
            if not (path := pictures.find(written, os.path.dirname(sheet.path), split) or ""):
                report.add("missing_image", sheet.path, f"no image {quoted(written)} in {pictures.top}", line)
                continue
            if len(cells) > len(sheet.header):
                raise ValueError(f"the row has {len(cells)} cells for {len(sheet.header)} columns")
            image = images.setdefault(path, Labelled(path, sheet.path))
            names = _names(table, cells, separator)
            if columns.caption is not None:
                if caption := cells[columns.caption]:
                    captions.append((path, caption))
                else:
                    report.add("unlabelled_image", sheet.path, f"{quoted(written)} has no caption", line)
            elif shapes is None:
                image.names += [name for name in names if name not in image.names]
            elif shape := shapes.read((names or ["object"])[0], cells, image, line):
                if columns.labels and not names:
                    raise ValueError("the object has no class")
                image.shapes.append(shape)
        except (ValueError, ImageError) as error:
            report.reject(path, BadFile(sheet.path, line, str(error)))

    cells_named = (cell for each in family for cell in set(each.sheet.column(each.columns.image)))
    named = {path for cell in cells_named for path in pictures.named(cell)}
    folders = {os.path.dirname(path) for path in images}
    # In a folder that several splits share, there is no telling whose background an image would be.
    is_alone = len(rows) == len(sheet.rows) and not _is_shared(family, table, folders, pictures)
    for path in (path for path in pictures.paths if path not in named):
        if (is_near := os.path.dirname(path) in folders) and shapes and is_alone:
            report.add("missing_labels", path, f"has no row in {sheet.path}")
            images[path] = Labelled(path)
        elif is_near or not split_of(path, pictures.top):
            report.add("unlabelled_image", path, f"has no row in {sheet.path}")
    if columns.caption is not None:
        return Index([path for path, _ in captions], captions=[text for _, text in captions])
    listed = list(images.values())
    if shapes:
        cells_at = ((row, each.columns) for each in kin for _, row in each.sheet.rows)
        # A row of totals names no image.
        boxed = ((row, at.labels) for row, at in cells_at if all(row[i] for i in (at.image, *at.box[:1])))
        used = (_tidy(row[labels[0]]) if labels else "object" for row, labels in boxed)
        index = _shapes.index_of_shapes(listed, _shapes.ordered(used), request, shapes.is_normalised)
        index.upright = False
        return index
    return _classified(table, listed, kin, separator, report) if columns.labels else Index(list(images))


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
        return _shapes.index_of_classes(images, (list(dict.fromkeys(flags)), None), True, report)
    columns = ((each.sheet.rows, each.columns.image, each.columns.labels[0]) for each in family)
    pairs = [{(r[image], _tidy(r[at])) for _, r in rows if r[at] and r[image]} for rows, image, at in columns]
    several = separator is not None or any(len(own) > len(dict(own)) for own in pairs)
    cells = {cell for own in pairs for _, cell in own}
    names = (name for cell in cells for name in _parted(cell, separator) if not _FRACTION.fullmatch(name))
    return _shapes.index_of_classes(images, _shapes.ordered(names), several, report)


def _tidy(cell: str) -> str:
    """A spreadsheet may save the class 3 as 3.0."""
    return whole[1] if (whole := _WHOLE_NUMBER.fullmatch(cell)) else tidy(cell)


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
