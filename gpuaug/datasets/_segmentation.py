"""Semantic segmentation: a mask file for each image, in a folder of its own or marked by its name."""

import os
import re
from functools import partial
from typing import Any

from gpuaug.datasets import _legends
from gpuaug.datasets._candidates import Survey, subject, without_suffix
from gpuaug.datasets._files import IMAGE_FOLDERS, fold, grouped, is_image, parts, stem
from gpuaug.datasets._index import Index
from gpuaug.datasets._pictures import Pictures, by_split
from gpuaug.datasets._report import BadFile, Report, option, quoted, some
from gpuaug.datasets._source import Request, Source, canonical, is_split, match_split, spaced, split_words
from gpuaug.datasets._text import MAX_LIST_BYTES, listed_names
from gpuaug.decode.masks import MaskFile, MaskWithVoid

# What VOC and Cityscapes keep beside their masks of classes.
_OTHER_KINDS = re.compile(
    r"segmentation(object|classvisualization|classnpy)|_gt(fine|coarse)_(color|instance\w*ids|polygons)\.",
    re.I,
)
_TRAIN_IDS = "_labeltrainids.png"


def find(path: str, request: Request) -> Source | None:
    if not os.path.isdir(path):
        return None
    files, top = request.files, request.images or path
    every = files.images_under(path)
    survey, photos = Survey(path, every, files), files.images_under(top)
    if request.mask_folder:
        wanted = os.sep.join(["", *parts(fold(request.mask_folder)), ""])
        masks = [each for each in every if wanted in fold(each[len(path) :])]
    elif request.images:
        masks = sorted(set(every).difference(photos)) if request.format == "masks" else []
    else:
        masks = sorted({candidate.path for candidate in survey.candidates() if candidate.kind == "mask"})
    if not request.images:
        photos = sorted(each for each in set(every).difference(masks) if not survey.is_among_labels(each))
    is_other_kind = partial(_OTHER_KINDS.search, pos=len(path))
    photos = [each for each in photos if not is_other_kind(each)]
    masks = [each for each in masks if request.mask_folder or not is_other_kind(each)]
    # Cityscapes' scripts add its 19 training classes beside the 34 that it comes with.
    trained = {each for each in masks if each.lower().endswith(_TRAIN_IDS)}
    masks = [each for each in masks if (each in trained) == (2 * len(trained) >= len(masks))]
    if not masks or not photos:
        return None
    subjects = {subject(os.path.basename(photo)) for photo in photos}
    by_subject = _by_subject(masks, subjects)
    if subjects.isdisjoint(by_subject):
        return None
    places = {name for folder in set(map(os.path.dirname, photos)) for name in _folders(folder, path)}
    lists = _lists(path, request)
    splits = dict.fromkeys(lists, photos) or by_split(photos, top)

    def read(split: str, report: Report) -> Index:
        own = _listed(lists[split], photos, top, request, report) if lists else splits[split]
        pairs = {photo: _mask_of(photo, by_subject, places, path, report) for photo in own}
        _one_photo_a_mask(pairs, report)
        if not any(pairs.values()):  # a test split
            return Index(own)
        for photo in (photo for photo, mask in pairs.items() if not mask and photo not in report.rejected):
            report.add("unlabelled_image", photo, "has no mask")
        for name in by_subject.keys() - subjects:
            report.add("missing_image", by_subject[name][0], "is the mask of no image")
        found = {photo: mask for photo, mask in pairs.items() if mask}
        classes, legend, void = _legends.find(path, [*found.values()], masks, request)
        kind: Any = MaskFile if void is None else partial(MaskWithVoid, void=void)
        reading = partial(kind, legend=legend, **request.limits)
        paths = list(found.values())
        return Index(list(found), classes, mask_paths=paths, read_mask=reading, mask_fill=void, upright=False)

    def explains(file: str) -> bool:
        is_text = os.path.basename(file).lower() in _legends.FILES or file in lists.values()
        return is_text or is_image(file) or bool(is_other_kind(file))

    return Source("masks", path, list(splits), read, explains)


