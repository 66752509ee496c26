"""Small JPEGs for the self-checks, and the pixels that they must give."""

from io import BytesIO

import numpy as np
from PIL import Image, JpegImagePlugin


def jpegs() -> list[bytes]:
    """Colour, grey, and a progressive one, which a GPU's JPEG engine leaves to the CUDA cores."""
    return [_gradient(96, 128, "RGB"), _gradient(131, 77, "L"), _gradient(75, 101, "RGB", progressive=True)]


def by_plain_pillow(jpeg: bytes) -> np.ndarray:
    """With none of our own code, which could share a fault with what is being checked."""
    # `Image.open` gives this very class, but first applies a pixel limit that the user may have lowered.
    return np.asarray(JpegImagePlugin.JpegImageFile(BytesIO(jpeg)).convert("RGB"))


def _gradient(height: int, width: int, mode: str, progressive: bool = False) -> bytes:
    down, across = np.meshgrid(np.linspace(20, 235, height), np.linspace(20, 235, width), indexing="ij")
    pixels = np.stack([across, down, 255 - (across + down) / 2], axis=-1).astype(np.uint8)
    file = BytesIO()
    Image.fromarray(pixels).convert(mode).save(file, "JPEG", quality=95, progressive=progressive)
    return file.getvalue()
