"""One image through Pillow, into packed RGB memory."""

import functools

import numpy as np
from PIL import ExifTags, Image

from gpuaug.decode import check_images
from gpuaug.decode.formats import opened, tiff_turn
from gpuaug.decode.header import Probed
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
    """Fill `out`, contiguous uint8 of shape (*image.decoded_size(reduction), 3), in stored orientation."""
    if image.is_bare and image.is_jpeg and has_shortcut():
        _decode_bare_jpeg(out, image, reduction)
    else:
        _decode_any(out, image, reduction)


def decode_upright(image: Probed) -> np.ndarray:
    """(height, width, 3) uint8 with the image's orientation applied."""
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    decode_into(pixels, image)
    if image.orientation == 1:
        return pixels
    return np.asarray(Image.fromarray(pixels).transpose(TO_UPRIGHT[image.orientation]))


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
        bits = file.getexif().get(ExifTags.Base.BitsPerSample) if file.format == "TIFF" else None
        turn = tiff_turn(file)
        picture: Image.Image = _reduced(file, reduction) if reduction > 1 else file
        picture.load()
        if turn != 1:
            picture = picture.transpose(TO_STORED[turn])
        if (picture.height, picture.width) != out.shape[:2]:
            expected = f"{out.shape[1]}x{out.shape[0]}"
            raise ImageError(image.name, f"decodes to {picture.width}x{picture.height}, not to {expected}")
        if picture.mode.startswith("I") and not image.stands_in:
            # `convert` would clip deep grey at 255 instead of scaling it.
            white = 4095 if bits == 12 else 65535
            out[:] = ((np.asarray(picture).astype(np.uint32) * 255 + white // 2) // white)[..., None]
        else:
            picture.info.pop("transparency", None)  # Alpha is dropped anyway, and `convert` would warn.
            out[:] = np.asarray(picture if picture.mode == "RGB" else picture.convert("RGB"))


def _reduced(jpeg: Image.Image, reduction: int) -> Image.Image:
    width, height = jpeg.size
    drafted = jpeg.draft(None, (max(1, width // reduction), max(1, height // reduction)))
    # `draft` stops short where a side is shorter than the reduction.
    remaining = reduction // round(width / drafted[1][2]) if drafted else reduction
    return jpeg.reduce(remaining) if remaining > 1 else jpeg
