"""The images of a program that is running: its sources, and then what each stage has made."""

import numpy as np
import torch
from torch import Tensor

from gpuaug.pixels import Pixels
from gpuaug.render.canvas import to_dtype


class Drawn:
    def __init__(self, sources: Pixels, total: int) -> None:
        self._count, room = len(sources), total - len(sources)
        self.pixels = sources.take(np.arange(len(sources)), room) if room else sources
        self._batches: dict[tuple[int, ...], Tensor] = {}  # images that already lie in one tensor

    def next_numbers(self, count: int) -> np.ndarray:
        self._count += count
        return np.arange(self._count - count, self._count)

    def keep(self, numbers: np.ndarray, images: Tensor | list[Tensor]) -> None:
        if isinstance(images, Tensor):
            self._batches[tuple(numbers.tolist())] = images
        self.pixels.put(numbers, images)

    def batch(self, numbers: np.ndarray, dtype: torch.dtype) -> Tensor:
        """These images, which are of one size."""
        key = tuple(numbers.tolist())
        if key in self._batches:
            return to_dtype(self._batches[key], dtype)
        images = [self.pixels[number] for number in key]
        if len({image.dtype for image in images}) > 1:
            images = [to_dtype(image, dtype) for image in images]
        return to_dtype(torch.stack(images), dtype)

    def by_size(self, numbers: np.ndarray) -> list[np.ndarray]:
        """Groups of rows of `numbers`."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for row, held in enumerate(self.pixels.held[numbers].tolist()):
            groups.setdefault(tuple(held), []).append(row)
        return [np.array(rows) for rows in groups.values()]
