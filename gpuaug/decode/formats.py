"""The formats that are read, recognised by content, and what Pillow says about each one's header."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BytesIO
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

from gpuaug.decode.depth import held_dtype
from gpuaug.decode.exif import exif_orientation
from gpuaug.errors import ImageError

# Reading these starts an external program, or may.
_NEVER_OPENED = frozenset({"EPS", "IPTC", "WMF"})
# The common formats go straight to their plugins.
_SIGNATURES = {
    "Jpeg": rb"\xff\xd8\xff",
    "Png": rb"\x89PNG\r\n\x1a\n",
    "WebP": rb"RIFF....WEBP",
    "Bmp": rb"BM",
    "Tiff": rb"II[*+]\x00|MM\x00[*+]",
    "Gif": rb"GIF8[79]a",
    "Avif": rb"....ftyp(?:avi[fs]|mif1|msf1)",
    "Jpeg2K": rb"\xff\x4f\xff\x51|\x00\x00\x00\x0cjP  ",
    "Ppm": rb"P[1-6]\s",
}
_WIDE_MODES = {"I": np.dtype(np.int32), "F": np.dtype(np.float32)}
_ANY_SIGNATURE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), pattern) for name, pattern in _SIGNATURES.items()), re.DOTALL
)


def format_of(data: bytes) -> str | None:
    """The name of the Pillow plugin that reads `data`, if its format is a common one."""
    match = _ANY_SIGNATURE.match(data)
    return match.lastgroup if match else None


class Stored(NamedTuple):
    """What a header says: see `Header`. `is_clear` is whether it may have transparency."""

    height: int
    width: int
    orientation: int
    bands: int = 3
    itemsize: int = 1
    is_clear: bool = False


@contextmanager
def named_errors(name: str, kind: str) -> Iterator[None]:
    """Whatever a library raises inside becomes an `ImageError`."""
    try:
        yield
    except ImageError:
        raise
    except Exception as error:  # Parsers raise a dozen built-in types on damaged files.
        reason = str(error) or type(error).__name__
        raise ImageError(name, f"damaged or unsupported {kind} file: {reason}") from error


@contextmanager
def opened(name: str, data: bytes) -> Iterator[ImageFile.ImageFile]:
    """The image with only its header read. Whatever Pillow raises inside becomes an `ImageError`."""
    plugin = format_of(data)
    with named_errors(name, plugin.upper() if plugin else "image"):
        try:
            if plugin is None:
                Image.init()
                formats = [kind for kind in Image.ID if kind not in _NEVER_OPENED]
                yield Image.open(BytesIO(data), formats=formats)
            else:
                # `Image.open` would apply Pillow's process-wide pixel limit in place of the caller's.
                yield getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")(BytesIO(data))
        except UnidentifiedImageError as error:
            known = "JPEG, PNG or other image that can be read"
            raise ImageError(name, f"not a {known}: it starts with {data[:12]!r}") from error
        except Image.DecompressionBombError as error:
            advice = "Pillow has its own limit for this format; raise PIL.Image.MAX_IMAGE_PIXELS too"
            raise ImageError(name, f"{error} {advice}") from error


def stored_by_pillow(name: str, data: bytes) -> Stored:
    with opened(name, data) as image:
        if image.format == "TIFF":
            tags = image.getexif()
            size = int(tags[ExifTags.Base.ImageLength]), int(tags[ExifTags.Base.ImageWidth])
            turn = tiff_turn(image)
        else:
            # Pillow reports an AVIF's irot and imir boxes as EXIF, and leaves its pixels as stored.
            size, turn = (image.height, image.width), exif_orientation(image.info.get("exif", b""))
        if (deep := deep_dtype(image)) is not None:
            return Stored(*size, turn, 1, held_dtype(deep).itemsize)
        return Stored(*size, turn, is_clear=image.has_transparency_data)


def deep_dtype(image: Image.Image) -> np.dtype | None:
    """The dtype that a grey image's values span, if it has more than 8 bits."""
    # Pillow stretches a 16-bit PNM to the full range, and calls it "I".
    if image.mode.startswith("I;16") or (image.mode, image.format) == ("I", "PPM"):
        return np.dtype(np.uint16)
    return _WIDE_MODES.get(image.mode)


def check_size(
    name: str, height: int, width: int, max_pixels: int, bands: int = 3, itemsize: int = 1
) -> None:
    """The limit is on memory, so a pixel that is larger than 8-bit RGB counts for that much more."""
    if height <= 0 or width <= 0 or bands <= 0:
        raise ImageError(name, f"its header gives a size of {width}x{height}")
    if (pixels := height * width * max(bands * itemsize, 3) // 3) > max_pixels:
        depth = f" with {bands} bands of {8 * itemsize} bits counts as" if bands * itemsize > 3 else " is"
        raise ImageError(name, f"{width}x{height}{depth} {pixels:,} pixels, over max_pixels={max_pixels:,}")


def tiff_turn(image: Image.Image) -> int:
    """The orientation that Pillow applies by itself when it loads `image`: only ever to a TIFF."""
    orientation = image.getexif().get(ExifTags.Base.Orientation) if image.format == "TIFF" else None
    return int(orientation) if orientation is not None and orientation in range(1, 9) else 1
