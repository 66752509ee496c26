"""Messages and progress bars. Both go to standard error, so that standard output can be piped."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TypeVar

from gpuaug.datasets._report import plain

T = TypeVar("T")

_KEYWORD = re.compile(r"(?<=\s)(split|images|format|classes)=(?:'(\w+)')?|(masks|keypoints)=True")


def as_flags(message: str) -> str:
    """The library's messages name keyword arguments; here they are flags."""
    return _KEYWORD.sub(lambda m: f"--{m[1] or m[3]} {m[2] or ''}".rstrip(), message)


def tell(message: str) -> None:
    print("gpuaug:", "\n".join(map(plain, as_flags(message).split("\n"))), file=sys.stderr)


def progress(items: Sequence[T], description: str) -> Iterable[T]:
    """`items`, with a bar while they are consumed if there is a terminal to draw it on."""
    if not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import track

    console = Console(stderr=True, emoji=False)
    return track(items, escape(plain(description)), console=console, transient=True)
