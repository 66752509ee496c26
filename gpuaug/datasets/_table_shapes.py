"""A table's boxes and run lengths. Which way they are written is settled by the whole set, or asked for."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from gpuaug.datasets._index import ROUNDING_FRACTION, ROUNDING_PIXELS
from gpuaug.datasets._masks import RunLengths
from gpuaug.datasets._orientation import header_of
from gpuaug.datasets._pictures import Pictures
from gpuaug.datasets._report import BadFile, option, quoted
from gpuaug.datasets._shapes import Labelled, Shape, outlined, recorded_size, rectangle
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
_WORSE_BOXES, _WORSE_RUNS, _ENOUGH_FAULTS, _SAMPLED = 4, 1.5, 100, 200
# The share of faulty boxes that any set may have, and that which the columns' names cannot outweigh.
_SLIPS, _BELIED = 0.02, 0.5
_NO_EVIDENCE = (ValueError, ImageError)  # A faulty row or image is reported when it is read.


class Shapes:
    """Reads the objects of `table`. Its `family` is every split's table of that kind."""

    def __init__(self, table: Table, family: list[Table], pictures: Pictures, request: Request) -> None:
        self._table, self._pictures, self._request, self._header = table, pictures, request, cache(header_of)
        self.is_normalised, rows = False, [(each, cells) for each in family for _, cells in each.sheet.rows]
        self._reading = (
            self._box_format(rows) if table.columns.box else request.rle_order or self._order(rows)
        )

    def read(self, name: str, cells: list[str], image: Labelled, line: int) -> Shape | None:
        """Also notes the image's recorded size. Raises `ValueError` or `ImageError`."""
        if any(cells[at] for at in self._table.columns.box):
            image.size = _recorded(self._table, cells)
            corners = rectangle(*_LAYOUTS[self._reading](*_numbers(self._table, cells)))
            return Shape(name, outlined(name, [corners]).box, line)
        if self._table.columns.box or not len(runs := _runs(self._table, cells)):
            return None
        height, width = self._size(image.path)
        if runs.max() > height * width:
            raise ValueError(f"its run lengths end past the {width}x{height} pixels of its image")
        counts = np.diff(runs.ravel(), prepend=0, append=height * width).tolist()
        boxes = (outline := RunLengths((height, width), counts, self._reading == "rows")).boxes()
        box = *boxes[:, :2].min(axis=0), *boxes[:, 2:].max(axis=0)
        return Shape(name, box, line, outline=outline if self._request.masks else None)

    def _size(self, image: str) -> tuple[int, int]:
        if (header := self._header(image)).orientation != 1 and self._request.exif is None:
            raise ValueError(f"{image} is turned by its EXIF orientation; pass {option('exif')}")
        return header.size if self._request.exif else (header.height, header.width)

    def _box_format(self, rows: list[tuple[Table, list[str]]]) -> str:
        """What the columns' names say, unless the boxes belie it; and otherwise what the boxes show."""
        sound, format = [], self._table.columns.box_format or ""
        for each, cells in rows:
            with suppress(ValueError):  # It is reported with its image.
                sound += [(each, cells, _numbers(each, cells))] * ((each.columns.box_format or "") == format)
        own = np.array([numbers for each, _, numbers in sound if each.sheet is self._table.sheet])
        self.is_normalised = format.endswith("n") or (own.max(initial=0) < 2 and bool((own % 1).any()))
        if not sound or self._request.box_format:
            return format.removesuffix("n") or "xyxy"
        # Shares under the names x and y are as often a centre as a corner.
        is_named = format and not (format == "xywh" and self.is_normalised)
        faults = self._faults(sound[:: len(sound) // _SAMPLED + 1] if is_named else sound)
        fitting = _fitting(faults, _WORSE_BOXES, _BELIED if is_named else _SLIPS)
        if is_named:
            return self._only([format] if format in fitting else [format, *fitting], "boxes", "box_format")
        if format:
            fitting = _fitting(
                {layout: faults[layout] for layout in (format, "cxcywh")}, _WORSE_BOXES, _SLIPS
            )
        # Hugging Face's metadata has COCO's boxes, or else corners.
        is_hubs = os.path.basename(self._table.sheet.path).startswith("metadata.") and not self.is_normalised
        return self._only(
            fitting[:1] if is_hubs and "xyxy" not in fitting else fitting, "boxes", "box_format"
        )

    def _faults(self, boxes: list[tuple[Table, list[str], list[float]]]) -> dict[str, float]:
        """For each layout, the share of the boxes that end before they start, or leave their images."""
        faults, seen = dict.fromkeys(_LAYOUTS, 0), 0
        slack = ROUNDING_FRACTION if self.is_normalised else ROUNDING_PIXELS
        for each, cells, numbers in boxes:
            size: Any = (1, 1) if self.is_normalised else (np.inf, np.inf)
            with suppress(*_NO_EVIDENCE):
                if not self.is_normalised:
                    recorded = _recorded(each, cells)
                    size = recorded if all(recorded) else self._size(self._image(each, cells))
            for layout in faults:
                left, top, right, bottom = _LAYOUTS[layout](*numbers)
                overshoot = max(-left, -top, right - size[1], bottom - size[0])
                faults[layout] += right < left or bottom < top or overshoot > slack
            seen += 1
            if sorted(faults.values())[1] > _WORSE_BOXES * min(faults.values()) + _ENOUGH_FAULTS:
                break
        return {layout: count / seen for layout, count in faults.items()}

    def _order(self, rows: list[tuple[Table, list[str]]]) -> str:
        """Read the right way, few pixels of a run lack a neighbour in the next line."""
        edges = {"columns": 0.0, "rows": 0.0}
        for each, cells in [row for row in rows if " " in row[1][row[0].columns.runs or 0]][:_SAMPLED]:
            with suppress(*_NO_EVIDENCE):
                runs, size = _runs(each, cells), self._size(self._image(each, cells))
                runs = runs[runs[:, 1] - runs[:, 0] < min(size)]
                covered = (np.diff(runs).cumsum()[:, None] - np.diff(runs) * (1, 0)).ravel()
                for order, length in zip(edges, size, strict=True):
                    edges[order] += np.diff(runs - np.interp(runs + length, runs.ravel(), covered)).sum()
        # Kaggle defines its `EncodedPixels` by columns.
        is_kaggles = key(self._table.sheet.header[self._table.columns.runs or 0]) == "encodedpixels"
        fitting = _fitting(edges, _WORSE_RUNS)
        return self._only(fitting[:1] if is_kaggles else fitting, "run lengths", "rle_order")

    def _image(self, table: Table, cells: list[str]) -> str:
        return self._pictures.find(cells[table.columns.image], os.path.dirname(table.sheet.path), "") or ""

    def _only(self, readings: list[str], what: str, name: str) -> str:
        if len(readings) > 1:
            advice = "pass " + " or ".join(option(name, reading) for reading in readings)
            raise BadFile(self._table.sheet.path, None, f"its {what} can be read in several ways; {advice}")
        return readings[0]


def _fitting(faults: dict[str, float], worse: float, allowed: float = 0) -> list[str]:
    return [reading for reading, share in faults.items() if share <= worse * min(faults.values()) + allowed]


def _recorded(table: Table, cells: list[str]) -> tuple[int, int]:
    return recorded_size(*[_number(table, cells[at] or "0") for at in table.columns.size] or (0, 0))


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
        raise ValueError("its runs must count pixels from 1, ascend, and neither be empty nor overlap")
    return runs
