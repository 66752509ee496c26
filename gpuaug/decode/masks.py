"""Mask files. Their pixels are numbers and not brightness, so nothing is scaled or looked up in a palette."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.decode.encoded import EncodedImage, Source
from gpuaug.decode.numbers import NumberFile
from gpuaug.errors import ArgumentError, ImageError

_PLACES = np.array([1 << 16, 1 << 8, 1], np.int32)
_GREY, _BLACK_AND_WHITE, _LEAST_APART = 0x010101, (0, 0xFFFFFF), 64
# A flat square between two colours is a third class. Smaller squares must lie further from both, in 255ths.
_PLATEAUS = ((8, 2, 10), (4, 16, 48))  # side, roughness, margin


class Legend:
    """The class of each stored value, or of each `(red, green, blue)`. Any other gets `other`, or raises."""

    def __init__(self, classes: Mapping[Any, int], other: int | None = None) -> None:
        if {np.shape(key) for key in classes} not in ({()}, {(3,)}):
            raise ArgumentError(f"a legend's keys must be all values or all RGB colours, not {list(classes)}")
        keys = np.array(list(classes), np.int32)
        self.has_colours, self._other = keys.ndim == 2, other
        keys = keys @ _PLACES if self.has_colours else keys
        order = keys.argsort()
        values = np.array([*np.array(list(classes.values()))[order], other or 0])
        self._keys = keys[order]
        self._classes = values.astype(np.uint8 if values.min() >= 0 and values.max() < 256 else np.int32)

    @property
    def two_colours(self) -> tuple[int, int] | None:
        """The codes of its colours, if it has just two. A value is a grey."""
        low, high = self._keys[[0, -1]].tolist()
        if len(self._keys) != 2 or not (self.has_colours or _LEAST_APART <= high - low <= high <= 255):
            return None
        return (low, high) if self.has_colours else (low * _GREY, high * _GREY)

    def classes_of(self, name: str, codes: np.ndarray) -> np.ndarray:
        """A colour's code is its three bytes as one number."""
        flat = codes.reshape(-1)
        # Masks are mostly long runs of one value, so each run is looked up once.
        starts = np.flatnonzero(np.concatenate([[True], flat[1:] != flat[:-1]]))
        found = flat[starts]
        place = np.searchsorted(self._keys, found).clip(max=len(self._keys) - 1)
        is_known = self._keys[place] == found
        if self._other is None and not is_known.all():
            code = found[is_known.argmin()].item()
            shown = f"colour {tuple(code.to_bytes(3))}" if self.has_colours else f"value {code}"
            raise ImageError(name, f"the mask holds the {shown}, which belongs to no class")
        classes = self._classes[np.where(is_known, place, -1)]
        return classes.repeat(np.diff(starts, append=len(flat))).reshape(codes.shape)


class MaskFile(EncodedImage):
    """An undecoded mask, whose pixels a `legend` may turn into classes. The keywords are those of `read`."""

    __slots__ = ("legend",)

    def __init__(self, source: Source, legend: Legend | None = None, **reading: Any) -> None:
        super().__init__(source, **reading)
        self.legend = legend

    def decode(self) -> Tensor:
        """The `(height, width)` classes."""
        return torch.from_numpy(decode_mask(self))

    def __getstate__(self) -> tuple[Any, ...]:
        return *super().__getstate__(), self.legend

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        super().__setstate__(state[:-1])
        self.legend = state[-1]


class MaskWithVoid(MaskFile):
    """A mask file that knows its dataset's `mask_fill`, for a transform that is called on the item alone."""

    __slots__ = ("void",)

    def __init__(self, source: Source, void: int, **reading: Any) -> None:
        super().__init__(source, **reading)
        self.void = void

    def __getstate__(self) -> tuple[Any, ...]:
        return *super().__getstate__(), self.void

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        super().__setstate__(state[:-1])
        self.void = state[-1]


def decode_mask(mask: EncodedImage) -> np.ndarray:
    """`(height, width)` values, or a plane for each band of a TIFF. Raises `ImageError`.

    They are uint8 if they are stored so, and else int32 or float32.
    """
    file, legend = NumberFile(mask), mask.legend if isinstance(mask, MaskFile) else None
    if is_lossy(file.data):
        with file.picture() as picture:
            codes = _two_colours(file.name, picture, (legend and legend.two_colours) or _BLACK_AND_WHITE)
        codes = codes if legend and legend.has_colours else codes.astype(np.uint8)
    elif legend is not None and legend.has_colours:
        with file.picture() as picture:
            codes = _colour_codes(picture)
    else:
        codes = _values(file, isinstance(mask, MaskFile))
    return codes if legend is None else legend.classes_of(file.name, codes)


def is_lossy(start: bytes) -> bool:
    """Whether a file that starts so is a JPEG, or a WebP that is compressed like one."""
    return start[:2] == b"\xff\xd8" or start[8:16] == b"WEBPVP8 "


def _two_colours(name: str, picture: Image.Image, codes: tuple[int, int]) -> np.ndarray:
    """Each pixel's nearer code. Compression blurs the edges, so with more classes it would invent some."""
    low, high = (np.frombuffer(code.to_bytes(3), np.uint8).astype(np.float32) for code in codes)
    axis = (high - low) * 255 / np.square(high - low).sum()
    level = (np.asarray(picture.convert("RGB"), np.float32) - low) @ axis
    is_faint = 0 < level.max() < 128 and (not codes[0] or np.ptp(level) > 2)  # as class numbers would be
    if is_faint or any(_has_plateau(level, *plateau) for plateau in _PLATEAUS):
        raise ImageError(
            name,
            "the mask is compressed with loss, so its classes cannot be told apart along their edges, unless "
            "it is black and white or has the two colours of its colour map; export it again as a PNG",
        )
    return np.array(codes, np.int32)[(level >= 128).view(np.uint8)]


def _has_plateau(level: np.ndarray, side: int, roughness: int, margin: int) -> bool:
    rows, columns = (length // side for length in level.shape)
    squares = level[: rows * side, : columns * side].reshape(rows, side, columns, side)
    least, most = squares.min(axis=1).min(axis=2), squares.max(axis=1).max(axis=2)
    return bool(((most - least <= roughness) & (least > margin) & (most < 255 - margin)).any())


def _colour_codes(picture: Image.Image) -> np.ndarray:
    picture.info.pop("transparency", None)  # or `convert` would warn
    return np.asarray(picture.convert("RGB").convert("RGBX")).view(">u4")[..., 0] >> 8


def _values(file: NumberFile, is_of_dataset: bool) -> np.ndarray:
    values, mode = file.numbers(keeps_alpha=False)
    if mode is not None:
        other = "list its colours in a labelmap.txt" if is_of_dataset else "give it as an array of classes"
        advice = f"save it as grey or with a palette, or {other}"
        raise ImageError(file.name, f"the mask is in colour ({mode}), so it has no values; {advice}")
    if is_of_dataset and values.ndim > 2:
        raise ImageError(file.name, f"the mask has {len(values)} bands, but a dataset's masks must have one")
    if values.dtype == np.uint8:
        return values
    held = values.astype(np.float32 if values.dtype.kind == "f" else np.int32)
    if held.dtype == np.int32 and not np.can_cast(values.dtype, np.int32) and (held != values).any():
        raise ImageError(file.name, "the mask has values that do not fit in an int32; give it as an array")
    return held
