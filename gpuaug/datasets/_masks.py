"""COCO's polygons and run lengths, drawn by pycocotools when a sample is asked for."""

from types import ModuleType
from typing import Any

import msgspec
import numpy as np

from gpuaug.errors import UnavailableError


class _RunLengths(msgspec.Struct):
    size: tuple[int, int]
    counts: str | list[int]


_DECODER: Any = msgspec.json.Decoder(list[list[float] | float] | _RunLengths | None, strict=False)


def pycocotools_mask() -> ModuleType:
    try:
        from pycocotools import mask
    except ImportError as error:
        raise UnavailableError("masks=True needs pycocotools: pip install pycocotools") from error
    return mask


def draw_mask(segmentation: bytes, height: int, width: int) -> np.ndarray:
    """One object's (height, width) mask. Raises `ValueError` with the reason."""
    try:
        shape = _DECODER.decode(segmentation) or []
    except msgspec.DecodeError as error:
        raise ValueError(f"it is neither polygons nor run lengths: {error}") from error
    if isinstance(shape, _RunLengths):
        if shape.size != (height, width):
            raise ValueError(f"its run lengths are for {shape.size[1]}x{shape.size[0]}, not {width}x{height}")
        counts = _unpack(shape.counts) if isinstance(shape.counts, str) else shape.counts
    else:
        polygons = shape if all(isinstance(each, list) for each in shape) else [shape]
        counts = _trace(polygons, height, width)
    # pycocotools' own decoder leaves memory uninitialised when the runs fall short.
    if sum(counts) != height * width or min(counts) < 0:
        raise ValueError("its run lengths do not add up to the image")
    return np.repeat((np.arange(len(counts)) % 2).astype(np.uint8), counts).reshape(width, height).T


def _trace(polygons: list[Any], height: int, width: int) -> list[int]:
    # pycocotools allocates by the length of the outline, and does not check that it could.
    reach = 10 * max(height, width)
    for polygon in polygons:
        if len(polygon) % 2 or not all(isinstance(value, float) and abs(value) <= reach for value in polygon):
            raise ValueError("its polygon is not a list of x, y pairs near the image")
    # Fewer than three points enclose nothing, and pycocotools would take two for a box.
    polygons = [polygon for polygon in polygons if len(polygon) >= 6]
    if not polygons:
        return [height * width]
    mask = pycocotools_mask()
    return _unpack(mask.merge(mask.frPyObjects(polygons, height, width))["counts"].decode())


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
