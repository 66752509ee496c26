"""The text files that YOLO and Darknet share: one of boxes for each image, and one of class names."""

import re

from gpuaug.datasets._report import BadFile, Report, quoted
from gpuaug.datasets._text import class_name, number, read_text, rows

MAX_CLASSES = 100_000
# Converters leave boxes hanging over the edge, but a value this far out is in pixels.
_LOWEST, _HIGHEST = -0.5, 1.5
_SEPARATING_COMMA = re.compile(r",\s|\s,")

Row = tuple[int, int, float, float, float, float]
"""Line, class id and normalised corners."""


def read_rows(path: str, classes: int | None, keypoint_columns: int, report: Report) -> list[Row]:
    """A file's boxes. Each faulty row goes to `report`."""
    found = []
    for line, row in rows(read_text(path, report)):
        try:
            found.append((line, *_parse(row, classes, keypoint_columns)))
        except ValueError as error:
            report.problems.append(BadFile(path, line, str(error)).problem)
    return found


def _fields(row: str) -> list[str]:
    row = row.partition("#")[0].replace(";", " ").replace('"', "")
    if "," in row and ("." in row or _SEPARATING_COMMA.search(row)) and len(row.split()) != 5:
        return row.replace(",", " ").split()
    return [field.rstrip(",").replace(",", ".") for field in row.split()]


def _parse(row: str, classes: int | None, keypoint_columns: int) -> tuple[int, float, float, float, float]:
    fields = _fields(row)
    if keypoint_columns and len(fields) == 5 + keypoint_columns:
        del fields[5:]
    elif len(fields) < 5 or len(fields) % 2 == 0 or (keypoint_columns and len(fields) != 5):
        more = f"{keypoint_columns} keypoint values" if keypoint_columns else "or a class and a polygon"
        raise ValueError(f"expected `class x y width height`, {more}; got {len(fields)} in {quoted(row)}")
    label, *values = map(number, fields)
    if label % 1 or not 0 <= label < (MAX_CLASSES if classes is None else classes):
        known = "a whole number from 0" + (f" to {classes - 1}" if classes else "")
        raise ValueError(f"unknown class id {quoted(fields[0])}: it must be {known}")
    if min(values) <= _LOWEST or max(values) >= _HIGHEST:
        worst = max(values, key=lambda value: abs(value - 0.5))
        raise ValueError(f"{worst:g} is not between 0 and 1: divide pixel coordinates by the image's size")
    if len(values) > 4:
        xs, ys = values[::2], values[1::2]
        return int(label), min(xs), min(ys), max(xs), max(ys)
    x, y, width, height = values
    if width < 0 or height < 0:
        raise ValueError(f"the box has a negative width or height: {quoted(row)}")
    return int(label), x - width / 2, y - height / 2, x + width / 2, y + height / 2


def whole_number(text: str) -> int:
    """A count or an id in a description. Raises `ValueError` with the reason."""
    value = number(text)
    if value % 1 or not 0 <= value <= MAX_CLASSES:
        raise ValueError(f"{quoted(text)} is not a whole number from 0 to {MAX_CLASSES:,}")
    return int(value)


def read_names(path: str, count: int | None, report: Report) -> list[str]:
    """One name a line. `count`, where it is known, settles whether blank lines were meant as classes."""
    names: list[str] = []
    gap = None
    for line, row in enumerate(read_text(path, report).split("\n"), 1):
        if not row.strip():
            gap = gap or line
        # `#` and `#1` are names in sets of characters and of parts.
        elif not row.lstrip().startswith("# "):
            if gap and count is None:
                raise BadFile(path, gap, "a blank line may or may not take a class id; remove it or name it")
            try:
                names.append(class_name(row))
            except ValueError as error:
                raise BadFile(path, line, str(error)) from None
    if not names or count not in (None, len(names)):
        expected = "" if count is None else f", but the dataset declares {count}"
        raise BadFile(path, None, f"names {len(names)} classes{expected}")
    return names
