"""The orientation in an EXIF block."""

import struct

PREFIX = b"Exif\0\0"

_ORIENTATION_TAG = 0x0112
_INTEGER_FORMATS = {1: "B", 3: "H", 4: "I"}


def exif_orientation(exif: bytes | memoryview) -> int:
    """The orientation, 1 to 8. As in viewers, an absent, invalid or cut-off tag means upright."""
    start = len(PREFIX) if exif[:6] == PREFIX else 0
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
