"""Tells masks from photos by a few files' pixels, where their names leave doubt."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
from PIL import Image

from gpuaug.decode.encoded import EncodedImage, contents
from gpuaug.decode.formats import check_size, opened
from gpuaug.errors import ImageError

_FILES, _ROWS = 4, 128
_MOST_CLASSES, _LEAST_SHADES = 64, 128
_JPEG_NOISE, _FLAT_SHARE = 2, 0.8
_RINGING, _PURE_SHARE = 24, 0.95


def has_few_colours(paths: Sequence[str]) -> bool:
    return max(map(len, map(np.unique, sampled_colours(paths))), default=_LEAST_SHADES) <= _MOST_CLASSES


def has_shades(paths: Sequence[str]) -> bool:
    return any(len(np.unique(colours)) > _LEAST_SHADES for colours in sampled_colours(paths))


def may_be_masks(paths: Sequence[str]) -> bool:
    """Even as JPEGs, masks are flat, or else black or white, nearly everywhere."""
    green = (colours >> 8 & 255 for colours in sampled_colours(paths))
    return has_few_colours(paths) or all(
        np.mean(np.abs(np.diff(each, prepend=0)) <= _JPEG_NOISE) > _FLAT_SHARE
        or np.mean(np.minimum(each, 255 - each) <= _RINGING) > _PURE_SHARE
        for each in green
    )


def sampled_colours(paths: Sequence[str]) -> Iterator[np.ndarray]:
    """Some rows of some of these files, with each pixel as one number."""
    for path in paths[:: len(paths) // _FILES + 1]:
        with suppress(ImageError):  # It is no evidence, and raises again when it is loaded.
            yield _colours(EncodedImage(path))


def _colours(image: EncodedImage) -> np.ndarray:
    name, data = contents(image)
    with opened(name, data) as file:
        check_size(name, file.height, file.width, image._max_pixels)
        rows = file.resize((file.width, min(file.height, _ROWS)), Image.Resampling.NEAREST)
    if rows.mode not in ("RGB", "RGBA"):  # a palette's indices count as they are
        values = np.array(rows, np.int64)
        return values.reshape(rows.height, rows.width, -1)[..., 0] * 0x010101
    return np.array(rows, np.int64)[..., :3] @ (1 << 16, 1 << 8, 1)
