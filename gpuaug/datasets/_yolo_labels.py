"""Pairs images with their text files, for YOLO and Darknet alike."""

import os
import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS, Files, fold, image_stem, stem
from gpuaug.datasets._index import Index
from gpuaug.datasets._report import BadFile, Report, option, quoted, some
from gpuaug.datasets._source import Request, only_the_pictures
from gpuaug.datasets._text import MAX_LIST_BYTES, listed_names
from gpuaug.datasets._yolo_rows import MAX_CLASSES, Pairs, read_names, read_objects
from gpuaug.datasets._yolo_yaml import Description

NAME_FILES = ("classes.txt", "labels.txt", "classes.names", "obj.names", "_darknet.labels")
_NOT_LABELS = re.compile(r"(readme.*|licen[cs]e|notes|train|val|valid|test|trainval)\.txt", re.I)

Splits = dict[str, Callable[[Report], Pairs]]


def label_folders(images: str, files: Files) -> list[str]:
    """Where the labels of a folder of images may be: its twin under `labels`, then the folder itself."""
    return [*(_twins(images, files) or _twins(os.path.realpath(images), files)), images]


def _twins(images: str, files: Files) -> list[str]:
    found: list[str] = []
    above, below = images, list[str]()
    while (step := os.path.basename(above)) and not found:
        above = os.path.dirname(above)
        if step.lower() in IMAGE_FOLDERS and os.access(above, os.R_OK):
            found = [twin for name in LABEL_FOLDERS if (twin := files.descend(above, [name, *below]))]
        below.insert(0, step)
    return found


def is_label_file(name: str) -> bool:
    return name.lower() not in NAME_FILES and not _NOT_LABELS.fullmatch(name)


def names_near(folders: list[str], files: Files, count: int | None = None) -> list[str] | None:
    """The class names from the first of `folders` that has a file of them."""
    for listing in (files[folder] for folder in folders if os.access(folder, os.R_OK)):
        known = list(filter(None, map(listing.file, NAME_FILES)))
        found = known or [os.path.join(listing.path, name) for name in listing.ending(".names")]
        lists = [read_names(path, count, files) for path in found]
        if any(names != lists[0] for names in lists):
            raise BadFile(listing.path, None, f"its lists of class names differ: {some(found)}")
        if lists:
            return lists[0]
    return None


def _label(image: str, folders: list[str], files: Files) -> str | None:
    name = stem(os.path.basename(image)) + ".txt"
    return next(filter(None, (files[folder].file(name) for folder in folders)), None)


def folder_pairs(images: str, labels: str | None, files: Files, report: Report) -> Pairs:
    """Every image under a folder. `labels` is the folder of their labels, if it is not the usual twin."""
    tops = [labels] if labels else label_folders(images, files)
    pairs: Pairs = []
    for listing in files.walk(images):
        folders = [*(top + listing.path[len(images) :] for top in tops), *label_folders(listing.path, files)]
        first, prefix = files[folders[0]], os.path.join(listing.path, "")
        for name in listing.images:
            usual = f"{name.rpartition('.')[0]}.txt"
            label = f"{first.path}{os.sep}{usual}" if usual in first.names else _label(name, folders, files)
            pairs.append((prefix + name, label))
    used = {label for _, label in pairs}
    for listing in files.walk(tops[0]):
        for name in listing.ending(".txt"):
            if (path := f"{listing.path}{os.sep}{name}") not in used and is_label_file(name):
                report.add("missing_image", path, f"no image {stem(name)!r} in {images}")
    return pairs


def listed_pairs(path: str, bases: list[str], request: Request, report: Report) -> Pairs:
    """The images of a list file, whose paths start from one of `bases` or from another machine."""
    files = request.files
    entries = listed_names(files.text(path, MAX_LIST_BYTES))
    written = [entry for _, entry in entries]
    images = files.find_images(written, [request.images] if request.images else bases)
    folders: dict[tuple[str, str], list[str]] = {}
    pairs: Pairs = []
    for (line, entry), image in zip(entries, images, strict=True):
        if image is None:
            report.add("missing_image", path, f"no image {entry!r}", line)
            continue
        listed, actual = key = entry.rpartition("/")[0], os.path.dirname(image)
        if key not in folders:
            # With images=, the labels have usually stayed where the list says.
            stayed = labels_of_absent(listed, bases, files), files.relocate(listed, bases)
            folders[key] = [*filter(None, stayed if request.images else ()), *label_folders(actual, files)]
        pairs.append((image, _label(image, folders[key], files)))
    return pairs


