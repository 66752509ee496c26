"""The one place where label files become text and text becomes numbers."""

import codecs
import io
import math
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from gpuaug.datasets._report import BadFile, Report, quoted

MAX_LABEL_BYTES = 16 << 20
MAX_LIST_BYTES = 1 << 30

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_DECLARED = re.compile(rb"""\s*<\?xml[^>]{0,100}encoding\s*=\s*["']([\w.-]+)["']""")
_CHINESE = re.compile("[\u4e00-\u9fff]")
_INSIDE_LATIN_WORD = re.compile("[A-Za-z][^\x00-\x7f][a-z]")
_NEWLINE = re.compile(r"\r\r\n|\r\n?")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2},\d{3}")


@contextmanager
def _opened(path: str) -> Iterator[tuple[io.FileIO, int]]:
    try:
        status = os.stat(path)
        if not stat.S_ISREG(status.st_mode):
            raise BadFile(path, None, "not a regular file")
        with io.FileIO(path) as file:
            yield file, status.st_size
    except OSError as error:
        raise BadFile(path, None, f"cannot be read: {error.strerror}") from error


def read_bytes(path: str, limit: int) -> bytes:
    with _opened(path) as (file, size):
        if size > limit:
            raise BadFile(path, None, f"{size:,} bytes is over the limit of {limit:,} for this kind of file")
        return file.readall()


def read_part(path: str, start: int, length: int) -> bytes:
    """Some of a file; a negative `start` counts from its end."""
    with _opened(path) as (file, size):
        file.seek(max(size + start, 0) if start < 0 else start)
        return file.read(length)


def read_text(path: str, report: Report, limit: int = MAX_LABEL_BYTES) -> str:
    """A file's text, with `\\n` line ends."""
    text = decode(read_bytes(path, limit), path, report)
    if "\r" in text:
        text = _NEWLINE.sub("\n", text)
    if "\0" in text:
        raise BadFile(path, line_at(text, text.index("\0")), "holds a NUL byte, so it is not text")
    # Joined files carry marks in the middle, and DOS tools end a file with Ctrl-Z.
    return text.replace("\ufeff", "").rstrip("\x1a")


def peek(path: str, size: int = 1 << 16) -> str:
    """The start of a file, to tell what kind it is."""
    return decode(read_part(path, 0, size), path, Report()).lstrip("\ufeff").replace("\r", "\n")


def wide_encoding(data: bytes) -> str | None:
    """The UTF-16 or UTF-32 flavour of `data`, if it has one."""
    for mark, encoding in _MARKS:
        if data.startswith(mark):
            return encoding
    if len(data) >= 2 and (data[0] == 0) != (data[1] == 0):
        return "utf-16-be" if data[0] == 0 else "utf-16-le"
    return None


def decode(data: bytes, path: str, report: Report) -> str:
    """Bytes that no encoding explains become U+FFFD: harmless in a comment, refused in a class name."""
    if wide := wide_encoding(data):
        return data.decode(wide, "replace")
    if data.isascii() or data.startswith(codecs.BOM_UTF8):
        return data.decode("utf-8-sig", "replace")
    as_utf8, as_gbk = _strictly(data, "utf-8"), _strictly(data, "gb18030")
    if match := _DECLARED.match(data):
        declared = match[1].decode().lower()
        # Editors save as UTF-8 and keep the old declaration; yet short GBK can be valid UTF-8 too.
        if declared.startswith(("gb", "cp936")):
            if as_gbk and not (as_utf8 and _CHINESE.search(as_utf8)):
                return as_gbk
        elif not as_utf8 and not declared.startswith("utf") and (as_declared := _strictly(data, declared)):
            return as_declared
    if as_utf8:
        return as_utf8
    if as_gbk and _looks_chinese(as_gbk):
        report.add("guessed_encoding", path, "not UTF-8; read as GBK")
        return as_gbk
    return data.decode("utf-8", "replace")


def _strictly(data: bytes, encoding: str) -> str | None:
    try:
        text = data.decode(encoding)
        text.encode()  # A few codecs give lone surrogates, which the parsers cannot take.
        return text
    except (UnicodeError, LookupError):
        return None


def _looks_chinese(text: str) -> bool:
    """Accented Latin-1 often decodes as GBK too, but into rare characters or the middle of a word."""
    foreign = re.sub("[\x00-\x7f]", "", text)
    common = len(foreign.encode("gb2312", "ignore")) // 2
    return 2 * common >= len(foreign) > len(_INSIDE_LATIN_WORD.findall(text))


def line_at(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def rows(text: str) -> Iterator[tuple[int, str]]:
    """Each line that is not blank or a comment, stripped, with its number."""
    for line, row in enumerate(text.split("\n"), 1):
        row = row.strip()
        if row and not row.startswith(("#", "// ")):
            yield line, row


def listed_names(path: str, report: Report) -> list[tuple[int, str]]:
    """The entries of a list of images, with their line numbers."""
    return [
        (line, row.partition(" # ")[0].partition("\t#")[0].rstrip().strip('"').replace("\\", "/"))
        for line, row in rows(read_text(path, report, MAX_LIST_BYTES))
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
        raise ValueError(f"the class name {quoted(name)} is in an unknown encoding; save the file as UTF-8")
    return name
