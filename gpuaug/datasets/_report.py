"""Collects what is wrong with a dataset, so that the user hears of all of it at once."""

import sys
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from gpuaug.errors import DatasetError

ERROR = "label_error"
WARNINGS = {
    "skipped_image": "images with faulty labels, left out",
    "unread_labels": "files that look like labels or masks, not read",
    "missing_image": "missing images, left out",
    "missing_labels": "images with no label file, kept as background",
    "empty_labels": "images with an empty label file, kept as background",
    "repeated_image": "images that are labelled twice, kept twice",
    "zero_size_box": "zero-size boxes, dropped",
    "outside_box": "boxes outside their image, dropped",
    "clipped_box": "boxes well past the edge, clipped",
    "odd_label": "odd labels with only one meaning, read",
    "orphan_annotation": "annotations of an unlisted image, dropped",
    "unlabelled_image": "images without a label, left out",
    "unread_columns": "tables with columns that are empty or not read",
    "similar_classes": "classes that are named nearly alike, kept apart",
    "not_an_object": "points, lines and regions marked to be ignored, left out",
    "several_annotations": "images with several annotations, read from the last or the ground truth",
    "unsupported_image": "files of an unsupported image type, left out",
    "unknown_classes": "unreadable files of other splits, whose classes may be absent",
    "unnamed_classes": "sets with no class names, numbered instead",
}
_ERRORS_SHOWN = 5
_UNPRINTABLE = {"Cc", "Cf", "Cs", "Zl", "Zp"}
_ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


def option(name: str, value: str | bool | None = None) -> str:
    """An argument of `load`, as the reader of a message would type it."""
    if _ON_COMMAND_LINE.get():
        flag = f"--{'no-' * (value is False)}{name.replace('_', '-')}"
        return f"{flag} {value}" if isinstance(value, str) else flag
    return f"{name}={'' if value is None else repr(value)}"


@contextmanager
def options_as_flags() -> Iterator[None]:
    token = _ON_COMMAND_LINE.set(True)
    try:
        yield
    finally:
        _ON_COMMAND_LINE.reset(token)


def plain(text: object) -> str:
    """Spell out control characters, so that a name from a dataset cannot drive a terminal."""
    text = str(text)
    if text.isprintable():
        return text
    return "".join(ascii(char)[1:-1] if unicodedata.category(char) in _UNPRINTABLE else char for char in text)


def quoted(text: str) -> str:
    """A value from a file, short enough for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def some(names: Iterable[str], limit: int = 12) -> str:
    """The first few names, for a message."""
    names = list(names)
    return plain(", ".join(names[:limit]) + (f" and {len(names) - limit} more" if len(names) > limit else ""))


def progress(items: Sequence[Any], description: str, least: int = 0) -> Iterable[Any]:
    """`items`, with a bar on standard error while they are consumed, if that is a terminal."""
    if len(items) < least or not (sys.stderr and sys.stderr.isatty()):
        return items
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    return track(items, escape(plain(description)), console=Console(stderr=True, emoji=False), transient=True)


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
    """Wraps each long loop over files; it may draw a progress bar."""
    rejected: dict[str, list[Problem]] = field(default_factory=dict)
    """The errors that concern one image alone, by its path."""

    def add(self, kind: str, path: str, message: str, line: int | None = None) -> None:
        self.problems.append(Problem(kind, path, line, message))

    def reject(self, image: str, error: BadFile) -> None:
        """Record a fault in one image's labels."""
        self.rejected.setdefault(image, []).append(error.problem)
        self.problems.append(error.problem)

    def excuse_rejected(self) -> None:
        """Turn the errors of each rejected image into one warning."""
        excused = {problem for faults in self.rejected.values() for problem in faults}
        self.problems = [problem for problem in self.problems if problem not in excused]
        self.problems += [replace(faults[0], kind="skipped_image") for faults in self.rejected.values()]

    def has_errors(self) -> bool:
        return any(problem.kind == ERROR for problem in self.problems)

    def raise_errors(self) -> None:
        errors = [str(problem) for problem in self.problems if problem.kind == ERROR]
        count = len(errors)
        if count > _ERRORS_SHOWN:
            more = count - _ERRORS_SHOWN
            errors[_ERRORS_SHOWN:] = [f"and {more} more; `gpuaug check` lists them all"]
        if errors and sum(map(len, self.rejected.values())) == count:
            errors.append(f"{option('on_error', 'skip')} leaves out the images concerned")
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
