"""The numbers that an image file stores, for masks and maps. None is scaled or looked up in a palette."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from PIL import Image

from gpuaug.decode import png, tiff
from gpuaug.decode.encoded import EncodedImage, contents
from gpuaug.decode.exif import exif_orientation
from gpuaug.decode.formats import check_size, format_of, opened, tiff_turn
from gpuaug.decode.on_host import upright
from gpuaug.decode.pillow import TO_STORED, TO_UPRIGHT
from gpuaug.errors import ImageError

# Pillow stretches grey PNGs of 2 and 4 bits to 0-255. The keys are the header's bit depth and colour type.
_STRETCH = {b"\x02\x00": 85, b"\x04\x00": 17}
_PNG_KIND = slice(24, 26)


class Numbers(NamedTuple):
    """`values` is `(height, width)`, or has its bands first. If those are colours, it names their `mode`."""

    values: np.ndarray
    mode: str | None = None


class NumberFile:
    """The bytes of a mask or a map. Everything here raises `ImageError`."""

    def __init__(self, file: EncodedImage) -> None:
        (self.name, self.data), self._file, self._exif = contents(file), file, b""
        if self.data.startswith(png.MAGIC):
            self.data, self._exif, _, damage = png.walk(self.data)
            if damage:
                raise ImageError(self.name, damage)

    def numbers(self, keeps_alpha: bool) -> Numbers:
        """Grey that was saved as RGB has one plane. Only a TIFF's alpha can be kept, as a band."""
        name, data, limit = self.name, self.data, self._file._max_pixels
        if format_of(data) == "Tiff" and (found := tiff.numbers(name, data, limit, keeps_alpha)):
            values, turn, is_rgb = found
            return _planes(self._turned(values, turn), "RGB" if is_rgb else None)
        with self.picture() as picture:
            if png.has_16_bits(data) and png.is_in_colour(data) | png.has_alpha(data):
                check_size(name, picture.height, picture.width, limit, 3, 2)
                values = self._turned(png.decode_deep(name, data), exif_orientation(self._exif))
                mode = "RGB" if png.is_in_colour(data) else "L"
            else:
                values, mode = np.array(picture), picture.mode
        if mode == "1":
            return Numbers((values != 0).view(np.uint8))
        if data.startswith(png.MAGIC) and (stretch := _STRETCH.get(data[_PNG_KIND])):
            values //= stretch
        if values.ndim == 2:
            return Numbers(values)
        return _planes(values[..., : {"L": 1, "LA": 1, "PA": 1, "RGB": 3, "RGBA": 3}.get(mode)], mode)

    @contextmanager
    def picture(self) -> Iterator[Image.Image]:
        """As Pillow reads it, and turned as the file's `exif` says."""
        with opened(self.name, self.data) as file:
            check_size(self.name, file.height, file.width, self._file._max_pixels)
            picture: Image.Image = file
            if (turn := tiff_turn(file)) != 1:  # which Pillow applies by itself
                picture = file if self._file._exif else file.transpose(TO_STORED[turn])
            elif (
                self._file._exif and (turn := exif_orientation(self._exif or file.info.get("exif", b""))) != 1
            ):
                picture = file.transpose(TO_UPRIGHT[turn])
            yield picture

    def _turned(self, values: np.ndarray, orientation: int) -> np.ndarray:
        return upright(values, orientation) if self._file._exif else values


def _planes(values: np.ndarray, mode: str | None) -> Numbers:
    """From `(height, width, bands)`."""
    if values.shape[2] == 1 or (mode in ("RGB", "RGBA") and (values[..., 1:] == values[..., :1]).all()):
        return Numbers(values[..., 0].copy())
    return Numbers(values.transpose(2, 0, 1).copy(), mode)
