"""Holes in the picture. Each is a solid layer, so they cost no pass."""

import numpy as np

from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Colour, Range
from gpuaug.transforms._base import RandomTransform


class CoarseDropout(RandomTransform):
    """Cover several random rectangles, which lie inside the image and may overlap. Targets stay as they are.

    Args:
        holes: The range of their number, with both ends included.
        height: The range of a hole's height, as a share of the image's. It is at least one pixel.
        width: The same for its width.
        fill: A level from 0 to 255, or one for each channel. After `Normalize`, 0 is the mean.
        p: Each sample's chance of getting any.
    """

    def __init__(
        self,
        holes: tuple[int, int] = (1, 8),
        height: Range = (0.05, 0.15),
        width: Range = (0.05, 0.15),
        fill: Colour = 0,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.holes = arguments.whole_span("holes", holes, 0)
        self.height = arguments.span("height", height, 0, 1)
        self.width = arguments.span("width", width, 0, 1)
        self.fill = arguments.fill(fill, edge=False)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        (fewest, most), canvas = self.holes, plan.size[:, None]
        count = fewest + draws.integers(most - fewest + 1)
        low, high = np.array([self.width, self.height]).T[:, None, None]
        size = np.rint(canvas * draws.uniform(low, high, (most, 2))).astype(np.int64).clip(1)
        corner = draws.integers(canvas - size + 1, (most, 2))
        size[np.arange(most) >= count[:, None]] = 0
        colour = np.full((len(plan), plan.planes), arguments.unit_fill(plan, self.fill))
        plan.paint(np.concatenate([corner, corner + size], axis=2), colour)
