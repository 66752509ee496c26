"""Which output pixels a layer covers. Masks use this too, so it does not import Kornia."""

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda


def send(array: np.ndarray, like: Tensor) -> Tensor:
    """`array` on the device of `like`, and if it holds floats, in its dtype."""
    if array.dtype.kind == "f":
        array = array.astype(np.float64 if like.dtype == torch.float64 else np.float32)
    return _cuda.upload(torch.from_numpy(np.ascontiguousarray(array)), like.device)


def centres(start: int, stop: int, like: Tensor) -> Tensor:
    return torch.arange(start, stop, dtype=like.dtype, device=like.device) + 0.5


def covered(box: np.ndarray, edges: np.ndarray, area: list[int], like: Tensor) -> Tensor:
    """`(N, H, W)`: which pixels of the xyxy `area` lie in each box and inside its edges."""
    x, y = centres(area[0], area[2], like), centres(area[1], area[3], like)[:, None]
    left, top, right, bottom = send(box[:, :, None, None].astype(np.float64), like).unbind(1)
    inside = ((x > left) & (x < right)) & ((y > top) & (y < bottom))
    if edges.any():
        for edge in send(edges[:, :, :, None, None], like).unbind(1):
            inside = inside & (edge[:, 0] * x + edge[:, 2] >= -edge[:, 1] * y)
    return inside
