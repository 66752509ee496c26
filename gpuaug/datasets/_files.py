"""Finds files from folder listings, which is far cheaper than asking for each one."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from gpuaug.datasets._report import BadFile
from gpuaug.datasets._text import MAX_LABEL_BYTES, read_text, tidy

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif"),
    *(".bmp", ".dib", ".gif", ".tif", ".tiff", ".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
)
IMAGE_FOLDERS = ("jpegimages", "images", "image", "imgs", "img", "pngimages")
LABEL_FOLDERS = ("annotations", "annotation", "labels", "label", "xmls", "xml", "anns", "ann")
_LITTER = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "__pycache__", "$recycle.bin"}
_V = TypeVar("_V")


def fold(name: str) -> str:
    """One spelling for the names that a person, Windows or macOS would take for the same."""
    return tidy(name).casefold()


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def stem(name: str) -> str:
    """A file's name without its last extension."""
    return os.path.splitext(name)[0]


def image_stem(name: str) -> str:
    return name.rpartition(".")[0] if is_image(name) else name


def parts(written: str) -> list[str]:
    """The components of a path written on any system."""
    return [part for part in re.split(r"[/\\]", written) if part not in ("", ".")]


def grouped(pairs: Iterable[tuple[str, _V]]) -> dict[str, list[_V]]:
    groups: dict[str, list[_V]] = {}
    for key, value in pairs:
        groups.setdefault(key, []).append(value)
    return groups


def leads_up(folder: str) -> bool:
    """Whether this is a link to a folder that contains it."""
    if not os.path.islink(folder):
        return False
    target, parent = os.path.realpath(folder), os.path.realpath(os.path.dirname(folder))
    return os.path.join(parent, "").startswith(os.path.join(target, ""))


@dataclass
class Listing:
    """A folder's sorted entries, without hidden files and litter."""

    path: str
    files: list[str]
    folders: list[str]

    def ending(self, *suffixes: str) -> list[str]:
        """The files with any of these lower-case extensions, each with its dot."""
        wanted = {suffix[1:] for suffix in suffixes}
        if self._extensions.isdisjoint(wanted):
            return []
        return [name for name in self.files if name.lower().endswith(suffixes)]

    @cached_property
    def _extensions(self) -> set[str]:
        return set(map(str.lower, {name.rpartition(".")[2] for name in self.files}))

    @cached_property
    def images(self) -> list[str]:
        return self.ending(*IMAGE_SUFFIXES)

    @cached_property
    def names(self) -> frozenset[str]:
        return frozenset(self.files)

    @cached_property
    def _folded(self) -> dict[str, list[str]]:
        return grouped((fold(name), name) for name in self.files)

    @cached_property
    def _stems(self) -> dict[str, list[str]]:
        return grouped((fold(image_stem(name)), name) for name in self.images)

    def file(self, name: str) -> str | None:
        """The path of `name`, in whichever case it was saved."""
        return self._only([name] if name in self.names else self._folded.get(fold(name), []), name)

    def image(self, name: str) -> str | None:
        """The path of the image `name`, which may lack its extension or have been converted since."""
        if name in self.names:
            return f"{self.path}{os.sep}{name}"
        matches = self._stems.get(fold(name)) or self._folded.get(fold(name))
        matches = matches or self._stems.get(fold(image_stem(name)), [])
        exact = [match for match in matches if image_stem(match) == image_stem(name)]
        return self._only(exact or matches, name)

    def image_named(self, name: str) -> bool:
        """Whether there is an image of this name, with or without its extension."""
        return fold(image_stem(name)) in self._stems

    def _only(self, matches: list[str], name: str) -> str | None:
        if len(matches) > 1:
            raise BadFile(self.path, None, f"{name!r} could be {' or '.join(matches)}; remove or rename one")
        return os.path.join(self.path, matches[0]) if matches else None


