"""The one place where label files become text and text becomes numbers."""

import codecs
import math
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from json import detect_encoding

from gpuaug.datasets._report import BadFile, Report, option, quoted, unknown_encoding

MAX_LABEL_BYTES = 16 << 20
MAX_LIST_BYTES = 1 << 30

# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
_DECLARED = re.compile(rb"""\s*<\?xml[^>]{0,100}encoding\s*=\s*["'](?!utf)([\w.-]+)["']""", re.I)
_NEWLINE = re.compile(r"\r\r\n|\r\n?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


def read_bytes(path: str, limit: int) -> bytes:
    return _read(path, 0, limit, is_whole=True)


def read_part(path: str, start: int, length: int) -> bytes:
    """Some of a file; a negative `start` counts from its end."""
    return _read(path, start, length, is_whole=False)


def _read(path: str, start: int, length: int, is_whole: bool) -> bytes:
    # A file object would double the time for a small file.
    try:
        file = os.open(path, _OPEN_FLAGS)
        try:
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                raise BadFile(path, None, "not a regular file")
            if is_whole and status.st_size > length:
                limit = f"the limit of {length:,} for this kind of file"
                raise BadFile(path, None, f"{status.st_size:,} bytes is over {limit}")
            if start:
                os.lseek(file, max(status.st_size + start, 0) if start < 0 else start, os.SEEK_SET)
            data, length = b"", min(length, status.st_size)
            while len(data) < length and (more := os.read(file, length - len(data))):
                data += more
            return data
        finally:
            os.close(file)
    except OSError as error:
        raise BadFile(path, None, f"cannot be read: {error.strerror}") from error


def read_text(path: str, report: Report, encoding: str | None, limit: int) -> str:
    """A file's text, with `\\n` line ends."""
    text = decode(read_bytes(path, limit), path, report, encoding)
    if "\r" in text:
        text = _NEWLINE.sub("\n", text)
    if "\0" in text:
        message = f"holds a NUL byte; if it is text, name its encoding with {option('encoding')}"
        raise BadFile(path, line_at(text, text.index("\0")), message)
    # Joined files carry marks in the middle, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a")


def peek(path: str, size: int = 1 << 16) -> str:
    """The start of a file, to tell what kind it is."""
    data = read_part(path, 0, size)
    return data.decode(detect_encoding(data), "replace").lstrip("\ufeff").replace("\r", "\n")


def decode(data: bytes, path: str, report: Report, encoding: str | None) -> str:
    """Unicode, unless the user or an XML declaration names another encoding. None is ever guessed.

    What cannot be read becomes U+FFFD, which is harmless in a comment, and refused in a name.
    """
    if data.isascii() and 0 not in data:
        return data.decode()
    declared = _DECLARED.match(data)
    if data.startswith(_MARKS) or not (encoding or declared):
        return data.decode(detect_encoding(data), "replace")
    is_utf8_too = 0 not in data and data.decode(errors="ignore").encode() == data
    if declared and not encoding:
        # Editors save as UTF-8 and keep the old declaration, yet short GBK can be valid UTF-8 too.
        return (
            data.decode("ascii", "replace") if is_utf8_too else _decode_as(declared[1].decode(), data, path)
        )
    text = _decode_as(encoding or "", data, path)
    if is_utf8_too and text != data.decode():
        report.add("other_encoding", path, f"is read as {encoding}")
    return text


def _decode_as(encoding: str, data: bytes, path: str) -> str:
    try:
        text = data.decode(encoding)
        text.encode()  # A few codecs give lone surrogates, which the parsers cannot take.
    except (UnicodeError, LookupError) as error:
        line = data.count(b"\n", 0, error.start) + 1 if isinstance(error, UnicodeDecodeError) else None
        message = f"is not {encoding} text; name its encoding with {option('encoding')}"
        raise BadFile(path, line, message) from None
    return text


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


def class_name(text: str) -> str:
    """A tidy class name. Raises `ValueError` with the reason."""
    name = tidy(text)
    if not name:
        raise ValueError("a class name is empty")
    if "\ufffd" in name:
        raise ValueError(f"the class name {quoted(name)} {unknown_encoding()}")
    return name
