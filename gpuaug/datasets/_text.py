"""The one place where label files become text and text becomes numbers."""

import codecs
import math
import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from contextlib import suppress

from gpuaug.datasets._report import BadFile, Report, option, quoted

MAX_LABEL_BYTES = 16 << 20
MAX_LIST_BYTES = 1 << 30

# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)
# Only wide encodings put NUL bytes in text. Offered for other bytes, they would win over GBK.
_WIDE = ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_NARROW = ["utf_8", "utf_16", "gb18030"]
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
    # Cut between characters, or the rest would be taken for another encoding.
    if len(data) == size and b"\0" not in data:
        data = data.rstrip(bytes(range(128, 256)))
    return decode(data, path, Report(), None).lstrip("\ufeff").replace("\r", "\n")


def decode(data: bytes, path: str, report: Report, encoding: str | None) -> str:
    """Bytes that the encoding does not explain become U+FFFD: harmless in a comment, refused in a name."""
    wide = 0 in data
    if data.isascii() and not wide:
        return data.decode()
    marked, declared = data.startswith(_MARKS), _DECLARED.match(data)
    if encoding and not marked:
        if not wide and (as_utf8 := data.decode(errors="ignore")).encode() == data != as_utf8.encode(
            encoding, "ignore"
        ):
            report.add("guessed_encoding", path, f"is read as {encoding}, as asked, but is valid UTF-8 too")
        return _decode_as(encoding, data, path)
    advice = f"if that is wrong, pass {option('encoding')}"
    if not wide:
        with suppress(UnicodeDecodeError):
            text = data.decode("utf-8-sig")
            if declared:
                # Editors save as UTF-8 and keep the old declaration; yet short GBK can be valid UTF-8 too.
                stated = declared[1].decode()
                report.add("guessed_encoding", path, f"declares {stated}, but is read as UTF-8; {advice}")
            return text
    if declared:
        return _decode_as(declared[1].decode(), data, path)

    from charset_normalizer import from_bytes

    guess = from_bytes(data, cp_isolation=_WIDE if wide else _NARROW).best()
    if guess is None:
        report.add("guessed_encoding", path, f"is in an unknown encoding; name it with {option('encoding')}")
        return data.decode("utf-8-sig", "replace")
    if not marked:
        name = guess.encoding.replace("gb18030", "gbk").replace("_", "-").upper()
        report.add(
            "guessed_encoding",
            path,
            f"is not UTF-8, and is read as {name}; {option('encoding')} settles that for every file",
        )
    return str(guess)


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
        advice = f"pass {option('encoding')}, or save the file as UTF-8"
        raise ValueError(f"the class name {quoted(name)} is in an unknown encoding; {advice}")
    return name
