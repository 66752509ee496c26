"""Hugging Face's `metadata.jsonl` and `metadata.csv`, as a sheet with a row for each object or caption."""

import json
from collections.abc import Iterable
from typing import Any

from gpuaug.datasets._csv import Sheet
from gpuaug.datasets._parsers import parse_json
from gpuaug.datasets._report import BadFile
from gpuaug.datasets._table_columns import PROSE, key
from gpuaug.datasets._text import rows


def parse_lines(text: str, path: str) -> Sheet:
    return unnested(path, ((line, parse_json(row.encode(), dict, path, line)) for line, row in rows(text)))


def unnested(path: str, records: Iterable[tuple[int, dict[str, Any]]]) -> Sheet:
    flat = [(line, row) for line, record in records for row in _rows(record, path, line)]
    header = list(dict.fromkeys(name for _, row in flat for name in row))
    return Sheet(path, header, [(line, [_cell(row.get(name)) for name in header]) for line, row in flat])


def _rows(record: dict[str, Any], path: str, line: int) -> list[dict[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and all(isinstance(each, list) for each in value.values()):
            if len(set(map(len, value.values()))) > 1:
                raise BadFile(path, line, f"the lists in {name!r} differ in length")
            value = [dict(zip(value, each, strict=True)) for each in zip(*value.values(), strict=True)]
        elif isinstance(value, list) and PROSE.fullmatch(key(name)):
            value = [{name: each} for each in value]
        if (
            isinstance(value, list)
            and all(isinstance(each, dict) for each in value)
            and (value or name == "objects")
        ):
            rest = {other: cell for other, cell in record.items() if other != name}
            return [rest | {k: v for k, v in each.items() if k != "area"} for each in value or [{}]]
    return [record]


def _cell(value: Any) -> str:
    return (
        ""
        if value is None
        else value.strip()
        if isinstance(value, str)
        else json.dumps(value, ensure_ascii=False)
    )
