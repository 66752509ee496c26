"""DOTA: a text file for each image, whose rows are four corners in pixels, a class and a difficulty."""

import os
import re
from collections.abc import Iterator

import numpy as np

from gpuaug.datasets._exports import Entry, Export
from gpuaug.datasets._files import Files, stem
from gpuaug.datasets._report import BadFile, Report, quoted
from gpuaug.datasets._shapes import outlined
from gpuaug.datasets._source import Request, split_folders
from gpuaug.datasets._text import number, peek, rows

_ROW = re.compile(r"^[ \t]*(-?\d[\d.,e+-]*[ \t]+){8}[^\W\d]", re.M | re.I)
_HEADER = re.compile(r"\W*(imagesource|gsd|acquisition dates?)\W*:", re.I)


def is_own(path: str) -> bool:
    return "labeltxt" in os.path.dirname(path).lower().split(os.sep) or bool(_ROW.search(peek(path, 512)))


def stands_alone(path: str, files: Files) -> bool:
    """Whether there is a `labelTxt` and no `labels`. Roboflow puts YOLO's YAML beside it."""
    tops = (path, *split_folders(path, files).values())
    return any(files.child(top, "labelTxt") and not files.child(top, "labels") for top in tops)


def _entries(path: str, request: Request, report: Report) -> Iterator[Entry]:
    shapes = []
    for line, row in rows(request.files.text(path)):
        fields = row.partition(" #")[0].split()
        level = fields.pop() if len(fields) > 9 and fields[-1] in ("0", "1", "2") else "0"
        try:
            if len(fields) > 8 and not (len(fields) > 9 and re.fullmatch(r"[\d.,]+", fields[-1])):
                corners = np.array([*map(number, fields[:8])]).reshape(4, 2)
                shapes.append(outlined(" ".join(fields[8:]), [corners], line, difficult=level != "0"))
            elif not _HEADER.match(row):
                raise ValueError(f"expected four corners, a class, and 0, 1 or 2; got {quoted(row)}")
        except ValueError as error:
            raise BadFile(path, line, str(error)) from None
    yield Entry([stem(os.path.basename(path))], [shape.name for shape in shapes], shapes)


find = Export("dota", (".txt",), is_own, _entries, is_per_image=True, has_difficult=True).find
