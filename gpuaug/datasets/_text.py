"""The one place where label files become text, JSON or XML, and text becomes numbers."""

import math
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from json import detect_encoding
from typing import Any

import msgspec
from lxml import etree

from gpuaug.datasets._report import BadFile, option, quoted

MAX_LABEL_BYTES = 16 << 20
MAX_LIST_BYTES = 1 << 30
MAX_JSON_BYTES = 8 << 30

# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_NEWLINE = re.compile(r"\r\r\n|\r\n?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")

# Entities may not name other files, and libxml2 limits how far they expand.
_XML = {
    "resolve_entities": "internal",
    "remove_blank_text": True,
    "remove_comments": True,
    "remove_pis": True,
}
_AS_DECLARED, _AS_UTF8 = etree.XMLParser(**_XML), etree.XMLParser(encoding="utf-8", **_XML)


def read_bytes(path: str, limit: int, only_start: bool = False) -> bytes:
    """A file of at most `limit` bytes, or that much of the start of any file."""
    # A file object would double the time for a small file.
    try:
        file = os.open(path, _OPEN_FLAGS)
        try:
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                raise BadFile(path, None, "not a regular file")
            if status.st_size > limit and not only_start:
                message = f"{status.st_size:,} bytes is over the limit of {limit:,} for this kind of file"
                raise BadFile(path, None, message)
            data, length = b"", min(limit, status.st_size)
            while len(data) < length and (more := os.read(file, length - len(data))):
                data += more
            return data
        finally:
            os.close(file)
    except OSError as error:
        raise BadFile(path, None, f"cannot be read: {error.strerror}") from error


def decode(data: bytes, path: str, encoding: str | None) -> str:
    """In the form of Unicode that the first bytes show, or else in `encoding`, or else in UTF-8."""
    codec = shown if (shown := detect_encoding(data)) != "utf-8" else encoding or shown
    try:
        return data.decode(codec)
    except UnicodeDecodeError as error:
        advice = f"pass {option('encoding')} with a name such as cp1252 or gbk, or save the file as UTF-8"
        line = data.count(b"\n", 0, error.start) + 1
        raise BadFile(path, line, f"is not {codec} text; {advice}") from None


def read_text(path: str, encoding: str | None, limit: int) -> str:
    """A file's text, with `\\n` line ends."""
    text = _NEWLINE.sub("\n", decode(read_bytes(path, limit), path, encoding))
    if "\0" in text:
        message = f"holds a NUL byte; if it is text, name its encoding with {option('encoding')}"
        raise BadFile(path, line_at(text, text.index("\0")), message)
    # Joined files carry marks in the middle, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a")


def peek(path: str, size: int = 1 << 16) -> str:
    """The start of a file, to tell what kind it is."""
    data = read_bytes(path, size, only_start=True)
    return data.decode(detect_encoding(data), "replace").replace("\r", "\n")


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def rows(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank or a comment, stripped, with its number."""
    for line, row in enumerate(text.split("\n"), 1):
        row = row.strip()
        if row and not row.startswith(("#", "// ")):
            yield line, row


def listed_names(text: str) -> list[tuple[int, str]]:
    """The entries of a list of images, with their line numbers."""
    return [
        (line, row.partition(" # ")[0].partition("\t#")[0].rstrip().strip('"').replace("\\", "/"))
        for line, row in rows(text)
    ]


def number(text: str) -> float:
    """A finite number, with a decimal point or comma. Raises `ValueError` with the reason."""
    if "," in text and _THOUSANDS.fullmatch(text.strip()):
        raise ValueError(
            f"the comma in {quoted(text)} could mark decimals or thousands; write it without one"
        )
    try:
        value = float(text.replace(",", ".").replace("\u2212", "-").replace("_", "?"))
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a number") from None
    if not math.isfinite(value):
        raise ValueError(f"{quoted(text)} is not a finite number")
    return value


def tidy(name: str) -> str:
    """One spelling for names that look the same, which would otherwise become two classes."""
    if not name.isascii():
        name = unicodedata.normalize("NFC", name.replace("\xa0", " ").replace("\u200b", ""))
    return name.strip()


@lru_cache(maxsize=1024)
def class_name(text: str) -> str:
    """A tidy class name. Raises `ValueError` with the reason."""
    if not (name := tidy(text)):
        raise ValueError("a class name is empty")
    return name


def read_json(path: str, encoding: str | None, limit: int = MAX_JSON_BYTES) -> bytes:
    """As UTF-8. A large file that is so already is not copied."""
    data = read_bytes(path, limit)
    return decode(data, path, encoding).encode() if encoding or detect_encoding(data) != "utf-8" else data


def parse_json(data: bytes, schema: Any, path: str, line: int | None = None) -> Any:
    """Only the fields that `schema` names are built. `line` is where `data` is, if it is part of a file."""
    try:
        return msgspec.json.decode(data, type=schema, strict=False)
    except RecursionError:
        raise BadFile(path, line, "its JSON is nested too deeply") from None
    except msgspec.ValidationError as error:
        raise BadFile(path, line, str(error)) from error
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        decode(data, path, None)  # which raises if the encoding is the cause
        at = int(byte[1]) if (byte := re.search(r"\(byte (\d+)\)", str(error))) else len(data)
        near = quoted(data[max(at - 12, 0) : at + 12].decode(errors="replace"))
        advice = "; JSON has no comments, NaN or last commas" if byte else ""
        message, line = f"not valid JSON near {near}: {error}{advice}", line or data.count(b"\n", 0, at) + 1
        raise (BadFile(path, line, message) if data.strip() else BadFile(path, None, "is empty")) from None


def parse_xml(data: bytes, path: str, encoding: str | None) -> Any:
    """The root element."""
    data = decode(data, path, encoding).encode() if encoding else data
    try:
        return etree.fromstring(data.lstrip(), _AS_UTF8 if encoding else _AS_DECLARED)
    except etree.XMLSyntaxError as error:
        advice = f"; pass {option('encoding')} with a name such as cp1252 or gbk" * ("encod" in error.msg)
        raise BadFile(path, error.lineno, f"not valid XML: {error.msg}{advice}") from None


def root_tag(path: str) -> str:
    """That of an XML file, from its start alone; "" if it has none."""
    root = etree.fromstring(peek(path, 4096).strip().encode() or b" ", etree.XMLParser(recover=True, **_XML))
    return "" if root is None else root.tag.rpartition("}")[2].lower()
