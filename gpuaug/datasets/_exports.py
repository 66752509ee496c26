"""What the labelling tools' formats share: files that name images and classes, and may lie anywhere."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache

from gpuaug.datasets import _shapes
from gpuaug.datasets._files import Files, image_stem, stem
from gpuaug.datasets._index import Index
from gpuaug.datasets._pictures import Pictures, by_split, split_of
from gpuaug.datasets._report import BadFile, Report, quoted
from gpuaug.datasets._shapes import Labelled, Shape
from gpuaug.datasets._source import (
    Request,
    Source,
    label_files,
    label_files_beside,
    name_splits,
    only_the_pictures,
    sibling_splits,
)
from gpuaug.datasets._text import class_name, tidy

MAX_BYTES = 256 << 20  # labelme's files may hold their images
_PEEKED_FILES = 20


@dataclass
class Entry:
    """What a file says of one image.

    Attributes:
        spellings: Names for the image, the likeliest first.
        classes: Those of its objects.
        shapes: Made on demand, and may raise `ValueError`. A text describes what is no object.
        flags: The classes that the whole image has, or has not.
    """

    spellings: Sequence[str]
    classes: list[str]
    shapes: Iterable[Shape | str]
    flags: dict[str, bool] | None = None
    size: tuple[float | None, float | None] = (0, 0)
    split: str = ""


@dataclass(frozen=True)
class Export:
    """A format, as a test of a file's start and a function that gives the file's entries."""

    name: str
    suffixes: tuple[str, ...]
    is_own: Callable[[str], bool]
    entries: Callable[[str, Request, Report], Iterable[Entry]]
    is_per_image: bool = False
    is_normalised: bool = False
    has_difficult: bool = False
    has_splits: bool = False
    is_upright: bool = False
    """Whether the tool is known to show each photo as its EXIF orientation says."""

    def find(self, path: str, request: Request) -> Source | None:
        files, top = request.files, path if os.path.isdir(path) else os.path.dirname(path)
        pictures = cache(lambda: Pictures.under(request.images or top, files))
        found = [] if self.is_per_image else [*filter(self.is_own, label_files(path, files, self.suffixes))]
        is_per_image = top == path and (self.is_per_image or any(pictures().named(_name(f)) for f in found))
        if not (found := self._under(path, files, pictures) if is_per_image else found):
            return None
        if is_per_image:
            splits = by_split(found, top)
        else:
            splits = {name: [file] for name, file in name_splits(found, top).items()}
        if self.has_splits and len(found) == 1:
            inner = sorted({entry.split for entry in self.entries(found[0], request, Report())})
            splits = dict.fromkeys(inner, found) if len(inner) > 1 else splits

        def read(split: str, report: Report) -> Index:
            beside = [*filter(self.is_own, label_files_beside(path, files, self.suffixes))]
            if is_per_image:
                folders = sibling_splits(path, files).values()
                beside = [each for folder in folders for each in self._under(folder, files, pictures)]
            reading = _Reading(self, pictures(), split, len(splits) > len(found), request, report)
            return reading.index(splits[split], sorted({*found, *beside}.difference(splits[split])))

        return Source(self.name, path, list(splits), read, set(found).__contains__)

    def _under(self, top: str, files: Files, pictures: Callable[[], Pictures]) -> list[str]:
        """An empty or broken file counts by its name. Files that label no image may lie among them."""
        found: list[str] = []
        for listing in files.walk(top):
            paths = [os.path.join(listing.path, name) for name in listing.ending(*self.suffixes)]
            if any(map(self.is_own, paths[:_PEEKED_FILES])):
                found += [each for each in paths if pictures().named(_name(each)) or self.is_own(each)]
        return found


@dataclass
class _Reading:
    """One split's images, and the classes of every split."""

    export: Export
    pictures: Pictures
    split: str
    shares_its_file: bool
    request: Request
    report: Report

    def index(self, own: list[str], others: list[str]) -> Index:
        names, flags, listed, images = set[str](), [], {*map(_name, own + others)}, list[Labelled]()
        for at, file in enumerate(self.report.track(own + others)):
            if at == len(own) and names and self.request.classes:
                break
            for entry in self._entries(file, at < len(own)):
                names.update(map(tidy, entry.classes))
                flags += [] if entry.flags is None else [entry.flags]
                listed.update(image_stem(os.path.basename(each)) for each in entry.spellings)
                if at < len(own) and (entry.split == self.split or not self.shares_its_file):
                    images += self._labelled(entry, file)
        self._account_for(images, listed)
        if not names and any(any(each.values()) for each in flags):
            classes = _shapes.ordered(tidy(name) for each in flags for name in each)
            several = any(sum(each.values()) != 1 for each in flags)
            return _shapes.index_of_classes(images, classes, several, self.report)
        if images and not (names or self.request.classes):
            raise BadFile(own[0], None, f"looks like labels, but has no shape; {only_the_pictures()}")
        if chosen := next((image for image in images if image.names), None):
            message = f"classes of whole images, such as {quoted(chosen.names[0])}, beside its shapes"
            self.report.add("unread_labels", chosen.file, message)
        traits = self.export.is_normalised, self.export.has_difficult
        index = _shapes.index_of_shapes(images, _shapes.ordered(names), self.request, *traits)
        index.in_doubt = not self.export.is_upright
        return index

    def _entries(self, file: str, is_own: bool) -> list[Entry]:
        try:
            return list(self.export.entries(file, self.request, self.report if is_own else Report()))
        except BadFile as error:
            if not is_own:
                self.report.add("unknown_classes", file, error.problem.message, error.problem.line)
            elif (named := self.pictures.named(_name(file))) or self.export.is_per_image:
                self.report.reject(named[0] if len(named) == 1 else file, error)
            else:
                raise
            return []

    def _labelled(self, entry: Entry, file: str) -> Iterator[Labelled]:
        """The entry's image, unless it is missing or faulty."""
        written = entry.spellings[0]
        image = Labelled(written, file, is_flagged=entry.flags is not None)
        try:
            found = (self.pictures.find(each, os.path.dirname(file), self.split) for each in entry.spellings)
            if not (path := next(filter(None, found), None)):
                self.report.add("missing_image", file, f"no image {quoted(written)} in {self.pictures.top}")
                return
            image.path = path
            image.size = _shapes.recorded_size(*entry.size)
            image.names = [class_name(name) for name, is_so in (entry.flags or {}).items() if is_so]
            for shape in entry.shapes:
                if isinstance(shape, str):
                    self.report.add("not_an_object", file, f"{quoted(written)}: {shape}")
                else:
                    shape.name = class_name(shape.name)
                    image.shapes.append(shape)
            yield image
        except (ValueError, TypeError, KeyError) as error:
            reason = f"a shape lacks {error}" if isinstance(error, KeyError) else error
            self.report.reject(image.path, BadFile(file, None, f"{quoted(written)}: {reason}"))

    def _account_for(self, images: list[Labelled], listed: set[str]) -> None:
        taken = _shapes.note_repeated(images, self.report)
        folders = set(map(os.path.dirname, taken))
        for picture in self.pictures.paths:
            folder, name = os.path.split(picture)
            is_near = folder in folders or not split_of(picture, self.pictures.top)
            if is_near and picture not in taken and image_stem(name) not in listed:
                self.report.add("unlabelled_image", picture, "is in no label file")


def _name(file: str) -> str:
    """That of the image which a label file is named after. Some tools write `a.jpg.json`."""
    return image_stem(stem(os.path.basename(file)))
