"""Pascal VOC: an XML file for each image, in the standard tree or beside the images."""

import os
import re
from collections.abc import Container, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, lru_cache
from operator import attrgetter, le
from typing import Any

from gpuaug.datasets import _shapes
from gpuaug.datasets._files import (
    IMAGE_FOLDERS,
    LABEL_FOLDERS,
    Files,
    fold,
    image_stem,
    is_image,
    parts,
    stem,
)
from gpuaug.datasets._index import MAX_SIDE, Index
from gpuaug.datasets._report import BadFile, Report, option, quoted
from gpuaug.datasets._shapes import Labelled, Shape, outlined, recorded_size, rectangle
from gpuaug.datasets._source import (
    WHOLE,
    Request,
    Source,
    ending,
    images_of_split,
    is_split,
    sibling_splits,
    split_folders,
)
from gpuaug.datasets._text import (
    MAX_LABEL_BYTES,
    MAX_LIST_BYTES,
    class_name,
    listed_names,
    number,
    parse_xml,
    peek,
    read_bytes,
    root_tag,
    rows,
)
from gpuaug.errors import DatasetNotFoundError

_CLASS_ROW = re.compile(r".*\s(-1|0|1)")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_ODD = ("Object", "OBJECT", "Difficult", "DIFFICULT", "robndbox", "attributes")
# As bytes, which lxml would otherwise make of them for each file.
_TAGS = [*map(str.encode, ("filename", "height", "width", "object", "name", "difficult", *_CORNERS, *_ODD))]
_FLAGS = {"": False, "0": False, "false": False, "no": False, "unspecified": False}
_FLAGS |= {"1": True, "true": True, "yes": True}


@dataclass(frozen=True)
class Part:
    """Where one split's files are."""

    labels: str
    images: str | None
    listed_in: str | None = None


def find(path: str, request: Request) -> Source | None:
    splits, folders = _find_splits(path, request) if os.path.isdir(path) else ({}, [])

    def read(split: str, report: Report) -> Index:
        return _read(splits[split], folders, request, report)

    return Source("voc", path, list(splits), read, ending(".xml")) if splits else None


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


def _entries(part: Part, xml: dict[str, str], files: Files) -> list[tuple[str, str | None]]:
    """Each sample's name and annotation file."""
    if part.listed_in is None:
        return list(xml.items())
    folded = cache(lambda: {fold(key): path for key, path in xml.items()})
    entries: list[tuple[str, str | None]] = []
    for _, row in listed_names(files.text(part.listed_in, MAX_LIST_BYTES)):
        if path := not is_image(row) and xml.get(row):
            entries.append((row, path))
            continue
        # Besides bare names, lists hold paths, or an image followed by its annotation file or a flag.
        spellings = [image_stem(each) for each in (row, row.split()[0] if row.strip() else row)]
        keys = [key for each in spellings for key in (each, each.rpartition("/")[2])]
        found = ((key, path) for key in keys if (path := xml.get(key) or folded().get(fold(key))))
        entries.append(next(found, (row, None)))
    return entries


def _read(part: Part, label_folders: list[str], request: Request, report: Report) -> Index:
    files = request.files
    if part.images is None:
        raise DatasetNotFoundError(
            f"found no images for {part.labels!r}; say where they are with {option('images')}"
        )
    by_key = _xml_under(part.labels, files)
    entries = _entries(part, by_key, files)
    samples: list[Labelled] = []
    names: set[str] = set()
    for key, xml in report.track(entries):
        try:
            sample = Labelled("")
            if xml:
                sample = _annotation(read_bytes(xml, MAX_LABEL_BYTES), xml, files.encoding, report)
            names.update([shape.name for shape in sample.shapes])
            sample.path = _image(part.images, key, sample.path, by_key, files) or ""
        except BadFile as error:
            image = None
            with suppress(BadFile):  # Then its name does not tell the image either.
                image = _image(part.images, key, "", by_key, files)
            report.reject(image or os.path.join(part.images, key), error)
            continue
        if not sample.path:
            report.add("missing_image", xml or str(part.listed_in), f"no image {key!r} in {part.images}")
            continue
        if xml is None:
            report.add("missing_labels", sample.path, f"no annotation file in {part.labels}")
        samples.append(sample)
    labelled = _shapes.note_repeated(samples, report)

    # One folder may hold every split's images, and the others' are not this one's backgrounds.
    shared = request.images == part.images
    keys = [key for folder in label_folders for key in _xml_under(folder, files)] if shared else list(by_key)
    for image in () if part.listed_in else _unlabelled(part.images, keys, labelled, files):
        report.add("missing_labels", image, f"no annotation file in {part.labels}")
        samples.append(Labelled(image))
    if request.classes is None:
        every = (by_key if folder == part.labels else _xml_under(folder, files) for folder in label_folders)
        rest = {xml for each in every for xml in each.values()} - {xml for _, xml in entries}
        _add_other_classes(sorted(rest), names, files, report)
    index = _shapes.index_of_shapes(samples, (sorted(names), None), request, normalised=False, difficult=True)
    index.upright = False
    return index


