"""Objects' polygons and run lengths, which are kept as COCO's JSON until a sample is asked for."""

import re
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import msgspec
import numpy as np

from gpuaug.errors import UnavailableError
from gpuaug.plan import polygons
from gpuaug.plan.regions import expand_ranges

_LONGEST_SIDE = 1 << 17  # where no image has confirmed it: runs take memory for each line
NO_OUTLINE = re.compile(rb"null|[\[\]\s]*")


class RunLengths(msgspec.Struct, omit_defaults=True):
    """Counts of the pixels outside and inside in turn. COCO's go down the columns of the whole image."""

    size: tuple[int, int]
    counts: str | list[int]
    by_rows: bool = False
    origin: tuple[int, int] | None = None
    """The x and y of the part of the image that has this `size`."""

    def boxes(self) -> np.ndarray:
        """One for each run, in each line that it covers."""
        counts, length = np.array(self.counts, np.int64), self.size[self.by_rows]
        start, stop = counts.cumsum()[: len(counts) // 2 * 2].reshape(-1, 2).T
        run, line = expand_ranges(start // length, (stop - 1) // length - start // length + 1)
        low, high = ((end[run] - line * length).clip(0, length) for end in (start, stop))
        sides = [low, line, high, line + 1] if self.by_rows else [line, low, line + 1, high]
        return np.stack(sides, axis=1)[low < high] + (self.origin or (0, 0)) * 2


_DECODER: Any = msgspec.json.Decoder(list[list[float] | float] | RunLengths | None, strict=False)


def pycocotools_mask() -> ModuleType:
    try:
        from pycocotools import mask
    except ImportError as error:
        raise UnavailableError("masks=True needs pycocotools: pip install pycocotools") from error
    return mask


def draw_mask(segmentation: bytes, height: int, width: int) -> np.ndarray:
    """One object's (height, width) mask, as pycocotools draws it. Raises `ValueError` with the reason."""
    shape = _parsed(segmentation, height, width)
    if isinstance(shape, RunLengths):
        inside = np.arange(len(shape.counts)) % 2 == 1
        return inside.repeat(shape.counts).reshape(width, height).T
    mask = pycocotools_mask()
    runs = (
        mask.merge(mask.frPyObjects(shape, height, width))["counts"].decode() if shape else [height * width]
    )
    return draw_mask(msgspec.json.encode(RunLengths((height, width), runs)), height, width)


def rings_of(segmentation: bytes, height: int, width: int) -> Sequence[np.ndarray]:
    """One object's `(V, 2)` rings. Each run becomes a rectangle. Raises `ValueError` with the reason."""
    shape = _parsed(segmentation, height, width)
    if isinstance(shape, RunLengths):
        return list(polygons.from_boxes(shape.boxes()))
    return [np.array(polygon).reshape(-1, 2) for polygon in shape]


def box_around(segmentation: bytes) -> tuple[float, ...] | None:
    """As xywh; `None` if there is no outline that can be read."""
    try:
        shape = _DECODER.decode(segmentation)
        size = getattr(shape, "size", (_LONGEST_SIDE, _LONGEST_SIDE))
        points = np.concatenate(rings_of(segmentation, *size) if max(size) <= _LONGEST_SIDE else [])
    except ValueError:
        return None
    return *points.min(axis=0), *np.ptp(points, axis=0)


def _parsed(segmentation: bytes, height: int, width: int) -> Any:
    """Run lengths, or polygons."""
    try:
        shape = _DECODER.decode(segmentation) or []
    except msgspec.DecodeError as error:
        raise ValueError(f"it is neither polygons nor run lengths: {error}") from error
    if isinstance(shape, RunLengths):
        if shape.size != (height, width) and shape.origin is None:
            raise ValueError(f"its run lengths are for {shape.size[1]}x{shape.size[0]}, not {width}x{height}")
        shape.counts = _unpack(shape.counts) if isinstance(shape.counts, str) else shape.counts
        # pycocotools' own decoder leaves memory uninitialised when the runs fall short.
        if sum(shape.counts) != shape.size[0] * shape.size[1] or min(shape.counts, default=-1) < 0:
            raise ValueError("its run lengths do not add up to the image")
        return shape
    # pycocotools allocates by the length of the outline, and does not check that it could.
    reach = 10 * max(height, width)
    parts: list[Any] = shape if all(isinstance(each, list) for each in shape) else [shape]
    for part in parts:
        if len(part) % 2 or set(map(type, part)) - {float} or not max(map(abs, part), default=0) <= reach:
            raise ValueError("its polygon is not a list of x, y pairs near the image")
    # Fewer than three points enclose nothing, and pycocotools would take two for a box.
    return [part for part in parts if len(part) >= 6]


def _unpack(text: str) -> list[int]:
    """Run lengths from COCO's string: five bits a character, signed, each relative to the last but one."""
    counts: list[int] = []
    value = shift = 0
    for char in text:
        code = ord(char) - 48
        if not 0 <= code < 64 or shift > 60:
            raise ValueError("its run lengths are corrupt")
        value |= (code & 31) << shift
        shift += 5
        if not code & 32:
            if code & 16:
                value -= 1 << shift
            counts.append(value + (counts[-2] if len(counts) > 2 else 0))
            value = shift = 0
    return counts
