"""How the planes of a batch's objects are shared out among its samples."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from gpuaug.render.masks import split
from gpuaug.targets.table import Packed, Wrapping


@dataclass(frozen=True)
class Stacks:
    """Each sample has `counts` planes of its `size`. With `None` it has one, without that axis."""

    size: np.ndarray
    counts: list[int] | None
    wrapping: Wrapping | None = None

    def of(self, flat: Tensor) -> list[Tensor] | Packed:
        if (self.size == self.size[0]).all():
            planes = len(self.size) if self.counts is None else sum(self.counts)
            return Packed(flat.view(planes, *self.size[0, ::-1]), self.counts, self.wrapping)
        leading = [()] * len(self.size) if self.counts is None else [(count,) for count in self.counts]
        stacks = split(flat, self.size, leading)
        return stacks if self.wrapping is None else self.wrapping(stacks)


def reduced(size: np.ndarray, stride: int) -> np.ndarray:
    return -(-size // stride)
