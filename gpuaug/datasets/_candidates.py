"""Finds the files that look like labels or masks. Where names leave doubt, a few files' pixels decide."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from gpuaug.datasets import _table_candidates
from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS, Files, Listing, image_stem, stem
from gpuaug.datasets._source import canonical, spaced, split_words
from gpuaug.datasets._text import read_bytes
from gpuaug.decode.encoded import EncodedImage, contents
from gpuaug.decode.formats import check_size, opened
from gpuaug.errors import ImageError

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
_OTHER_ROLES = "images?|imgs?|rgb|sat|annot(ation)?s?"
_ROLE = re.compile(rf"(?<![a-z])({_MASK_WORDS}|{_OTHER_ROLES}|{_CITYSCAPES_ROLES})(?![a-z])|_l$")
_NO_CLASS = re.compile("masks|gtfine|gtcoarse|truth|annot|segmentation|trimap|_labels", re.I)
_NOT_MASKED = re.compile(r"(?<![a-z])(no|non|not|un|without)[ _-]?mask")
_NOT_LABELS = re.compile(r"submission|readme|licen[cs]e|^(label_?map|labels|classes)\.txt$", re.I)

_SUFFIX = re.compile(r"[ _-]\d*[^\W\d_][^\W_]*$")

_MOST_SIBLINGS = 4
_TABLES_A_FOLDER = 20
_FILES, _ROWS = 4, 128
_MOST_CLASSES, _LEAST_SHADES = 64, 128
_JPEG_NOISE, _FLAT_SHARE = 2, 0.8
_RINGING, _PURE_SHARE = 24, 0.95


@dataclass(frozen=True, slots=True)
class Candidate:
    path: str
    kind: str
    """`"labels"` of one image, a `"mask"`, or a `"table"` for many images."""
    decisive: bool = True
    """Whether it shows that the folders' names are not the labels."""


class Survey:
    """The candidates around some of a dataset's images. The folders of other splits are not listed."""

    def __init__(self, top: str, images: list[str], files: Files) -> None:
        self._top, self._images, self._files = top, images, files
        self._folders = dict.fromkeys(path.rpartition(os.sep)[0] for path in images)

    def candidates(self, explained: Callable[[str], bool] = lambda path: False) -> list[Candidate]:
        found = [
            candidate
            for listing, holder in self._listings()
            for candidate in (*self._labels(listing, holder, explained), *self._masks(listing, holder))
            if not explained(candidate.path)
        ]
        if 2 * sum(candidate.kind == "labels" for candidate in found) >= len(self._images):
            return found
        return [replace(each, decisive=False) if each.kind == "labels" else each for each in found]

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
    ) -> Iterator[Candidate]:
        prefix, tables = os.path.join(listing.path, ""), 0
        apart = self._beside_image_folder(holder)
        for name in listing.ending(*_SIDECARS, *_TABLES):
            if explained(path := prefix + name):
                continue
            # Some tools write `a.jpg.json`.
            folder = self._folder_of.get(image_stem(stem(name)))
            if folder and name.lower().endswith(_SIDECARS) and (holder or listing.image_named(stem(name))):
                yield Candidate(path, "labels", apart or not holder)
            elif _NOT_LABELS.search(name) or not name.lower().endswith(_TABLES):
                continue
            elif (tables := tables + 1) <= _TABLES_A_FOLDER:
                decisive = _table_candidates.weigh(path, apart, self._folder_of.get)
                if decisive is not None:
                    yield Candidate(path, "table", decisive)

    def _masks(self, listing: Listing, holder: str | None) -> Iterator[Candidate]:
        names, served = listing.images, listing.path in self._folders
        if self._beside_image_folder(holder):
            masks, served = names, True
        elif holder:
            masks = self._held(listing, holder)
        else:
            masks = self._marked(listing) or _twins(listing) or self._drawn(listing) or _suffixed(listing)
        return (Candidate(os.path.join(listing.path, name), "mask", served) for name in masks)

    def _held(self, listing: Listing, holder: str) -> list[str]:
        """The namesakes of photos in a folder that is named like masks, as a class of photos may be too."""
        names = [name for name in listing.images if subject(name) in self._photos]
        if 2 * len(names) < len(listing.images):
            return []
        is_plain, is_lossless = _NO_CLASS.search(os.path.basename(holder)), listing.ending(*_LOSSLESS)
        if is_plain and is_lossless:
            return names
        photos = [self._photos[subject(name)] for name in names]
        is_apart = is_plain or is_lossless or not may_be_masks(photos)
        return names if is_apart and may_be_masks(_paths(listing, names)) else []

    def _marked(self, listing: Listing) -> list[str]:
        """`a_mask.png`, where there is an `a.jpg`."""
        if not re.search("mask|seg|gt|truth|trimap|label", "/".join(listing.images).lower()):
            return []
        marked = [name for name in listing.images if _MASK_WORD.search(name.lower())]
        own = {subject(name) for name in set(listing.images).difference(marked)} if marked else set()
        return [n for n in marked if subject(n) in (self._photos if n.lower().endswith(_LOSSLESS) else own)]

    def _drawn(self, listing: Listing) -> list[str]:
        """One of a few folders, of any name, whose files look like the masks of another's namesakes."""
        if listing.path == self._top or not listing.images or listing.ending(*_LOSSLESS) != listing.images:
            return []
        parent, name = os.path.split(listing.path)
        others = [self._files[os.path.join(parent, n)] for n in self._files[parent].folders if n != name]
        for other in others if len(others) < _MOST_SIBLINGS else ():
            is_as_large = len(other.images) == len(listing.images)
            if not is_as_large or set(map(subject, other.images)) != set(map(subject, listing.images)):
                continue
            masks = _paths(listing, listing.images)
            # The byte of a PNG's header that says grey or palette.
            is_plain = read_bytes(masks[0], 26, only_start=True)[25:] in (b"\0", b"\3")
            if (is_plain and len(others) == 1 and other.ending(*_JPEG)) or (
                has_few_colours(masks) and has_shades(_paths(other, other.images))
            ):
                return listing.images
        return []


