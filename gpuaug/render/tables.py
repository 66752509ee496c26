"""A pass as the two flat tables that the fused kernels read: whole numbers, and floats.

`whole` is one row for each output image, then one for each layer. `real` is one row for each layer, whose
fixed columns are followed by its edges and then its colour steps.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gpuaug.plan.matrices import is_upright
from gpuaug.plan.program import SOLID, Pass
from gpuaug.render.canvas import Canvas

# An output image: where it starts in the canvas, its size, and the range of its layers.
OFFSET, WIDTH, HEIGHT, FIRST_LAYER, END_LAYER = range(5)
IMAGE_COLUMNS = 5

# A layer's whole numbers. Strides count elements; WINDOW and BOX are xyxy; TAPS is along x, then y.
ADDRESS, KIND, CHANNEL_STRIDE, ROW_STRIDE, COLUMN_STRIDE, SOURCE, FILTER, FADED, UPRIGHT, TAPS = range(10)
WINDOW, BOX, LAYER_COLUMNS = 11, 15, 19

# A layer's floats, after the nine of its matrix.
SUPPORT, COLOUR, EDGES = 9, 11, 14

# KIND: what lies at ADDRESS.
NOTHING, BYTES, FLOATS = range(3)


@dataclass(frozen=True)
class Tables:
    whole: np.ndarray
    real: np.ndarray
    edge_count: int
    step_count: int
    sources: list[Tensor]
    """The tensors behind the addresses, which must outlive the kernel's launch."""


def tabulate(job: Pass, images: Sequence[Tensor | None], canvas: Canvas) -> Tables:
    used, slot = np.unique(np.append(job.source, SOLID), return_inverse=True)
    sources, memory = [], [(0, NOTHING, 0, 0, 0, 0, 0)]
    for number in used[1:].tolist():
        image = images[number]
        assert image is not None and image.device == canvas.flat.device
        if image.dtype not in (torch.uint8, torch.float32):
            image = image.float()
        sources.append(image)
        (channels, height, width), (plane, row, column) = image.shape, image.stride()
        kind = BYTES if image.dtype == torch.uint8 else FLOATS
        memory.append((image.data_ptr(), kind, plane if channels == 3 else 0, row, column, width, height))
    by_layer = np.array(memory, np.int64)[slot[:-1]]

    # The kernels trust these tables with raw pointers.
    pictured = job.source != SOLID
    assert (job.window >= 0).all() and (job.window[pictured, 2:] <= by_layer[pictured, 5:]).all()
    assert (job.box >= 0).all() and (job.box[:, 2:] <= job.size.repeat(np.diff(job.first), axis=0)).all()
    assert np.isfinite(job.matrix).all() and np.array_equal(job.size, canvas.size)

    outputs = np.column_stack([canvas.offset, job.size, job.first[:-1], job.first[1:]])
    flags = (job.source, job.filter, job.faded, is_upright(job.matrix) & ~job.faded)
    layers = np.column_stack([by_layer[:, :5], *flags, job.reach, job.window, job.box])
    floats = (job.matrix, job.support, job.colour, job.edges, job.steps)
    real = np.concatenate([block.reshape(len(layers), block[0].size) for block in floats], axis=1)
    whole = np.concatenate([outputs.ravel(), layers.ravel()])
    return Tables(whole, real, job.edges.shape[1], job.steps.shape[1], sources)
