"""The forms in which decoded images arrive."""

import functools
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.decode import EncodedImage
from gpuaug.decode.depth import held_dtype
from gpuaug.errors import InputError

_DTYPES = "an image must be uint8 (0-255), uint16 (0-65535) or float (0-1)"


def as_image(image: Any) -> Tensor:
    """A uint8, uint16 or float `(C, H, W)` tensor, sharing memory where it can. Arrays come as HWC."""
    if isinstance(image, EncodedImage):
        return image.decode()
    if isinstance(image, Image.Image):
        image = _rgb_array(image)
    if isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or (image.ndim == 3 and _are_misplaced(*image.shape[::-1])):
            raise InputError(f"an image array must be (H, W) or (H, W, C), not {image.shape}")
        if image.dtype.kind != "f" and image.dtype.name not in ("uint8", "uint16"):
            raise InputError(f"{_DTYPES}, not {image.dtype}")
        if (
            not (image.flags.writeable and image.dtype.isnative)
            or min(image.strides) < 0
            or image.dtype == np.float64
        ):
            image = image.astype(held_dtype(image.dtype))
        image = torch.from_numpy(np.atleast_3d(image)).permute(2, 0, 1)
    if not isinstance(image, Tensor):
        found = type(image).__name__
        raise InputError(
            f"expected an image (a tensor, an array, a PIL image or gpuaug.read(...)), got {found}"
        )
    if image.ndim != 3:
        raise InputError(f"an image tensor must be (C, H, W), not {tuple(image.shape)}")
    check_pixels(image)
    return plain(image)


def check_pixels(images: Tensor) -> None:
    shape = tuple(images.shape)
    if _are_misplaced(*shape[-3:]):
        raise InputError(
            f"image tensors must be channels first (CHW), but {shape} looks like HWC; permute it"
        )
    if 0 in shape:
        raise InputError(f"images must not be empty, but the shape is {shape}")
    if images.dtype not in (torch.uint8, torch.uint16) and not images.is_floating_point():
        raise InputError(f"{_DTYPES}, not {images.dtype}")


def _are_misplaced(channels: int, middle: int, other_end: int) -> bool:
    """Whether the axis at the other end of an image's shape is far likelier to be its channels."""
    is_short = other_end <= 4 or 2 * other_end <= min(channels, middle)
    return channels not in (1, 3) and channels > other_end and is_short


def torchvision_kind(value: object) -> str | None:
    """The name of a value's `tv_tensors` class, such as "Mask", found without importing torchvision."""
    kind: Any = type(value)
    return None if kind is Tensor or not isinstance(value, Tensor) else _torchvision_name(kind)


@functools.lru_cache(64)
def _torchvision_name(kind: type) -> str | None:
    bases = (base for base in reversed(kind.__mro__) if base.__module__.startswith("torchvision.tv_tensors"))
    return next((base.__name__ for base in bases if base.__name__ != "TVTensor"), None)


def plain(tensor: Tensor) -> Tensor:
    return tensor.as_subclass(Tensor) if torchvision_kind(tensor) else tensor


def _rgb_array(image: Image.Image) -> np.ndarray:
    if image.mode.startswith("I;16"):  # convert("RGB") would clip these at 255
        return np.asarray(image)[..., None].repeat(3, axis=2)
    if image.mode in ("I", "F"):
        raise InputError(
            f"a PIL image of mode {image.mode!r} has no fixed range; convert it to RGB or to floats"
        )
    if "transparency" in image.info:
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
