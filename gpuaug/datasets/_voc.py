"""Pascal VOC: one XML file for each image."""

import os
from array import array
from collections.abc import Container
from contextlib import suppress
from functools import lru_cache

import numpy as np

from gpuaug.datasets._files import Files, fold, image_stem, is_image, parts
from gpuaug.datasets._index import Index, Objects
from gpuaug.datasets._report import BadFile, Report, option, quoted
from gpuaug.datasets._source import Request, Source, ending
from gpuaug.datasets._text import MAX_LIST_BYTES, listed_names
from gpuaug.datasets._voc_layout import Part, find_splits, xml_under
from gpuaug.datasets._voc_plain import class_names, read_annotation
from gpuaug.datasets._voc_xml import Annotation, Document
from gpuaug.errors import DatasetNotFoundError

_Sample = tuple[str, str, Annotation]
"""An image, its annotation file or "", and what that says."""


def find(path: str, request: Request) -> Source | None:
    if not os.path.isdir(path):
        return None
    splits, folders = find_splits(path, request)
    if not splits:
        return None

    def read(split: str, report: Report) -> Index:
        return _read(splits[split], folders, request, report)

    return Source("voc", path, list(splits), read, ending(".xml"))


def _image(folder: str, key: str, filename: str, keys: Container[str], files: Files) -> str | None:
    """The image named like the annotation file; `<filename>` is often stale, so it comes second."""
    if filename.rpartition(".")[0] == key and filename in files[folder].names and is_image(filename):
        return f"{folder}{os.sep}{filename}"
    *steps, name = parts(key) or [key]
    listing = files[(files.relocate("/".join(steps), [folder]) if steps else None) or folder]
    written = (parts(filename) or [""])[-1]
    if image_stem(written) == name:
        return listing.image(written)
    taken = "/".join([*steps, image_stem(written)]) in keys
    return listing.image(name) or (listing.image(written) if written and not taken else None)


def _image_or_name(folder: str, key: str, keys: Container[str], files: Files) -> str:
    """The image of an annotation file that cannot be read, as far as its name tells."""
    with suppress(BadFile):
        if image := _image(folder, key, "", keys, files):
            return image
    return os.path.join(folder, key)


def _entries(part: Part, xml: dict[str, str], files: Files, report: Report) -> list[tuple[str, str | None]]:
    """Each sample's name and annotation file."""
    if part.listed_in is None:
        return list(xml.items())
    folded = {fold(key): path for key, path in xml.items()}
    entries: list[tuple[str, str | None]] = []
    for _, row in listed_names(files.text(part.listed_in, report, MAX_LIST_BYTES)):
        if path := not is_image(row) and xml.get(row):
            entries.append((row, path))
            continue
        # Besides bare names, lists hold paths, or an image followed by its annotation file or a flag.
        spellings = [image_stem(each) for each in (row, row.split()[0] if row.strip() else row)]
        keys = [key for each in spellings for key in (each, each.rpartition("/")[2])]
        found = ((key, path) for key in keys if (path := xml.get(key) or folded.get(fold(key))))
        entries.append(next(found, (row, None)))
    return entries


def _read(part: Part, label_folders: list[str], request: Request, report: Report) -> Index:
    files = request.files
    if part.images is None:
        raise DatasetNotFoundError(
            f"found no images for {part.labels!r}; say where they are with {option('images')}"
        )
    by_key = xml_under(part.labels, files)
    entries = _entries(part, by_key, files, report)
    samples: list[_Sample] = []
    names: set[str] = set()
    for key, xml in report.track(entries):
        try:
            annotation = read_annotation(xml, files, report) if xml else Annotation()
            names.update(annotation.names)
            image = _image(part.images, key, annotation.filename, by_key, files)
        except BadFile as error:
            report.reject(_image_or_name(part.images, key, by_key, files), error)
            continue
        if image is None:
            report.add("missing_image", xml or str(part.listed_in), f"no image {key!r} in {part.images}")
            continue
        if xml is None:
            report.add("missing_labels", image, f"no annotation file in {part.labels}")
        elif annotation.blank:
            report.add("empty_labels", xml, "is empty")
        samples.append((image, xml or "", annotation))

    # One folder may hold every split's images, and the others' are not this one's backgrounds.
    shared = request.images == part.images
    keys = [key for folder in label_folders for key in xml_under(folder, files)] if shared else list(by_key)
    for image in _unlabelled(part, part.images, keys, samples, files, report):
        report.add("missing_labels", image, f"no annotation file in {part.labels}")
        samples.append((image, "", Annotation()))
    if request.classes is None:
        done = {xml for _, xml in entries}
        rest = {xml for folder in label_folders for xml in xml_under(folder, files).values()} - done
        _add_other_classes(sorted(rest), names, files, report)
    return _index(samples, sorted(names), files)


def _unlabelled(
    part: Part, images: str, keys: list[str], samples: list[_Sample], files: Files, report: Report
) -> list[str]:
    """The images that belong to a split though no annotation file names them."""
    labelled: dict[str, str] = {}
    for image, xml, _ in samples:
        if labelled.setdefault(image, xml) != xml:
            report.add("repeated_image", xml, f"labels {image}, as {labelled[image]} does")
    if part.listed_in is not None:
        return []
    stems = {image_stem(path) for path in labelled} | {os.path.join(images, *parts(key)) for key in keys}
    # Subfolders count only if the labels have them too.
    listings = files.walk(images) if any("/" in key for key in keys) else [files[images]]
    paths = (os.path.join(listing.path, name) for listing in listings for name in listing.images)
    return [path for path in paths if image_stem(path) not in stems]


def _add_other_classes(paths: list[str], names: set[str], files: Files, report: Report) -> None:
    """Add the other splits' names, so that labels mean the same in each."""
    scratch = Report()
    for path in report.track(paths):
        try:
            names.update(class_names(path, files, scratch))
        except BadFile as error:
            report.add("unknown_classes", path, error.problem.message, error.problem.line)
    report.problems += scratch.problems


def _index(samples: list[_Sample], classes: list[str], files: Files) -> Index:
    position = {name: label for label, name in enumerate(classes)}
    corners = array("f")
    names: list[str] = []
    difficult: list[bool] = []
    for _, _, annotation in samples:
        corners.extend(annotation.corners)
        names += annotation.names
        difficult += annotation.difficult
    counts = np.array([len(annotation.names) for _, _, annotation in samples], np.int64)
    owners, starts = np.repeat(np.arange(len(samples)), counts), np.cumsum(counts) - counts

    @lru_cache(maxsize=1)
    def object_lines(xml: str) -> list[int]:
        document = Document(xml, files.text(xml, Report()))
        return [document.line(element) for element in document.root.iter("object")]

    def locate(row: int) -> tuple[str, int | None, str]:
        xml, nth = samples[owners[row]][1], row - starts[owners[row]]
        return xml, object_lines(xml)[nth], f"object {nth + 1}, {quoted(names[row])},"

    columns = {
        "labels": np.array([position[name] for name in names], np.int64),
        "difficult": np.array(difficult, bool),
    }
    return Index(
        [image for image, _, _ in samples],
        classes,
        objects=Objects(owners, np.array(corners, np.float32).reshape(-1, 4), columns, locate),
        sizes=np.array([annotation.size for _, _, annotation in samples], np.int32).reshape(-1, 2),
        upright=False,
    )
