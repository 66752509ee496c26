"""Chooses the format that explains a folder's files, and says what is left unexplained."""

import os
from contextlib import suppress
from dataclasses import replace
from functools import cache

from gpuaug.datasets import _folders
from gpuaug.datasets._candidates import Candidate, Survey
from gpuaug.datasets._files import IMAGE_FOLDERS, LABEL_FOLDERS, stem
from gpuaug.datasets._formats import FORMATS, WITHOUT_LABEL_FILES, Format
from gpuaug.datasets._index import Index
from gpuaug.datasets._report import BadFile, Report, option, plain, some
from gpuaug.datasets._source import Request, Source, is_split, label_files, only_the_pictures
from gpuaug.datasets._text import peek
from gpuaug.errors import ArgumentError, DatasetError

_SEARCH_DEPTH = 2
_SEARCH_WIDTH = 20

_Found = list[tuple[Format, Source]]


def find_source(path: str, request: Request) -> Source:
    found = _candidates(path, request)
    if any(each.ranked for each, _ in found):
        return _choose(path, found, request)
    if request.format not in WITHOUT_LABEL_FILES:
        # The unranked formats search a whole tree, and so would take a part of a dataset that lies inside.
        inside = _candidates_inside(path, request, _SEARCH_DEPTH)
        if len(inside) == 1:
            ((inner, its_own),) = inside.items()
            is_all = {each for each, _ in found} <= {each for each, _ in its_own} or its_own[0][0].ranked
            if is_all and (request.images or _leads_only_to(path, inner, request)):
                return _choose(inner, its_own, request)
        if found and not any(each.ranked for own in inside.values() for each, _ in own):
            return _choose(path, found, request)
        if inside:
            paths = some(os.path.relpath(inner, path) for inner in inside)
            raise DatasetError(
                f"{plain(path)} is not one dataset; give the path of one inside it ({paths}), "
                f"or pass {option('format')} if its subfolders hold images with their labels beside them"
            )
    if request.format in (None, *WITHOUT_LABEL_FILES) and (source := _folders.find(path, request)):
        if request.images:
            raise ArgumentError(f"{option('images')} is for labels kept apart, but {plain(path)} holds none")
        _refuse_options(source, (), request)
        return source
    for file in label_files(path, request.files, (".csv", ".tsv", ".json")):
        if len(peek(file).strip().splitlines()) <= file.lower().endswith("sv"):  # which may have a header
            raise BadFile(file, None, "is empty")
    expected = f"no dataset: expected images, or label files in one of {some(each.name for each in FORMATS)}"
    expected = f"no {request.format} dataset" if request.format else expected
    raise DatasetError(f"{plain(path)} holds {expected}")


def account_for_files(source: Source, index: Index, request: Request, report: Report) -> None:
    """Report what looks like labels of these images and was not read. Naming the format waives this."""
    if request.format or not os.path.isdir(source.path):
        return
    candidates = Survey(source.path, index.paths, request.files).candidates(source.explains)
    rivals = cache(lambda: _rivals(source, request))
    for candidate in candidates:
        readers = [option("format", rival.format) for rival in rivals() if rival.explains(candidate.path)]
        is_empty = candidate.kind == "table" and not peek(candidate.path).strip()
        what = "a mask" if candidate.kind == "mask" else "labels"
        fault = f"is empty, though it looks like {what}" if is_empty else f"looks like {what}"
        fault += f"; {' or '.join(readers)} may read it" if readers else ""
        if source.format in WITHOUT_LABEL_FILES and (len(index.classes) < 2 or candidate.decisive):
            fault += "" if readers or is_empty else ", but not in a layout that can be read"
            raise BadFile(candidate.path, None, f"{fault}; {only_the_pictures()}")
        confirm = option("format", source.format)
        report.add("unread_labels", candidate.path, f"{fault}; {confirm} confirms that it is not wanted")


def _rivals(source: Source, request: Request) -> list[Source]:
    """The other ways to read the same folder."""
    found = []
    for name in (each.name for each in FORMATS if each.name != source.format):
        with suppress(DatasetError):  # Then it is no way to read it.
            found += [rival for _, rival in _candidates(source.path, replace(request, format=name))]
    return found


