"""The images of a program that is running: its sources, and then what each stage has made."""

import numpy as np
import torch
from torch import Tensor

from gpuaug.pixels import Pixels
from gpuaug.render.canvas import Canvas
from gpuaug.render.gather import stacked


class ImageStore:
    def __init__(self, sources: Pixels, total: int) -> None:
        self._count, room = len(sources), total - len(sources)
        self.pixels = sources.take(np.arange(len(sources)), room) if room else sources

    def next_numbers(self, count: int) -> np.ndarray:
        self._count += count
        return np.arange(self._count - count, self._count)

    def keep(self, numbers: np.ndarray, images: Tensor | Canvas) -> None:
        if isinstance(images, Canvas) and not images.is_uniform():
            self.pixels.lay(
                numbers, images.flat, images.offset, images.size, images.strides(), channels=images.channels
            )
        else:
            self.pixels.put(numbers, images.dense() if isinstance(images, Canvas) else images)

    def batch(self, numbers: np.ndarray, dtype: torch.dtype) -> Tensor:
        """These images, which are of one size."""
        return stacked(self.pixels, numbers, dtype)

    def by_size(self, numbers: np.ndarray) -> list[np.ndarray]:
        """Groups of rows of `numbers`."""
        held = self.pixels.held[numbers]
        if not np.count_nonzero(held - held[0]):
            return [np.arange(len(numbers))]
        _, first, group = np.unique(held, axis=0, return_index=True, return_inverse=True)
        return [np.flatnonzero(group.ravel() == index) for index in first.argsort().tolist()]
