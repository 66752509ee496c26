"""Pairs images with their text files, for YOLO and Darknet alike."""

import os
import re
from array import array
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS, Files, fold, image_stem, stem
from gpuaug.datasets._index import Index, Objects
from gpuaug.datasets._report import BadFile, Report, quoted, some
from gpuaug.datasets._source import OVERRIDE, Request
from gpuaug.datasets._text import listed_names
from gpuaug.datasets._yolo_rows import read_names, read_rows

NAME_FILES = ("classes.txt", "labels.txt", "classes.names", "obj.names", "_darknet.labels")
_NOT_LABELS = re.compile(r"(readme.*|licen[cs]e|notes|train|val|valid|test|trainval)\.txt", re.I)

Pairs = list[tuple[str, str | None]]
"""Each image, with its label file if it has one."""
Splits = dict[str, Callable[[Report], Pairs]]


@dataclass(frozen=True)
class Labelling:
    """What a dataset's description says about its label files."""

    path: str
    names: list[str] | None
    splits: Splits
    count: int | None = None
    """The number of classes, where it is declared."""
    keypoint_columns: int = 0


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


def names_near(
    folders: list[str], files: Files, report: Report, count: int | None = None
) -> list[str] | None:
    """The class names from the first of `folders` that has a file of them."""
    for listing in (files[folder] for folder in folders if os.access(folder, os.R_OK)):
        known = list(filter(None, map(listing.file, NAME_FILES)))
        found = known or [os.path.join(listing.path, name) for name in listing.ending(".names")]
        lists = [read_names(path, count, report) for path in found]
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
        pairs += [(os.path.join(listing.path, name), _label(name, folders, files)) for name in listing.images]
    used = {label for _, label in pairs}
    for listing in files.walk(tops[0]):
        for name in filter(is_label_file, listing.ending(".txt")):
            if (path := os.path.join(listing.path, name)) not in used:
                report.add("missing_image", path, f"no image {stem(name)!r} in {images}")
    return pairs


def listed_pairs(path: str, bases: list[str], request: Request, report: Report) -> Pairs:
    """The images of a list file, whose paths start from one of `bases` or from another machine."""
    files = request.files
    entries = listed_names(path, report)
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
            stayed = (
                [labels_of_absent(listed, bases, files), files.relocate(listed, bases)]
                if request.images
                else []
            )
            folders[key] = [*filter(None, stayed), *label_folders(actual, files)]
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


def read_labels(labelling: Labelling, split: str, request: Request, report: Report) -> Index:
    pairs = labelling.splits[split](report)
    if pairs and not any(label for _, label in pairs):
        _require_some_labels(labelling, split, pairs[0][0], request.files)
    if request.images and not all(label for _, label in pairs):
        # One folder may hold every split's images, and the others' are not this one's backgrounds.
        taken = {image for image, label in (*pairs, *_other_labelled(labelling, split, Report())) if label}
        pairs = [(image, label) for image, label in pairs if label or image not in taken]
    names = labelling.names or request.classes
    count = len(names) if names else labelling.count or None
    values, counts = array("d"), []
    owner_of: dict[str, str] = {}
    for image, label in report.track(pairs):
        found = []
        if label is None:
            report.add("missing_labels", image, "no label file")
        else:
            if owner_of.setdefault(label, image) != image:
                report.add("shared_labels", image, f"has the same label file as {owner_of[label]}")
            before = len(report.problems)
            try:
                found = read_rows(label, count, labelling.keypoint_columns, report)
            except BadFile as error:
                report.problems.append(error.problem)
            if not found and len(report.problems) == before:
                report.add("empty_labels", label, "is empty")
        for row in found:
            values.extend(row)
        counts.append(len(found))

    table = np.frombuffer(values).reshape(-1, 6)
    owners, labels = np.repeat(np.arange(len(pairs)), counts), table[:, 1].astype(np.int64)
    if names is None:
        report.add(
            "unnamed_classes", labelling.path, "found no classes.txt or .names file; classes= names them"
        )
        count = count or 1 + max(int(labels.max(initial=0)), _highest_id_elsewhere(labelling, split, report))
        names = [str(label) for label in range(count)]

    def locate(row: int) -> tuple[str, int | None, str]:
        return str(pairs[owners[row]][1]), int(table[row, 0]), "the box"

    objects = Objects(owners, table[:, 2:].astype(np.float32), {"labels": labels}, locate, normalised=True)
    return Index([image for image, _ in pairs], list(names), list(range(len(names))), objects)


def _other_labelled(labelling: Labelling, split: str, report: Report) -> list[tuple[str, str]]:
    found: list[tuple[str, str]] = []
    for name, pairs in labelling.splits.items():
        try:
            found += [(image, label) for image, label in pairs(Report()) if label] if name != split else []
        except BadFile as error:
            report.add("unknown_classes", error.problem.path, error.problem.message, error.problem.line)
    return found


def _highest_id_elsewhere(labelling: Labelling, split: str, report: Report) -> int:
    highest, scratch = 0, Report()
    for _, path in report.track(_other_labelled(labelling, split, report)):
        try:
            highest = max([highest, *(row[1] for row in read_rows(path, None, 0, scratch))])
        except BadFile as error:
            scratch.problems.append(error.problem)
    for problem in scratch.problems:
        report.add("unknown_classes", problem.path, problem.message, problem.line)
    return highest


def _require_some_labels(labelling: Labelling, split: str, image: str, files: Files) -> None:
    """A test split may have no labels, but a whole set without any has been misunderstood."""
    folder = os.path.dirname(image)
    if rotated := files.child(os.path.dirname(folder), "labelTxt"):
        raise BadFile(rotated, None, "holds rotated boxes, which are not supported")
    if not _other_labelled(labelling, split, Report()):
        expected = image_stem(os.path.basename(image)) + ".txt"
        message = f"no image has a label file; expected {quoted(expected)} here or in a `labels` folder"
        raise BadFile(folder, None, f"{message} beside `images`; {OVERRIDE}")
