"""What every format's reader is given, and how splits are named."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gpuaug.datasets._files import LABEL_FOLDERS, Files
from gpuaug.datasets._index import Index
from gpuaug.datasets._report import Report, option, plain, some
from gpuaug.errors import DatasetError

WHOLE = ""
"""The name of the only split of a dataset that has none."""

_SPLIT = re.compile(r"(train|training|val|valid|validation|test|testing|trainval|dev|eval)[_-]?\d*", re.I)
_MOST_FILES = 20
_WORD_BREAK = re.compile(r"[_. -]|(?=annot$)")  # CamVid has `trainannot`
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_SYNONYMS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}


@dataclass(frozen=True)
class Request:
    """The arguments of `load`, and the folder listings made while serving them."""

    images: str | None = None
    format: str | None = None
    classes: list[str] | None = None
    masks: bool = False
    keypoints: bool = False
    rotated_boxes: bool = False
    image_column: str | None = None
    label_columns: list[str] | None = None
    box_columns: list[str] | None = None
    box_format: str | None = None
    caption_column: str | None = None
    rle_order: str | None = None
    mask_folder: str | None = None
    difficult: bool = True
    crowd: bool = True
    exif: bool | None = None
    on_error: str = "raise"
    limits: dict[str, int] = field(default_factory=dict)
    files: Files = field(default_factory=Files)


@dataclass
class Source:
    """A dataset that has been recognised but not yet read."""

    format: str
    path: str
    splits: list[str]
    read: Callable[[str, Report], Index]
    explains: Callable[[str], bool]
    """Whether a file that looks like labels or a mask is part of this reading, in any split."""
    default: str | None = None
    """The split to read when none is named, where the path already says which."""
    repeats_masks: bool = False
    """Whether it holds run lengths, which yield to the mask files that often come with them."""

    def others(self, split: str | None = None) -> Iterator[Index]:
        """The splits besides this one, as far as they can be read."""
        for name in (name for name in self.splits if name != split):
            with suppress(DatasetError):  # It is raised when that split is opened.
                yield self.read(name, Report())

    def training_split(self) -> str | None:
        """For commands that need some split: the training one, unless the path has named another."""
        return None if self.default else match_split("train", self.splits)

    def choose(self, split: str | None) -> str:
        where, names = plain(self.path), some(self.splits, 40)
        if split is None:
            if self.default is None and len(self.splits) > 1:
                raise DatasetError(f"{where} has several splits; name one with {option('split')}: {names}")
            return self.splits[0] if self.default is None else self.default
        if self.splits == [WHOLE]:
            raise DatasetError(f"{where} has no splits, so no split {split!r}; leave {option('split')} out")
        if found := match_split(split, self.splits):
            return found
        raise DatasetError(f"{where} has no split {split!r}; its splits are: {names}")


def ending(*suffixes: str) -> Callable[[str], bool]:
    return lambda path: path.lower().endswith(suffixes)


def only_the_pictures() -> str:
    """The way out of a refusal."""
    return f"for the pictures alone, pass {option('format', 'class_folders')} or {option('format', 'images')}"


def only_description(found: list[str], folder: str) -> str | None:
    if len(found) > 1:
        names = some(map(os.path.basename, found))
        raise DatasetError(f"{plain(folder)} has several dataset descriptions; give the path of one: {names}")
    return found[0] if found else None


def is_split(name: str) -> bool:
    return _SPLIT.fullmatch(name) is not None


def split_words(name: str) -> list[str]:
    """The parts of a name such as `seg_train` or `test.coco` that name a split."""
    return [word for word in _WORD_BREAK.split(name) if is_split(word)]


def spaced(name: str) -> str:
    """`trainLabels` as two words."""
    return _CAMEL_HUMP.sub(" ", name)


def canonical(split: str) -> str:
    return _SYNONYMS.get(split.lower(), split.lower())


def match_split(wanted: str, names: Iterable[str]) -> str | None:
    """The one name that means `wanted`: `val` also finds `valid`, `val2017` and `val_set`."""
    names = list(names)
    if wanted in names:
        return wanted
    for core in (str, lambda name: "".join(split_words(name)).rstrip("0123456789")):
        matches = [name for name in names if canonical(core(name)) == canonical(wanted)]
        if len(matches) == 1:
            return matches[0]
    return None


def split_folders(folder: str, files: Files) -> dict[str, str]:
    """The subfolders that are named like splits."""
    return {name: os.path.join(folder, name) for name in files[folder].folders if is_split(name)}


def label_files(path: str, files: Files, suffixes: tuple[str, ...]) -> list[str]:
    """`path` itself, or such files in that folder, in its labels folder and in its split folders."""
    if not os.path.isdir(path):
        return [path] if path.lower().endswith(suffixes) else []
    usual = (*LABEL_FOLDERS, "data")
    named = [name for name in files[path].folders if split_words(name) or name.lower() in usual]
    folders = [path, *(os.path.join(path, name) for name in named)]
    return [os.path.join(f, name) for f in folders for name in files[f].ending(*suffixes)[:_MOST_FILES]]


def name_splits(paths: list[str], top: str) -> dict[str, str]:
    """Label files by the split that each is named after, or else by their paths."""
    relative = [os.path.splitext(os.path.relpath(path, top))[0] for path in paths]
    names = [
        next((w for step in each.split(os.sep)[::-1] for w in split_words(spaced(step))), WHOLE)
        for each in relative
    ]
    if len(names) > 1 and (WHOLE in names or len(set(names)) < len(names)):
        names = [*map(os.path.basename, relative)]
    return dict(zip(names if len(set(names)) == len(names) else relative, paths, strict=True))


def sibling_splits(folder: str, files: Files) -> dict[str, str]:
    """The other splits beside a folder that is itself one; they share its classes."""
    parent, name = os.path.split(folder)
    if not split_words(name) or not os.access(parent, os.R_OK):
        return {}

    def pattern(each: str) -> list[str]:
        return ["" if is_split(word) else word for word in _WORD_BREAK.split(each)]

    others = [each for each in files[parent].folders if each != name and pattern(each) == pattern(name)]
    return {each: os.path.join(parent, each) for each in others}


def label_files_beside(path: str, files: Files, suffixes: tuple[str, ...]) -> list[str]:
    """Where `path` is one split's file or folder, such files of the other splits, which share its classes."""
    folder = path if os.path.isdir(path) else os.path.dirname(path)
    others = sibling_splits(folder, files).values()
    found = [each for other in others for each in label_files(other, files, suffixes)]
    if path != folder and split_words(spaced(os.path.basename(path))):
        names = (name for name in files[folder].ending(*suffixes) if split_words(spaced(name)))
        found += [each for name in names if (each := os.path.join(folder, name)) != path]
    return found


def images_of_split(images: str, split: str, files: Files) -> str:
    """The split's own subfolder of an image folder, if it has one."""
    name = match_split(split, files[images].folders) if split else None
    return images if name is None else os.path.join(images, name)
