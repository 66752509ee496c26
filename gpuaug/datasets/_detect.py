"""Works out which format a path holds."""

import os
from collections.abc import Callable

from gpuaug.datasets import _coco, _darknet, _folders, _voc, _yolo, _yolo_loose
from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS
from gpuaug.datasets._report import plain, some
from gpuaug.datasets._source import Request, Source, is_split
from gpuaug.errors import ArgumentError, DatasetError

FORMATS = ("voc", "coco", "yolo", "darknet", "class_folders", "images")

# A file that describes the whole dataset outranks label files that merely lie in it.
_LABELLED: tuple[tuple[str, Callable[[str, Request], Source | None]], ...] = (
    ("yolo", _yolo.find),
    ("darknet", _darknet.find),
    ("coco", _coco.find),
    ("voc", _voc.find),
    ("darknet", _darknet.find_lists),
    ("yolo", _yolo_loose.find),
)
_SEARCH_DEPTH = 2
_SEARCH_WIDTH = 20


def find_source(path: str, request: Request) -> Source:
    if source := _labelled(path, request):
        return source
    if request.format not in ("class_folders", "images"):
        inside = _labelled_inside(path, request, _SEARCH_DEPTH)
        if len(inside) == 1 and (request.images or _leads_only_to(path, inside[0].path, request)):
            return inside[0]
        if inside:
            paths = some(os.path.relpath(source.path, path) for source in inside)
            raise DatasetError(
                f"{plain(path)} is not one dataset; give the path of one inside it ({paths}), "
                "or pass format= if its subfolders hold images with their labels beside them"
            )
    if request.format in (None, "class_folders", "images") and (source := _folders.find(path, request)):
        if request.images:
            raise ArgumentError(f"images= is for labels kept apart, but {plain(path)} holds no label files")
        return source
    expected = (
        f"no {request.format} dataset"
        if request.format
        else "no dataset: expected VOC XML, COCO JSON, a YOLO YAML, Darknet's obj.data, or images"
    )
    raise DatasetError(f"{plain(path)} holds {expected}")


def _labelled(path: str, request: Request) -> Source | None:
    finders = (find for name, find in _LABELLED if request.format in (None, name))
    return next(filter(None, (find(path, request) for find in finders)), None)


def _labelled_inside(path: str, request: Request, depth: int) -> list[Source]:
    """The datasets a little way down, as after unpacking an archive. Many subfolders are classes instead."""
    names = request.files[path].folders
    found: list[Source] = []
    if depth and len(names) <= _SEARCH_WIDTH:
        for name in names:
            if not is_split(name) and name.lower() not in (*IMAGE_FOLDERS, *LABEL_FOLDERS):
                child = os.path.join(path, name)
                source = _labelled(child, request)
                found += [source] if source else _labelled_inside(child, request, depth - 1)
    return found


def _leads_only_to(top: str, inner: str, request: Request) -> bool:
    """Whether every image under `top` is under `inner`."""
    while inner != top:
        inner, name = os.path.split(inner)
        listing = request.files[inner]
        others = (os.path.join(inner, each) for each in listing.folders if each != name)
        if any(found.images for other in others for found in request.files.walk(other)):
            return False
    return True
