"""YOLO: a YAML that names the classes and the folders or lists of each split."""

import os
import re
from functools import partial

from gpuaug.datasets import _dota
from gpuaug.datasets._files import IMAGE_FOLDERS, Files, parts
from gpuaug.datasets._index import Index
from gpuaug.datasets._report import BadFile, Report, option, quoted, some
from gpuaug.datasets._source import (
    Request,
    Source,
    ending,
    images_of_split,
    is_split,
    match_split,
    only_description,
)
from gpuaug.datasets._text import peek
from gpuaug.datasets._yolo_labels import (
    Pairs,
    Splits,
    folder_pairs,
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
        *steps, name = parts(description.names_file) or [""]
        listed = files[files.relocate("/".join(steps), [folder]) or folder].file(name)
        if listed is None:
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
        written, _, name = entry.replace("\\", "/").rpartition("/")
        if name.lower().endswith(".txt"):
            folder = files.find_folder(written, bases)
            if folder and (listed := files[folder].file(name)):
                pairs += listed_pairs(listed, [folder, *bases], request, report)
                continue
        images, labels = _folder(description, line, entry, bases, files), None
        if request.images:
            labels = label_folders(images, files)[0] if images else labels_of_absent(entry, bases, files)
            images = images_of_split(request.images, split, files)
        if images is None:
            message = (
                f"{split}: {quoted(entry)} is not under {some(bases)}; correct it, or pass {option('images')}"
            )
            raise BadFile(description.path, line, message)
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
        raise BadFile(
            description.path, line, f"{quoted(entry)} could be {literal} or {moved}; write the full path"
        )
    return moved or literal


def _descend(folder: str, steps: list[str], files: Files) -> str | None:
    for step in steps:
        synonym = match_split(step, files[folder].folders) if is_split(step) else None
        child = files.child(folder, step, synonym or step)
        if child is None:
            return None
        folder = child
    return folder