def labels_of_absent(written: str, bases: list[str], files: Files) -> str | None:
    """The label folder that goes with an image folder which need not exist."""
    steps = written.replace("\\", "/").split("/")
    places = [position for position, step in enumerate(steps) if fold(step) in IMAGE_FOLDERS]
    if not places:
        return None
    steps[places[-1]] = "labels"
    return files.relocate("/".join(step for step in steps if step != ".."), bases, keep=min(len(steps), 2))


def read_labels(
    description: Description, splits: Splits, split: str, request: Request, report: Report
) -> Index:
    pairs = splits[split](report)
    if pairs and not any(label for _, label in pairs):
        _require_some_labels(splits, split, pairs[0][0], request.files)
    if request.images and not all(label for _, label in pairs):
        # One folder may hold every split's images, and the others' are not this one's backgrounds.
        taken = {image for image, label in (*pairs, *_other_labelled(splits, split, Report())) if label}
        pairs = [(image, label) for image, label in pairs if label or image not in taken]
    names = description.names or request.classes
    count = len(names) if names else description.count or None
    owner_of: dict[str, str] = {}
    for image, label in pairs:
        if label and owner_of.setdefault(label, image) != image:
            sharers = (owner_of[label], image)
            fault = BadFile(label, None, f"could label either {' or '.join(sharers)}; rename or remove one")
            for sharer in sharers:
                report.reject(sharer, fault)
    ids = frozenset(description.ids) if description.ids else range(count or MAX_CLASSES)
    read = partial(read_objects, ids=ids, keypoint_shape=description.keypoint_shape, request=request)
    objects = read(pairs, report=report)
    labels = objects.columns["labels"]
    if description.ids:
        labels[:] = np.searchsorted(description.ids, labels)
    if names is None:
        message = f"found no classes.txt or .names file; {option('classes')} names them"
        report.add("unnamed_classes", description.path, message)
        if not count:
            scratch, others = Report(track=report.track), _other_labelled(splits, split, report)
            elsewhere = read(others, report=scratch).columns["labels"]
            faults = (fault for own in scratch.rejected.values() for fault in own)
            report.problems += [replace(fault, kind="unknown_classes") for fault in faults]
            count = 1 + int(max(labels.max(initial=0), elsewhere.max(initial=0)))
        names = [str(label) for label in range(count)]
    class_ids: list[int | None] = [*(description.ids or range(len(names)))]
    swaps = [pair for pair in enumerate(description.mirror_order) if pair[0] < pair[1]]
    return Index([image for image, _ in pairs], list(names), class_ids, objects, keypoint_pairs=swaps)


def _other_labelled(splits: Splits, split: str, report: Report) -> Pairs:
    found: Pairs = []
    for name, pairs in splits.items():
        try:
            found += [(image, label) for image, label in pairs(Report()) if label] if name != split else []
        except BadFile as error:
            report.add("unknown_classes", error.problem.path, error.problem.message, error.problem.line)
    return found


def _require_some_labels(splits: Splits, split: str, image: str, files: Files) -> None:
    """A test split may have no labels, but a whole set without any has been misunderstood."""
    folder = os.path.dirname(image)
    if rotated := files.child(os.path.dirname(folder), "labelTxt"):
        raise BadFile(rotated, None, "holds rotated boxes in DOTA's format, so open the dataset's folder")
    if not _other_labelled(splits, split, Report()):
        expected = image_stem(os.path.basename(image)) + ".txt"
        message = f"no image has a label file; expected {quoted(expected)} here or in a `labels` folder"
        raise BadFile(folder, None, f"{message} beside `images`; {only_the_pictures()}")
