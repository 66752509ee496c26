"""The formats that can be read. A new one is a reader and an entry here."""

from collections.abc import Callable
from dataclasses import dataclass

from gpuaug.datasets import (
    _coco,
    _createml,
    _cvat,
    _darknet,
    _dota,
    _label_studio,
    _labelme,
    _segmentation,
    _table,
    _voc,
    _yolo,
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
    find_undescribed: Callable[[str, Request], Source | None] | None = None
    """Finds it where no file describes the dataset. That is tried after the other ranked formats."""


_SHAPES = ("masks", "rotated_boxes")
_POSES = (*_SHAPES, "keypoints")
_COLUMNS = ("image_column", "label_columns", "box_columns", "caption_column")

FORMATS = (
    Format("yolo", _yolo.find, _POSES, ranked=True, find_undescribed=_yolo.find_folders),
    Format("darknet", _darknet.find, _SHAPES, ranked=True, find_undescribed=_darknet.find_lists),
    Format("coco", _coco.find, _POSES, ranked=True),
    Format("voc", _voc.find, ranked=True),
    Format("labelme", _labelme.find, _SHAPES),
    Format("label_studio", _label_studio.find, (*_SHAPES, "label_columns")),
    Format("cvat", _cvat.find, _POSES),
    Format("createml", _createml.find),
    Format("dota", _dota.find, _SHAPES),
    Format("table", _table.find, (*_COLUMNS, "box_format", "masks", "rle_order")),
    Format("masks", _segmentation.find, ("mask_folder",)),
)

WITH_TYPED_NAMES = ("voc", "labelme", "label_studio", "createml", "table")
WITHOUT_LABEL_FILES = ("class_folders", "images")
NAMES = (*(each.name for each in FORMATS), *WITHOUT_LABEL_FILES)
