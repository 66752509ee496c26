"""A folder for each class, or a plain folder of images."""

import os
import re

import numpy as np

from gpuaug.datasets._files import IMAGE_FOLDERS, Files, leads_up
from gpuaug.datasets._index import Index
from gpuaug.datasets._report import Report
from gpuaug.datasets._source import WHOLE, Request, Source, is_split, sibling_splits, split_words

_UNSUPPORTED = (".heic", ".heif", ".jxl", ".svg", ".dng", ".cr2", ".nef", ".arw", ".psd", ".dcm", ".exr")
_PICTURES = re.compile(rf"[_. -]({'|'.join(IMAGE_FOLDERS)})$|^({'|'.join(IMAGE_FOLDERS)})[_. -]", re.I)
_MAX_WRAPPERS = 4
_NOT_CLASSES = {*IMAGE_FOLDERS, "masks", "unknown", "unlabeled", "unlabelled"}


def find(path: str, request: Request) -> Source | None:
    files = request.files
    if not os.path.isdir(path) or not _has_images(path, files):
        return None
    top = _unwrapped(path, request)
    splits = _splits(top, files) or {WHOLE: top}
    splits = {name: _unwrapped(folder, request) for name, folder in splits.items()}
    family = [*splits.values(), *sibling_splits(path, files).values()]
    labelled = {
        folder: request.format == "class_folders" or (request.format is None and _has_classes(folder, files))
        for folder in family
    }

    def read(split: str, report: Report) -> Index:
        folder = splits[split]
        for listing in files.walk(folder):
            for name in listing.ending(*_UNSUPPORTED):
                report.add("unsupported_image", os.path.join(listing.path, name), "cannot be decoded")
        if not labelled[folder]:
            return Index(files.images_under(folder))
        return _read_classes(folder, [each for each in family if labelled[each]], files, report)

    kind = "class_folders" if any(labelled[folder] for folder in splits.values()) else "images"
    return Source(kind, path, list(splits), read, explains=lambda path: False)


def find_classes(path: str, request: Request) -> Source | None:
    """Class folders, where there are at least two classes."""
    source = find(path, request)
    return source if source and any(len(index.classes) > 1 for index in source.others()) else None


def _unwrapped(folder: str, request: Request) -> str:
    """Step through folders that only wrap another, as archives do: they are not the one class."""
    files = request.files
    for _ in range(_MAX_WRAPPERS):
        names = _pictured(folder, files)
        is_alone = not files[folder].images and len(names) == 1 and not is_split(names[0])
        if not is_alone or files[inner := os.path.join(folder, names[0])].images:
            break
        folder = inner
    return folder


def _splits(top: str, files: Files) -> dict[str, str]:
    """`train` may be a class, too. It is a split if it has classes, or if most folders are named like it."""
    names = _pictured(top, files)
    named = {name: os.path.join(top, name) for name in names if split_words(name)}
    nested = any(_has_classes(folder, files) for folder in named.values())
    exact = sum(is_split(_PICTURES.sub("", name)) for name in named)
    return named if 2 * exact > len(names) or (nested and 2 * len(named) >= len(names)) else {}


def _has_images(folder: str, files: Files) -> bool:
    return any(listing.images for listing in files.walk(folder))


def _pictured(folder: str, files: Files) -> list[str]:
    """The subfolders with images anywhere under them."""
    children = {name: os.path.join(folder, name) for name in files[folder].folders}
    return [name for name, child in children.items() if not leads_up(child) and _has_images(child, files)]


def _has_classes(folder: str, files: Files) -> bool:
    """Whether most images are in subfolders whose names could be classes."""
    names = _pictured(folder, files)
    if all(name.lower() in _NOT_CLASSES for name in names):
        return False
    loose = len(files[folder].images)
    return not loose or len(files.images_under(folder)) >= 2 * loose


def _read_classes(folder: str, family: list[str], files: Files, report: Report) -> Index:
    classes = sorted({name for each in family for name in _pictured(each, files)})
    for name in files[folder].images:
        report.add("unlabelled_image", os.path.join(folder, name), "is in no class folder")
    groups = [files.images_under(os.path.join(folder, name)) for name in classes]
    labels = np.repeat(np.arange(len(classes), dtype=np.int64), [len(group) for group in groups])
    return Index([path for group in groups for path in group], classes, image_labels=labels)
