"""Where VOC's files are: the standard tree, XML beside the images, or either for each split."""

import os
import re
from dataclasses import dataclass

from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS, Files, image_stem, parts, stem
from gpuaug.datasets._parsers import root_tag
from gpuaug.datasets._source import WHOLE, Request, images_of_split, is_split, sibling_splits, split_folders
from gpuaug.datasets._text import peek, rows

_CLASS_ROW = re.compile(r".*\s(-1|0|1)")


@dataclass(frozen=True)
class Part:
    """Where one split's files are."""

    labels: str
    images: str | None
    listed_in: str | None = None


def find_splits(path: str, request: Request) -> tuple[dict[str, Part], list[str]]:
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


def xml_under(folder: str, files: Files) -> dict[str, str]:
    """The XML files under a folder, by their relative names without the extension."""
    found: dict[str, str] = {}
    for listing in files.walk(folder):
        prefix = "".join(f"{step}/" for step in parts(listing.path[len(folder) :]))
        found |= {prefix + name[:-4]: f"{listing.path}{os.sep}{name}" for name in listing.ending(".xml")}
    return found
