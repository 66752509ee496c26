"""Pascal VOC: the standard tree, XML beside the images, or a folder of either kind for each split."""

import os
import re
from array import array
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS, Files, fold, image_stem, parts, stem
from gpuaug.datasets._index import Index, Objects
from gpuaug.datasets._report import BadFile, Report, quoted
from gpuaug.datasets._source import (
    WHOLE,
    Request,
    Source,
    images_of_split,
    is_split,
    sibling_splits,
    split_folders,
)
from gpuaug.datasets._text import listed_names, peek, read_text, rows
from gpuaug.datasets._voc_xml import Annotation, Document, read_annotation
from gpuaug.errors import DatasetNotFoundError

_ROOT_TAG = re.compile(r"<(\w+:)?annotation[\s>/]", re.I)
_CLASS_ROW = re.compile(r".*\s(-1|0|1)")


@dataclass(frozen=True)
class _Part:
    """Where one split's files are."""

    labels: str
    images: str | None
    listed_in: str | None = None


def find(path: str, request: Request) -> Source | None:
    files = request.files
    if not os.path.isdir(path):
        return None
    others: list[_Part] = []
    nested = {name: _part(folder, name, request) for name, folder in split_folders(path, files).items()}
    splits = {name: part for name, part in nested.items() if part}
    if whole := _part(path, WHOLE, request):
        splits = _subdivide(path, whole, request)
        beside = [_part(folder, name, request) for name, folder in sibling_splits(path, files).items()]
        others = [whole, *filter(None, beside)]
    elif not splits and request.format == "voc" and files.labels_beside_images(path, ".xml"):
        splits = {WHOLE: _Part(path, request.images or path)}
    if not splits:
        return None
    folders = sorted({part.labels for part in (*splits.values(), *others)})
    return Source(
        "voc", path, list(splits), lambda name, report: _read(splits[name], folders, request, report)
    )


def _holds_voc(folder: str, files: Files) -> bool:
    names = files[folder].ending(".xml")
    stems = {image_stem(name) for name in files[folder].images} if names else set()
    return any(stem(name) in stems for name in names) or any(
        _ROOT_TAG.search(peek(os.path.join(folder, name))) for name in names[:20]
    )


def _part(folder: str, split: str, request: Request) -> _Part | None:
    files = request.files
    children = [os.path.join(folder, name) for name in files[folder].folders]
    usual = [child for name in LABEL_FOLDERS if (child := files.child(folder, name))]
    labels = next((child for child in usual if _xml_under(child, files, first=True)), None)
    if labels is None and _holds_voc(folder, files):
        labels = folder
    if labels is None and len(children) <= 8:
        # Under other names, the labels are the one subfolder that holds XML and no images.
        unusual = [each for each in children if _holds_voc(each, files) and not files[each].images]
        labels = unusual[0] if len(unusual) == 1 and not is_split(os.path.basename(unusual[0])) else None
    if labels is None:
        return None
    if request.images:
        return _Part(labels, images_of_split(request.images, split, files))
    images = labels if files[labels].images else files.child(folder, *IMAGE_FOLDERS)
    if images is None and os.path.basename(folder).lower() in LABEL_FOLDERS:
        images = files.child(os.path.dirname(folder), *IMAGE_FOLDERS)
    if images is None:
        pictured = [each for each in (folder, *children) if files[each].images]
        images = pictured[0] if len(pictured) == 1 else None
    return _Part(labels, images)


def _subdivide(root: str, whole: _Part, request: Request) -> dict[str, _Part]:
    files = request.files
    for steps in (["ImageSets", "Main"], ["ImageSets"], ["ImageSets", "Segmentation"], []):
        folder = files.descend(root, steps)
        names = files[folder].ending(".txt") if folder else []
        lists = {
            stem(name): os.path.join(folder or "", name) for name in names if steps or is_split(stem(name))
        }
        lists = {name: path for name, path in lists.items() if not _is_per_class(name, path)}
        if lists:
            return {name: _Part(whole.labels, whole.images, path) for name, path in lists.items()}
    nested = {} if files[whole.labels].ending(".xml") else split_folders(whole.labels, files)
    return {
        name: _Part(labels, whole.images and images_of_split(whole.images, name, files))
        for name, labels in nested.items()
    } or {WHOLE: whole}


def _is_per_class(name: str, path: str) -> bool:
    """`cat_train.txt` marks each image of `train` with 1 or -1; it is not a split."""
    return "_" in name and all(_CLASS_ROW.fullmatch(row) for _, row in list(rows(peek(path, 512)))[:1])


def _xml_under(folder: str, files: Files, *, first: bool = False) -> dict[str, str]:
    """The XML files under a folder, by their relative names without the extension."""
    found: dict[str, str] = {}
    for listing in files.walk(folder):
        prefix = "".join(f"{step}/" for step in parts(listing.path[len(folder) :]))
        found |= {prefix + name[:-4]: os.path.join(listing.path, name) for name in listing.ending(".xml")}
        if first and found:
            break
    return found


