"""An image that has not been decoded, and the reading of its bytes."""

import hashlib
import os
import stat
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.decode.catalogue import KEY_BYTES
from gpuaug.decode.formats import format_of
from gpuaug.decode.header import Probed, StandsIn, orientation_to_apply
from gpuaug.decode.on_host import decode_upright
from gpuaug.decode.screen import screen
from gpuaug.errors import ArgumentError, ImageError, InputError

Source = str | os.PathLike[str] | bytes | bytearray | memoryview | np.ndarray | Tensor

MAX_PIXELS = 100_000_000
MAX_BYTES = 1 << 30

# Without O_NONBLOCK, opening a named pipe would wait for a writer.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0)


class EncodedImage:
    """An image file, or its bytes, for the loader to decode. A path is not opened until it is needed.

    The arguments are those of `read`, and `labelled_size`: the (height, width) that the image's
    annotation records. Where that fits only the stored or only the upright image, it overrules `exif`;
    where it fits neither, reading the image raises `ImageError`. So does a turned one if `exif` is `None`.
    """

    __slots__ = ("_exif", "_labelled_size", "_max_bytes", "_max_pixels", "_source", "_stands_in")

    def __init__(
        self,
        source: Source,
        *,
        exif: bool | None = True,
        max_pixels: int = MAX_PIXELS,
        max_bytes: int = MAX_BYTES,
        labelled_size: tuple[int, int] | None = None,
    ) -> None:
        self._source = source if type(source) is str or type(source) is bytes else _path_or_bytes(source)
        self._exif, self._stands_in = exif, StandsIn.NO
        self._max_pixels = max_pixels if max_pixels is MAX_PIXELS else _limit("max_pixels", max_pixels)
        self._max_bytes = max_bytes if max_bytes is MAX_BYTES else _limit("max_bytes", max_bytes)
        self._labelled_size = (
            None if labelled_size is None else (int(labelled_size[0]), int(labelled_size[1]))
        )

    @property
    def path(self) -> str | None:
        """The file's path, or `None` for an image made from bytes."""
        return self._source if isinstance(self._source, str) else None

    @property
    def size(self) -> tuple[int, int]:
        """(height, width) as the image will be delivered. Reads the file, but does not decode it."""
        return probe_for_size.get()(self).size

    def decode(self) -> Tensor:
        """The pixels as a (channels, height, width) tensor on the CPU, turned as `size` says.

        It is uint8, uint16 or float32, as deep as the file. Grey becomes RGB, and a TIFF keeps its bands.
        """
        planes = decode_upright(probe(self)).transpose(2, 0, 1)
        return torch.from_numpy(planes.repeat(3, axis=0) if len(planes) == 1 else planes.copy())

    def __repr__(self) -> str:
        return f"EncodedImage({name_of(self) if self.path is None else repr(self.path)})"

    # A tuple pickles smaller and faster than the default mapping of slot names.
    def __getstate__(self) -> tuple[Any, ...]:
        state = self._source, self._exif, self._max_pixels, self._max_bytes, self._labelled_size
        return (*state, int(self._stands_in)) if self._stands_in else state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._source, self._exif, self._max_pixels, self._max_bytes, self._labelled_size = state[:5]
        self._stands_in = StandsIn(state[5]) if len(state) > 5 else StandsIn.NO


def read(
    source: Source, *, exif: bool = True, max_pixels: int = MAX_PIXELS, max_bytes: int = MAX_BYTES
) -> EncodedImage:
    """An undecoded image, for a `Dataset` to return so that the loader decodes it with its batch.

    Args:
        source: A path, or a file's contents as bytes or as a 1-D uint8 array or tensor.
        exif: Whether to turn the image upright by its EXIF orientation.
        max_pixels: Larger images raise `ImageError` before they are decoded. A pixel of more than three
            bytes counts for that much more.
        max_bytes: Larger files raise `ImageError` before they are read.
    """
    return EncodedImage(source, exif=exif, max_pixels=max_pixels, max_bytes=max_bytes)


def in_place_of_pillow(source: Source) -> EncodedImage:
    """An image that the user's code would have read with `Image.open(source).convert("RGB")`.

    As there, deep pixels are clipped, transparency is dropped, only a TIFF is turned upright, and
    `ImageFile.LOAD_TRUNCATED_IMAGES` is honoured.
    """
    image = EncodedImage(source, exif=False)
    image._stands_in = StandsIn.PILLOW
    return image


