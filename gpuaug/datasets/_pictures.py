"""Finds the images that a table or an export names, wherever they lie under a folder."""

import os
from functools import cache

from gpuaug.datasets._files import IMAGE_FOLDERS, Files, fold, grouped, image_stem, parts
from gpuaug.datasets._report import quoted, some
from gpuaug.datasets._source import WHOLE, canonical, spaced, split_words


class Pictures:
    def __init__(self, top: str, paths: list[str]) -> None:
        self.top, self.paths = top, paths
        stems = [(fold(image_stem(os.path.basename(path))), path) for path in paths]
        # A spreadsheet saves 007 as 7.
        stems += [
            (f"/{s.lstrip('0') or 0}", path) for s, path in stems if s.isdecimal() and s.startswith("0")
        ]
        self._by_stem = grouped(stems)
        self._folders = {fold(os.path.basename(folder)) for folder in set(map(os.path.dirname, paths))}

    @classmethod
    def under(cls, top: str, files: Files) -> "Pictures":
        return cls(top, files.images_under(top))

    def named(self, written: str) -> list[str]:
        name = fold((parts(written) or [""])[-1])
        found = (self._by_stem.get(key) for key in (image_stem(name), name, f"/{name}"))
        return next(filter(None, found), [])

    def find(self, written: str, near: str, split: str) -> str | None:
        """Of namesakes, the one with that path, then in that split, then under `near`, then in `images`.

        Raises `ValueError` if that leaves several.
        """
        matches, steps = self.named(written), [fold(step) for step in parts(written) if step != ".."]
        if len(steps) > 1 and steps[-2] in self._folders:  # An image that it lacks is not another folder's.
            matches = [each for each in matches if f"{os.sep}{steps[-2]}{os.sep}" in fold(each)]
        if len(matches) > 1:
            for length in range(1, len(steps) + 1):
                tail = os.sep + os.sep.join(steps[-length:])
                ending = [m for m in matches if fold(m).endswith(tail) or fold(image_stem(m)).endswith(tail)]
                matches = ending or matches
            matches = [m for m in matches if canonical(split_of(m, self.top)) == canonical(split)] or matches
            matches = [each for each in matches if each.startswith(os.path.join(near, ""))] or matches
            matches = [each for each in matches if fold(parts(each)[-2]) in IMAGE_FOLDERS] or matches
        if len(matches) > 1:
            raise ValueError(f"{quoted(written)} could be any of {some(matches, 3)}")
        return matches[0] if matches else None


def split_of(path: str, top: str) -> str:
    """The split that the first such folder between `top` and this file is named after."""
    folders = path[len(top) :].split(os.sep)[:-1]
    return next((words[0] for folder in folders if len(words := split_words(spaced(folder))) == 1), WHOLE)


def by_split(paths: list[str], top: str) -> dict[str, list[str]]:
    """All are one split, unless each is in a folder that is named after one."""
    name_of = cache(lambda folder: split_of(folder + os.sep, top))
    splits = grouped((name_of(os.path.dirname(path)), path) for path in paths)
    return {WHOLE: paths} if WHOLE in splits else splits