class Files:
    """Lists each folder once. Links are followed but never resolved, so labels stay beside the link."""

    def __init__(self, encoding: str | None = None) -> None:
        self.encoding = encoding
        self._listings: dict[str, Listing] = {}

    def __getitem__(self, folder: str) -> Listing:
        """The folder's listing; empty if there is no such folder."""
        if folder not in self._listings:
            self._listings[folder] = _scan(folder)
        return self._listings[folder]

    def text(self, path: str, limit: int = MAX_LABEL_BYTES) -> str:
        return read_text(path, self.encoding, limit)

    def child(self, folder: str, *names: str) -> str | None:
        """The subfolder with the first of `names` that exists, in any case."""
        present = self[folder].folders
        for name in names:
            matches = [name] if name in present else [each for each in present if fold(each) == fold(name)]
            if matches:
                return os.path.join(folder, matches[0])
        return None

    def descend(self, folder: str, steps: list[str]) -> str | None:
        """The folder that `steps` lead to, in any case."""
        direct = os.path.normpath(os.path.join(folder, *steps))
        if os.path.isdir(direct):
            return direct
        for step in steps:
            found = os.path.dirname(folder) if step == ".." else self.child(folder, step)
            if found is None:
                return None
            folder = found
        return folder if steps else None

    def relocate(self, written: str, bases: list[str], keep: int = 0) -> str | None:
        """A folder named on another machine: its longest tail, of `keep` steps or more, under a base."""
        steps = parts(written)
        # Darknet calls the dataset's own folder `data`. A renamed copy must not read its neighbour's files.
        if steps[1:] and steps[0] == "data" and not self.child(bases[0], "data"):
            steps = steps[1:] if self.descend(bases[0], steps[1:]) else steps
        for start in range(max(len(steps) - keep, 0) + 1):
            for base in bases:
                if found := self.descend(base, steps[start:]):
                    return found
        return None

    def find_folder(self, written: str, bases: list[str]) -> str | None:
        """The folder that a label file names, where it says or where it has been moved to."""
        return written if os.path.isabs(written) and os.path.isdir(written) else self.relocate(written, bases)

    def find_file(self, written: str, bases: list[str]) -> str | None:
        folder, _, name = written.replace("\\", "/").rpartition("/")
        return (place := self.find_folder(folder, bases)) and self[place].file(name)

    def find_images(self, written: list[str], bases: list[str]) -> list[str | None]:
        """The path of each image that a label file names, or `None` where there is none."""
        listings: dict[str, Listing | None] = {}
        found: list[str | None] = []
        inexact = []
        for entry in written:
            folder, _, name = entry.replace("\\", "/").rpartition("/")
            if folder not in listings:
                place = self.find_folder(folder, bases)
                listings[folder] = None if place is None else self[place]
            listing = listings[folder]
            if listing and name not in listing.names:
                inexact.append(len(found))
            found.append(listing.image(name) if listing else None)
        # A near match must not lend a missing image's labels to another listed image.
        uses = Counter(found if inexact else ())
        for position in inexact:
            path = found[position]
            if path and uses[path] > 1 and not fold(path).endswith(fold(parts(written[position])[-1])):
                found[position] = None
        return found

    def walk(self, top: str, skip: Callable[[str], bool] = lambda folder: False) -> Iterator[Listing]:
        """`top` and every folder under it, in sorted order. A link to a folder above it ends there."""
        pending: list[tuple[str, tuple[str, ...]]] = [(top, ())]
        while pending:
            folder, above = pending.pop()
            real = os.path.realpath(folder)
            if real in above or (above and (skip(folder) or leads_up(folder))):
                continue
            yield (listing := self[folder])
            pending += [(os.path.join(folder, name), (*above, real)) for name in reversed(listing.folders)]

    def labels_beside_images(self, top: str, suffix: str) -> bool:
        return any(listing.images and listing.ending(suffix) for listing in self.walk(top))

    def images_under(self, top: str) -> list[str]:
        return [os.path.join(listing.path, name) for listing in self.walk(top) for name in listing.images]


def _scan(folder: str) -> Listing:
    files: list[str] = []
    folders: list[str] = []
    if os.path.isdir(folder):
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name[0] != "." and entry.name.lower() not in _LITTER:
                        (folders if entry.is_dir() else files).append(entry.name)
        except OSError as error:
            raise BadFile(folder, None, f"cannot be listed: {error.strerror}") from error
    return Listing(folder, sorted(files), sorted(folders))
