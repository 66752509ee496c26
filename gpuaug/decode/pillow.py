"""One image through Pillow, into packed memory."""

import functools

import numpy as np
from PIL import Image

from gpuaug.decode import check_images
from gpuaug.decode.depth import as_held, white_of
from gpuaug.decode.formats import deep_dtype, opened, tiff_turn
from gpuaug.decode.header import Probed, StandsIn
from gpuaug.errors import ImageError

TO_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
TO_STORED = {**TO_UPRIGHT, 6: TO_UPRIGHT[8], 8: TO_UPRIGHT[6]}


def decode_into(out: np.ndarray, image: Probed, reduction: int = 1) -> None:
    """Fill `out`, a contiguous `(*image.decoded_size(reduction), bands)`, in stored orientation."""
    if image.is_bare and image.is_jpeg and has_shortcut():
        _decode_bare_jpeg(out, image, reduction)
    else:
        _decode_any(out, image, reduction)


@functools.cache
def has_shortcut() -> bool:
    """Whether `_decode_bare_jpeg` gives, with this build of Pillow, exactly what `open` and `load` give."""
    for data in check_images.jpegs():
        expected = check_images.by_plain_pillow(data)
        pixels = np.empty_like(expected)
        try:
            _decode_bare_jpeg(pixels, Probed("", len(pixels), pixels.shape[1], 1, True, data), 1)
        except (ImageError, TypeError):  # The codec's arguments are not documented.
            return False
        if not np.array_equal(pixels, expected):
            return False
    return True


def _decode_bare_jpeg(out: np.ndarray, image: Probed, reduction: int) -> None:
    """Run Pillow's codec straight into our memory.

    `np.asarray(Image.open(...))` parses the header again and copies the pixels twice, all under the GIL.
    """
    height, width = image.decoded_size(reduction)
    padded = np.empty((height * width, 4), np.uint8)
    canvas = Image.frombuffer("RGBX", (width, height), padded, "raw", "RGBX", 0, 1)
    try:
        # Not "RGBX", which Pillow understands only if it was built with libjpeg-turbo.
        canvas.frombytes(image.data, "jpeg", "RGB", "", reduction, 0)
    except (ValueError, OSError) as error:
        raise ImageError(image.name, f"damaged JPEG file: {error}") from error
    # Whole words, three bytes apart: each overwrites the padding of the one before. Eight times
    # as fast as copying three bytes a pixel.
    words = np.ndarray(len(padded) - 1, np.uint32, out.data, strides=(3,))
    words[:] = padded.view(np.uint32)[:-1, 0]
    out[-1, -1] = padded[-1, :3]


def _decode_any(out: np.ndarray, image: Probed, reduction: int) -> None:
    with opened(image.name, image.data) as file:
        turn = tiff_turn(file)
        picture: Image.Image = _reduced(file, reduction) if reduction > 1 else file
        picture.load()
        if turn != 1:
            picture = picture.transpose(TO_STORED[turn])
        if (picture.height, picture.width) != out.shape[:2]:
            expected = f"{out.shape[1]}x{out.shape[0]}"
            raise ImageError(image.name, f"decodes to {picture.width}x{picture.height}, not to {expected}")
        if (deep := deep_dtype(file)) is None or image.stands_in == StandsIn.PILLOW:
            out[:] = np.asarray(_as_rgb(picture, on_white=not image.stands_in))
        elif image.stands_in:
            values = as_held(np.asarray(picture).astype(deep))
            out[:] = np.rint(values * (255 / white_of(values.dtype))).clip(0, 255)[..., None]
        else:
            out[..., 0] = as_held(np.asarray(picture).astype(deep, copy=False))


def _as_rgb(picture: Image.Image, on_white: bool) -> Image.Image:
    if on_white and picture.has_transparency_data:
        clear, picture = picture.convert("RGBA"), Image.new("RGB", picture.size, "white")
        picture.paste(clear, mask=clear)
    picture.info.pop("transparency", None)  # or `convert` would warn that it drops it
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def _reduced(jpeg: Image.Image, reduction: int) -> Image.Image:
    width, height = jpeg.size
    drafted = jpeg.draft(None, (max(1, width // reduction), max(1, height // reduction)))
    # `draft` stops short where a side is shorter than the reduction.
    remaining = reduction // round(width / drafted[1][2]) if drafted else reduction
    return jpeg.reduce(remaining) if remaining > 1 else jpeg