def _unlabelled(images: str, keys: list[str], labelled: Iterable[str], files: Files) -> list[str]:
    """The images that belong to a split though no annotation file names them."""
    stems = {image_stem(path) for path in labelled} | {os.path.join(images, *parts(key)) for key in keys}
    # Subfolders count only if the labels have them too.
    listings = files.walk(images) if any("/" in key for key in keys) else [files[images]]
    paths = (os.path.join(listing.path, name) for listing in listings for name in listing.images)
    return [path for path in paths if image_stem(path) not in stems]


def _add_other_classes(paths: list[str], names: set[str], files: Files, report: Report) -> None:
    """Add the other splits' names, so that labels mean the same in each."""
    known = {name.encode() for name in names}
    for path in report.track(paths):
        try:
            data = read_bytes(path, MAX_LABEL_BYTES)
            # Most files can only repeat the known names, and so need not be parsed.
            written = [piece.partition(b"</name>")[0] for piece in data.split(b"<name>")[1:]]
            if not (written and known.issuperset(written)):
                names.update(shape.name for shape in _annotation(data, path, files.encoding, Report()).shapes)
                known = known if len(known) == len(names) else {name.encode() for name in names}
        except BadFile as error:
            report.add("unknown_classes", path, error.problem.message, error.problem.line)


def _find_splits(path: str, request: Request) -> tuple[dict[str, Part], list[str]]:
    """Each split's files, and every folder of labels that has a say in the classes."""
    files = request.files
    others: list[Part] = []
    nested = {name: _part(folder, name, request) for name, folder in split_folders(path, files).items()}
    splits = {name: part for name, part in nested.items() if part}
    if whole := _part(path, WHOLE, request):
        splits = _subdivide(path, whole, request)
        beside = [_part(folder, name, request) for name, folder in sibling_splits(path, files).items()]
        others = [whole, *filter(None, beside)]
    elif not splits and request.format == "voc" and files.labels_beside_images(path, ".xml"):
        splits = {WHOLE: Part(path, request.images or path)}
    return splits, sorted({part.labels for part in (*splits.values(), *others)})


def _holds_voc(folder: str, files: Files) -> bool:
    names = files[folder].ending(".xml")
    stems = {image_stem(name) for name in files[folder].images} if names else set()
    return any(stem(name) in stems for name in names) or any(
        root_tag(os.path.join(folder, name)) == "annotation" for name in names[:20]
    )


def _holds_xml(folder: str, files: Files) -> bool:
    """Of any kind but CVAT's."""
    paths = (os.path.join(each.path, name) for each in files.walk(folder) for name in each.ending(".xml"))
    return (first := next(paths, None)) is not None and root_tag(first) != "annotations"


def _part(folder: str, split: str, request: Request) -> Part | None:
    files = request.files
    children = [os.path.join(folder, name) for name in files[folder].folders]
    usual = [child for name in LABEL_FOLDERS if (child := files.child(folder, name))]
    labels = next((child for child in usual if _holds_xml(child, files)), None)
    if labels is None and _holds_voc(folder, files):
        labels = folder
    if labels is None and len(children) <= 8:
        # Under other names, the labels are the one subfolder that holds XML and no images.
        unusual = [each for each in children if _holds_voc(each, files) and not files[each].images]
        labels = unusual[0] if len(unusual) == 1 and not is_split(os.path.basename(unusual[0])) else None
    if labels is None:
        return None
    if request.images:
        return Part(labels, images_of_split(request.images, split, files))
    images = labels if files[labels].images else files.child(folder, *IMAGE_FOLDERS)
    if images is None and os.path.basename(folder).lower() in LABEL_FOLDERS:
        images = files.child(os.path.dirname(folder), *IMAGE_FOLDERS)
    if images is None:
        pictured = [each for each in (folder, *children) if files[each].images]
        images = pictured[0] if len(pictured) == 1 else None
    return Part(labels, images)


def _subdivide(root: str, whole: Part, request: Request) -> dict[str, Part]:
    files = request.files
    for steps in (["ImageSets", "Main"], ["ImageSets"], ["ImageSets", "Segmentation"], []):
        folder = files.descend(root, steps)
        names = files[folder].ending(".txt") if folder else []
        lists = {
            stem(name): os.path.join(folder or "", name)
            for name in names
            if steps or (is_split(stem(name)) and not files[root].file(stem(name) + ".xml"))
        }
        lists = {name: path for name, path in lists.items() if not _is_per_class(name, path)}
        if lists:
            return {name: Part(whole.labels, whole.images, path) for name, path in lists.items()}
    nested = {} if files[whole.labels].ending(".xml") else split_folders(whole.labels, files)
    return {
        name: Part(labels, whole.images and images_of_split(whole.images, name, files))
        for name, labels in nested.items()
    } or {WHOLE: whole}


def _is_per_class(name: str, path: str) -> bool:
    """`cat_train.txt` marks each image of `train` with 1 or -1; it is not a split."""
    return "_" in name and all(_CLASS_ROW.fullmatch(row) for _, row in list(rows(peek(path, 512)))[:1])


