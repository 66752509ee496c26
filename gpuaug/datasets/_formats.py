"""The formats that can be read. A new one is a reader and an entry here."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuaug.datasets import (
    _coco,
    _darknet,
    _label_studio,
    _labelme,
    _segmentation,
    _table,
    _voc,
    _yolo,
    _yolo_loose,
)
from gpuaug.datasets._source import Request, Source


@dataclass(frozen=True)
class Format:
    name: str
    find: Callable[[str, Request], Source | None]
    options: tuple[str, ...] = ()
    """The arguments of `load` that it takes and some other formats do not."""
    ranked: bool = False
    """Whether its place in the table settles a tie. Programs rely on the order of these."""


_SHAPES = ("masks", "rotated_boxes")
_POSES = (*_SHAPES, "keypoints")

FORMATS = (
    Format("yolo", _yolo.find, _POSES, ranked=True),
    Format("darknet", _darknet.find, _SHAPES, ranked=True),
    Format("coco", _coco.find, _POSES, ranked=True),
    Format("voc", _voc.find, ranked=True),
    Format("darknet", _darknet.find_lists, _SHAPES, ranked=True),
    Format("yolo", _yolo_loose.find, _POSES, ranked=True),
    Format("labelme", _labelme.find, _SHAPES),
    Format("label_studio", _label_studio.find, (*_SHAPES, "label_columns")),
    Format("table", _table.find, ("image_column", "label_columns", "box_columns", "box_format")),
    Format("masks", _segmentation.find),
)

WITH_TYPED_NAMES = ("voc", "labelme", "label_studio", "table")
WITHOUT_LABEL_FILES = ("class_folders", "images")
NAMES = (*dict.fromkeys(each.name for each in FORMATS), *WITHOUT_LABEL_FILES)
