"""The forms in which decoded images arrive."""

import functools
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.decode import EncodedImage
from gpuaug.errors import InputError


def as_image(image: Any) -> Tensor:
    """A uint8 or float `(1 or 3, H, W)` tensor, sharing memory where it can. Arrays come as HWC."""
    if isinstance(image, EncodedImage):
        return image.decode()
    if isinstance(image, Image.Image):
        image = _rgb_array(image)
    if isinstance(image, np.ndarray):
        if image.ndim not in (2, 3) or (image.ndim == 3 and image.shape[2] not in (1, 3)):
            raise InputError(f"an image array must be (H, W), (H, W, 1) or (H, W, 3), not {image.shape}")
        if image.dtype != np.uint8 and image.dtype.kind != "f":
            raise InputError(f"an image must be uint8 (0-255) or float (0-1), not {image.dtype}")
        if not image.flags.writeable or min(image.strides) < 0 or image.dtype == np.float64:
            image = image.astype(np.uint8 if image.dtype == np.uint8 else np.float32)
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
    if shape[-3] not in (1, 3):
        hint = "; this looks like HWC, so permute it" if shape[-1] in (1, 3, 4) else ""
        raise InputError(
            f"image tensors must be channels first (CHW), with 1 or 3 channels, not {shape}{hint}"
        )
    if 0 in shape:
        raise InputError(f"images must not be empty, but the shape is {shape}")
    if images.dtype != torch.uint8 and not images.is_floating_point():
        raise InputError(f"an image must be uint8 (0-255) or float (0-1), not {images.dtype}")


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
        return np.rint(np.asarray(image) / 257).astype(np.uint8)[..., None].repeat(3, axis=2)
    if image.mode in ("I", "F"):
        raise InputError(
            f"a PIL image of mode {image.mode!r} has no fixed range; convert it to RGB or to floats"
        )
    if "transparency" in image.info:
        image = image.convert("RGBA")
    return np.array(image if image.mode == "RGB" else image.convert("RGB"))
