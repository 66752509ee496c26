"""One image of any format, decoded on the CPU by the library that keeps all of it."""

import numpy as np

from gpuaug.decode import pillow, png, tiff
from gpuaug.decode.depth import DTYPES, over_white
from gpuaug.decode.formats import format_of
from gpuaug.decode.header import Probed
from gpuaug.errors import ImageError

# For each EXIF orientation: whether the axes swap, and then the steps down and across.
_TO_UPRIGHT = {
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}


def decode_into(out: np.ndarray, image: Probed, reduction: int = 1) -> None:
    """Fill `out`, a contiguous `(*image.decoded_size(reduction), bands)`, in stored orientation."""
    values = None
    if not (image.is_bare or image.stands_in):
        if format_of(image.data) == "Tiff":
            values = tiff.decode(image.name, image.data, out)
        elif png.has_16_bits(image.data):
            values = _deep_png(image)
    if values is None:
        pillow.decode_into(out, image, reduction)
    elif values.dtype != out.dtype or values.shape not in (out.shape, (*out.shape[:2], 1)):
        raise ImageError(image.name, f"decodes to {values.dtype} {values.shape}, not as its header says")
    elif not np.may_share_memory(values, out):
        out[:] = values


def decode_upright(image: Probed) -> np.ndarray:
    """`(height, width, bands)` with the image's orientation applied."""
    pixels = np.empty((image.height, image.width, image.bands), DTYPES[image.itemsize])
    decode_into(pixels, image)
    return upright(pixels, image.orientation)


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    swaps, down, across = _TO_UPRIGHT.get(orientation, (False, 1, 1))
    return (pixels.swapaxes(0, 1) if swaps else pixels)[::down, ::across]


def _deep_png(image: Probed) -> np.ndarray:
    values = png.decode_deep(image.name, image.data)
    return values if values.shape[2] == image.bands else over_white(values[..., :-1], values[..., -1:])
