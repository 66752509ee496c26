"""labelme, and the tools that copy its format: one JSON file for each image."""

import os
import re
from collections.abc import Iterator

import msgspec
import numpy as np

from gpuaug.datasets._exports import MAX_BYTES, Entry, Export
from gpuaug.datasets._files import stem
from gpuaug.datasets._report import Report, option, quoted
from gpuaug.datasets._shapes import Shape, ellipse, outlined, rectangle
from gpuaug.datasets._source import Request
from gpuaug.datasets._text import parse_json, peek, read_json

_KEYS = re.compile(r'"(shapes|imagePath|imageData)"\s*:')
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_NOT_CLASSES = ("__ignore__", "_background_")
_POLYGONS = (None, "polygon", "rotation", "oriented_rectangle")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None

    @property
    def is_object(self) -> bool:
        return self.shape_type not in _WITHOUT_AREA and self.label not in _NOT_CLASSES


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    flags: dict[str, bool] | None = None
    image_path: str | None = None
    image_height: float | None = None
    image_width: float | None = None


def _entries(path: str, request: Request, report: Report) -> Iterator[Entry]:
    file = parse_json(read_json(path, request.files.encoding, MAX_BYTES), _File, path)
    yield Entry(
        (stem(os.path.basename(path)), file.image_path or ""),  # `imagePath` is often stale
        [str(shape.label) for shape in file.shapes if shape.is_object],
        _objects(file.shapes, request),
        {name: is_so for name, is_so in (file.flags or {}).items() if name not in _NOT_CLASSES},
        (file.image_height, file.image_width),
    )


def _objects(shapes: list[_Shape], request: Request) -> Iterator[Shape | str]:
    """Shapes of one class with one `group_id` are the parts of one object."""
    groups: dict[object, list[tuple[int, _Shape]]] = {}
    for number, shape in enumerate(shapes, 1):
        if not shape.is_object:
            yield f"shape {number} is a {shape.shape_type} of {shape.label}"
        else:
            key = number if shape.group_id is None else (shape.label, shape.group_id)
            groups.setdefault(key, []).append((number, shape))
    for group in groups.values():
        yield outlined(str(group[0][1].label), [_ring(number, shape, request) for number, shape in group])


def _ring(number: int, shape: _Shape, request: Request) -> np.ndarray:
    points, kind = np.array(shape.points, float).reshape(-1, 2), shape.shape_type
    if kind == "mask" and request.masks:
        raise ValueError(f"shape {number} is a painted mask, which {option('masks', True)} cannot read")
    if kind in ("rectangle", "mask") and len(points) == 2:
        return rectangle(*points.min(axis=0), *points.max(axis=0))
    if kind == "circle" and len(points) == 2:
        return points[0] + ellipse(*[np.hypot(*points[1] - points[0])] * 2)
    if (kind in _POLYGONS and len(points)) or (kind == "rectangle" and len(points) == 4):
        return points
    raise ValueError(f"shape {number}, a {quoted(str(kind))} of {len(points)} points, cannot be read")


def _is_own(path: str) -> bool:
    return _KEYS.search(peek(path)) is not None


find = Export("labelme", (".json",), _is_own, _entries, is_per_image=True, is_upright=True).find
