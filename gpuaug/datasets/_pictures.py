"""Finds the images that a table or an export names, wherever they lie under a folder."""

import os
from collections import defaultdict

from gpuaug.datasets._files import Files, fold, image_stem, parts
from gpuaug.datasets._report import quoted, some
from gpuaug.datasets._source import WHOLE, canonical, spaced, split_words


class Pictures:
    def __init__(self, top: str, paths: list[str]) -> None:
        self.top, self.paths = top, paths
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for path in self.paths:
            self._by_stem[name := fold(image_stem(os.path.basename(path)))].append(path)
            if name.isdecimal() and name.startswith("0"):  # a spreadsheet saves 007 as 7
                self._by_stem[f"/{name.lstrip('0') or 0}"].append(path)

    @classmethod
    def under(cls, top: str, files: Files) -> "Pictures":
        return cls(top, files.images_under(top))

    def named(self, written: str) -> list[str]:
        name = fold((parts(written) or [""])[-1])
        found = (self._by_stem.get(key) for key in (image_stem(name), name, f"/{name}"))
        return next(filter(None, found), [])

    def find(self, written: str, near: str, split: str) -> str | None:
        """Of namesakes, the one with that path, then in that split, then under the folder `near`.

        Raises `ValueError` if that leaves several.
        """
        matches = self.named(written)
        if len(matches) > 1:
            steps = [fold(step) for step in parts(written) if step != ".."]
            for length in range(1, len(steps) + 1):
                tail = os.sep + os.sep.join(steps[-length:])
                matches = [
                    each
                    for each in matches
                    if fold(each).endswith(tail) or fold(image_stem(each)).endswith(tail)
                ] or matches
            matches = [each for each in matches if same_split(split_of(each, self.top), split)] or matches
            matches = [each for each in matches if each.startswith(os.path.join(near, ""))] or matches
        if len(matches) > 1:
            raise ValueError(f"{quoted(written)} could be any of {some(matches, 3)}")
        return matches[0] if matches else None


def split_of(path: str, top: str) -> str:
    """The split that the first such folder between `top` and this file is named after."""
    folders = path[len(top) :].split(os.sep)[:-1]
    return next((words[0] for folder in folders if len(words := split_words(spaced(folder))) == 1), WHOLE)


def same_split(first: str, second: str) -> bool:
    return canonical(first) == canonical(second)


def by_split(paths: list[str], top: str) -> dict[str, list[str]]:
    """All are one split, unless each is in a folder that is named after one."""
    splits: dict[str, list[str]] = defaultdict(list)
    names: dict[str, str] = {}
    for path in paths:
        if (folder := os.path.dirname(path)) not in names:
            names[folder] = split_of(path, top)
        splits[names[folder]].append(path)
    return {WHOLE: paths} if WHOLE in splits else dict(splits)