def in_place_of_imread(source: Source, **reading: Any) -> EncodedImage:
    """An image as `cv2.imread` gives it, but in RGB: 16 bits are scaled to 8, and transparency is dropped."""
    image = EncodedImage(source, **reading)
    image._stands_in = StandsIn.OPENCV
    return image


def contents(image: EncodedImage) -> tuple[str, bytes]:
    """The image's name and its bytes."""
    source = image._source
    if isinstance(source, str):
        return source, _read_file(source, image._max_bytes)
    if len(source) > image._max_bytes:
        raise _too_many_bytes(name_of(image), len(source), image._max_bytes)
    return name_of(image), source


def probe(image: EncodedImage) -> Probed:
    """Read the image's bytes and screen them. Raises `ImageError` for anything wrong."""
    probed = screen(*contents(image), image._max_pixels, image._stands_in)
    is_tiff = image._stands_in and not probed.is_bare and format_of(probed.data) == "Tiff"
    probed.orientation = orientation_to_apply(probed, True if is_tiff else image._exif, image._labelled_size)
    return probed


probe_for_size: ContextVar[Callable[[EncodedImage], Probed]] = ContextVar("probe_for_size", default=probe)
"""While the loader calls a dataset it puts its own here, so that the file is not read a second time."""


def identity(image: EncodedImage) -> bytes:
    """Equal for two images only if `probe` gives the same for both. Costs one `stat`, or one hash."""
    source, *facts = image.__getstate__()
    if isinstance(source, bytes):
        facts.append(hashlib.sha256(source).digest())
    else:
        try:
            status = os.stat(source)
        except (OSError, ValueError) as error:
            raise _unreadable(source, error) from error
        facts += source, status.st_ino, status.st_size, status.st_mtime_ns
    return hashlib.blake2b(ascii(facts).encode(), digest_size=KEY_BYTES).digest()


def _path_or_bytes(source: object) -> str | bytes:
    if isinstance(source, str | os.PathLike):
        return str(os.fsdecode(source))
    # Buffers are copied: their owner may reuse them before the batch is decoded.
    if isinstance(source, bytes | bytearray | memoryview):
        return bytes(source)
    if isinstance(source, np.ndarray) and source.ndim == 1 and source.dtype == np.uint8:
        return source.tobytes()
    if isinstance(source, Tensor) and source.ndim == 1 and source.dtype == torch.uint8:
        return source.cpu().numpy().tobytes()
    found = type(source).__name__
    if isinstance(source, np.ndarray | Tensor):
        found += f" of shape {tuple(source.shape)} and dtype {source.dtype}"
    raise InputError(f"expected a path, or an image file's bytes (also as a 1-D uint8 array), got {found}")


def _limit(name: str, value: int) -> int:
    if not isinstance(value, int | float | np.integer) or not value > 0:
        raise ArgumentError(f"{name} must be a positive number, got {value!r}")
    return value


def name_of(image: EncodedImage) -> str:
    return image._source if isinstance(image._source, str) else f"<{len(image._source)} bytes>"


def _read_file(path: str, max_bytes: int) -> bytes:
    try:
        descriptor = os.open(path, _OPEN_FLAGS)
        try:
            status = os.fstat(descriptor)
            if stat.S_ISREG(status.st_mode) and status.st_size <= max_bytes:
                data = os.read(descriptor, status.st_size)
                # Network file systems may return less than was asked for.
                while (missing := status.st_size - len(data)) and (more := os.read(descriptor, missing)):
                    data += more
                return data
        finally:
            os.close(descriptor)
    except (OSError, ValueError) as error:
        raise _unreadable(path, error) from error
    if not stat.S_ISREG(status.st_mode):
        raise ImageError(path, "not a regular file")
    raise _too_many_bytes(path, status.st_size, max_bytes)


def _unreadable(path: str, error: OSError | ValueError) -> ImageError:
    return ImageError(path, f"cannot be read: {getattr(error, 'strerror', None) or error}")


def _too_many_bytes(name: str, size: int, max_bytes: int) -> ImageError:
    return ImageError(name, f"{size:,} bytes is over max_bytes={max_bytes:,}")
