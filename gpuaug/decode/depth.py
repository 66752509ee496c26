"""The three dtypes in which decoded pixels are held, and the way there from whatever a file stores."""

import numpy as np

DTYPES: dict[int, np.dtype] = {1: np.dtype(np.uint8), 2: np.dtype(np.uint16), 4: np.dtype(np.float32)}
"""By their item size."""


def held_dtype(stored: np.dtype) -> np.dtype:
    return DTYPES[stored.itemsize if stored.kind == "u" and stored.itemsize <= 2 else 4]


def white_of(dtype: np.dtype) -> int:
    return 1 if dtype.kind == "f" else np.iinfo(dtype).max


def as_held(values: np.ndarray, bits: int | None = None) -> np.ndarray:
    """Integers span their dtype, or their `bits` if they are unsigned. Floats stay as they are."""
    dtype = held_dtype(values.dtype)
    white = 2**bits - 1 if bits and values.dtype.kind == "u" else white_of(values.dtype)
    if white == white_of(dtype):
        return values.astype(dtype, copy=False)
    return _rounded(values * np.float32(white_of(dtype) / white), dtype)


def over_white(colour: np.ndarray, alpha: np.ndarray, is_premultiplied: bool = False) -> np.ndarray:
    """`(H, W, C)` and `(H, W, 1)`, both of one held dtype."""
    white = white_of(colour.dtype)
    cover = alpha / np.float32(white)
    return _rounded((colour if is_premultiplied else colour * cover) + white * (1 - cover), colour.dtype)


def _rounded(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    return (values if dtype.kind == "f" else np.rint(values).clip(0, white_of(dtype))).astype(dtype)
