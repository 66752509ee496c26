"""Parses one Pascal VOC annotation file, and says on which line a fault is."""

import re
from dataclasses import dataclass, field
from typing import NoReturn
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

import numpy as np

from gpuaug.datasets._index import MAX_SIDE
from gpuaug.datasets._report import BadFile, Report, quoted
from gpuaug.datasets._text import class_name, line_at, number
from gpuaug.plan.rotated import corners_of

_DECLARATION = re.compile(r"\s*<\?xml\s[^>]*>")
_ODD_TAG = re.compile(r"<[a-z_0-9]*+[^a-z_0-9>/]")  # one with capitals, a prefix or attributes
CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "no": False, "unspecified": False}
_FLAGS |= {"1": True, "true": True, "yes": True}


@dataclass(slots=True)
class Annotation:
    filename: str = ""
    size: tuple[int, int] = (0, 0)
    names: list[str] = field(default_factory=list)
    corners: list[float] = field(default_factory=list)
    difficult: list[bool] = field(default_factory=list)
    blank: bool = False


class Document:
    """A parsed file that can say on which line an element starts."""

    def __init__(self, path: str, text: str) -> None:
        self.path = path
        if (entity := text.find("<!ENTITY")) >= 0:
            raise BadFile(
                path, line_at(text, entity), "XML entities are refused: they can expand without limit"
            )
        # The text is decoded already, and blank lines before a declaration are not well-formed.
        if declaration := _DECLARATION.match(text):
            text = "\n" * declaration[0].count("\n") + text[declaration.end() :]
        self._text = text
        self._lines: dict[Element, int] = {}
        try:
            self.root = ElementTree.fromstring(text)
        except ElementTree.ParseError as error:
            reason = expat.ErrorString(error.code)
            raise BadFile(path, error.position[0], f"not valid XML: {reason}") from error
        for element in self.root.iter() if _ODD_TAG.search(text) else ():
            if not element.tag.islower() or element.tag[0] == "{":
                element.tag = element.tag.rpartition("}")[2].lower()

    def line(self, element: Element) -> int:
        # ElementTree keeps no positions, and parsing in Python for them is three times slower.
        if not self._lines:
            starts: list[int] = []
            parser = expat.ParserCreate()
            parser.StartElementHandler = lambda *_: starts.append(parser.CurrentLineNumber)
            parser.Parse(self._text, True)
            self._lines = dict(zip(self.root.iter(), starts, strict=True))
        return self._lines[element]

    def fail(self, element: Element, message: str) -> NoReturn:
        raise BadFile(self.path, self.line(element), message)

    def one(self, parent: Element, tag: str) -> Element:
        found = parent.findall(tag)
        if len(found) != 1:
            self.fail(parent, f"<{parent.tag}> needs one <{tag}>, but has {len(found)}")
        return found[0]

    def pixels(self, element: Element) -> float:
        try:
            value = number(element.text or "")
        except ValueError as error:
            self.fail(element, f"<{element.tag}>: {error}")
        if abs(value) > MAX_SIDE:
            self.fail(element, f"<{element.tag}>: {value:g} is too large to be pixels")
        return value


def parse_annotation(path: str, text: str, report: Report) -> Annotation:
    document = Document(path, text)
    root = document.root
    if root.tag != "annotation":
        document.fail(root, f"not Pascal VOC: the root element is <{root.tag}>, not <annotation>")
    annotation = Annotation((root.findtext("filename") or "").strip(), _size(document))
    for element in root.iter("object"):
        name = document.one(element, "name")
        try:
            annotation.names.append(class_name(name.text or ""))
        except ValueError as error:
            document.fail(name, str(error))
        annotation.corners += _corners(document, element, report)
        annotation.difficult.append(_difficult(document, element))
    if not annotation.names and (stray := next(root.iter("bndbox"), None)) is not None:
        document.fail(stray, "<bndbox> is not inside an <object>")
    return annotation


def _size(document: Document) -> tuple[int, int]:
    size = document.root.find("size")
    sides = []
    for tag in ("height", "width"):
        element = None if size is None else size.find(tag)
        if element is None or not (element.text or "").strip():
            return 0, 0
        side = document.pixels(element)
        if side < 0 or side % 1:
            document.fail(element, f"<{tag}>: {side:g} is not a whole number of pixels")
        sides.append(int(side))
    return (sides[0], sides[1]) if all(sides) else (0, 0)


def _corners(document: Document, element: Element, report: Report) -> list[float]:
    if element.find("robndbox") is not None:
        document.fail(element, "roLabelImg's rotated boxes (<robndbox>) are not supported")
    box = document.one(element, "bndbox")
    left, top, right, bottom = (document.pixels(document.one(box, tag)) for tag in CORNERS)
    if right < left or bottom < top:
        report.add("odd_label", document.path, "the box ends before it starts", document.line(box))
        (left, right), (top, bottom) = sorted((left, right)), sorted((top, bottom))
    if (attributes := element.find("attributes")) is not None:
        for attribute in attributes:  # CVAT's, which turns a box about its centre
            if attribute.findtext("name") == "rotation" and (
                degrees := document.pixels(document.one(attribute, "value"))
            ):
                corners = corners_of(
                    np.array([[(left + right) / 2, (top + bottom) / 2, right - left, bottom - top, -degrees]])
                )[0]
                return [*corners.min(axis=0), *corners.max(axis=0)]
    return [left, top, right, bottom]


def _difficult(document: Document, element: Element) -> bool:
    flag = element.find("difficult")
    if flag is None:
        return False
    text = (flag.text or "").strip().lower()
    if text not in _FLAGS:
        text = re.sub(r"[.,]0*(e[+-]?0+)?$", "", text)
    if text not in _FLAGS:
        document.fail(flag, f"<difficult> is {quoted(text)}, not 0 or 1")
    return _FLAGS[text]
