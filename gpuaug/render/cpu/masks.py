"""A nearest pass over planes of any dtype. The pictures' kernel would work on three planes of floats."""

import math

import numpy as np
import torch
from torch import Tensor

from gpuaug.plan.program import Pass
from gpuaug.render.cpu.caching import cached

_SAME_WIDTH = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_FRACTION_BITS = 32
_ONE = float(1 << _FRACTION_BITS)


def draw(job: Pass, source: Tensor, source_size: np.ndarray, target: Tensor) -> None:
    """Both tensors are planes end to end. Solid layers are left out, so `target` must hold its fill."""
    flats = (tensor.view(_SAME_WIDTH[tensor.itemsize]).numpy() for tensor in (source, target))
    planes = (
        np.column_stack([size, size.prod(1).cumsum() - size.prod(1)]) for size in (source_size, job.size)
    )
    layers = (job.first, job.source, job.matrix, job.box, job.edges)
    cached(_paint)(*flats, *map(np.ascontiguousarray, (*planes, *layers)))


def _paint(
    source: np.ndarray,
    target: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    first: np.ndarray,
    which: np.ndarray,
    matrices: np.ndarray,
    boxes: np.ndarray,
    edges: np.ndarray,
) -> None:
    for plane in range(len(targets)):
        for layer in range(first[plane], first[plane + 1]):
            if which[layer] < 0:
                continue
            (width, height, start), m = sources[which[layer]], matrices[layer]
            is_affine = m[2, 0] == 0 and m[2, 1] == 0
            for y in range(boxes[layer, 1], boxes[layer, 3]):
                low, high, py = float(boxes[layer, 0]), float(boxes[layer, 2]), y + 0.5
                for edge in range(edges.shape[1]):
                    slope, rest = edges[layer, edge, 0], edges[layer, edge, 1] * py + edges[layer, edge, 2]
                    if slope > 0:
                        low = math.ceil(min(max(-rest / slope - 0.5, low), high))
                    elif slope < 0:
                        high = math.floor(min(max(-rest / slope + 0.5, low), high))
                    elif rest < 0:
                        high = low
                at, px = targets[plane, 2] + y * targets[plane, 0] + int(low), low + 0.5
                u, v = m[0, 0] * px + m[0, 1] * py + m[0, 2], m[1, 0] * px + m[1, 1] * py + m[1, 2]
                depth = m[2, 0] * px + m[2, 1] * py + m[2, 2]
                fixed_u, fixed_v = int(u / depth * _ONE), int(v / depth * _ONE)
                step_u, step_v = int(m[0, 0] / depth * _ONE), int(m[1, 0] / depth * _ONE)
                for x in range(int(high - low)):
                    if is_affine:
                        column, row = (
                            (fixed_u + x * step_u) >> _FRACTION_BITS,
                            (fixed_v + x * step_v) >> _FRACTION_BITS,
                        )
                    else:
                        scale = 1 / (depth + x * m[2, 0])
                        column, row = int((u + x * m[0, 0]) * scale), int((v + x * m[1, 0]) * scale)
                    place = start + min(max(row, 0), height - 1) * width + min(max(column, 0), width - 1)
                    target[np.uint64(at + x)] = source[np.uint64(place)]
