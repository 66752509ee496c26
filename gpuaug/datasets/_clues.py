"""Finds the files that look like labels or masks, whichever tool made them."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

from gpuaug.datasets import _looks
from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS, Files, Listing, image_stem, is_image, stem
from gpuaug.datasets._source import canonical, spaced, split_words
from gpuaug.datasets._text import peek, read_part, rows

_SIDECARS = (".xml", ".txt", ".json", ".csv", ".mat", ".npy", ".npz", ".pts")
_TABLES = (".csv", ".tsv", ".json", ".jsonl", ".xml", ".txt", ".xlsx", ".xls", ".ods", ".parquet", ".mat")
_LOSSLESS = (".png", ".bmp", ".gif", ".tif", ".tiff", ".pgm", ".pbm")
_JPEG = (".jpg", ".jpeg")

_MASK_WORDS = r"masks?|seg|segs|segm|segmentations?|gt|gtfine|gtcoarse|ground[ _-]?truths?|trimaps?|labels?"
_MASK_WORD = re.compile(rf"(?<![a-z])({_MASK_WORDS})(?![a-z])")
_LABEL_FOLDER = re.compile(
    rf"(?<![a-z])({_MASK_WORDS}|{'|'.join(LABEL_FOLDERS)}|segmentation(class|object)\w*|labeltxt"
    r"|[a-z]*annots?)(?![a-z])"
)
_CITYSCAPES_ROLES = r"leftimg8bit|(label|instance)(train)?ids|(?<=gtfine_)color|(?<=gtcoarse_)color"
_ROLE = re.compile(rf"(?<![a-z])({_MASK_WORDS}|images?|imgs?|rgb|sat|{_CITYSCAPES_ROLES})(?![a-z])|_l$")
_NO_CLASS = re.compile("masks|gtfine|gtcoarse|truth|annot|segmentation|trimap|_labels", re.I)
_NOT_MASKED = re.compile(r"(?<![a-z])(no|non|not|un|without)[ _-]?mask")
_LABEL_WORDS = re.compile("annotation|label|bbox|xmin|category_id|regions", re.I)
_NOT_LABELS = re.compile(r"submission|readme|licen[cs]e|^(label_?map|labels|classes)\.txt$", re.I)

_LABEL_COLUMN = re.compile(
    r"(^|[,;\t|])\W*(labels?|class\w*|category\w*|target|tags|x_?min|bbox)\W*($|[,;\t|])", re.I | re.M
)
_CONTAINER = re.compile(r"(?<![a-z])(images?|imgs?|part|batch)(?![a-z])")
_SUFFIX = re.compile(r"[ _-]\d*[^\W\d_][^\W_]*$")

_MOST_SIBLINGS = 4
_TABLES_A_FOLDER = 20
_TABLE_BYTES = 4 << 20
_SAMPLED_ROWS = 400


@dataclass(frozen=True, slots=True)
class Clue:
    path: str
    kind: str
    """`"labels"` of one image, a `"mask"`, or a `"table"` for many images."""
    decisive: bool = True
    """Whether it shows that the folders' names are not the labels."""


