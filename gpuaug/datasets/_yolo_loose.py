"""YOLO without a YAML: only folders of images and of text files."""

import os
from functools import partial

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
from gpuaug.datasets._yolo import described_labelling, description_in
from gpuaug.datasets._yolo_labels import (
    Labelling,
    Splits,
    folder_pairs,
    is_label_file,
    names_near,
    read_labels,
)

_INNER_FOLDERS = (*IMAGE_FOLDERS, *LABEL_FOLDERS, "obj", "obj_train_data")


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
            labelling = described_labelling(described, splits, request, report)
        else:
            near = [labels, images, *above, os.path.dirname(labels) if labels != path else path]
            near += [each for _, each in (folders | beside).values()]
            labelling = Labelling(path, names_near(near, files, report), splits)
        return read_labels(labelling, split, request, report)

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
        if any(any(map(is_label_file, listing.ending(".txt"))) for listing in files.walk(labels)):
            return given or images, labels
    texts = {stem(name) for name in files[images].ending(".txt")}
    if texts and any(image_stem(name) in texts for name in files[given or images].images):
        return given or images, images
    return None