def _image(folder: str, key: str, filename: str, files: Files) -> str | None:
    """The image named like the annotation file; `<filename>` is often stale, so it comes second."""
    *steps, name = parts(key) or [key]
    listing = files[(files.relocate("/".join(steps), [folder]) if steps else None) or folder]
    written = (parts(filename) or [""])[-1]
    if image_stem(written) == name:
        return listing.image(written)
    return listing.image(name) or (listing.image(written) if written else None)


def _entries(part: _Part, xml: dict[str, str], report: Report) -> list[tuple[str, str | None]]:
    """Each sample's name and annotation file."""
    if part.listed_in is None:
        return list(xml.items())
    folded = {fold(key): path for key, path in xml.items()}
    entries: list[tuple[str, str | None]] = []
    for _, row in listed_names(part.listed_in, report):
        # Besides bare names, lists hold paths, or an image followed by its annotation file or a flag.
        spellings = [image_stem(each) for each in (row, row.split()[0] if row.strip() else row)]
        keys = [key for each in spellings for key in (each, each.rpartition("/")[2])]
        found = ((key, path) for key in keys if (path := xml.get(key) or folded.get(fold(key))))
        entries.append(next(found, (row, None)))
    return entries


def _read(part: _Part, label_folders: list[str], request: Request, report: Report) -> Index:
    files = request.files
    if part.images is None:
        raise DatasetNotFoundError(f"found no images for {part.labels!r}; say where they are with images=")
    entries = _entries(part, _xml_under(part.labels, files), report)
    samples: list[tuple[str, str, Annotation]] = []
    names: set[str] = set()
    for key, xml in report.track(entries):
        try:
            annotation = read_annotation(xml, report) if xml else Annotation()
            names.update(annotation.names)
            image = _image(part.images, key, annotation.filename, files)
        except BadFile as error:
            report.problems.append(error.problem)
            continue
        if image is None:
            report.add(
                "missing_image", xml or str(part.listed_in), f"no image {key!r} in {part.images}"
            )
            continue
        if xml is None:
            report.add("missing_labels", image, f"no annotation file in {part.labels}")
        elif annotation.blank:
            report.add("empty_labels", xml, "is empty")
        samples.append((image, xml or "", annotation))

    labelled: dict[str, str] = {}
    for image, xml, _ in samples:
        if labelled.setdefault(image, xml) != xml:
            report.add("repeated_image", xml, f"labels {image}, as {labelled[image]} does")
    if part.listed_in is None:
        stems = {image_stem(path) for path in labelled}
        stems |= {image_stem(os.path.join(part.images, *parts(key))) for key, _ in entries}
        for image in _pictures(part.images, entries, files):
            if image_stem(image) not in stems:
                report.add("missing_labels", image, f"no annotation file in {part.labels}")
                samples.append((image, "", Annotation()))
    guessed = any(problem.kind == "guessed_encoding" for problem in report.problems)
    if request.classes is None:
        done = {xml for _, xml in entries}
        rest = {xml for folder in label_folders for xml in _xml_under(folder, files).values()} - done
        guessed |= _add_other_classes(sorted(rest), names, report)
    return _index(samples, {name: _as_gbk(name) if guessed else name for name in names})


def _pictures(images: str, entries: list[tuple[str, str | None]], files: Files) -> list[str]:
    """The images that an annotation file could belong to; subfolders count if the labels have them too."""
    if any("/" in key for key, _ in entries):
        return files.images_under(images)
    return [os.path.join(images, name) for name in files[images].images]


def _add_other_classes(paths: list[str], names: set[str], report: Report) -> bool:
    """Add the other splits' names, so that labels mean the same in each. Says if any file was GBK."""
    scratch = Report()
    for path in report.track(paths):
        try:
            names.update(read_annotation(path, scratch).names)
        except BadFile as error:
            report.add("unknown_classes", path, error.problem.message, error.problem.line)
    return bool(scratch.problems)


def _as_gbk(name: str) -> str:
    """Some GBK is valid UTF-8 by chance: in a set of GBK files, `è` is the character for cat."""
    if all("\x80" <= char < "\u0800" for char in name):
        return name.encode().decode("gb18030")
    return name


def _index(samples: list[tuple[str, str, Annotation]], spelling: dict[str, str]) -> Index:
    classes = sorted(set(spelling.values()))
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
        document = Document(xml, read_text(xml, Report()))
        return [document.line(element) for element in document.root.iter("object")]

    def locate(row: int) -> tuple[str, int | None, str]:
        xml, nth = samples[owners[row]][1], row - starts[owners[row]]
        return xml, object_lines(xml)[nth], f"object {nth + 1}, {quoted(spelling[names[row]])},"

    columns = {
        "labels": np.array([position[spelling[name]] for name in names], np.int64),
        "difficult": np.array(difficult, bool),
    }
    return Index(
        [image for image, _, _ in samples],
        classes,
        objects=Objects(owners, np.array(corners, np.float32).reshape(-1, 4), columns, locate),
        sizes=np.array([annotation.size for _, _, annotation in samples], np.int32).reshape(-1, 2),
        upright=False,
    )
