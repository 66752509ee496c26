"""Builds an index from labels that name their classes: drawn shapes, or classes of whole images."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from gpuaug.datasets._index import MAX_SIDE, Index, Objects
from gpuaug.datasets._report import BadFile, option
from gpuaug.datasets._source import Request

_INTEGER = re.compile(r"-?\d{1,18}")
_ROUND_CORNERS = 64


@dataclass(slots=True)
class Shape:
    """An object as the union of some `(V, 2)` rings. `where` is its file, its line, and a few words."""

    name: str
    rings: list[np.ndarray]
    where: tuple[str, int | None, str]

    def __post_init__(self) -> None:
        if not all(
            ring.ndim == 2 and ring.shape[1] == 2 and (np.abs(ring) <= MAX_SIDE).all() for ring in self.rings
        ):
            raise ValueError(f"{self.where[2]} is not made of finite x, y pairs")


@dataclass(slots=True)
class Labelled:
    """An image, with its recorded (height, width), and its shapes or else its own classes."""

    path: str
    size: tuple[int, int] = (0, 0)
    shapes: list[Shape] = field(default_factory=list)
    names: list[str] = field(default_factory=list)


def rectangle(left: float, top: float, right: float, bottom: float) -> np.ndarray:
    return np.array([(left, top), (right, top), (right, bottom), (left, bottom)], float)


def ellipse(x_radius: float, y_radius: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, _ROUND_CORNERS, endpoint=False)
    return np.stack([x_radius * np.cos(angles), y_radius * np.sin(angles)], axis=1)


def turned(points: np.ndarray, clockwise_degrees: float) -> np.ndarray:
    cos, sin = np.cos(np.radians(clockwise_degrees)), np.sin(np.radians(clockwise_degrees))
    return points @ np.array([[cos, sin], [-sin, cos]])


def ordered(names: Iterable[str]) -> tuple[list[str], list[int | None] | None]:
    """The classes, and their ids if they all are numbers, which then sort as numbers."""
    classes = sorted(set(names))
    if classes and all(map(_INTEGER.fullmatch, classes)):
        classes.sort(key=int)
        return classes, [int(name) for name in classes]
    return classes, None


def index_of_shapes(
    images: Sequence[Labelled], names: Iterable[str], request: Request, normalised: bool = False
) -> Index:
    """`names` are the classes of every split."""
    classes, ids = ordered(names)
    shapes, label_of = [shape for image in images for shape in image.shapes], _positions(classes)
    owners = np.arange(len(images)).repeat([len(image.shapes) for image in images])
    points = [np.concatenate(shape.rings) if len(shape.rings) > 1 else shape.rings[0] for shape in shapes]
    boxes = np.array([(*each.min(axis=0), *each.max(axis=0)) for each in points], np.float32).reshape(-1, 4)
    columns: dict[str, np.ndarray] = {
        "labels": np.array([label_of[shape.name] for shape in shapes], np.int64)
    }
    if request.rotated_boxes:
        for shape, corners in zip(shapes, points, strict=True):
            if len(corners) != 4:
                path, line, what = shape.where
                raise BadFile(
                    path, line, f"{what} is not a rectangle, as {option('rotated_boxes', True)} needs"
                )
        columns["rotated_boxes"] = np.array(points, np.float32).reshape(-1, 8)
    objects = Objects(owners, boxes, columns, lambda row: shapes[row].where, normalised)
    if request.masks:
        objects.segmentations = [msgspec.json.encode([r.ravel().tolist() for r in s.rings]) for s in shapes]
    sizes = None if normalised else np.array([image.size for image in images], np.int32).reshape(-1, 2)
    return Index([image.path for image in images], classes, ids, objects, sizes=sizes)


def index_of_classes(
    images: Sequence[Labelled], classes: list[str], ids: list[int | None] | None, several: bool
) -> Index:
    label_of = _positions(classes)
    if several:
        labels = np.zeros((len(images), len(classes)), np.uint8)
        for row, image in enumerate(images):
            labels[row, [label_of[name] for name in image.names]] = 1
    else:
        labels = np.array([label_of[image.names[0]] for image in images], np.int64)
    return Index([image.path for image in images], classes, ids, image_labels=labels)


def recorded_size(height: float | None, width: float | None) -> tuple[int, int]:
    """Raises `ValueError`."""
    if not (height and width):
        return 0, 0
    if not all(0 < side <= MAX_SIDE and side % 1 == 0 for side in (height, width)):
        raise ValueError(f"the image's size, {width:g}x{height:g}, is not in whole pixels")
    return int(height), int(width)


def _positions(classes: list[str]) -> dict[str, int]:
    return {name: label for label, name in enumerate(classes)}
