"""The screen that every file passes in the host half, before a decoder sees it.

Pillow judges what an 8-bit file holds. NVIDIA's decoders get only bare files, on which they agree with it.
"""

import struct

import numpy as np
from PIL import ImageFile

from gpuaug.decode import jpeg, png, tiff
from gpuaug.decode.exif import exif_orientation
from gpuaug.decode.formats import Stored, check_size, format_of, stored_by_pillow
from gpuaug.decode.header import Probed, StandsIn
from gpuaug.decode.pillow import decode_into
from gpuaug.errors import ImageError

_unpack_riff = struct.Struct("<4sI8sI").unpack_from


def screen(name: str, data: bytes, max_pixels: int, stands_in: int) -> Probed:
    """Parse the header, look for damage, and refuse what cannot or may not be decoded."""
    if not data:
        raise ImageError(name, "the file is empty")
    bands, itemsize = 3, 1
    if frame := jpeg.read_frame(data):
        if frame.bits != 8:
            raise ImageError(name, f"{frame.bits}-bit JPEG is not supported")
        height, width, orientation = frame.height, frame.width, frame.orientation
        damage, is_bare = jpeg.find_damage(data, frame), frame.is_common
        if is_bare and frame.exif_spans and not damage:
            data = jpeg.without_exif(data, frame)
    else:
        data, stored, is_bare, damage = _other_format(name, data, max_pixels, stands_in)
        height, width, orientation = stored[:3]
        if not stands_in:  # NVIDIA's decoders would drop the transparency
            bands, itemsize, is_bare = stored.bands, stored.itemsize, is_bare and not stored.is_clear
    check_size(name, height, width, max_pixels, bands, itemsize)
    header = (name, height, width, orientation, data.startswith(jpeg.MAGIC))
    image = Probed(*header, data, is_bare and not damage, stands_in=stands_in, bands=bands, itemsize=itemsize)
    return _salvaged(image, damage) if damage else image


def _other_format(
    name: str, data: bytes, max_pixels: int, stands_in: int
) -> tuple[bytes, Stored, bool, str | None]:
    """The file without its metadata, what it stores, whether it is of a common sort, and any damage."""
    if data.startswith(png.MAGIC):
        data, exif, is_common, damage = png.walk(data)
        stored = stored_by_pillow(name, data)._replace(orientation=exif_orientation(exif))
        if png.has_16_bits(data):
            stored = stored._replace(bands=3 if png.is_in_colour(data) else 1, itemsize=2)
        return data, stored, is_common, damage
    whole = tiff.stored(name, data, max_pixels) if not stands_in and format_of(data) == "Tiff" else None
    return data, whole or stored_by_pillow(name, data), _is_bare_webp(data), None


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
    if ImageFile.LOAD_TRUNCATED_IMAGES and image.is_jpeg and image.stands_in != StandsIn.PILLOW:
        scope = "LOAD_TRUNCATED_IMAGES holds only for datasets that open their files with Pillow"
        raise ImageError(image.name, f"{damage} ({scope})")
    if image.itemsize > 1:  # Pillow would keep only 8 bits of it
        raise ImageError(image.name, damage)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    try:
        decode_into(pixels, image)
    except ImageError as error:
        raise ImageError(image.name, damage) from error
    data = b"P6 %d %d 255\n" % (image.width, image.height) + pixels.tobytes()
    return Probed(image.name, image.height, image.width, image.orientation, False, data, damage=damage)
