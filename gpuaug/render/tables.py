"""A pass as the two flat tables that the fused kernels read: whole numbers, and floats.

`whole` is one row for each output image, then one for each layer. `real` is one row for each layer, whose
fixed columns are followed by its edges and then its colour steps.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from gpuaug.pixels import Pixels
from gpuaug.plan.matrices import is_upright
from gpuaug.plan.program import SOLID, Colour, Pass, Rim
from gpuaug.render.canvas import Canvas

# An output image: where it starts in the canvas, its size, and the range of its layers.
OFFSET, WIDTH, HEIGHT, FIRST_LAYER, END_LAYER = range(5)
IMAGE_COLUMNS = 5

# A layer's whole numbers. Strides count elements; WINDOW and BOX are xyxy; TAPS is along x, then y.
ADDRESS, KIND, CHANNEL_STRIDE, ROW_STRIDE, COLUMN_STRIDE, FILTER, RIM, UPRIGHT, TAPS = range(9)
WINDOW, BOX, LAYER_COLUMNS = 10, 14, 18

# A layer's floats, after the nine of its matrix.
SUPPORT, COLOUR, EDGES = 9, 11, 14

# KIND: what lies at ADDRESS.
NOTHING, BYTES, FLOATS = range(3)
_KIND_BY_ITEMSIZE = np.array([NOTHING, BYTES, NOTHING, NOTHING, FLOATS])


class Extremes(NamedTuple):
    """The most that any output image, or any layer, has of each."""

    width: int
    side: int
    area: int
    layers: int
    taps: int
    window_width: int


@dataclass(frozen=True)
class Tables:
    whole: np.ndarray
    real: np.ndarray
    edge_count: int
    step_count: int
    most: Extremes


def tabulated(job: Pass) -> Pass:
    """`job` with all of its tables that need no device, which is all but the addresses."""
    layer_counts, (width, height) = job.first[1:] - job.first[:-1], job.size.T
    # The kernels trust these tables with raw pointers.
    assert job.window.min() >= 0 and job.box.min() >= 0 and np.isfinite(job.matrix).all()
    assert (job.box[:, 2:] <= job.size.repeat(layer_counts, axis=0)).all()
    if job.steps.size and (code := int(job.steps[:, :, 0].max())) > Colour.LOOK_UP:
        raise AssertionError(f"unknown colour step {code}")

    whole = np.zeros(len(job) * IMAGE_COLUMNS + len(job.source) * LAYER_COLUMNS, np.int64)
    outputs, layers = _split(whole, len(job))
    outputs[:, WIDTH:FIRST_LAYER] = job.size
    outputs[:, FIRST_LAYER], outputs[:, END_LAYER] = job.first[:-1], job.first[1:]
    layers[:, FILTER], layers[:, RIM] = job.filter, job.rim
    layers[:, UPRIGHT] = is_upright(job.matrix) & (job.rim == Rim.HARD)
    layers[:, TAPS:WINDOW], layers[:, WINDOW:BOX], layers[:, BOX:] = job.reach, job.window, job.box
    floats = (job.matrix, job.support, job.colour, job.edges, job.steps)
    real = np.concatenate([block.reshape(len(layers), block[0].size) for block in floats], axis=1)
    taps, window_width = job.reach[:, 0] + job.reach[:, 1], job.window[:, 2] - job.window[:, 0]
    figures = (width, job.size, width * height, layer_counts, taps, window_width)
    most = Extremes(*(int(figure.max()) for figure in figures))
    return replace(job, tables=Tables(whole, real, job.edges.shape[1], job.steps.shape[1], most))


def addressed(job: Pass, images: Pixels, canvas: Canvas) -> Tables:
    """The whole tables. `images` must outlive the kernel's launch."""
    tables: Tables = job.tables or tabulated(job).tables
    whole = tables.whole.copy()
    outputs, layers = _split(whole, len(job))
    outputs[:, OFFSET] = canvas.offset
    layers[:, ADDRESS], itemsize = images.addresses(job.source)
    layers[:, KIND] = _KIND_BY_ITEMSIZE[itemsize]
    layers[:, CHANNEL_STRIDE:FILTER] = images.strides[job.source]

    # The kernels read nothing outside a window, so this keeps them inside what was decoded.
    held, window = images.held[job.source], layers[:, WINDOW:BOX]
    np.maximum(window[:, :2], held[:, :2], out=window[:, :2])
    np.minimum(window[:, 2:], held[:, 2:], out=window[:, 2:])
    too_small = window[:, 2:] - window[:, :2] < layers[:, TAPS:WINDOW]
    assert not np.count_nonzero(too_small[job.source != SOLID])
    assert job.size is canvas.size or np.array_equal(job.size, canvas.size)
    return Tables(whole, tables.real, tables.edge_count, tables.step_count, tables.most)


def _split(whole: np.ndarray, image_count: int) -> tuple[np.ndarray, np.ndarray]:
    border = image_count * IMAGE_COLUMNS
    return whole[:border].reshape(-1, IMAGE_COLUMNS), whole[border:].reshape(-1, LAYER_COLUMNS)
