"""Reads VOC files as programs write them, thrice as fast as the XML parser, which gets the others."""

import operator
import re
from functools import cache, lru_cache
from itertools import chain

from gpuaug.datasets._files import Files
from gpuaug.datasets._report import BadFile, Report
from gpuaug.datasets._text import MAX_LABEL_BYTES, read_bytes, tidy
from gpuaug.datasets._voc_xml import CORNERS, Annotation, parse_annotation

_SPACE, _TEXT = r"[ \t\n]*+", r"[^<>&\x00-\x1f\ufffd-\uffff]++"
_VALUE = re.compile(rf">{_TEXT}</")
_HEADER = {
    "filename": re.compile(rf"<filename>({_TEXT})<"),
    "height": re.compile(r"<height>([1-9][0-9]{0,5})<"),
    "width": re.compile(r"<width>([1-9][0-9]{0,5})<"),
}
_CORNER_ORDER = re.compile("<bndbox>" + r"\s*+<([xy]m(?:in|ax))>[^>]*+>" * 4)
_NAMED_OBJECT = re.compile(rb"<object>\s*+<name>([\w .-]++)</name>")


def read_annotation(path: str, files: Files, report: Report) -> Annotation:
    text = files.text(path, report)
    if not text.strip():
        return Annotation(blank=True)
    return plain_annotation(text) or parse_annotation(path, text, report)


def class_names(path: str, files: Files, report: Report) -> list[str]:
    """Only the objects' names. Where each comes first in its object, the file need not be parsed."""
    data = read_bytes(path, MAX_LABEL_BYTES)
    names = _NAMED_OBJECT.findall(data)
    if (
        names
        and len(names) == data.lower().count(b"object") // 2
        and b"<!" not in data
        and data.rstrip().endswith(b"</annotation>")
    ):
        return [name.decode().strip() for name in names]
    return read_annotation(path, files, report).names


def plain_annotation(text: str) -> Annotation | None:
    """What the parser would give, or `None` if anything is unusual."""
    first = _CORNER_ORDER.search(text)
    if first is None or len(set(order := first.groups())) < 4:
        return None
    pieces = _plain_object(order).split(text)
    around = pieces[::7]
    rest = f"{around[0]}<cut/>{around[-1]}"
    if len(around) < 2 or "".join(around[1:-1]).strip(" \t\n") or not _is_sound(_VALUE.sub(">1</", rest)):
        return None
    filename, height, width = (pattern.search(rest) for pattern in _HEADER.values())
    left, top, right, bottom = ([*map(float, pieces[3 + order.index(tag) :: 7])] for tag in CORNERS)
    names = [*map(tidy, pieces[1::7])]
    if not (filename and height and width and all(names)) or any(
        map(operator.gt, left + top, right + bottom)
    ):
        return None
    corners = [*chain.from_iterable(zip(left, top, right, bottom, strict=True))]
    difficult = [flag == "1" for flag in pieces[2::7]]
    return Annotation(filename[1].strip(), (int(height[1]), int(width[1])), names, corners, difficult)


@cache
def _plain_object(order: tuple[str, ...]) -> re.Pattern[str]:
    """Its groups are the name, the flag, and the corners in this order."""
    unused = "|".join(rf"<{tag}>[\w ]*+</{tag}>" for tag in ("pose", "truncated", "occluded"))
    gap = rf"{_SPACE}(?:(?:{unused}){_SPACE})*+"
    corners = "".join(rf"<{tag}>(-?\d{{1,6}}+(?:\.\d++)?+)</{tag}>{_SPACE}" for tag in order)
    return re.compile(
        rf"<object>{gap}<name>({_TEXT})</name>{gap}(?:<difficult>([01])</difficult>{gap})?"
        rf"<bndbox>{_SPACE}{corners}</bndbox>{gap}</object>",
        re.A,
    )


@lru_cache(maxsize=16)
def _is_sound(skeleton: str) -> bool:
    """Whether a file without its objects, and with 1 for every value, parses. A dataset has few of these."""
    if (
        "<!" in skeleton
        or "<?" in skeleton.lstrip()[2:]
        or any(skeleton.lower().count(tag) != 2 for tag in _HEADER)
    ):
        return False
    try:
        return parse_annotation("", skeleton, Report()) == Annotation("1", (1, 1))
    except BadFile:
        return False
