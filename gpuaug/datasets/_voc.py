"""Pascal VOC: one XML file for each image."""

import os
from collections.abc import Container, Iterable
from contextlib import suppress

from gpuaug.datasets._files import Files, fold, image_stem, is_image, parts
from gpuaug.datasets._index import Index
from gpuaug.datasets._report import BadFile, Report, option
from gpuaug.datasets._shapes import Labelled, index_of_shapes, note_repeated
from gpuaug.datasets._source import Request, Source, ending
from gpuaug.datasets._text import MAX_LABEL_BYTES, MAX_LIST_BYTES, listed_names, read_bytes
from gpuaug.datasets._voc_layout import Part, find_splits, xml_under
from gpuaug.datasets._voc_xml import parse_annotation
from gpuaug.errors import DatasetNotFoundError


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


def _entries(part: Part, xml: dict[str, str], files: Files) -> list[tuple[str, str | None]]:
    """Each sample's name and annotation file."""
    if part.listed_in is None:
        return list(xml.items())
    folded = {fold(key): path for key, path in xml.items()}
    entries: list[tuple[str, str | None]] = []
    for _, row in listed_names(files.text(part.listed_in, MAX_LIST_BYTES)):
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
    entries = _entries(part, by_key, files)
    samples: list[Labelled] = []
    names: set[str] = set()
    for key, xml in report.track(entries):
        try:
            sample = Labelled("")
            if xml:
                sample = parse_annotation(read_bytes(xml, MAX_LABEL_BYTES), xml, files.encoding, report)
            names.update([shape.name for shape in sample.shapes])
            sample.path = _image(part.images, key, sample.path, by_key, files) or ""
        except BadFile as error:
            report.reject(_image_or_name(part.images, key, by_key, files), error)
            continue
        if not sample.path:
            report.add("missing_image", xml or str(part.listed_in), f"no image {key!r} in {part.images}")
            continue
        if xml is None:
            report.add("missing_labels", sample.path, f"no annotation file in {part.labels}")
        samples.append(sample)
    labelled = note_repeated(samples, report)

    # One folder may hold every split's images, and the others' are not this one's backgrounds.
    shared = request.images == part.images
    keys = [key for folder in label_folders for key in xml_under(folder, files)] if shared else list(by_key)
    for image in () if part.listed_in else _unlabelled(part.images, keys, labelled, files):
        report.add("missing_labels", image, f"no annotation file in {part.labels}")
        samples.append(Labelled(image))
    if request.classes is None:
        done = {xml for _, xml in entries}
        rest = {xml for folder in label_folders for xml in xml_under(folder, files).values()} - done
        _add_other_classes(sorted(rest), names, files, report)
    index = index_of_shapes(samples, (sorted(names), None), request, difficult=True)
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
                names.update(
                    shape.name for shape in parse_annotation(data, path, files.encoding, Report()).shapes
                )
                known = known if len(known) == len(names) else {name.encode() for name in names}
        except BadFile as error:
            report.add("unknown_classes", path, error.problem.message, error.problem.line)
