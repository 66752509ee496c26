"""A table's boxes and run lengths. Which way they are written is settled by the whole set, or asked for."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from gpuaug.datasets._index import ROUNDING_FRACTION, ROUNDING_PIXELS
from gpuaug.datasets._masks import RunLengths
from gpuaug.datasets._orientation import header_of
from gpuaug.datasets._pictures import Pictures
from gpuaug.datasets._report import BadFile, option, quoted
from gpuaug.datasets._shapes import Shape, outlined, recorded_size, rectangle
from gpuaug.datasets._source import Request
from gpuaug.datasets._table_columns import Table, key
from gpuaug.datasets._text import number
from gpuaug.errors import ImageError

_LAYOUTS: dict[str, Callable[..., tuple[float, ...]]] = {
    "xyxy": lambda left, top, right, bottom: (left, top, right, bottom),
    "xywh": lambda left, top, width, height: (left, top, left + width, top + height),
    "cxcywh": lambda x, y, w, h: (x - w / 2, y - h / 2, x - w / 2 + w, y - h / 2 + h),
}
# A reading is shown if each other has so many times its faults. With so many more, no more images are opened.
_WORSE_BOXES, _WORSE_RUNS, _ENOUGH_FAULTS, _SAMPLED_MASKS = 4, 1.5, 100, 200

ReadShape = Callable[[str, list[str], str, int], Shape | None]
"""Takes the class, a row's cells, the image and the line. Raises `ValueError`."""


def size_in(table: Table, cells: list[str]) -> tuple[int, int]:
    return recorded_size(*[_number(table, cells[at] or "0") for at in table.columns.size] or (0, 0))


def box_reader(
    table: Table, family: list[Table], pictures: Pictures, request: Request
) -> tuple[ReadShape, bool]:
    """Also says whether the boxes are shares of the image's size."""
    sound = []
    for each, cells in _rows(family):
        with suppress(ValueError):  # It is reported with its image.
            sound.append((each, cells, _numbers(each, cells)))
    values = np.array([numbers for each, _, numbers in sound if each.sheet is table.sheet]).reshape(-1, 4)
    format = table.columns.box_format or ""
    is_normalised = format.endswith("n") or (values.max(initial=0) < 2 and bool((values % 1).any()))
    if not format or (format == "xywh" and is_normalised and not request.box_format):
        faults = {layout: 0 for layout in _LAYOUTS if not format or layout != "xyxy"}
        slack, header = ROUNDING_FRACTION if is_normalised else ROUNDING_PIXELS, cache(header_of)
        for each, cells, numbers in sound:
            height = width = 1.0 if is_normalised else np.inf
            with suppress(
                ValueError, IndexError, ImageError
            ):  # An image that is missing or faulty sets no limit.
                if not is_normalised and not all(size := size_in(each, cells)):
                    photo = header(pictures.named(cells[each.columns.image])[0])
                    size = photo.size if photo.orientation <= 4 else (max(photo.size), max(photo.size))
                height, width = (1, 1) if is_normalised else size
            for layout in faults:
                left, top, right, bottom = _LAYOUTS[layout](*numbers)
                faults[layout] += not (
                    -slack <= left <= right <= width + slack and -slack <= top <= bottom <= height + slack
                )
            if sorted(faults.values())[1] > _WORSE_BOXES * min(faults.values()) + _ENOUGH_FAULTS:
                break
        format = _best(faults, _WORSE_BOXES, table, "boxes", "box_format") if sound else "xyxy"

    def shape(name: str, cells: list[str], image: str, line: int) -> Shape | None:
        if not any(cells[at] for at in table.columns.box):
            return None
        return outlined(name, [rectangle(*_LAYOUTS[format.removesuffix("n")](*_numbers(table, cells)))], line)

    return shape, is_normalised


def run_reader(table: Table, family: list[Table], pictures: Pictures, request: Request) -> ReadShape:
    @cache
    def size_of(image: str) -> tuple[int, int]:
        if (header := header_of(image)).orientation != 1 and request.exif is None:
            raise ValueError(f"{image} is turned by its EXIF orientation; pass {option('exif')}")
        return header.size if request.exif else (header.height, header.width)

    if not (order := request.rle_order):
        # Read the right way, each run lies beside those of the next line.
        edges, count = {"columns": 0.0, "rows": 0.0}, 0
        for each, cells in _rows(family):
            with suppress(ValueError, IndexError, ImageError):  # It is reported with its image.
                if count < _SAMPLED_MASKS and len(runs := _runs(each, cells)):
                    size, count = size_of(pictures.named(cells[each.columns.image])[0]), count + 1
                    runs = runs[runs[:, 1] - runs[:, 0] < min(size)]
                    covered = np.diff(runs).cumsum()[:, None] - np.diff(runs) * (1, 0)
                    for name, length in zip(edges, size, strict=True):
                        edges[name] += np.diff(
                            runs - np.interp(runs + length, runs.ravel(), covered.ravel())
                        ).sum()
        is_kaggles = (
            key(table.sheet.header[table.columns.runs or 0]) == "encodedpixels"
        )  # which go by columns
        order = _best(edges, _WORSE_RUNS, table, "run lengths", "rle_order", "columns" * is_kaggles)

    def shape(name: str, cells: list[str], image: str, line: int) -> Shape | None:
        if not len(runs := _runs(table, cells)):
            return None
        height, width = size_of(image)
        if runs.max() > height * width:
            raise ValueError(f"its run lengths end past the {width}x{height} pixels of its image")
        counts = np.diff(runs.ravel(), prepend=0, append=height * width).tolist()
        boxes = (outline := RunLengths((height, width), counts, order == "rows")).boxes()
        box = *boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)
        return Shape(name, box, line, outline=outline if request.masks else None)

    return shape


def _best(faults: dict[str, Any], worse: float, table: Table, what: str, name: str, usual: str = "") -> str:
    fitting = [reading for reading, count in faults.items() if count <= worse * min(faults.values())]
    if len(fitting) > 1 and not usual:
        choices = " or ".join(option(name, reading) for reading in fitting)
        raise BadFile(table.sheet.path, None, f"its {what} can be read in several ways; pass {choices}")
    return fitting[0] if len(fitting) == 1 else usual


def _rows(family: list[Table]) -> Iterator[tuple[Table, list[str]]]:
    return ((each, cells) for each in family for _, cells in each.sheet.rows)


def _number(table: Table, cell: str) -> float:
    return number(cell.replace(",", ".") if table.sheet.has_decimal_commas and "." not in cell else cell)


def _numbers(table: Table, cells: list[str]) -> list[float]:
    written = [cells[at] for at in table.columns.box]
    written = written if len(written) > 1 else re.split(r'[\s,;"]+', written[0].strip('[]() "'))
    if len(written) != 4:
        raise ValueError(f"a box needs four numbers, not {quoted(' '.join(written))}")
    return [_number(table, cell) for cell in written]


def _runs(table: Table, cells: list[str]) -> np.ndarray:
    """Where each starts and stops, from 0."""
    cell = cells[table.columns.runs or 0]
    written = [] if cell.lower() in ("-1", "nan") else cell.split()
    if len(written) % 2 or not all(each.isdecimal() and len(each) < 16 for each in written):
        raise ValueError(f"{quoted(cell)} is not pairs of a first pixel and a length")
    runs = np.array(written, np.int64).reshape(-1, 2).cumsum(axis=1) - 1
    if (np.diff(runs.ravel(), prepend=0) < 0).any() or not np.diff(runs).all():
        raise ValueError(
            "its runs must count pixels from 1, in ascending order, and neither be empty nor overlap"
        )
    return runs
