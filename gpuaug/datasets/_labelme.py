"""labelme, and the tools that copy its format: one JSON file for each image."""

import os
import re
from collections.abc import Iterator

import msgspec
import numpy as np

from gpuaug.datasets._files import image_stem, stem
from gpuaug.datasets._index import Index
from gpuaug.datasets._json import JsonText
from gpuaug.datasets._pictures import Pictures, by_split, split_of
from gpuaug.datasets._report import BadFile, Report, option, quoted
from gpuaug.datasets._shapes import Labelled, Shape, ellipse, index_of_shapes, recorded_size, rectangle
from gpuaug.datasets._source import Request, Source, only_the_pictures
from gpuaug.datasets._text import class_name, peek

_MAX_BYTES = 256 << 20  # a file may hold its image too
_KEYS = re.compile(r'"(shapes|imagePath|imageData)"\s*:')
_WITHOUT_AREA = ("point", "points", "line", "linestrip")
_POLYGONS = (None, "polygon", "rotation", "oriented_rectangle")


class _Shape(msgspec.Struct):
    label: str | int
    points: list[tuple[float, float]]
    shape_type: str | None = None
    group_id: int | str | None = None


class _File(msgspec.Struct, rename="camel"):
    shapes: list[_Shape]
    image_path: str | None = None
    image_height: float | None = None
    image_width: float | None = None


def find(path: str, request: Request) -> Source | None:
    if not os.path.isdir(path):
        return None
    found: list[str] = []
    for listing in request.files.walk(path):
        names = [os.path.join(listing.path, name) for name in listing.ending(".json")]
        if any(_KEYS.search(peek(name)) for name in names[:3]):
            # Other JSON files, which label no image, may lie among them.
            found += [
                n for n in names if listing.image_named(stem(os.path.basename(n))) or _KEYS.search(peek(n))
            ]
    if not found:
        return None
    splits, own = by_split(found, path), set(found)

    def read(split: str, report: Report) -> Index:
        return _read(path, splits[split], found, request, report)

    return Source("labelme", path, list(splits), read, own.__contains__)


def _read(top: str, own: list[str], every: list[str], request: Request, report: Report) -> Index:
    pictures, images, wanted = Pictures(request.images or top, request.files), [], set(own)
    names: set[str] = set()
    for path in report.track(own if request.classes else every):
        image = path
        try:
            file = JsonText(path, request.files, report, _MAX_BYTES).parse(_File)
            names.update(class_name(str(s.label)) for s in file.shapes if s.shape_type not in _WITHOUT_AREA)
            if path not in wanted:
                continue
            # `imagePath` is often stale, so the file's own name comes first.
            spellings = (image_stem(stem(os.path.basename(path))), file.image_path or "")
            found = (pictures.find(name, os.path.dirname(path), split_of(path, top)) for name in spellings)
            if not (image := next(filter(None, found), "")):
                report.add("missing_image", path, f"no image {quoted(spellings[0])} in {pictures.top}")
                continue
            size = recorded_size(file.image_height, file.image_width)
            images.append(Labelled(image, size, list(_objects(path, file.shapes, request, report))))
        except ValueError as error:
            fault = error if isinstance(error, BadFile) else BadFile(path, None, str(error))
            if path in wanted:
                report.reject(image, fault)
            else:
                report.add("unknown_classes", path, fault.problem.message)
    if images and not names and not request.classes:
        raise BadFile(top, None, f"looks like labels of labelme's, but has no shape; {only_the_pictures()}")
    labelled = {image_stem(stem(os.path.basename(path))) for path in every}
    folders, taken = {os.path.dirname(image.path) for image in images}, {image.path for image in images}
    for image in pictures.paths:
        folder, name = os.path.split(image)
        if folder in folders and image not in taken and image_stem(name) not in labelled:
            report.add("unlabelled_image", image, "has no JSON file")
    return index_of_shapes(images, names, request)


def _objects(path: str, shapes: list[_Shape], request: Request, report: Report) -> Iterator[Shape]:
    """Shapes of one class with one `group_id` are the parts of one object."""
    groups: dict[object, list[tuple[int, _Shape]]] = {}
    for number, shape in enumerate(shapes, 1):
        if shape.shape_type in _WITHOUT_AREA:
            report.add("shape_without_area", path, f"shape {number} is a {shape.shape_type}")
        else:
            key = number if shape.group_id is None else (shape.label, shape.group_id)
            groups.setdefault(key, []).append((number, shape))
    for group in groups.values():
        name = class_name(str(group[0][1].label))
        rings = [_ring(number, shape, request) for number, shape in group]
        yield Shape(name, rings, (path, None, f"shape {group[0][0]}, {quoted(name)},"))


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
