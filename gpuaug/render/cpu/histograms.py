"""Histograms of uint8 images, which torch counts ten times as slowly on a CPU."""

import numba
import numpy as np
import torch
from torch import Tensor

from gpuaug.render.cpu.caching import cached


def histograms(images: list[Tensor]) -> Tensor:
    """`(N, C, 256)`."""
    counts = np.zeros((len(images), len(images[0]), 256), np.int64)
    for image, own in zip(images, counts, strict=True):
        cached(_count)(np.ascontiguousarray(image.numpy().transpose(1, 2, 0)).reshape(-1), own)
    return torch.from_numpy(counts)


def _count(values: np.ndarray, counts: np.ndarray) -> None:
    # Neighbours are often equal, so each of twelve places has its own table, and none waits for another.
    tables = np.zeros((12, 256), np.int32)
    whole = len(values) // 12 * 12
    for start in range(0, whole, 12):
        for place in range(12):
            tables[place, values[numba.uintp(start + place)]] += 1
    for index in range(whole, len(values)):
        tables[index - whole, values[index]] += 1
    for place in range(12):
        for level in range(256):
            counts[place % len(counts), level] += tables[place, level]
