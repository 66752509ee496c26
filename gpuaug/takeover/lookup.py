"""Thumbnails that are not resampled cost more to record than to make at once.

Their flips and crops run for real, and one table converts and normalises them.
"""

import functools
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from gpuaug.images import plain
from gpuaug.interop.translator import Form
from gpuaug.takeover.calls import run_steps
from gpuaug.takeover.steps import Step, Stretch

_MOST_PIXELS = 96 * 96
_CHANNEL_STARTS = 256 * np.arange(3)[:, None, None]


def is_due(image: Any, form: Form, stretch: Stretch) -> bool:
    if stretch.resamples or form.dtype != torch.uint8 or form.container not in ("PIL", "array"):
        return False
    width, height = image.size if form.container == "PIL" else image.shape[:2]
    return width * height <= _MOST_PIXELS


def can_convert(stretch: Stretch) -> bool:
    return stretch.maps_values and stretch.form.dtype == torch.float32


def converted(image: Any, steps: tuple[Step, ...]) -> Tensor:
    """Exactly what the real `steps` give, for the table is their own result for each level."""
    pixels = np.atleast_3d(image).transpose(2, 0, 1)
    table, kind = _table(steps, len(pixels), isinstance(image, Image.Image))
    places = np.add(pixels, _CHANNEL_STARTS[: len(table) // 256], order="C")  # or `take` would copy them
    result = torch.from_numpy(table.take(places))
    return result if kind is Tensor else result.as_subclass(kind)


@functools.lru_cache(64)
def _table(steps: tuple[Step, ...], channels: int, is_pil: bool) -> tuple[np.ndarray, type[Tensor]]:
    levels = np.arange(256, dtype=np.uint8)[None, :, None].repeat(channels, axis=2)
    result = run_steps(
        steps, Image.fromarray(levels if channels == 3 else levels[..., 0]) if is_pil else levels
    )
    return plain(result).numpy().ravel(), type(result)
