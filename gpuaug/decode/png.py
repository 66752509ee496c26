"""A walk over a PNG's chunks, and the pixels of those that have 16 bits."""

import struct
import zlib
from typing import NamedTuple

import numpy as np

from gpuaug.decode.formats import named_errors

MAGIC = b"\x89PNG\r\n\x1a\n"

# No pixel depends on these. Pillow refuses a file in which one unpacks to over 1 MiB.
_METADATA = frozenset({b"iCCP", b"zTXt", b"iTXt", b"eXIf"})
_BIT_DEPTH, _COLOUR_TYPE = 24, 25

_unpack_chunk = struct.Struct(">I4s").unpack_from


class Walked(NamedTuple):
    """What the walk finds.

    Attributes:
        data: The file without its colour profile, compressed text and EXIF.
        is_common: A still picture of at most 8 bits a channel, on whose pixels all decoders agree.
    """

    data: bytes
    exif: bytes
    is_common: bool
    damage: str | None


def has_16_bits(data: bytes) -> bool:
    return data.startswith(MAGIC) and data[_BIT_DEPTH:_COLOUR_TYPE] == b"\x10"


def is_in_colour(data: bytes) -> bool:
    return bool(data[_COLOUR_TYPE] & 2)


def has_alpha(data: bytes) -> bool:
    return bool(data[_COLOUR_TYPE] & 4)


def decode_deep(name: str, data: bytes) -> np.ndarray:
    """`(height, width, samples)`. Pillow keeps only 8 bits of colour and of alpha."""
    import imagecodecs

    with named_errors(name, "PNG"):
        return np.atleast_3d(imagecodecs.png_decode(data))


def walk(data: bytes) -> Walked:
    """Pillow would decode the whole image to find an eXIf chunk that follows the pixels."""
    view, kept, kept_from = memoryview(data), [], 0
    exif, is_common, damage = b"", True, None
    position, kind = len(MAGIC), b""
    while kind != b"IEND":
        length, kind = _unpack_chunk(data, position) if position + 8 <= len(data) else (0, b"")
        if (stop := position + 12 + length) > len(data):
            damage = "truncated PNG file: it has no end chunk"
            break
        if kind in _METADATA:
            if zlib.crc32(view[position + 4 : stop - 4]) == int.from_bytes(view[stop - 4 : stop]):
                kept.append(view[kept_from:position])
                kept_from = stop
            else:
                is_common = False
            if kind == b"eXIf":
                exif = exif or data[position + 8 : stop - 4]
        elif kind == b"acTL" or not kind.isalpha() or (kind == b"IHDR" and position > len(MAGIC)):
            is_common = False
        position = stop
    is_common &= (
        data.startswith(b"\0\0\0\x0dIHDR", len(MAGIC)) and data[_BIT_DEPTH : _BIT_DEPTH + 1] <= b"\x08"
    )
    return Walked(b"".join([*kept, view[kept_from:]]) if kept else data, exif, is_common, damage)
