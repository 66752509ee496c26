"""YOLO: a YAML that names the classes and each split's folders or lists, or the folders alone."""

import os
import re
from collections.abc import Iterable
from functools import partial
from itertools import islice

from gpuaug.datasets import _dota
from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS, Files, image_stem, parts, stem
from gpuaug.datasets._index import Index
from gpuaug.datasets._report import BadFile, Report, option, quoted, some
from gpuaug.datasets._source import (
    WHOLE,
    Request,
    Source,
    ending,
    images_of_split,
    is_split,
    match_split,
    only_description,
    sibling_splits,
    split_folders,
)
from gpuaug.datasets._text import peek
from gpuaug.datasets._yolo_labels import (
    Pairs,
    Splits,
    folder_pairs,
    is_label_file,
    label_folders,
    labels_of_absent,
    listed_pairs,
    names_near,
    read_labels,
)
from gpuaug.datasets._yolo_rows import read_names
from gpuaug.datasets._yolo_yaml import Description, read_description

_YAML = (".yaml", ".yml")
_KEY = r"""(?im)(^|[{,])[ \t]*["']?(%s)["']?[ \t]*:"""
_NUMBERS = re.compile(r'\d([\s,;"]+[\d.e+-]+){3}|\A[\d\s.,;-]+\Z')
_INNER_FOLDERS = (*IMAGE_FOLDERS, *LABEL_FOLDERS, "obj", "obj_train_data")
_PEEKED_FILES = 20


def find(path: str, request: Request) -> Source | None:
    described = description_in(path, request.files) if os.path.isdir(path) else path
    if described is None or not described.lower().endswith(_YAML):
        return None
    if request.format is None and _dota.stands_alone(path, request.files):
        return None
    description = read_description(described, request.files)
    splits: Splits = {
        name: partial(_described_pairs, description, name, request) for name in description.splits
    }

    def read(split: str, report: Report) -> Index:
        return read_labels(with_names(described, request), splits, split, request, report)

    default = next(iter(splits)) if description.has_one_split else None
    return Source("yolo", path, list(splits), read, ending(".txt"), default)


def description_in(folder: str, files: Files) -> str | None:
    paths = [os.path.join(folder, name) for name in files[folder].ending(*_YAML)]
    texts = {path: peek(path, 1 << 21) for path in paths}
    found = [
        path
        for path, text in texts.items()
        if os.path.basename(path).lower() in ("data.yaml", "data.yml")
        or (re.search(_KEY % "train|val|valid|test", text) and re.search(_KEY % "names|nc", text))
    ]
    return only_description(found, folder)


def with_names(path: str, request: Request) -> Description:
    """The description, with the names from another file where it lists none."""
    files, folder = request.files, os.path.dirname(path)
    description = read_description(path, files, request.keypoints)
    if description.names_file is None:
        description.names = description.names or names_near([folder], files, description.count)
    else:
        if (listed := files.find_file(description.names_file, [folder])) is None:
            raise BadFile(path, None, f"names is neither a list nor a file: {quoted(description.names_file)}")
        description.names = read_names(listed, description.count, files)
    return description


def _described_pairs(description: Description, split: str, request: Request, report: Report) -> Pairs:
    files, home = request.files, os.path.dirname(description.path)
    root = description.root.replace("\\", "/")
    stated = os.path.normpath(os.path.join(home, root))
    bases = [stated] if os.path.isdir(stated) else list(filter(None, [files.relocate(root, [home], keep=1)]))
    bases = list(dict.fromkeys([*bases, home]))
    pairs: Pairs = []
    for line, entry in description.splits[split]:
        if entry.lower().endswith(".txt") and (listed := files.find_file(entry, bases)):
            pairs += listed_pairs(listed, [os.path.dirname(listed), *bases], request, report)
            continue
        images, labels = _folder(description, line, entry, bases, files), None
        if request.images:
            labels = label_folders(images, files)[0] if images else labels_of_absent(entry, bases, files)
            images = images_of_split(request.images, split, files)
        if images is None:
            message = f"{split}: {quoted(entry)} is not under {some(bases)}"
            raise BadFile(description.path, line, f"{message}; correct it, or pass {option('images')}")
        pairs += folder_pairs(images, labels, files, report)
    return pairs


