"""The memory that a pass draws into."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

Allocator = Callable[[int, torch.dtype, torch.device], Tensor]


def allocate(count: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.empty(count, dtype=dtype, device=device)


@dataclass(frozen=True)
class Canvas:
    """Images of any sizes, end to end in one flat tensor."""

    flat: Tensor
    offset: np.ndarray  # (N,) in elements
    size: np.ndarray  # (N, 2) width, height
    channels: int
    channels_last: bool

    @classmethod
    def blank(
        cls,
        size: np.ndarray,
        channels: int,
        dtype: torch.dtype,
        device: torch.device,
        channels_last: bool = False,
        allocator: Allocator = allocate,
    ) -> "Canvas":
        lengths = size[:, 0] * size[:, 1] * channels
        ends = lengths.cumsum()
        return cls(allocator(ends.item(-1), dtype, device), ends - lengths, size, channels, channels_last)

    @classmethod
    def over(cls, flat: Tensor, size: np.ndarray, channels: int) -> "Canvas":
        """The images whose planes fill `flat`."""
        lengths = size[:, 0] * size[:, 1] * channels
        return cls(flat, lengths.cumsum() - lengths, size, channels, channels_last=False)

    def part(self, start: int, stop: int) -> "Canvas":
        return replace(self, offset=self.offset[start:stop], size=self.size[start:stop])

    def split(self, count: int) -> list["Canvas"]:
        """Into `count` parts with equally many images."""
        step = len(self.size) // count
        return [self.part(start, start + step) for start in range(0, len(self.size), step)]

    def is_uniform(self) -> bool:
        return not np.count_nonzero(self.size - self.size[0])

    def strides(self) -> np.ndarray:
        """`(N, 3)`, in elements: between channels (0 for grey), rows and columns."""
        (width, height), column = self.size.T, self.channels if self.channels_last else 1
        plane = 0 if self.channels == 1 else 1 if self.channels_last else width * height
        return np.stack(np.broadcast_arrays(plane, width * column, column), axis=1)

    def dense(self) -> Tensor:
        """The `(N, C, H, W)` view of images of one size."""
        (width, height), count, start = self.size[0].tolist(), len(self.size), int(self.offset[0])
        length = count * self.channels * height * width
        block = self.flat if length == self.flat.numel() else self.flat[start : start + length]
        if self.channels_last:
            return block.view(count, height, width, self.channels).permute(0, 3, 1, 2)
        return block.view(count, self.channels, height, width)

    def images(self) -> Tensor | list[Tensor]:
        """One tensor if the sizes agree, else a list."""
        if self.is_uniform():
            return self.dense()
        return [self.part(index, index + 1).dense()[0] for index in range(len(self.size))]


def to_dtype(images: Tensor, dtype: torch.dtype) -> Tensor:
    """Convert between uint8 (0-255) and floats (0-1), or from uint16 to floats."""
    if images.dtype == dtype:
        return images
    if dtype == torch.uint8:
        return (images.detach().float() * 255).round_().clamp_(0, 255).to(dtype)
    return (
        images.to(dtype)
        if images.is_floating_point()
        else images.to(dtype).div_(torch.iinfo(images.dtype).max)
    )