def _xml_under(folder: str, files: Files) -> dict[str, str]:
    """The XML files under a folder, by their relative names without the extension."""
    found: dict[str, str] = {}
    for listing in files.walk(folder):
        prefix = "".join(f"{step}/" for step in parts(listing.path[len(folder) :]))
        found |= {prefix + name[:-4]: f"{listing.path}{os.sep}{name}" for name in listing.ending(".xml")}
    return found


def _annotation(data: bytes, path: str, encoding: str | None, report: Report) -> Labelled:
    """Its `path` is the image's name as the file gives it."""
    if not data.strip(b" \t\r\n\xef\xbb\xbf"):
        report.add("empty_labels", path, "is empty")
        return Labelled("", path)
    root = parse_xml(data, path, encoding)
    for element in root.iter() if root.tag[0] == "{" else ():
        element.tag = element.tag.rpartition("}")[2]
    if root.tag.lower() != "annotation":
        raise BadFile(path, root.sourceline, f"not Pascal VOC: the root is <{root.tag}>, not <annotation>")
    with suppress(ValueError, KeyError):  # The file is not regular, and any fault is found again below.
        return _regular(root, path)
    fields = {child.tag.lower(): child for child in root}
    at = fields.get("size", ())  # where a fault is
    try:
        sides = {child.tag.lower(): (child.text or "").strip() for child in at}
        size = recorded_size(_pixels(sides.get("height") or "0"), _pixels(sides.get("width") or "0"))
        shapes = [_object(path, at := each, report) for each in root.iter("object", "Object", "OBJECT")]
        if not shapes and (at := root.find(".//bndbox")) is not None:
            raise ValueError("<bndbox> is not inside an <object>")
    except (ValueError, KeyError) as error:
        message = f"<{at.tag}> needs one <{error.args[0]}>" if isinstance(error, KeyError) else str(error)
        raise BadFile(path, at.sourceline, message) from None
    filename = fields["filename"].text if "filename" in fields else None
    return Labelled((filename or "").strip(), path, size, shapes)


def _regular(root: Any, path: str) -> Labelled:
    """Objects that all have the same fields, and no others, are read as columns in half the time."""
    found = [*root.iter(_TAGS)]
    tags, texts = [*map(attrgetter("tag"), found)], [*map(attrgetter("text"), found)]
    start, count = tags.index("object"), tags.count("object")
    head, step = dict(zip(tags[:start], texts, strict=False)), (len(tags) - start) // count
    columns = {tags[at]: texts[at::step] for at in range(start, start + step)}
    corners = [[*map(_pixels, columns[tag])] for tag in _CORNERS]
    is_alike = tags[start:] == [*columns] * count and step == 6 + ("difficult" in columns)
    is_sorted = all(map(le, corners[0] + corners[1], corners[2] + corners[3]))
    if not (is_alike and is_sorted and all(columns["name"]) and head.keys().isdisjoint(_ODD)):
        raise ValueError
    lines = [each.sourceline for each in found[start::step]]
    flags = map(_FLAGS.__getitem__, columns.get("difficult", "0" * count))
    shapes = [*map(Shape, map(class_name, columns["name"]), zip(*corners, strict=True), lines, flags)]
    size = recorded_size(_pixels(head["height"]), _pixels(head["width"]))
    return Labelled((head["filename"] or "").strip(), path, size, shapes)


@lru_cache(maxsize=1 << 13)
def _pixels(text: str | None) -> float:
    if abs(value := number(text or "")) > MAX_SIDE:
        raise ValueError(f"{value:g} is too large to be pixels")
    return value


def _object(path: str, element: Any, report: Report) -> Shape:
    fields = {child.tag.lower(): child for child in element}
    if "robndbox" in fields:
        raise ValueError("roLabelImg's rotated boxes (<robndbox>) are not supported")
    box = {child.tag.lower(): child.text for child in fields["bndbox"]}
    is_doubled = len(fields) < len(element) and element.xpath("name[2]|bndbox[2]")
    if is_doubled or len(box) < len(fields["bndbox"]):
        raise ValueError("an <object> has one <name> and one <bndbox>, with each corner once")
    left, top, right, bottom = (_pixels(box[tag]) for tag in _CORNERS)
    if right < left or bottom < top:
        report.add("odd_label", path, "the box ends before it starts", element.sourceline)
        (left, right), (top, bottom) = sorted((left, right)), sorted((top, bottom))
    shape = Shape(class_name(fields["name"].text or ""), (left, top, right, bottom), element.sourceline)
    for each in fields.get("attributes", ()):  # CVAT's, which turns a box about its centre
        if each.findtext("name") == "rotation":
            corners = rectangle(left, top, right, bottom, _pixels(each.findtext("value")))
            shape.box = outlined(shape.name, [corners]).box
    if "difficult" in fields and (text := fields["difficult"].text) != "0":
        if (text := re.sub(r"[.,]0*(e[+-]?0+)?$", "", (text or "").strip().lower())) not in _FLAGS:
            raise ValueError(f"<difficult> is {quoted(text)}, not 0 or 1")
        shape.difficult = _FLAGS[text]
    return shape