def _by_subject(masks: list[str], subjects: set[str]) -> dict[str, list[str]]:
    """A mask whose name ends in a word of its own belongs to the photo without it, if that has no other."""
    found = grouped((subject(os.path.basename(mask)), mask) for mask in masks)
    bare = subjects - found.keys()
    for name in sorted(found.keys() - subjects):
        if (shorter := subject(without_suffix(os.path.basename(found[name][0])))) in bare:
            found.setdefault(shorter, []).extend(found.pop(name))
    return found


def _folders(folder: str, top: str) -> list[str]:
    return [name for step in parts(folder[len(top) :]) if (name := subject(spaced(step)))]


def _lists(path: str, request: Request) -> dict[str, str]:
    """The files that list each split's images."""
    vocs = request.files.descend(path, ["ImageSets", "Segmentation"])
    names = request.files[vocs or path].ending(".txt")
    lists = {stem(name): os.path.join(vocs or path, name) for name in names if vocs or is_split(stem(name))}
    return lists if vocs or match_split("train", lists) else {}


def _listed(path: str, photos: list[str], top: str, request: Request, report: Report) -> list[str]:
    """A row may go on with the mask's path."""
    pictures, found = Pictures(top, photos), []
    for line, entry in listed_names(request.files.text(path, MAX_LIST_BYTES)):
        first = entry.split(maxsplit=1)[0]
        try:
            matches = (pictures.find(each, top, stem(os.path.basename(path))) for each in (first, entry))
            photo = next(filter(None, matches if is_image(first) else [*matches][::-1]), None)
        except ValueError as error:
            raise BadFile(path, line, str(error)) from None
        if photo:
            found.append(photo)
        else:
            report.add("missing_image", path, f"no image {quoted(entry)}", line)
    return found


def _one_photo_a_mask(pairs: dict[str, str | None], report: Report) -> None:
    """A photo's namesake in another folder, such as a picture of the labels, does not get its mask."""
    for mask, photos in grouped((mask, photo) for photo, mask in pairs.items() if mask).items():
        nearness = {photo: _nearness(photo, mask) for photo in photos} if len(photos) > 1 else {}
        pairs |= {photo: None for photo in nearness if nearness[photo] < max(nearness.values())}
        if len(sharers := [photo for photo in photos if pairs[photo]]) > 1:
            message = f"could be the mask of any of {some(sharers)}; rename or remove the others"
            for photo in sharers:
                report.reject(photo, BadFile(mask, None, message))


def _nearness(photo: str, mask: str) -> tuple[int, bool]:
    shared = os.path.commonpath([os.path.dirname(photo), os.path.dirname(mask)])
    below = parts(os.path.dirname(photo)[len(shared) :])
    return len(shared), not below or below[0].lower() in IMAGE_FOLDERS


def _mask_of(
    photo: str, by_subject: dict[str, list[str]], places: set[str], top: str, report: Report
) -> str | None:
    """Of several, the one whose folders are named most like the photo's.

    One is never taken from another split, or from a folder that is named after other photos' `places`.
    """

    def folders(file: str) -> list[str]:
        return _folders(os.path.dirname(file), top)

    def splits(file: str) -> set[str]:
        return {canonical(word) for name in folders(file) for word in split_words(name)}

    masks = [
        mask
        for mask in by_subject.get(subject(os.path.basename(photo)), [])
        if places.intersection(folders(mask)) <= {*folders(photo)}
        and not (splits(mask) and splits(photo) and splits(mask).isdisjoint(splits(photo)))
    ]
    if len(masks) > 1:
        masks = [mask for mask in masks if folders(mask) == folders(photo)] or masks
        masks = [mask for mask in masks if splits(mask) == splits(photo)] or masks
    if len(masks) > 1:
        shared = os.path.commonpath(masks)
        kinds = {parts(mask[len(shared) :])[0] for mask in masks if os.path.dirname(mask) != shared}
        if len(kinds) > 1:
            choices = " or ".join(option("mask_folder", kind) for kind in sorted(kinds))
            raise BadFile(shared, None, f"has several folders of masks; choose one with {choices}")
        report.reject(photo, BadFile(photo, None, f"its mask could be any of {some(masks, 3)}; keep one"))
    return masks[0] if len(masks) == 1 else None
