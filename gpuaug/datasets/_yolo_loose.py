"""YOLO without a YAML: only folders of images and of text files."""

import os
from collections.abc import Iterable
from functools import partial
from itertools import islice

from gpuaug.datasets import _dota
from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS, image_stem, stem
from gpuaug.datasets._index import Index
from gpuaug.datasets._report import Report
from gpuaug.datasets._source import (
    WHOLE,
    Request,
    Source,
    images_of_split,
    is_split,
    sibling_splits,
    split_folders,
)
from gpuaug.datasets._yolo import description_in, with_names
from gpuaug.datasets._yolo_labels import Splits, folder_pairs, is_label_file, names_near, read_labels
from gpuaug.datasets._yolo_yaml import Description

_INNER_FOLDERS = (*IMAGE_FOLDERS, *LABEL_FOLDERS, "obj", "obj_train_data")
_PEEKED_FILES = 20


def find(path: str, request: Request) -> Source | None:
    if not os.path.isdir(path):
        return None
    files = request.files
    folders = _folders(path, request)
    if not folders:
        return None
    beside = {
        f"{name}/{inner}": found
        for name, folder in sibling_splits(path, files).items()
        for inner, found in _folders(folder, request).items()
    }
    splits: Splits = {
        name: partial(folder_pairs, images, labels, files)
        for name, (images, labels) in (folders | beside).items()
    }

    def read(split: str, report: Report) -> Index:
        images, labels = folders[split]
        # A part of a larger dataset takes its names from the folders above.
        above = [path]
        while is_split(name := os.path.basename(above[-1])) or name.lower() in _INNER_FOLDERS:
            above.append(os.path.dirname(above[-1]))
        if len(above) > 1 and (described := description_in(above[-1], files)):
            description = with_names(described, request)
        else:
            near = [labels, images, *above, os.path.dirname(labels) if labels != path else path]
            near += [each for _, each in (folders | beside).values()]
            description = Description(path, names=names_near(near, files))
        return read_labels(description, splits, split, request, report)

    def explains(file: str) -> bool:
        # Label Studio writes the class names there a second time.
        return file.lower().endswith((".txt", f"{os.sep}notes.json"))

    return Source("yolo", path, list(folders), read, explains)


def _folders(path: str, request: Request) -> dict[str, tuple[str, str]]:
    """Each split's folder of images and folder of labels."""
    files = request.files
    if whole := _paired(path, WHOLE, request):
        images, labels = whole
        nested = {} if files[images].images and not request.images else split_folders(labels, files)
        splits = {name: (images_of_split(images, name, files), each) for name, each in nested.items()}
        return splits or {WHOLE: whole}
    splits = {
        name: found
        for name, each in split_folders(path, files).items()
        if (found := _paired(each, name, request))
    }
    if not splits and request.format == "yolo" and files.labels_beside_images(path, ".txt"):
        return {WHOLE: (request.images or path, path)}
    return splits


def _paired(folder: str, split: str, request: Request) -> tuple[str, str] | None:
    files = request.files
    given = request.images and images_of_split(request.images, split, files)
    images = files.child(folder, *IMAGE_FOLDERS) or folder
    for labels in filter(None, (files.child(folder, name) for name in LABEL_FOLDERS)):
        texts = ((each.path, name) for each in files.walk(labels) for name in each.ending(".txt"))
        if _are_yolos(os.path.join(place, name) for place, name in texts if is_label_file(name)):
            return given or images, labels
    texts = files[images].ending(".txt")
    stems = {image_stem(name) for name in files[given or images].images} if texts else ()
    paths = (os.path.join(images, name) for name in texts if stem(name) in stems)
    return (given or images, images) if _are_yolos(paths) else None


def _are_yolos(paths: Iterable[str]) -> bool:
    first = [*islice(paths, _PEEKED_FILES)]
    return bool(first) and not any(map(_dota.is_own, first))
