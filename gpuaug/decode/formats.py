"""The formats that are read, recognised by content, and what Pillow says about each one's header."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from io import BytesIO

from PIL import ExifTags, Image, ImageFile, UnidentifiedImageError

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
_ANY_SIGNATURE = re.compile(
    b"|".join(b"(?P<%s>%s)" % (name.encode(), pattern) for name, pattern in _SIGNATURES.items()), re.DOTALL
)


def format_of(data: bytes) -> str | None:
    """The name of the Pillow plugin that reads `data`, if its format is a common one."""
    match = _ANY_SIGNATURE.match(data)
    return match.lastgroup if match else None


@contextmanager
def opened(name: str, data: bytes) -> Iterator[ImageFile.ImageFile]:
    """The image with only its header read. Whatever Pillow raises inside becomes an `ImageError`."""
    plugin = format_of(data)
    try:
        if plugin is None:
            Image.init()
            yield Image.open(BytesIO(data), formats=[kind for kind in Image.ID if kind not in _NEVER_OPENED])
        else:
            # `Image.open` would apply Pillow's process-wide pixel limit in place of the caller's.
            yield getattr(import_module(f"PIL.{plugin}ImagePlugin"), f"{plugin}ImageFile")(BytesIO(data))
    except UnidentifiedImageError as error:
        known = "JPEG, PNG or other image that can be read"
        raise ImageError(name, f"not a {known}: it starts with {data[:12]!r}") from error
    except ImageError:
        raise
    except Image.DecompressionBombError as error:
        advice = "Pillow has its own limit for this format; raise PIL.Image.MAX_IMAGE_PIXELS too"
        raise ImageError(name, f"{error} {advice}") from error
    except Exception as error:  # Pillow's parsers raise a dozen built-in types on damaged files.
        reason = str(error) or type(error).__name__
        raise ImageError(
            name, f"damaged or unsupported {plugin.upper() if plugin else 'image'} file: {reason}"
        ) from error


def stored_geometry(name: str, data: bytes, stands_in: bool) -> tuple[int, int, int]:
    """The height and width as stored, and the orientation that turns the image upright."""
    with opened(name, data) as image:
        # Pillow stretches a 16-bit PNM to the full range, and calls it "I".
        if not stands_in and (image.mode == "F" or (image.mode == "I" and image.format != "PPM")):
            raise ImageError(
                name, "signed, 32-bit and floating-point pixels have no fixed range of brightness"
            )
        if image.format != "TIFF":
            # Pillow reports an AVIF's irot and imir boxes as EXIF, and leaves its pixels as stored.
            return image.height, image.width, exif_orientation(image.info.get("exif", b""))
        tags = image.getexif()
        return int(tags[ExifTags.Base.ImageLength]), int(tags[ExifTags.Base.ImageWidth]), tiff_turn(image)


def tiff_turn(image: Image.Image) -> int:
    """The orientation that Pillow applies by itself when it loads `image`: only ever to a TIFF."""
    orientation = image.getexif().get(ExifTags.Base.Orientation) if image.format == "TIFF" else None
    return int(orientation) if orientation is not None and orientation in range(1, 9) else 1