def _folder(description: Description, line: int, entry: str, bases: list[str], files: Files) -> str | None:
    if os.path.isabs(entry) and os.path.isdir(entry):
        return os.path.normpath(entry)
    steps = parts(entry)
    literal = next(filter(None, (files.descend(base, steps) for base in bases)), None)
    if literal and ".." not in steps:
        return literal
    # Roboflow writes `../train/images` for a folder beside the YAML, and `valid` for one renamed `val`.
    inner = [step for step in steps if step != ".."]
    tails = [inner[start:] for start in range(len(inner))]
    if len(inner) > 1 and inner[-1].lower() in IMAGE_FOLDERS and not description.has_one_split:
        tails.pop()  # A bare `images` may be another split's.
    moved = next(filter(None, (_descend(base, tail, files) for tail in tails for base in bases)), None)
    if literal and moved and not os.path.samefile(literal, moved) and not description.from_roboflow:
        message = f"{quoted(entry)} could be {literal} or {moved}; write the full path"
        raise BadFile(description.path, line, message)
    return moved or literal


def _descend(folder: str, steps: list[str], files: Files) -> str | None:
    for step in steps:
        synonym = match_split(step, files[folder].folders) if is_split(step) else None
        if (child := files.child(folder, step, synonym or step)) is None:
            return None
        folder = child
    return folder


def find_folders(path: str, request: Request) -> Source | None:
    """With no YAML: only folders of images and of text files."""
    files = request.files
    if not os.path.isdir(path) or not (folders := _folders(path, request)):
        return None
    siblings = sibling_splits(path, files).items()
    every = folders | {
        f"{a}/{b}": found for a, each in siblings for b, found in _folders(each, request).items()
    }
    splits: Splits = {name: partial(folder_pairs, *found, files) for name, found in every.items()}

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
            near += [each for _, each in every.values()]
            description = Description(path, names=names_near(near, files))
        return read_labels(description, splits, split, request, report)

    # Label Studio writes the class names a second time, in its notes.
    return Source("yolo", path, list(folders), read, ending(".txt", f"{os.sep}notes.json"))


def _folders(path: str, request: Request) -> dict[str, tuple[str, str]]:
    """Each split's folder of images and folder of labels."""
    files = request.files
    if whole := _paired(path, WHOLE, request):
        images, labels = whole
        nested = {} if files[images].images and not request.images else split_folders(labels, files)
        splits = {name: (images_of_split(images, name, files), each) for name, each in nested.items()}
        return splits or {WHOLE: whole}
    paired = {name: _paired(each, name, request) for name, each in split_folders(path, files).items()}
    splits = {name: found for name, found in paired.items() if found}
    if not splits and request.format == "yolo" and files.labels_beside_images(path, ".txt"):
        return {WHOLE: (request.images or path, path)}
    return splits


def _paired(folder: str, split: str, request: Request) -> tuple[str, str] | None:
    files = request.files
    given = request.images and images_of_split(request.images, split, files)
    images = files.child(folder, *IMAGE_FOLDERS) or folder
    for labels in filter(None, (files.child(folder, name) for name in LABEL_FOLDERS)):
        below = ((each.path, name) for each in files.walk(labels) for name in each.ending(".txt"))
        if _are_yolos((os.path.join(place, name) for place, name in below if is_label_file(name)), request):
            return given or images, labels
    texts = files[images].ending(".txt")
    stems = {image_stem(name) for name in files[given or images].images} if texts else ()
    paths = (os.path.join(images, name) for name in texts if stem(name) in stems)
    return (given or images, images) if _are_yolos(paths, request) else None


def _are_yolos(paths: Iterable[str], request: Request) -> bool:
    """Captions and transcripts are kept in a text file for each image, too."""
    first = [*islice(paths, _PEEKED_FILES)]
    starts = [start for path in first if (start := peek(path, 512).strip())]
    has_numbers = request.format or not starts or any(map(_NUMBERS.search, starts))
    return bool(first and has_numbers) and not any(map(_dota.is_own, first))
