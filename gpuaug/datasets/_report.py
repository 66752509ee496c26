"""Collects what is wrong with a dataset, so that the user hears of all of it at once."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from gpuaug.errors import DatasetError

ERROR = "label_error"
WARNINGS = {
    "missing_image": "missing images, left out",
    "missing_labels": "images with no label file, kept as background",
    "empty_labels": "images with an empty label file, kept as background",
    "shared_labels": "images that share a label file with another",
    "repeated_image": "images that are labelled twice, kept twice",
    "zero_size_box": "zero-size boxes, dropped",
    "outside_box": "boxes outside their image, dropped",
    "clipped_box": "boxes well past the edge, clipped",
    "tiny_boxes": "sets whose boxes look normalised, read as pixels",
    "orphan_annotation": "annotations of an unlisted image, dropped",
    "empty_mask": "objects with no segmentation, given an empty mask",
    "unlabelled_image": "images outside every class folder, left out",
    "unsupported_image": "files of an unsupported image type, left out",
    "guessed_encoding": "files that are not UTF-8, read as GBK",
    "unknown_classes": "unreadable files of other splits, whose classes may be absent",
    "unnamed_classes": "sets with no class names, numbered instead",
}
_ERRORS_SHOWN = 5
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}


def plain(text: object) -> str:
    """Spell out control characters, so that a name from a dataset cannot drive a terminal."""
    return "".join(
        ascii(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE else char for char in str(text)
    )


def quoted(text: str) -> str:
    """A value from a file, short enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def some(names: Iterable[str], limit: int = 12) -> str:
    """The first few names, for a message."""
    names = list(names)
    return plain(", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else ""))


@dataclass(frozen=True, slots=True)
class Problem:
    kind: str
    path: str
    line: int | None
    message: str

    def __str__(self) -> str:
        where = self.path if self.line is None else f"{self.path}:{self.line}"
        return plain(f"{where}: {self.message}")


class BadFile(DatasetError):
    """A fault at a known place. Readers record it and go on; users get a plain `DatasetError`."""

    def __init__(self, path: str, line: int | None, message: str) -> None:
        self.problem = Problem(ERROR, path, line, message)
        super().__init__(str(self.problem))


@dataclass
class Report:
    problems: list[Problem] = field(default_factory=list)
    track: Callable[[Sequence[Any]], Iterable[Any]] = iter
    """Wraps each long loop over files; the command line draws a progress bar with it."""

    def add(self, kind: str, path: str, message: str, line: int | None = None) -> None:
        self.problems.append(Problem(kind, path, line, message))

    def has_errors(self) -> bool:
        return any(problem.kind == ERROR for problem in self.problems)

    def raise_errors(self) -> None:
        errors = [str(problem) for problem in self.problems if problem.kind == ERROR]
        if len(errors) > _ERRORS_SHOWN:
            more = len(errors) - _ERRORS_SHOWN
            errors[_ERRORS_SHOWN:] = [f"and {more} more; `gpuaug check` lists them all"]
        if errors:
            raise DatasetError("\n".join(errors))

    def summary(self) -> str:
        """One line for each kind of warning, with its count and its first case."""
        counts = Counter(problem.kind for problem in self.problems)
        first = {problem.kind: problem for problem in reversed(self.problems)}
        return "\n".join(
            f"  {title}: {counts[kind]} (first: {first[kind]})"
            for kind, title in WARNINGS.items()
            if counts[kind]
        )
