"""Apple's Create ML: a JSON list of images, whose boxes are a centre and a size in pixels."""

import re
from collections.abc import Iterator
from typing import Any

from gpuaug.datasets._exports import Entry, Export
from gpuaug.datasets._report import BadFile, Report
from gpuaug.datasets._shapes import Shape, outlined, rectangle
from gpuaug.datasets._source import Request
from gpuaug.datasets._text import number, parse_json, peek, read_json

_START = re.compile(r'\s*\[\s*\{(?=.*"annotations?"\s*:\s*\[(\s*\]|.*"coordinates"))(?!.*"data"\s*:)', re.S)


def _entries(path: str, request: Request, report: Report) -> Iterator[Entry]:
    images = parse_json(read_json(path, request.files.encoding), list[dict[str, Any]], path)
    for at, image in enumerate(images):
        try:
            name = image.get("imagefilename") or image.get("imageFilename") or image["image"]
            boxes = image["annotation" if "annotation" in image else "annotations"]
            yield Entry([str(name)], [*map(_label, boxes)], map(_object, boxes))
        except (KeyError, TypeError):
            raise BadFile(path, None, f"entry {at + 1} needs an image, and annotations with labels") from None


def _object(box: dict[str, Any]) -> Shape:
    x, y, width, height = (number(str(box["coordinates"][key])) for key in ("x", "y", "width", "height"))
    return outlined(_label(box), [rectangle(x - width / 2, y - height / 2, x + width / 2, y + height / 2)])


def _label(box: dict[str, Any]) -> str:
    return "" if box["label"] is None else str(box["label"])


find = Export("createml", (".json",), lambda path: bool(_START.match(peek(path, 4096))), _entries).find
