"""Label tables in CSV, TSV or JSON Lines: finds them, and which of them are the splits of one dataset."""

import os
import re
from functools import partial

from gpuaug.datasets import _records, _table_columns
from gpuaug.datasets._csv import Sheet, parse_sheet
from gpuaug.datasets._files import is_image
from gpuaug.datasets._index import Index
from gpuaug.datasets._label_studio import is_export
from gpuaug.datasets._pictures import Pictures
from gpuaug.datasets._report import BadFile, Report
from gpuaug.datasets._source import Request, Source, canonical, label_files, label_files_beside, name_splits
from gpuaug.datasets._table_columns import Table, key
from gpuaug.datasets._table_rows import read_rows
from gpuaug.datasets._text import MAX_LIST_BYTES, peek

_SUFFIXES = (".csv", ".tsv", ".jsonl")
_NOT_LABELS = re.compile("submission|class_dict", re.I)


def find(path: str, request: Request) -> Source | None:
    files = request.files
    found = label_files(path, files, (*_SUFFIXES, *[".txt"] * (request.format == "table")))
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
            return _records.parse_lines(text, file)
        sheet = parse_sheet(text, file, is_data)
        if sheet.header[:1] and key(sheet.header[0]) in ("imageidclassid", "imagelabel"):  # as `a.jpg_3`
            sheet.header[:1] = ["image", "class"]
            for _, cells in sheet.rows:
                cells[:1] = cells[0].rpartition("_")[::2]
        return _records.unnested(file, sheet.records()) if "objects" in sheet.header else sheet

    sheets, broken = {}, {}
    for each in (each for each in found if not is_export(each)):
        try:
            sheet = sheet_of(each)
        except BadFile as error:
            if each == path or any(map(pictures.named, re.findall(r'[^\s,;|"]+', peek(each, 4096)))):
                broken[each] = error
        else:
            if each == path or (sheet.rows and _table_columns.image_columns(sheet, pictures)):
                sheets[each] = sheet
    if not sheets and not broken:
        return None
    splits: dict[str, tuple[str, str | None]] = {
        name: (each, None) for name, each in name_splits([*sheets, *broken], top).items()
    }
    if (
        len(splits) == len(sheets) == 1
        and (named := _table_columns.split_column(*sheets.values())) is not None
    ):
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
                if _keys(sheet) == _keys(table.sheet):
                    family.append(Table(sheet, table.columns))
                elif sheet.rows and split_of(each) and split_of(table.sheet.path):
                    family.append(Table(sheet, _table_columns.choose(sheet, pictures, request)))
            except BadFile as error:
                if split_of(each) != "test":  # which often lacks the columns that were asked for
                    report.add("unknown_classes", each, error.problem.message, error.problem.line)
        _without_side_facts(family)
        return family

    def read(split: str, report: Report) -> Index:
        file, part = splits[split]
        if file in broken:
            raise broken[file]
        table = Table(sheets[file], _table_columns.choose(sheets[file], pictures, request))
        rows = [row for row in table.sheet.rows if part in (None, row[1][table.columns.split or 0].lower())]
        locate = partial(pictures.find, near=os.path.dirname(file), split=split)
        return read_rows(table, rows, family_of(table, report), locate, pictures, request, report)

    has_runs = any(_table_columns.runs_column(sheet) is not None for sheet in sheets.values())
    return Source("table", path, list(splits), read, {*sheets, *broken}.__contains__, repeats_masks=has_runs)


def _keys(sheet: Sheet) -> list[str]:
    return [key(name) for name in sheet.header]


def _without_side_facts(family: list[Table]) -> None:
    """A test split's only column is not its class if it stands beside the class in another table."""
    unread = {
        key(each.sheet.header[at]) for each in family if each.columns.labels for at in each.columns.unread
    }
    for each in family:
        if each.columns.labels and unread.issuperset(
            key(each.sheet.header[at]) for at in each.columns.labels
        ):
            each.columns.labels, each.columns.has_flags = [], False
