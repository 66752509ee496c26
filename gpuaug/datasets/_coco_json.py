"""One COCO file. msgspec builds only the fields named here, so outlines cost no memory unless asked for."""

import os
import re
from contextlib import suppress
from typing import Any, NoReturn

import msgspec

from gpuaug.datasets._report import BadFile, Report
from gpuaug.datasets._text import decode, read_bytes, read_part, wide_encoding

MAX_JSON_BYTES = 8 << 30

_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
# Group 1 is ordinary JSON. The rest is what Python's `json` and people add: NaN, comments, a last comma.
_EXTENSIONS = re.compile(
    rb'((?:[^"NI/,-]++|'
    + _STRING
    + rb"|,(?!\s*+[\]}])|-(?!I))++)|NaN|-?Infinity|//[^\n]*|/\*.*?(?:\*/|\Z)|,",
    re.S,
)
_ENTRY = re.compile(r"\$\.(images|annotations|categories)\[(\d+)\]")
_CATEGORIES = re.compile(rb'"categories"\s*:\s*(\[(?:[\s,]|\{(?:[^"{}]++|' + _STRING + rb")*+\})++\])")
_END_BYTES = 1 << 20


class Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    height: float | None = None
    width: float | None = None


class Category(msgspec.Struct, gc=False):
    id: int | str
    name: str | int
    keypoints: list[str | int] | None = None


class Annotation(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int | str
    bbox: tuple[float, float, float, float]
    iscrowd: int | bool | None = 0


class Categories(msgspec.Struct):
    categories: list[Category] = []


class Entries(msgspec.Struct):
    images: list[msgspec.Raw] = []
    annotations: list[msgspec.Raw] = []
    categories: list[msgspec.Raw] = []


class CocoFile:
    def __init__(self, path: str, report: Report) -> None:
        self.path = path
        self._report = report
        self._data = read_bytes(path, MAX_JSON_BYTES)
        self._lines: dict[str, list[int]] = {}

    def contents(self, *, masks: bool, keypoints: bool) -> Any:
        """The `images`, `annotations` and `categories`."""
        extras: list[Any] = [("segmentation", msgspec.Raw, msgspec.Raw(b"[]"))] if masks else []
        extras += [("keypoints", list[float] | None, None)] if keypoints else []
        annotation: Any = msgspec.defstruct("Annotation", extras, bases=(Annotation,), gc=False)
        fields: list[Any] = [("images", list[Image]), ("annotations", list[annotation] | None, None)]
        return self.parse(msgspec.defstruct("Contents", [*fields, ("categories", list[Category], [])]))

    def parse(self, schema: Any, *, standard: bool = False) -> Any:
        try:
            return msgspec.json.decode(self._data, type=schema, strict=False)
        except RecursionError:
            raise BadFile(self.path, None, "not COCO: it is nested too deeply") from None
        except msgspec.ValidationError as error:
            self._refuse_value(str(error))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            if standard or ("truncated" in str(error) and not wide_encoding(self._data)):
                byte = re.search(r"\(byte (\d+)\)", str(error))
                line = self._data.count(b"\n", 0, int(byte[1]) if byte else None) + 1
                raise BadFile(self.path, line, f"not valid JSON: {error}") from None
        # Files that need rewriting are rare, so the others do not pay for looking.
        text = decode(self._data, self.path, self._report)
        self._data = _EXTENSIONS.sub(_standard_form, text.encode("utf-8", "replace"))
        return self.parse(schema, standard=True)

    def _refuse_value(self, message: str) -> NoReturn:
        entry = _ENTRY.search(message)
        if entry is None:
            raise BadFile(self.path, None, f"not a COCO file of images and annotations: {message}") from None
        if "missing required field" in message and entry[1] == "annotations":
            message += "; captions, panoptic segments and labels without boxes are not read"
        message = message.replace("got `null`", "got `null` or NaN")
        raise BadFile(self.path, self.line(entry[1], int(entry[2])), message) from None

    def line(self, section: str, position: int) -> int | None:
        """The line on which an entry of `images`, `annotations` or `categories` starts."""
        if section not in self._lines:
            try:
                entries = getattr(msgspec.json.decode(self._data, type=Entries), section)
            except (msgspec.DecodeError, RecursionError):
                return None  # A second fault hides the line; the message still gives the entry's position.
            self._lines[section] = lines = []
            line, offset, length = 1, 0, 0
            for entry in entries:
                start = self._data.index(bytes(entry), offset + length)
                line += self._data.count(b"\n", offset, start)
                offset, length = start, len(entry)
                lines.append(line)
        return self._lines[section][position] if position < len(self._lines[section]) else None

    def fault(self, section: str, position: int, message: str) -> BadFile:
        return BadFile(self.path, self.line(section, position), f"{section}[{position}]: {message}")


def _standard_form(match: re.Match[bytes]) -> bytes:
    if match[1] is not None:
        return match[1]
    return b"\n" * match[0].count(b"\n") if match[0].startswith((b"/", b",")) else b"null"


def categories_of(path: str) -> list[Category]:
    """Only the categories. They are at one end of the file, which saves reading a large split for them."""
    if os.path.isfile(path) and os.path.getsize(path) > 2 * _END_BYTES:
        for end in (read_part(path, 0, _END_BYTES), read_part(path, -_END_BYTES, _END_BYTES)):
            found = _CATEGORIES.findall(end)
            if len(found) == 1:
                with suppress(msgspec.DecodeError, UnicodeDecodeError):  # The full parse says what is wrong.
                    return msgspec.json.decode(found[0], type=list[Category], strict=False)
    return CocoFile(path, Report()).parse(Categories).categories
