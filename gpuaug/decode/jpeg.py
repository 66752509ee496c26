"""A JPEG's header, read ten times faster than Pillow opens it, and the search for damage in its scans."""

import re
import struct
from typing import NamedTuple

import numpy as np

from gpuaug.decode import exif

MAGIC = b"\xff\xd8\xff"

_START_OF_SCAN, _END, _RESTART_INTERVAL = 0xDA, 0xD9, 0xDD
_APP1, _APP14 = 0xE1, 0xEE
_FRAMES = frozenset({0xC0, 0xC1, 0xC2, 0xC9, 0xCA})
_PROGRESSIVE, _ARITHMETIC = frozenset({0xC2, 0xCA}), frozenset({0xC9, 0xCA})
_TABLES_AND_METADATA = frozenset({0xC4, 0xCC, 0xDB, 0xDD, 0xFE, *range(0xE0, 0xF0)})
_END_MARKER = b"\xff\xd9"
_RESTARTS = bytes(range(0xD0, 0xD8))

_MARKER = re.compile(rb"\xff[^\x00]")
_NOT_A_RESTART = re.compile(rb"[^\xd0-\xd7]")
# Below this many bytes a regular expression is quicker than NumPy. A block stays in the processor's cache.
_SHORT_SCAN, _BLOCK = 4096, 1 << 18

_unpack_segment = struct.Struct(">BBH").unpack_from
_unpack_frame = struct.Struct(">BHHB").unpack_from


class Frame(NamedTuple):
    """What a header says.

    Attributes:
        is_common: Huffman-coded grey or YCbCr, on whose colours all decoders agree.
        unfinished: How many coefficients of a block later scans must finish. With 0 there is only one scan.
        exif_spans: The start and stop of each EXIF segment.
    """

    bits: int
    height: int
    width: int
    orientation: int
    is_common: bool
    unfinished: int
    has_restarts: bool
    scan_start: int
    exif_spans: tuple[tuple[int, int], ...]


def read_frame(data: bytes) -> Frame | None:
    """The frame of a JPEG whose header is regular, else `None`.

    Stray bytes, a second frame or a rare marker give `None`, so that libjpeg cannot find a size
    other than the one returned here: buffers are allocated by it.
    """
    if not data.startswith(MAGIC):
        return None
    coding = bits = height = width = channels = orientation = 0
    is_common, has_restarts = True, False
    exif_spans: tuple[tuple[int, int], ...] = ()
    position, last = 2, len(data) - 10
    while position <= last:
        lead, marker, length = _unpack_segment(data, position)
        body, stop = position + 4, position + 2 + length
        if lead != 0xFF or length < 2:
            return None
        if marker in _TABLES_AND_METADATA:
            if marker == _APP1 and data.startswith(exif.PREFIX, body):
                orientation = orientation or exif.exif_orientation(memoryview(data)[body:stop])
                exif_spans += ((position, stop),)
            elif marker == _APP14:  # Adobe's says whether the channels are YCbCr.
                is_common &= channels == 1 or data[body:stop][11:12] == b"\1"
            elif marker == _RESTART_INTERVAL:
                has_restarts = any(data[body:stop])
        elif marker in _FRAMES and not coding:
            coding, (bits, height, width, channels) = marker, _unpack_frame(data, body)
            is_common &= channels in (1, 3) and length == 8 + 3 * channels and marker not in _ARITHMETIC
            is_common &= data[body + 6 : stop : 3] != b"RGB"
        elif marker == _START_OF_SCAN and coding:
            has_one_scan = coding not in _PROGRESSIVE and data[body] == channels
            unfinished = 0 if has_one_scan else 64 * channels - _finished_by(data[body:stop])
            return Frame(
                bits, height, width, orientation or 1, is_common, unfinished, has_restarts, stop, exif_spans
            )
        else:
            return None
        position = stop
    return None


def without_exif(data: bytes, frame: Frame) -> bytes:
    view, kept, position = memoryview(data), [], 0
    for start, stop in frame.exif_spans:
        kept.append(view[position:start])
        position = stop
    return b"".join([*kept, view[position:]]) if kept else data