def _candidates(path: str, request: Request) -> _Found:
    found: _Found = []
    finders = [(each, each.find) for each in FORMATS]
    undescribed = [(each, each.find_undescribed) for each in FORMATS[::-1] if each.find_undescribed]
    for each, find in sorted(finders + undescribed, key=lambda pair: not pair[0].ranked):
        if request.format not in (None, each.name) or any(each is other for other, _ in found):
            continue
        if source := find(path, request):
            found.append((each, source))
            if (each.ranked or not os.path.isdir(path)) and not _unserved(each.options, request):
                break
    return found


def _choose(path: str, found: _Found, request: Request) -> Source:
    able = [(each, source) for each, source in found if not _unserved(each.options, request)]
    if not able:
        _refuse_options(found[0][1], found[0][0].options, request)
    if request.format is None and os.path.isdir(path) and (len(able) > 1 or not able[0][0].ranked):
        candidates = Survey(path, request.files.images_under(path), request.files).candidates()
        able = _best_explanations(able, candidates)
        if not able[0][0].ranked:
            # A table of run lengths, say, is no rival to the mask files that it repeats.
            able = [each for each in able if len(able) > 1 and _gives_labels(each[1])] or able
            if not _unserved((), request) and (folders := _class_folders(path, able, candidates, request)):
                return folders
            if len(able) > 1:
                names = " or ".join(option("format", each.name) for each, _ in able)
                raise DatasetError(f"{plain(path)} can be read in several ways; choose one with {names}")
    return able[0][1]


def _gives_labels(source: Source) -> bool:
    return not source.repeats_masks and any(i.paths and (i.classes or i.mask_paths) for i in source.others())


def _class_folders(path: str, rivals: _Found, candidates: list[Candidate], request: Request) -> Source | None:
    """The reading as class folders, unless it would serve masks as photos, or label files overrule it."""
    own = [each for each in candidates if any(source.explains(each.path) for _, source in rivals)]
    if any(candidate.decisive and candidate.kind != "mask" for candidate in own):
        return None
    # Any table may lie beside class folders, but a labelling tool's export of many images is their labels.
    if all(each.kind == "table" for each in own) and any(each.name != "table" for each, _ in rivals):
        return None
    source = _folders.find_classes(path, request)
    served = (image for index in source.others() for image in index.paths) if source else ()
    return source if {candidate.path for candidate in own}.isdisjoint(served) else None


def _best_explanations(found: _Found, candidates: list[Candidate]) -> _Found:
    """Those that label at least half as many images as any other. A file for many images labels them all."""
    explained = [[each for each in candidates if source.explains(each.path)] for _, source in found]
    counts = [
        len({stem(os.path.basename(candidate.path)) for candidate in own})
        if own and all(candidate.kind != "table" for candidate in own)
        else None
        for own in explained
    ]
    most = max(filter(None, counts), default=0)
    return [each for each, count in zip(found, counts, strict=True) if count is None or 2 * count >= most]


def _unserved(taken: tuple[str, ...], request: Request) -> list[str]:
    """The options that were given, and that only other formats take."""
    special = dict.fromkeys(name for each in FORMATS for name in each.options)
    return [name for name in special if name not in taken and getattr(request, name) not in (None, False)]


def _refuse_options(source: Source, taken: tuple[str, ...], request: Request) -> None:
    for name in _unserved(taken, request):
        takers = ", ".join(each.name for each in FORMATS if name in each.options)
        raise ArgumentError(f"{option(name)} is for {takers} only; {plain(source.path)} is {source.format}")


def _candidates_inside(path: str, request: Request, depth: int) -> dict[str, _Found]:
    """The datasets a little way down, as after unpacking an archive. Many subfolders are classes instead."""
    names = request.files[path].folders
    inside: dict[str, _Found] = {}
    if depth and len(names) <= _SEARCH_WIDTH:
        for name in names:
            if not is_split(name) and name.lower() not in (*IMAGE_FOLDERS, *LABEL_FOLDERS):
                child = os.path.join(path, name)
                found = _candidates(child, request)
                inside |= {child: found} if found else _candidates_inside(child, request, depth - 1)
    return inside


def _leads_only_to(top: str, inner: str, request: Request) -> bool:
    """Whether every image under `top` is under `inner`."""
    while inner != top:
        inner, name = os.path.split(inner)
        listing = request.files[inner]
        others = (os.path.join(inner, each) for each in listing.folders if each != name)
        if any(found.images for other in others for found in request.files.walk(other)):
            return False
    return True
