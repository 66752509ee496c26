"""Arrays of a JPEG's pixels, from OpenCV or Pillow, that keep the file until someone asks for a value."""

import functools
import io
import operator
import weakref
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from gpuaug.decode import Probed, jpeg
from gpuaug.decode.encoded import MAX_PIXELS
from gpuaug.decode.pillow import TO_UPRIGHT
from gpuaug.takeover.arrays import ArrayStandIn
from gpuaug.takeover.undecoded import File, LateDecodeError, Undecoded

_TORCHS = torch.asarray
_BYTES, _FLOATS = np.dtype(np.uint8), np.dtype(np.float32)
_UNCHANGED, _BGR, _ANY_COLOUR, _AS_STORED, _RGB = -1, 1, 4, 128, 256  # OpenCV's flags
_SWAPS_RED_AND_BLUE = 4  # its `COLOR_BGR2RGB` and `COLOR_RGB2BGR`
_ALL, _REVERSED = slice(None), slice(None, None, -1)
_REVERSALS = ((..., _REVERSED), (_ALL, _ALL, _REVERSED))
_APP1, _FRAMES = 0xE1, (0xC0, 0xC1, 0xC2)
_QUARTERS = np.array([[32, 96], [160, 224]], np.uint8)


@dataclass(frozen=True)
class Reading:
    """An array that is the pixels of `file`. `make` gives a new one, by the very calls that were put off.

    Attributes:
        is_unit: It has been divided by 255.
    """

    file: File
    make: Callable[[], np.ndarray]
    is_bgr: bool = False
    dtype: np.dtype = _BYTES
    is_unit: bool = False

    def then(self, function: Any, *args: Any, **facts: Any) -> "Reading":
        return replace(self, make=functools.partial(_then, self.make, function, *args), **facts)

    def reversed(self) -> "Reading":
        return self.then(operator.getitem, _REVERSALS[0], is_bgr=not self.is_bgr)


@dataclass
class _Memory:
    """What an array shares with its views."""

    reading: Reading
    array: np.ndarray | None = None


class UndecodedArray(ArrayStandIn):
    """An array that has its `memory` to itself, or is a view of it with the channels perhaps reversed."""

    _memory: _Memory
    _is_reversed: bool

    def __init__(self, memory: _Memory, is_reversed: bool = False) -> None:
        vars(self).update(_memory=memory, _is_reversed=is_reversed)
        memory.reading.file.copies.append(weakref.ref(self))

    @property
    def reading(self) -> Reading | None:
        """`None` once it has been decoded, since the user's code may then have changed it."""
        if self._memory.array is not None:
            return None
        return self._memory.reading.reversed() if self._is_reversed else self._memory.reading

    def realised(self, how: str) -> np.ndarray:
        if "_array" not in vars(self):
            if (memory := self._memory).array is None:
                memory.array = memory.reading.make()
            vars(self)["_array"] = memory.array[..., ::-1] if self._is_reversed else memory.array
        return vars(self)["_array"]

    def fact(self, name: str) -> Any:
        if (reading := self._memory.reading).file.probed is None or self._memory.array is not None:
            return getattr(self.realised(name), name)
        return {"shape": (*reading.file.probed.size, 3), "ndim": 3, "dtype": reading.dtype}[name]

    def later(self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        rule = _RULES.get(getattr(function, "__name__", ""))
        if rule is None or args[0] is not self or (reading := self.reading) is None:
            return NotImplemented
        result = rule(self, reading, function, [*args[1:], *kwargs.values()], list(kwargs))
        return copy_of(result) if isinstance(result, Reading) else result

    def _indexed(self, reading: Reading, function: Any, rest: list[Any], names: list[str]) -> Any:
        is_plain = type(rest[0]) is tuple and all(each is ... or type(each) is slice for each in rest[0])
        if is_plain and rest[0] in _REVERSALS:
            return UndecodedArray(self._memory, not self._is_reversed)
        return NotImplemented

    def _converted(self, reading: Reading, function: Any, rest: list[Any], names: list[str]) -> Any:
        """`copy`, `astype`, and NumPy's functions that make an array."""
        name = function.__name__
        if len(rest) > (name != "copy") or names not in ([], ["dtype"]) or function is _TORCHS:
            return NotImplemented
        dtype = np.dtype(rest[0]) if rest and (rest[0] is not None or name == "astype") else reading.dtype
        if dtype not in (reading.dtype, _FLOATS):
            return NotImplemented
        is_no_copy = name == "asarray" or (name == "ascontiguousarray" and not self._is_reversed)
        return self if is_no_copy and dtype == reading.dtype else reading.then(function, *rest, dtype=dtype)

    def _swapped(self, reading: Reading, function: Any, rest: list[Any], names: list[str]) -> Any:
        if [*map(type, rest)] != [int] or rest[0] != _SWAPS_RED_AND_BLUE:
            return NotImplemented
        return reading.then(function, *rest, is_bgr=not reading.is_bgr)

    def _divided(self, reading: Reading, function: Any, rest: list[Any], names: list[str]) -> Any:
        if reading.dtype != _FLOATS or reading.is_unit or type(rest[0]) not in (int, float) or rest[0] != 255:
            return NotImplemented
        if len(rest) == 1:
            return reading.then(function, *rest, is_unit=True)
        if names != ["out"] or rest[1][0] is not self:
            return NotImplemented
        self._memory.reading = self._memory.reading.then(function, rest[0], is_unit=True)
        return self

    def _as_picture(self, reading: Reading, function: Any, rest: list[Any], names: list[str]) -> Any:
        if rest or reading.is_bgr or reading.dtype != _BYTES:
            return NotImplemented
        file = _PictureOfArray(reading.file.data, reading.file.probed, reading.file.copies)
        file.make = reading.make
        return Undecoded.of(file, self.shape[1::-1], {})


_RULES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("array", "asarray", "ascontiguousarray", "astype", "copy"), UndecodedArray._converted),
    "cvtColor": UndecodedArray._swapped,
    "divide": UndecodedArray._divided,
    "fromarray": UndecodedArray._as_picture,
    "getitem": UndecodedArray._indexed,
}


