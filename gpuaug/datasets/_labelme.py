"""labelme, and the tools that copy its format: one JSON file for each image."""

import os
import re
from collections.abc import Iterator

import msgspec
import numpy as np

from gpuaug.datasets._files import Files, image_stem, stem
from gpuaug.datasets._index import Index
from gpuaug.datasets._json import JsonText
from gpuaug.datasets._pictures import Pictures, by_split, split_of
from gpuaug.datasets._report import BadFile, Report, option, quoted
from gpuaug.datasets._shapes import (
    Labelled,
    Shape,
    ellipse,
    index_of_classes,
    index_of_shapes,
    ordered,
    recorded_size,
    rectangle,
)
from gpuaug.datasets._source import Request, Source, only_the_pictures, sibling_splits
from gpuaug.datasets._text import class_name, peek

_MAX_BYTES = 256 << 20  # a file may hold its image too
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


def find(path: str, request: Request) -> Source | None:
    if not os.path.isdir(path):
        return None
    if not (found := _files_under(path, request.files)):
        return None
    splits, own = by_split(found, path), set(found)

    def read(split: str, report: Report) -> Index:
        beside = sibling_splits(path, request.files).values()
        others = [each for folder in beside for each in _files_under(folder, request.files)]
        return _read(path, splits[split], found + others, request, report)

    return Source("labelme", path, list(splits), read, own.__contains__)


def _files_under(top: str, files: Files) -> list[str]:
    found: list[str] = []
    for listing in files.walk(top):
        names = [os.path.join(listing.path, name) for name in listing.ending(".json")]
        if any(_KEYS.search(peek(name)) for name in names[:3]):
            # Other JSON files, which label no image, may lie among them.
            found += [
                n for n in names if listing.image_named(stem(os.path.basename(n))) or _KEYS.search(peek(n))
            ]
    return found


def _read(top: str, own: list[str], every: list[str], request: Request, report: Report) -> Index:
    pictures, images, wanted = Pictures.under(request.images or top, request.files), [], set(own)
    names: set[str] = set()
    flags: list[dict[str, bool]] = []
    for path in report.track(own if request.classes else every):
        name, near = image_stem(stem(os.path.basename(path))), (os.path.dirname(path), split_of(path, top))
        image = None
        try:
            image = pictures.find(name, *near) if path in wanted else None
            file = JsonText(path, request.files, report, _MAX_BYTES).parse(_File)
            names.update(class_name(str(s.label)) for s in file.shapes if s.is_object)
            flags.append({class_name(k): v for k, v in (file.flags or {}).items() if k not in _NOT_CLASSES})
            if path not in wanted:
                continue
            # `imagePath` is often stale, so the file's own name comes first.
            if not (image := image or pictures.find(file.image_path or "", *near)):
                report.add("missing_image", path, f"no image {quoted(name)} in {pictures.top}")
                continue
            size = recorded_size(file.image_height, file.image_width)
            ticked = [name for name, is_ticked in flags[-1].items() if is_ticked]
            images.append(Labelled(image, size, list(_objects(path, file.shapes, request, report)), ticked))
        except ValueError as error:
            fault = error if isinstance(error, BadFile) else BadFile(path, None, str(error))
            if path in wanted:
                report.reject(image or path, fault)
            else:
                report.add("unknown_classes", path, fault.problem.message)
    is_classified = not names and any(any(own.values()) for own in flags)
    if images and not (names or is_classified or request.classes):
        raise BadFile(top, None, f"looks like labels of labelme's, but has no shape; {only_the_pictures()}")
    labelled = {image_stem(stem(os.path.basename(path))) for path in every}
    folders, taken = {os.path.dirname(image.path) for image in images}, {image.path for image in images}
    for picture in pictures.paths:
        folder, name = os.path.split(picture)
        is_near = folder in folders or not split_of(picture, pictures.top)
        if is_near and picture not in taken and image_stem(name) not in labelled:
            report.add("unlabelled_image", picture, "has no JSON file")
    if is_classified:
        several = any(sum(own.values()) != 1 for own in flags)
        return index_of_classes(images, *ordered(name for own in flags for name in own), several)
    return index_of_shapes(images, names, request)


def _objects(path: str, shapes: list[_Shape], request: Request, report: Report) -> Iterator[Shape]:
    """Shapes of one class with one `group_id` are the parts of one object."""
    groups: dict[object, list[tuple[int, _Shape]]] = {}
    for number, shape in enumerate(shapes, 1):
        if not shape.is_object:
            report.add("not_an_object", path, f"shape {number} is a {shape.shape_type} of {shape.label}")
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
