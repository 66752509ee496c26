"""One Pascal VOC annotation file."""

import re
from functools import lru_cache
from typing import Any, NoReturn

from gpuaug.datasets._index import MAX_SIDE
from gpuaug.datasets._parsers import parse_xml
from gpuaug.datasets._report import BadFile, Report, quoted
from gpuaug.datasets._shapes import Labelled, Shape, outlined, recorded_size, rectangle
from gpuaug.datasets._text import class_name, number

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "no": False, "unspecified": False}
_FLAGS |= {"1": True, "true": True, "yes": True}


def parse_annotation(data: bytes, path: str, encoding: str | None, report: Report) -> Labelled:
    """Its `path` is the image's name as the file gives it."""
    if not data.strip(b" \t\r\n\xef\xbb\xbf"):
        report.add("empty_labels", path, "is empty")
        return Labelled("", path)
    root = parse_xml(data, path, encoding)
    if _plain(root.tag) != "annotation":
        _fail(path, root, f"not Pascal VOC: the root element is <{root.tag}>, not <annotation>")
    fields, size = _children(root), (0, 0)
    sides = _children(fields.get("size", ()))
    if all(tag in sides and (sides[tag].text or "").strip() for tag in ("height", "width")):
        height, width = _pixels(path, sides["height"]), _pixels(path, sides["width"])
        try:
            size = recorded_size(height, width)
        except ValueError as error:
            _fail(path, fields["size"], str(error))
    shapes = [_object(path, each, report) for each in root.iter("{*}object", "{*}Object", "{*}OBJECT")]
    for stray in () if shapes else root.iter("{*}bndbox"):
        _fail(path, stray, "<bndbox> is not inside an <object>")
    return Labelled(
        (fields["filename"].text or "").strip() if "filename" in fields else "", path, size, shapes
    )


@lru_cache(maxsize=256)
def _plain(tag: str) -> str:
    return tag.rpartition("}")[2].lower()


def _children(element: Any) -> dict[str, Any]:
    return {_plain(child.tag): child for child in element}


def _fail(path: str, element: Any, message: str) -> NoReturn:
    raise BadFile(path, element.sourceline, message)


def _fields(path: str, element: Any, needed: tuple[str, ...]) -> dict[str, Any]:
    """The children, of which those that are `needed` must be there once."""
    fields = _children(element)
    for tag in needed:
        if tag not in fields or (len(fields) < len(element) and len(element.findall(fields[tag].tag)) > 1):
            _fail(
                path, element, f"<{element.tag}> needs one <{tag}>, but has {'more' if tag in fields else 0}"
            )
    return fields


def _pixels(path: str, element: Any) -> float:
    try:
        value = number(element.text or "")
    except ValueError as error:
        _fail(path, element, f"<{element.tag}>: {error}")
    if abs(value) > MAX_SIDE:
        _fail(path, element, f"<{element.tag}>: {value:g} is too large to be pixels")
    return value


def _object(path: str, element: Any, report: Report) -> Shape:
    fields = _fields(path, element, ("name",))
    if "robndbox" in fields:
        _fail(path, element, "roLabelImg's rotated boxes (<robndbox>) are not supported")
    try:
        name = class_name(fields["name"].text or "")
    except ValueError as error:
        _fail(path, fields["name"], str(error))
    box = _fields(path, element, ("bndbox",))["bndbox"]
    corners = _fields(path, box, _CORNERS)
    left, top, right, bottom = [_pixels(path, corners[tag]) for tag in _CORNERS]
    if right < left or bottom < top:
        report.add("odd_label", path, "the box ends before it starts", box.sourceline)
        (left, right), (top, bottom) = sorted((left, right)), sorted((top, bottom))
    shape = Shape(name, (left, top, right, bottom), element.sourceline)
    for attribute in fields.get("attributes", ()):  # CVAT's, which turns a box about its centre
        if attribute.findtext("name") == "rotation":
            degrees = _pixels(path, _fields(path, attribute, ("value",))["value"])
            shape.box = outlined(name, [rectangle(left, top, right, bottom, degrees)]).box
    if (flag := fields.get("difficult")) is not None and (text := flag.text) != "0":
        text = re.sub(r"[.,]0*(e[+-]?0+)?$", "", (text or "").strip().lower())
        if text not in _FLAGS:
            _fail(path, flag, f"<difficult> is {quoted(text)}, not 0 or 1")
        shape.difficult = _FLAGS[text]
    return shape