def _twins(listing: Listing) -> list[str]:
    """`a.png` beside `a.jpg`, if that is the folder's habit."""
    lossless = listing.ending(*_LOSSLESS)
    photos = set(map(image_stem, listing.ending(*_JPEG))) if lossless else set()
    twins = [name for name in lossless if image_stem(name) in photos]
    return twins if 2 * len(twins) > len(photos) and len(set(map(image_stem, twins))) == len(twins) else []


def _suffixed(listing: Listing) -> list[str]:
    """`a_anything.png` beside `a.jpg`, if that is the folder's habit and they look like masks."""
    lossless = listing.ending(*_LOSSLESS)
    by_stem = {image_stem(name): name for name in listing.images} if lossless else {}
    pairs = {name: by_stem.get(without_suffix(name)) for name in lossless}
    photos = {name: photo for name, photo in pairs.items() if photo and photo != name}
    if 4 * len(photos) < len(listing.images) or not has_few_colours(_paths(listing, photos)):
        return []
    return [*photos] if has_shades(_paths(listing, photos.values())) else []


def _paths(listing: Listing, names: Iterable[str]) -> list[str]:
    return [os.path.join(listing.path, name) for name in names]


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", image_stem(name))


def _splits_named(folder: str) -> set[str]:
    return {canonical(word.rstrip("0123456789_-")) for word in split_words(os.path.basename(folder))}


def subject(name: str) -> str:
    """What a photo's name and its mask's have in common."""
    return " ".join(re.findall(r"[^\W\d_]+|\d+", _ROLE.sub("", image_stem(name).lower())))


def has_few_colours(paths: Sequence[str]) -> bool:
    return max(map(len, map(np.unique, sampled_colours(paths))), default=_LEAST_SHADES) <= _MOST_CLASSES


def has_shades(paths: Sequence[str]) -> bool:
    return any(len(np.unique(colours)) > _LEAST_SHADES for colours in sampled_colours(paths))


def may_be_masks(paths: Sequence[str]) -> bool:
    """Even as JPEGs, masks are flat, or else black or white, nearly everywhere."""
    green = (colours >> 8 & 255 for colours in sampled_colours(paths))
    return has_few_colours(paths) or all(
        np.mean(np.abs(np.diff(each, prepend=0)) <= _JPEG_NOISE) > _FLAT_SHARE
        or np.mean(np.minimum(each, 255 - each) <= _RINGING) > _PURE_SHARE
        for each in green
    )


def sampled_colours(paths: Sequence[str]) -> Iterator[np.ndarray]:
    """Some rows of some of these files, with each pixel as one number."""
    for path in paths[:: len(paths) // _FILES + 1]:
        with suppress(ImageError):  # It is no evidence, and raises again when it is loaded.
            yield _colours(EncodedImage(path))


def _colours(image: EncodedImage) -> np.ndarray:
    name, data = contents(image)
    with opened(name, data) as file:
        check_size(name, file.height, file.width, image._max_pixels)
        rows = file.resize((file.width, min(file.height, _ROWS)), Image.Resampling.NEAREST)
    if rows.mode not in ("RGB", "RGBA"):  # a palette's indices count as they are
        values = np.array(rows, np.int64)
        return values.reshape(rows.height, rows.width, -1)[..., 0] * 0x010101
    return np.array(rows, np.int64)[..., :3] @ (1 << 16, 1 << 8, 1)
