"""The screen that every file passes in the host half, before a decoder sees it.

Pillow is the judge of what a file holds. The other decoders get only bare files, on which they agree with it.
"""

import struct

import numpy as np
from PIL import ImageFile

from gpuaug.decode import jpeg, png
from gpuaug.decode.exif import exif_orientation
from gpuaug.decode.formats import stored_geometry
from gpuaug.decode.header import Probed
from gpuaug.decode.pillow import decode_into
from gpuaug.errors import ImageError

_unpack_riff = struct.Struct("<4sI8sI").unpack_from


def screen(name: str, data: bytes, max_pixels: int, stands_in: bool) -> Probed:
    """Parse the header, look for damage, and refuse what cannot or may not be decoded.

    `stands_in` says that the user's code would have opened this file with Pillow.
    """
    if not data:
        raise ImageError(name, "the file is empty")
    if frame := jpeg.read_frame(data):
        if frame.bits != 8:
            raise ImageError(name, f"{frame.bits}-bit JPEG is not supported")
        height, width, orientation = frame.height, frame.width, frame.orientation
        damage, is_bare = jpeg.find_damage(data, frame), frame.is_common
        if is_bare and frame.exif_spans and not damage:
            data = jpeg.without_exif(data, frame)
    elif data.startswith(png.MAGIC):
        data, exif, is_bare, damage = png.walk(data)
        (height, width, _), orientation = stored_geometry(name, data, stands_in), exif_orientation(exif)
    else:
        height, width, orientation = stored_geometry(name, data, stands_in)
        is_bare, damage = _is_bare_webp(data), None
    check_size(name, height, width, max_pixels)
    header = (name, height, width, orientation, data.startswith(jpeg.MAGIC))
    image = Probed(*header, data, is_bare and not damage, stands_in=stands_in)
    return _salvaged(image, damage) if damage else image


def check_size(name: str, height: int, width: int, max_pixels: int) -> None:
    if height <= 0 or width <= 0:
        raise ImageError(name, f"its header gives a size of {width}x{height}")
    if height * width > max_pixels:
        raise ImageError(
            name, f"{width}x{height} is {height * width:,} pixels, over max_pixels={max_pixels:,}"
        )


def _is_bare_webp(data: bytes) -> bool:
    """A WebP that is one picture and nothing else."""
    if len(data) < 32:
        return False
    magic, length, kind, chunk = _unpack_riff(data)
    fits = length + 8 == len(data) == 20 + chunk + chunk % 2
    return fits and magic == b"RIFF" and kind in (b"WEBPVP8 ", b"WEBPVP8L")


def _salvaged(image: Probed, damage: str) -> Probed:
    """What Pillow makes of a damaged file, as an uncompressed one.

    It is decoded here because `LOAD_TRUNCATED_IMAGES` may be set in a worker alone.
    """
    # Importing some libraries sets that flag, which must not let half-grey photos into our own datasets.
    if ImageFile.LOAD_TRUNCATED_IMAGES and image.is_jpeg and not image.stands_in:
        scope = "LOAD_TRUNCATED_IMAGES holds only for datasets that open their files with Pillow"
        raise ImageError(image.name, f"{damage} ({scope})")
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    try:
        decode_into(pixels, image)
    except ImageError as error:
        raise ImageError(image.name, damage) from error
    data = b"P6 %d %d 255\n" % (image.width, image.height) + pixels.tobytes()
    return Probed(image.name, image.height, image.width, image.orientation, False, data, damage=damage)