def find_damage(data: bytes, frame: Frame) -> str | None:
    """What is wrong with the markers from the first scan on, if anything.

    An encoder follows every 0xFF in a scan with a zero, so overwritten bytes soon leave a marker that does
    not belong. Decoders cannot be trusted to notice: most fill the rest of the picture with grey.
    """
    is_simple = not frame.unfinished and not frame.has_restarts
    if is_simple and data.endswith(_END_MARKER) and _first_marker(data, frame.scan_start) == len(data) - 2:
        return None
    positions, codes = _markers(data, frame.scan_start)
    index, has_restarts, unfinished = 0, frame.has_restarts, frame.unfinished
    while found := _NOT_A_RESTART.search(codes, index):
        restarts, position = codes[index : found.start()], int(positions[found.start()])
        if restarts and not (has_restarts and (_RESTARTS * (len(restarts) // 8 + 1)).startswith(restarts)):
            return "damaged JPEG file: its restart markers are out of order"
        marker = data[position + 1]
        if marker == _END:
            if unfinished > 0:
                return "truncated JPEG file: it ends before its last scan"
            # Other data may follow, such as a second picture, but not the rest of this one.
            goes_on = (
                len(data) - position > 4 and data.endswith(_END_MARKER) and data.find(MAGIC, position) < 0
            )
            return _stray(position) if goes_on else None
        stop = position + 2 + int.from_bytes(data[position + 2 : position + 4])
        if stop >= len(data) and frame.unfinished:
            break
        if not frame.unfinished or not _is_segment(data, position, stop):
            return _stray(position)
        if marker == _RESTART_INTERVAL:
            has_restarts = any(data[position + 4 : stop])
        elif marker == _START_OF_SCAN:
            unfinished -= _finished_by(data[position + 4 : stop])
        index = int(positions.searchsorted(stop))
    return "truncated JPEG file: it has no end marker"


def _finished_by(scan_header: bytes) -> int:
    """How many coefficients, over all channels, get their last bit from a scan."""
    if len(scan_header) < 4:
        return 0
    first, last, bits = scan_header[-3:]
    return 0 if bits & 0x0F else scan_header[0] * (last - first + 1)


def _stray(position: int) -> str:
    return f"damaged JPEG file: its pixel data breaks off at byte {position:,}"


def _is_segment(data: bytes, start: int, stop: int) -> bool:
    """Whether this is one of those that may come between scans."""
    if stop <= start + 4:
        return False
    if data[start + 1] == _START_OF_SCAN:
        return stop - start == 8 + 2 * data[start + 4]
    return data[start + 1] in _TABLES_AND_METADATA and data[stop] == 0xFF


def _first_marker(data: bytes, start: int) -> int | None:
    if len(data) - start < _SHORT_SCAN:
        return (found := _MARKER.search(data, start)) and found.start()
    for block in range(start, len(data) - 1, _BLOCK):
        # Unlike `argmax`, this does not hand the GIL to the training loop and back once more.
        if (first := _marker_flags(data, block).tobytes().find(1)) >= 0:
            return block + first
    return None


def _markers(data: bytes, start: int) -> tuple[np.ndarray, bytes]:
    """Each marker's position and code. A marker may be padded with more 0xFF in front."""
    blocks = [
        _marker_flags(data, block).nonzero()[0] + block for block in range(start, len(data) - 1, _BLOCK)
    ]
    positions = np.concatenate([np.empty(0, np.intp), *blocks])
    codes = np.frombuffer(data, np.uint8)[positions + 1]
    return positions[codes != 0xFF], codes.tobytes().replace(b"\xff", b"")


def _marker_flags(data: bytes, start: int) -> np.ndarray:
    """For each byte of a block, whether it is 0xFF and the next is not zero."""
    block = np.frombuffer(data, np.uint8, min(_BLOCK + 1, len(data) - start), start)
    flags = block[:-1] == 0xFF
    return np.logical_and(flags, block[1:].view(bool), out=flags)
