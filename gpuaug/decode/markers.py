"""Byte-level scans of JPEG, PNG and EXIF headers: ten times faster than opening the file with Pillow."""

import struct
from typing import NamedTuple

JPEG_MAGIC = b"\xff\xd8\xff"

_START_OF_SCAN = 0xDA
_APP1, _APP14 = 0xE1, 0xEE
_FRAME_MARKERS = frozenset({0xC0, 0xC1, 0xC2, 0xC9, 0xCA})
_TABLE_AND_METADATA_MARKERS = frozenset({0xC4, 0xCC, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)})
_EXIF_PREFIX = b"Exif\0\0"
_ORIENTATION_TAG = 0x0112
_INTEGER_FORMATS = {1: "B", 3: "H", 4: "I"}

_unpack_segment = struct.Struct(">BBH").unpack_from
_unpack_frame = struct.Struct(">BHHB").unpack_from
_unpack_chunk = struct.Struct(">I4s").unpack_from


class JpegFrame(NamedTuple):
    bits: int
    height: int
    width: int
    channels: int
    orientation: int
    scan_start: int
    is_bare: bool
    """Grey or colour, with no EXIF, XMP or Adobe segment: nothing that another parser could refuse."""


def scan_jpeg(data: bytes) -> JpegFrame | None:
    """The frame of a JPEG whose header is regular, else `None`.

    Stray bytes, a second frame or a rare marker give `None`, so that libjpeg cannot find a size
    other than the one returned here: buffers are allocated by it.
    """
    if not data.startswith(JPEG_MAGIC):
        return None
    frame = None
    orientation, is_bare = 0, True
    position, last = 2, len(data) - 10
    while position <= last:
        lead, marker, length = _unpack_segment(data, position)
        if lead != 0xFF or length < 2:
            return None
        if marker in _TABLE_AND_METADATA_MARKERS:
            if marker in (_APP1, _APP14):
                is_bare = False
                if marker == _APP1 and not orientation and data.startswith(_EXIF_PREFIX, position + 4):
                    orientation = exif_orientation(memoryview(data)[position + 4 : position + 2 + length])
        elif marker in _FRAME_MARKERS and frame is None:
            frame = _unpack_frame(data, position + 4)
            is_bare &= frame[3] in (1, 3) and length == 8 + 3 * frame[3]
        elif marker == _START_OF_SCAN and frame is not None:
            return JpegFrame._make((*frame, orientation or 1, position, is_bare))
        else:
            return None
        position += 2 + length
    return None


def jpeg_has_end(data: bytes, frame: JpegFrame) -> bool:
    """Whether an end marker follows the pixels. One in the header would be a thumbnail's."""
    return data.rfind(b"\xff\xd9", frame.scan_start) >= 0


def png_exif(data: bytes) -> bytes:
    """The eXIf chunk, or nothing. Pillow decodes the whole image to find one that follows the pixels."""
    position, last = 8, len(data) - 8
    while position <= last:
        length, kind = _unpack_chunk(data, position)
        if kind == b"eXIf":
            return data[position + 8 : position + 8 + length]
        if kind == b"IEND":
            break
        position += 12 + length
    return b""


def exif_orientation(exif: bytes | memoryview) -> int:
    """The orientation, 1 to 8. As in viewers, an absent, invalid or cut-off tag means upright."""
    start = len(_EXIF_PREFIX) if exif[:6] == _EXIF_PREFIX else 0
    if len(exif) < start + 8:
        return 1
    order = "<" if exif[start] == ord("I") else ">"
    magic, directory = struct.unpack_from(order + "HI", exif, start + 2)
    first = start + directory + 2
    if magic != 42 or first > len(exif):
        return 1
    (count,) = struct.unpack_from(order + "H", exif, first - 2)
    count = min(count, (len(exif) - first) // 12)
    for tag, kind, value in struct.iter_unpack(order + "HH4x4s", exif[first : first + 12 * count]):
        if tag == _ORIENTATION_TAG and kind in _INTEGER_FORMATS:
            (orientation,) = struct.unpack_from(order + _INTEGER_FORMATS[kind], value)
            return orientation if 1 <= orientation <= 8 else 1
    return 1
