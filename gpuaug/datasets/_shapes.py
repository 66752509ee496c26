"""Builds an index from labels that name their classes: drawn shapes, or classes of whole images."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import Any

import msgspec
import numpy as np

from gpuaug.datasets._index import MAX_SIDE, Index, Objects
from gpuaug.datasets._report import BadFile, Report, option, quoted
from gpuaug.datasets._source import Request
from gpuaug.plan.rotated import corners_of

_INTEGER = re.compile(r"-?\d{1,18}")
_ROUND_CORNERS = 64

Classes = tuple[list[str], list[int | None] | None]
"""The names, and their ids if the files have any."""


class Shape(msgspec.Struct, gc=False):
    """An object. Its `outline` is a list of `(V, 2)` rings, or `RunLengths`, or `None` for its xyxy box."""

    name: str
    box: Sequence[float]
    line: int | None = None
    difficult: bool = False
    outline: Any = None
    keypoints: Sequence[Sequence[float]] = ()


class Labelled(msgspec.Struct, gc=False):
    """An image, with its label file, its recorded (height, width), and its shapes or else its own classes."""

    path: str
    file: str = ""
    size: tuple[int, int] = (0, 0)
    shapes: list[Shape] = []
    names: list[str] = []
    is_flagged: bool = True
    """Whether having no `names` says that it is of no class, where it could be of several."""


def outlined(name: str, rings: list[np.ndarray], line: int | None = None, **more: Any) -> Shape:
    """The union of these rings. Raises `ValueError`."""
    if not all(ring.shape[1:] == (2,) and len(ring) and (np.abs(ring) <= MAX_SIDE).all() for ring in rings):
        raise ValueError(f"a shape of {quoted(name)} is not made of finite x, y pairs")
    points = np.concatenate(rings)
    return Shape(name, (*points.min(axis=0), *points.max(axis=0)), line, outline=rings, **more)


def rectangle(left: float, top: float, right: float, bottom: float, degrees: float = 0) -> np.ndarray:
    """Its corners, once it is turned clockwise about its centre."""
    if degrees:
        centre = (left + right) / 2, (top + bottom) / 2
        return corners_of(np.array([[*centre, right - left, bottom - top, -degrees]]))[0]
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def ellipse(x_radius: float, y_radius: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, _ROUND_CORNERS, endpoint=False)
    return np.stack([x_radius * np.cos(angles), y_radius * np.sin(angles)], axis=1)


def turned(points: np.ndarray, clockwise_degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(clockwise_degrees)), np.sin(np.radians(clockwise_degrees))
    return points @ np.array([[cos, sin], [-sin, cos]])


def ordered(names: Iterable[str]) -> Classes:
    """Sorted, and as numbers if they all are numbers, which then are their ids."""
    classes = sorted(set(names) - {""})
    if classes and all(map(_INTEGER.fullmatch, classes)):
        classes.sort(key=int)
        return classes, [int(name) for name in classes]
    return classes, None


def index_of_shapes(
    images: Sequence[Labelled], classes: Classes, request: Request, normalised: bool, difficult: bool = False
) -> Index:
    shapes = [shape for image in images for shape in image.shapes]
    label_of = {name: label for label, name in enumerate(classes[0])}
    owners = np.arange(len(images)).repeat([len(image.shapes) for image in images])

    def locate(row: int) -> tuple[str, int | None, str]:
        image, nth = images[owners[row]], row - owners.searchsorted(owners[row]) + 1
        what = f"object {nth} of {os.path.basename(image.path)}, {quoted(shapes[row].name)},"
        return image.file, shapes[row].line, what

    boxes = np.fromiter(chain.from_iterable([shape.box for shape in shapes]), np.float32).reshape(-1, 4)
    columns: dict[str, np.ndarray] = {"labels": np.array([label_of[each.name] for each in shapes], np.int64)}
    if difficult:
        columns["difficult"] = np.array([shape.difficult for shape in shapes], bool)
    if request.rotated_boxes:
        corners = [np.concatenate(s.outline) if isinstance(s.outline, list) else () for s in shapes]
        for row in (row for row, each in enumerate(corners) if len(each) != 4):
            path, line, what = locate(row)
            raise BadFile(path, line, f"{what} is not a rectangle, as {option('rotated_boxes', True)} needs")
        columns["rotated_boxes"] = np.array(corners, np.float32).reshape(-1, 8)
    if count := max((len(shape.keypoints) for shape in shapes), default=0):
        padded = [[*shape.keypoints, *[(0, 0, 0)] * (count - len(shape.keypoints))] for shape in shapes]
        columns["keypoints"] = np.array(padded, np.float32)
    objects = Objects(owners, boxes, columns, locate, normalised)
    if request.masks:
        encode = msgspec.json.Encoder(enc_hook=lambda ring: ring.ravel().tolist()).encode
        objects.segmentations = [encode(shape.outline) for shape in shapes]
    sizes = None if normalised else np.array([image.size for image in images], np.int32).reshape(-1, 2)
    return Index([image.path for image in images], *classes, objects, sizes=sizes)


def index_of_classes(images: Sequence[Labelled], classes: Classes, several: bool, report: Report) -> Index:
    kept = []
    for image in images:
        if image.names or (several and image.is_flagged):
            kept.append(image)
        elif image.path not in report.rejected:
            report.add("unlabelled_image", image.path, f"has no class in {image.file}")
    label_of = {name: label for label, name in enumerate(classes[0])}
    if several:
        labels = np.zeros((len(kept), len(classes[0])), np.uint8)
        for row, image in enumerate(kept):
            labels[row, [label_of[name] for name in image.names]] = 1
    else:
        labels = np.array([label_of[image.names[0]] for image in kept], np.int64)
    return Index([image.path for image in kept], *classes, image_labels=labels)


def note_repeated(images: Iterable[Labelled], report: Report) -> dict[str, Labelled]:
    """Returns the first of each path."""
    first: dict[str, Labelled] = {}
    for image in images:
        if (other := first.setdefault(image.path, image)).file != image.file:
            report.add("repeated_image", image.file, f"labels {image.path}, as {other.file} does")
    return first


def recorded_size(height: float | None, width: float | None) -> tuple[int, int]:
    """Raises `ValueError`."""
    if not (height and width):
        return 0, 0
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE) or height % 1 or width % 1:
        raise ValueError(f"the image's size, {width:g}x{height:g}, is not a whole number of pixels")
    return int(height), int(width)
