"""The pixel mask of a padded batch."""

from dataclasses import dataclass

import numpy as np
import torch

from gpuaug import _cuda
from gpuaug.targets.table import Packed


@dataclass(frozen=True)
class PixelMasks:
    """True inside each whole xyxy box, on canvases of one `(width, height)`. `home` is the images' device."""

    boxes: np.ndarray
    size: tuple[int, int]
    home: torch.device

    def draw(self, device: torch.device | None) -> Packed:
        device = device or self.home
        left, top, right, bottom = _cuda.upload(torch.from_numpy(self.boxes), device).T[..., None]
        x, y = (torch.arange(side, device=device) for side in self.size)
        # As bytes, because torch vectorises their product on a CPU, and not a broadcast `&` of booleans.
        columns, rows = (
            ((low <= z) & (z < high)).byte() for z, low, high in ((x, left, right), (y, top, bottom))
        )
        return Packed((rows[:, :, None] * columns[:, None]).view(torch.bool))