class _PictureOfArray(File):
    make: Callable[[], np.ndarray]

    def _decode(self) -> Image.Image:
        return Image.fromarray(self.make())

    def __reduce__(self) -> tuple[Any, ...]:
        return File, (b"",), {"_decoded": self.decoded()}


def copy_of(reading: Reading) -> UndecodedArray:
    return UndecodedArray(_Memory(reading))


def from_pillow(image: Undecoded, function: Callable[..., np.ndarray]) -> UndecodedArray:
    """`function(image)`, which is `np.array` or one like it."""
    return copy_of(Reading(image.jpeg, functools.partial(_then, image.jpeg.decoded, function)))


def from_opencv(
    data: bytes, name: str | None, flags: int, decode: Callable[..., Any], copies: list[Any]
) -> UndecodedArray | None:
    """`decode(data, flags)`. `None` unless it is a sound JPEG that is read in colour, at its full size."""
    is_as_it_is = flags in (_UNCHANGED, _ANY_COLOUR)
    if not (is_as_it_is or flags & ~_AS_STORED in (_BGR, _RGB)):
        return None
    if (frame := jpeg.read_frame(data)) is None or not frame.is_common or jpeg.find_damage(data, frame):
        return None
    segments = _segments(data, frame.scan_start)
    channels = next(each[9] for each in segments if each[1] in _FRAMES)
    if frame.bits != 8 or not 0 < frame.height * frame.width <= MAX_PIXELS or (is_as_it_is and channels != 3):
        return None
    name = name or f"<{len(data)} bytes>"
    probed = Probed(name, frame.height, frame.width, 1, True, jpeg.without_exif(data, frame), is_bare=True)
    if not flags & _AS_STORED and (metadata := b"".join(each for each in segments if each[1] == _APP1)):
        probed.orientation = _orientation(metadata, decode)
    make = functools.partial(_decoded, decode, data, flags, name)
    return copy_of(Reading(File(data, probed, copies), make, is_bgr=is_as_it_is or bool(flags & _BGR)))


def _then(make: Callable[[], Any], function: Callable[..., Any], *args: Any) -> Any:
    return function(make(), *args)


def _decoded(decode: Callable[..., Any], data: bytes, flags: int, name: str) -> np.ndarray:
    if (array := decode(np.frombuffer(data, np.uint8), flags)) is None:
        raise LateDecodeError(name, "OpenCV cannot decode it")
    return array


def _segments(data: bytes, stop: int) -> list[memoryview]:
    """Those of a header that is known to be regular."""
    segments, position = [], 2
    while position < stop:
        segments.append(memoryview(data)[position:][: 2 + int.from_bytes(data[position + 2 : position + 4])])
        position += len(segments[-1])
    return segments


def _orientation(metadata: bytes, decode: Callable[..., Any]) -> int:
    """Parsers disagree on unusual EXIF, so OpenCV is shown this `metadata` on a tiny picture."""
    picture, turns = _test_picture()
    seen = decode(np.frombuffer(picture[:2] + metadata + picture[2:], np.uint8), 0)
    return turns[(seen[4::8, 4::8] // 64).tobytes()]


@functools.cache
def _test_picture() -> tuple[bytes, dict[bytes, int]]:
    """A JPEG of four greys, and the orientation that goes with each order of them."""
    Image.fromarray(_QUARTERS.repeat(8, 0).repeat(8, 1)).save(file := io.BytesIO(), "JPEG")
    ranks = Image.fromarray(_QUARTERS // 64)
    turns = {ranks.transpose(turn).tobytes(): number for number, turn in TO_UPRIGHT.items()}
    return file.getvalue(), turns | {ranks.tobytes(): 1}
