"""Darknet: an `obj.data` that names list files, or the list files alone."""

import os
import re
from functools import partial

from gpuaug.datasets._files import Files, is_image, stem
from gpuaug.datasets._index import Index
from gpuaug.datasets._report import BadFile, Report, quoted
from gpuaug.datasets._source import Request, Source, ending, is_split, only_description
from gpuaug.datasets._text import peek, rows
from gpuaug.datasets._yolo_labels import Pairs, Splits, listed_pairs, names_near, read_labels
from gpuaug.datasets._yolo_rows import read_names, whole_number
from gpuaug.datasets._yolo_yaml import Description

_SETTING = re.compile(r"^[ \t]*(train|valid)\s*=", re.I | re.M)

Settings = dict[str, tuple[int, str]]


def find(path: str, request: Request) -> Source | None:
    """A dataset that has a `.data` file."""
    files = request.files
    found = [os.path.join(path, name) for name in files[path].ending(".data")]
    found = [each for each in found if _SETTING.search(peek(each))]
    found += [path] * (path.lower().endswith(".data") and os.path.isfile(path))
    if not (described := only_description(found, path)):
        return None
    settings = _settings(described, files)

    def pairs(split: str, report: Report) -> Pairs:
        listed = _named_file(described, settings[split], files)
        return listed_pairs(listed, _bases(listed, described), request, report)

    splits: Splits = {name: partial(pairs, name) for name in settings if is_split(name) and name != "eval"}
    if not splits:
        raise BadFile(described, None, "not a Darknet dataset: it has no `train =` or `valid =` line")

    def read(split: str, report: Report) -> Index:
        return read_labels(_description(described, settings, files), splits, split, request, report)

    default = next(iter(splits)) if len({settings[name][1] for name in splits}) == 1 else None
    return Source("darknet", path, list(splits), read, ending(".txt"), default)


def find_lists(path: str, request: Request) -> Source | None:
    """List files with no `.data` file: the one that is named, or a folder's `train.txt` and the like."""
    files = request.files
    if os.path.isdir(path):
        folder, lists = path, _lists_in(path, files)
    else:
        folder = os.path.dirname(path)
        lists = {stem(os.path.basename(path)): path} if _lists_images(path) else {}
    if not lists:
        return None
    every = (_lists_in(folder, files) | lists).items()
    splits: Splits = {name: partial(listed_pairs, each, _bases(each, each), request) for name, each in every}
    if request.format is None and os.path.isdir(path) and not _have_labels(path, splits, files):
        return None

    def read(split: str, report: Report) -> Index:
        return read_labels(
            Description(path, names=names_near([folder], files)), splits, split, request, report
        )

    return Source("darknet", path, list(lists), read, ending(".txt"))


def _have_labels(folder: str, splits: Splits, files: Files) -> bool:
    """Lists also divide sets of masks and of tables."""
    below = [listing for listing in files.walk(folder) if listing.path != folder]
    if any(listing.ending(".txt") for listing in below) or not any(listing.images for listing in below):
        return True
    return any(label for pairs in splits.values() for _, label in pairs(Report()))


def _lists_in(folder: str, files: Files) -> dict[str, str]:
    lists = {stem(name): os.path.join(folder, name) for name in files[folder].ending(".txt")}
    return {name: path for name, path in lists.items() if is_split(name) and _lists_images(path)}


def _lists_images(path: str) -> bool:
    if not path.lower().endswith((".txt", ".list")):
        return False
    entries = [row.partition(" #")[0].strip('" ') for _, row in rows(peek(path, 4096))]
    # Two files in a row are an image and its mask.
    return any(is_image(entry) and not any(map(is_image, entry.split()[:-1])) for entry in entries)


def _settings(path: str, files: Files) -> Settings:
    settings: Settings = {}
    for line, row in rows(files.text(path)):
        if row.startswith(";"):
            continue
        key, equals, value = re.split(r"\s#", row)[0].partition("=")
        key, value = key.strip().lower(), value.strip().strip("\"'").replace("\\", "/")
        if not equals:
            raise BadFile(path, line, f"expected `key = value`, got {quoted(row)}")
        if value and settings.setdefault(key, (line, value))[1] != value:
            raise BadFile(path, line, f"{quoted(key)} is given twice")
    return settings


def _bases(listed: str, described: str) -> list[str]:
    """Paths start from wherever Darknet was run: usually the folder above the `.data` file."""
    home = os.path.dirname(described)
    folders = [os.path.dirname(listed), home, os.path.dirname(home)]
    return [folder for folder in dict.fromkeys(folders) if os.access(folder, os.R_OK)]


def _named_file(described: str, setting: tuple[int, str], files: Files) -> str:
    line, written = setting
    # The `.data` file's own folder comes first: a copy of a dataset must not read its neighbour's lists.
    for base in _bases(described, described):
        if found := files.find_file(written, [base]):
            return found
    raise BadFile(described, line, f"{quoted(written)} does not exist")


def _description(described: str, settings: Settings, files: Files) -> Description:
    count = None
    if "classes" in settings:
        line, written = settings["classes"]
        try:
            count = whole_number(written)
        except ValueError as error:
            raise BadFile(described, line, f"classes: {error}") from None
    if "names" in settings:
        names = read_names(_named_file(described, settings["names"], files), count, files)
        return Description(described, names=names, count=count)
    return Description(described, names=names_near([os.path.dirname(described)], files, count), count=count)