class Survey:
    """The clues around some of a dataset's images. The folders of other splits are not listed."""

    def __init__(self, top: str, images: list[str], files: Files) -> None:
        self._top, self._images, self._files = top, images, files
        self._folders = dict.fromkeys(path.rpartition(os.sep)[0] for path in images)

    def clues(self, explained: Callable[[str], bool] = lambda path: False) -> list[Clue]:
        found = [
            clue
            for listing, holder in self._listings()
            for clue in (*self._labels(listing, holder, explained), *self._masks(listing, holder))
            if not explained(clue.path)
        ]
        if 2 * sum(clue.kind == "labels" for clue in found) >= len(self._images):
            return found
        return [replace(clue, decisive=False) if clue.kind == "labels" else clue for clue in found]

    def _listings(self) -> Iterator[tuple[Listing, str | None]]:
        """The images' folders, those above them, and any label folders in either, with that label folder."""
        near = {self._top: None}
        for folder in self._folders:
            while folder not in near and folder.startswith(os.path.join(self._top, "")):
                near[folder] = None
                folder = os.path.dirname(folder)
        own = {word for folder in near for word in _splits_named(folder)}

        def is_foreign(folder: str) -> bool:
            named = _splits_named(folder)
            return bool(own and named) and own.isdisjoint(named)

        for folder in sorted(near):
            if self._holder(folder) is None:
                yield self._files[folder], None
                for child in (os.path.join(folder, name) for name in self._files[folder].folders):
                    if self._holder(child) and not is_foreign(child):
                        yield from ((each, child) for each in self._files.walk(child, skip=is_foreign))

    def _holder(self, folder: str) -> str | None:
        """The folder named like labels or masks that this one is, or is in."""
        while len(folder) > len(self._top):
            parent, name = os.path.split(folder)
            # Beside `no_mask`, `mask` is a class.
            if _LABEL_FOLDER.search(spaced(name).lower()) and not any(
                _NOT_MASKED.search(each.lower()) for each in self._files[parent].folders
            ):
                return folder
            folder = parent
        return None

    def is_among_labels(self, path: str) -> bool:
        return self._holder(os.path.dirname(path)) is not None

    def _beside_image_folder(self, holder: str | None) -> bool:
        return holder is not None and self._files.child(os.path.dirname(holder), *IMAGE_FOLDERS) is not None

    @cached_property
    def _folder_of(self) -> dict[str, str]:
        """The folder of each image, by its name without the extension."""
        pieces = (path.rpartition(os.sep) for path in self._images)
        return {name.rpartition(".")[0]: folder for folder, _, name in pieces}

    @cached_property
    def _photos(self) -> dict[str, str]:
        """By their subjects, the images that are not named or placed like masks."""
        return {
            subject(name): os.path.join(folder, name)
            for folder in self._folders
            if self._holder(folder) is None
            for name in self._files[folder].images
            if not _MASK_WORD.search(name.lower())
        }

    def _labels(
        self, listing: Listing, holder: str | None, explained: Callable[[str], bool]
    ) -> Iterator[Clue]:
        prefix, tables = os.path.join(listing.path, ""), 0
        apart = self._beside_image_folder(holder)
        for name in listing.ending(*_SIDECARS, *_TABLES):
            if explained(path := prefix + name):
                continue
            # Some tools write `a.jpg.json`.
            folder = self._folder_of.get(image_stem(stem(name)))
            if folder and name.lower().endswith(_SIDECARS) and (holder or listing.image_named(stem(name))):
                yield Clue(path, "labels", apart or not holder)
            elif _NOT_LABELS.search(name) or not name.lower().endswith(_TABLES):
                continue
            elif (tables := tables + 1) <= _TABLES_A_FOLDER and (clue := self._table(path, apart)):
                yield clue

    def _table(self, path: str, among_labels: bool) -> Clue | None:
        name = os.path.basename(path).lower()
        if name.endswith((".xlsx", ".xls", ".ods", ".parquet", ".mat")):
            found = among_labels or _LABEL_WORDS.search(name) or split_words(stem(name))
            return Clue(path, "table", among_labels) if found else None
        if name.endswith((".csv", ".tsv", ".txt", ".jsonl")) and (named := self._named_rows(path)):
            return Clue(path, "table", name.endswith("sv") and _overrules_folders(named, peek(path, 512)))
        if name.endswith(".txt"):
            return Clue(path, "table") if among_labels else None
        text = peek(path)
        # An empty one is what a failed export leaves.
        if among_labels or not text.strip() or _LABEL_WORDS.search(name + text):
            return Clue(path, "table", among_labels)
        return None

    def _named_rows(self, path: str) -> list[tuple[str, list[str]]]:
        """Of a sample of rows, those that say something of an image, each with the name of its folder."""
        lines = [row for _, row in rows(peek(path, _TABLE_BYTES))]
        sample = lines[:: len(lines) // _SAMPLED_ROWS + 1]
        named, certain = [], False
        for row in sample:
            cells = [cell.strip(' "') for cell in re.split(r"[,;\t|]", row)]
            if not any(map(is_image, cells)) or path.lower().endswith(".jsonl"):
                words = re.findall(r'[^\s,{}"]+', row)
                cells = words if len(cells) == 1 or any(map(is_image, words)) else cells
            # A bare number may be anything, unless it leads a row of a CSV file.
            ids = [cell for cell in cells[1:] if not cell.isdecimal()]
            bare = [] if path.lower().endswith(".txt") else [cells[0], *ids]
            for cell in (*filter(is_image, cells), *bare) if len(cells) > 1 else ():
                above, _, name = cell.replace("\\", "/").rpartition("/")
                if folder := self._folder_of.get(image_stem(name)):
                    named.append((os.path.basename(above or folder), cells))
                    certain |= not name.isdecimal() and (is_image(name) or cell is cells[0])
                    break
        return named if certain or 2 * len(named) >= len(sample) else []

    def _masks(self, listing: Listing, holder: str | None) -> Iterator[Clue]:
        names, served = listing.images, listing.path in self._folders
        if self._beside_image_folder(holder):
            masks, served = names, True
        elif holder:
            masks = self._held(listing, holder)
        else:
            masks = (
                self._marked(listing) or self._twins(listing) or self._drawn(listing) or _suffixed(listing)
            )
        return (Clue(os.path.join(listing.path, name), "mask", served) for name in masks)

    def _held(self, listing: Listing, holder: str) -> list[str]:
        """The namesakes of photos in a folder that is named like masks, as a class of photos may be too."""
        names = [name for name in listing.images if subject(name) in self._photos]
        if 2 * len(names) < len(listing.images):
            return []
        is_plain, is_lossless = _NO_CLASS.search(os.path.basename(holder)), listing.ending(*_LOSSLESS)
        if is_plain and is_lossless:
            return names
        photos = [self._photos[subject(name)] for name in names]
        is_apart = is_plain or is_lossless or not _looks.may_be_masks(photos)
        return names if is_apart and _looks.may_be_masks(_paths(listing, names)) else []

    def _marked(self, listing: Listing) -> list[str]:
        """`a_mask.png`, where there is an `a.jpg`."""
        if not re.search("mask|seg|gt|truth|trimap|label", "/".join(listing.images).lower()):
            return []
        marked = [name for name in listing.images if _MASK_WORD.search(name.lower())]
        own = {subject(name) for name in set(listing.images).difference(marked)} if marked else set()
        return [
            name
            for name in marked
            if subject(name) in (self._photos if name.lower().endswith(_LOSSLESS) else own)
        ]

    def _twins(self, listing: Listing) -> list[str]:
        """`a.png` beside `a.jpg`, if that is the folder's habit."""
        lossless = listing.ending(*_LOSSLESS)
        photos = set(map(image_stem, listing.ending(*_JPEG))) if lossless else set()
        twins = [name for name in lossless if image_stem(name) in photos]
        return (
            twins if 2 * len(twins) > len(photos) and len(set(map(image_stem, twins))) == len(twins) else []
        )

    def _drawn(self, listing: Listing) -> list[str]:
        """One of a few folders, of any name, whose files look like the masks of another's namesakes."""
        if listing.path == self._top or not listing.images or listing.ending(*_LOSSLESS) != listing.images:
            return []
        parent, name = os.path.split(listing.path)
        others = [
            self._files[os.path.join(parent, each)] for each in self._files[parent].folders if each != name
        ]
        for other in others if len(others) < _MOST_SIBLINGS else ():
            if len(other.images) != len(listing.images):
                continue
            if set(map(subject, other.images)) != set(map(subject, listing.images)):
                continue
            masks = _paths(listing, listing.images)
            # The byte of a PNG's header that says grey or palette.
            is_plain = (
                len(others) == 1 and other.ending(*_JPEG) and read_part(masks[0], 25, 1) in (b"\0", b"\3")
            )
            if is_plain or (_looks.has_few_colours(masks) and _looks.has_shades(_paths(other, other.images))):
                return listing.images
        return []


def _suffixed(listing: Listing) -> list[str]:
    """`a_anything.png` beside `a.jpg`, if that is the folder's habit and they look like masks."""
    lossless = listing.ending(*_LOSSLESS)
    by_stem = {image_stem(name): name for name in listing.images} if lossless else {}
    pairs = {name: by_stem.get(without_suffix(name)) for name in lossless}
    photos = {name: photo for name, photo in pairs.items() if photo and photo != name}
    if 4 * len(photos) < len(listing.images) or not _looks.has_few_colours(_paths(listing, photos)):
        return []
    return [*photos] if _looks.has_shades(_paths(listing, photos.values())) else []


def _paths(listing: Listing, names: Iterable[str]) -> list[str]:
    return [os.path.join(listing.path, name) for name in names]


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", image_stem(name))


def _splits_named(folder: str) -> set[str]:
    return {canonical(word.rstrip("0123456789_-")) for word in split_words(os.path.basename(folder))}


def subject(name: str) -> str:
    """What a photo's name and its mask's have in common."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", _ROLE.sub("", image_stem(name).lower())))


def _overrules_folders(named: list[tuple[str, list[str]]], start: str) -> bool:
    """Whether a table shows that its images' folders are not their classes. A list of credits does not."""
    folders = {spaced(folder).lower() for folder, _ in named}
    if all(split_words(folder) or _CONTAINER.search(folder) for folder in folders):
        return True
    return _LABEL_COLUMN.search(start) is not None and _cuts_across_folders(named)


def _cuts_across_folders(named: list[tuple[str, list[str]]]) -> bool:
    """Whether a table covers several folders, and none of its columns merely repeats them."""
    folders = [folder for folder, _ in named]
    count = len(set(folders))
    columns = zip(*(cells for _, cells in named), strict=False)
    return count > 1 and not any(
        len(set(column)) == count == len(set(zip(folders, column, strict=True)))
        and (count < len(folders) or list(column) == folders)
        for column in columns
    )
