"""The TIFFs that hold more than Pillow keeps: deep pixels, alpha or other bands. tifffile reads them."""

import itertools
import re
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any, NamedTuple

import numpy as np

from gpuaug.decode.depth import as_held, held_dtype, over_white, white_of
from gpuaug.decode.formats import Stored, check_size, named_errors
from gpuaug.errors import ImageError

MOST_BANDS = 4096

# Values of the tags PhotometricInterpretation and ExtraSamples.
_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB = range(3)
_PREMULTIPLIED_ALPHA, _ALPHA = 1, 2


class _Picture(NamedTuple):
    """`pages` is one page, or one for each band, or with `has_page_per_row` one for each row."""

    pages: list[Any]
    has_page_per_row: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        """Height, width and samples."""
        first, count = self.pages[0], len(self.pages)
        if self.has_page_per_row:
            return count, first.imagelength, first.imagewidth
        return first.imagelength, first.imagewidth, first.samplesperpixel * count

    @property
    def alpha(self) -> tuple[int, bool] | None:
        """Which sample it is, and whether it is premultiplied. Any other extra sample is a band."""
        first = self.pages[0]
        start = first.samplesperpixel - len(first.extrasamples)
        for sample, kind in enumerate(first.extrasamples, start):
            if sample > 0 and kind in (_ALPHA, _PREMULTIPLIED_ALPHA):
                return sample, kind == _PREMULTIPLIED_ALPHA
        return None


def stored(name: str, data: bytes, max_pixels: int) -> Stored | None:
    """`None` for a file of which Pillow keeps everything."""
    with _opened(name, data) as picture:
        return None if picture is None else _checked(name, picture, len(data), max_pixels)


def decode(name: str, data: bytes, out: np.ndarray) -> np.ndarray | None:
    """`(height, width, bands)` in a held dtype, or `None` as from `stored`. It may be a view of `out`."""
    with _opened(name, data) as picture:
        if picture is None:
            return None
        first = picture.pages[0]
        values = as_held(_samples(picture, out), first.bitspersample)
        if first.photometric == _WHITE_IS_ZERO and first.dtype.kind == "u":
            values[..., 0] = white_of(values.dtype) - values[..., 0]
        if picture.alpha is None:
            return values
        sample, is_premultiplied = picture.alpha
        return over_white(np.delete(values, sample, axis=2), values[..., sample, None], is_premultiplied)


def numbers(
    name: str, data: bytes, max_pixels: int, keeps_alpha: bool
) -> tuple[np.ndarray, int, bool] | None:
    """The samples as they are stored, the orientation, and whether they are RGB; or `None` as above."""
    with _opened(name, data) as picture:
        if picture is None:
            return None
        orientation, values = _checked(name, picture, len(data), max_pixels).orientation, _samples(picture)
        if picture.alpha is not None and not keeps_alpha:
            values = np.delete(values, picture.alpha[0], axis=2)
        return values, orientation, picture.pages[0].photometric == _RGB and values.shape[2] == 3


def _checked(name: str, picture: _Picture, length: int, max_pixels: int) -> Stored:
    first, (height, width, samples) = picture.pages[0], picture.shape
    if samples > MOST_BANDS:
        raise ImageError(name, f"it has over {MOST_BANDS:,} bands")
    itemsize = held_dtype(first.dtype).itemsize
    check_size(name, height, width, max_pixels, samples, max(itemsize, first.dtype.itemsize))
    if first.is_tiled:  # a tile is unpacked whole, however little of it shows
        tile = (first.tilelength * first.tiledepth, first.tilewidth)
        check_size(f"{name}: a tile", *tile, max(max_pixels, 1 << 20), samples, first.dtype.itemsize)
    for page in picture.pages:
        if max(map(sum, zip(page.dataoffsets, page.databytecounts, strict=True))) > length:
            raise ImageError(name, "truncated TIFF file: it ends before its pixels do")
    bands, turn = samples - (picture.alpha is not None), first.tags.valueof("Orientation", 1)
    bands = 3 if bands == itemsize == 1 else bands
    return Stored(height, width, int(turn) if turn in range(1, 9) else 1, bands, itemsize)


def _samples(picture: _Picture, out: np.ndarray | None = None) -> np.ndarray:
    """`(height, width, samples)` as they are stored, in `out` if they fit it."""
    first = picture.pages[0]
    # Each page is (separate samples, depth, height, width, interleaved samples).
    if len(picture.pages) > 1:
        values = np.concatenate([page.asarray(squeeze=False, maxworkers=1) for page in picture.pages])
    elif out is not None and (first.shaped, first.dtype) == ((1, 1, *out.shape), out.dtype):
        values = first.asarray(out=out.reshape(first.shaped), squeeze=False, maxworkers=1)
    else:
        values = first.asarray(squeeze=False, maxworkers=1)
    return (values if picture.has_page_per_row else np.moveaxis(values[:, 0], 0, 2)).reshape(picture.shape)


@contextmanager
def _opened(name: str, data: bytes) -> Iterator[_Picture | None]:
    import tifffile  # slow to load, and few datasets need it

    with named_errors(name, "TIFF"), tifffile.TiffFile(BytesIO(data)) as file:
        yield _picture(name, file)


def _picture(name: str, file: Any) -> _Picture | None:
    first = file.pages.first
    if first.photometric > _RGB or not isinstance(first.bitspersample, int) or first.bitspersample == 1:
        return None
    if first.dtype is None or first.dtype.kind not in "uif" or first.imagedepth != 1:
        raise ImageError(name, "its pixels are not a plane of whole or real numbers")
    is_deep, pages = first.dtype != np.uint8, [first]
    # Other 8-bit files with several pages are documents and animations.
    if first.samplesperpixel == 1 and (is_deep or first.is_shaped or first.is_imagej or first.is_ome):
        for page in itertools.islice(file.pages, 1, MOST_BANDS + 1):
            if (page.shaped, page.dtype, page.is_mask) != (first.shaped, first.dtype, False):
                break
            pages.append(page)
    if not is_deep and len(pages) * first.samplesperpixel == (3 if first.photometric == _RGB else 1):
        return None
    if len(pages) > MOST_BANDS:
        raise ImageError(name, f"it has over {MOST_BANDS:,} pages")
    return _Picture(pages, len(pages) > 1 and bool(first.is_shaped) and _has_bands_last(name, pages))


def _has_bands_last(name: str, pages: list[Any]) -> bool:
    """tifffile writes any 3-D array as a page for each first index, even a (height, width, bands) one."""
    if axes := re.search(r'"axes": *"(\w+)"', pages[0].description):
        return axes[1].startswith("YX")
    shape = first, middle, last = len(pages), pages[0].imagelength, pages[0].imagewidth
    if middle == last or 2 * first <= min(middle, last):
        return False
    if first == middle or 2 * last <= min(first, middle):
        return True
    advice = 'write it again with planarconfig="separate" if they are first, or "contig" if they are last'
    raise ImageError(
        name, f"it holds an array of shape {shape}, and does not say where the bands are; {advice}"
    )
