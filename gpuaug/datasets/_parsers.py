"""JSON and XML through their libraries, with each fault as the file, the line and the cause."""

import re
from json import detect_encoding
from typing import Any

import msgspec
from lxml import etree

from gpuaug.datasets._report import BadFile, option, quoted
from gpuaug.datasets._text import decode, peek, read_bytes

MAX_JSON_BYTES = 8 << 30

# Entities may not name other files, and libxml2 limits how far they expand.
_XML = {
    "resolve_entities": "internal",
    "remove_blank_text": True,
    "remove_comments": True,
    "remove_pis": True,
}
_AS_DECLARED, _AS_UTF8 = etree.XMLParser(**_XML), etree.XMLParser(encoding="utf-8", **_XML)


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
        message = (
            f"not valid JSON near {near}: {error}" + "; JSON has no comments, NaN or last commas" * bool(byte)
        )
        line = line or data.count(b"\n", 0, at) + 1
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
