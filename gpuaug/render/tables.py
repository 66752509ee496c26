"""A pass as the two flat tables that the fused kernels read: whole numbers, and floats.

`whole` is one row for each output image, then one for each layer. `real` is one row for each layer, whose
fixed columns are followed by its edges and then its colour steps.

The kernels draw at most three channels, so a pass with other bands has these rows for each group of them.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from gpuaug.pixels import Pixels
from gpuaug.plan.matrices import is_upright
from gpuaug.plan.program import SOLID, STEP_WIDTH, Colour, Pass, Rim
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
NOTHING, BYTES, SHORTS, FLOATS = range(4)
_KIND_BY_ITEMSIZE = np.array([NOTHING, BYTES, SHORTS, NOTHING, FLOATS])


class Extremes(NamedTuple):
    """The most that any output image, or any layer, has of each."""

    width: int
    side: int
    area: int
    layers: int
    taps: int
    window_width: int


class Tables(NamedTuple):
    whole: np.ndarray
    real: np.ndarray
    edge_count: int
    step_count: int
    most: Extremes
    image_count: int
    channels: int  # of each output image


def band_groups(channels: int) -> tuple[np.ndarray, int]:
    """The first band of each group, and how many a group has. The last may overlap the one before."""
    if channels < 3:
        return np.arange(channels), 1
    return np.minimum(np.arange(0, channels, 3), channels - 3), 3


def tabulated(job: Pass) -> Pass:
    """`job` with all of its tables that need no device, which is all but the addresses."""
    if not job.has_bands:
        return replace(job, tables=_tables(job))
    tables = _tables(_in_groups(job))
    # An image's groups are drawn one after another, while its source is in the cache.
    outputs, _ = _split(tables.whole, tables.image_count)
    outputs[:] = outputs.reshape(-1, len(job), IMAGE_COLUMNS).swapaxes(0, 1).reshape(outputs.shape)
    return replace(job, tables=tables)


def _in_groups(job: Pass) -> Pass:
    """The pass once for each group of its bands, with their colours, gains and offsets."""
    firsts, width = band_groups(job.channels)
    bands, grouped = firsts[:, None] + np.arange(3) % width, job.repeated(len(firsts), 0)
    lines = job.steps[:, :, 1 + np.hstack([bands, bands + job.channels])]  # (L, S, groups, 6)
    steps = grouped.steps[:, :, :STEP_WIDTH].copy()
    is_linear = steps[:, :, 0] == Colour.LINEAR
    steps[is_linear, 1:] = np.concatenate(np.moveaxis(lines, 2, 0))[is_linear]
    colour = np.concatenate(job.colour[:, bands].swapaxes(0, 1))
    return replace(grouped, colour=colour, steps=steps, channels=width)


def _tables(job: Pass) -> Tables:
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
    return Tables(whole, real, job.edges.shape[1], job.steps.shape[1], most, len(job), job.channels)


def addressed(job: Pass, images: Pixels, canvas: Canvas) -> Tables:
    """The whole tables. `images` must outlive the kernel's launch."""
    tables: Tables = job.tables or tabulated(job).tables
    whole = tables.whole.copy()
    outputs, layers = _split(whole, tables.image_count)
    source = np.tile(job.source, tables.image_count // len(job)) if job.has_bands else job.source
    layers[:, ADDRESS], itemsize = images.addresses(source)
    layers[:, KIND] = _KIND_BY_ITEMSIZE[itemsize]
    layers[:, CHANNEL_STRIDE:FILTER] = images.strides[source]
    if job.has_bands:
        assert not canvas.channels_last and (images.channels[source[source != SOLID]] == job.channels).all()
        firsts, width = band_groups(job.channels)
        outputs[:, OFFSET] = (canvas.offset[:, None] + job.size.prod(axis=1)[:, None] * firsts).ravel()
        layers[:, ADDRESS] += firsts.repeat(len(job.source)) * layers[:, CHANNEL_STRIDE] * itemsize
        layers[:, CHANNEL_STRIDE] *= width > 1
    else:
        outputs[:, OFFSET] = canvas.offset

    # The kernels read nothing outside a window, so this keeps them inside what was decoded.
    held, window = images.held[source], layers[:, WINDOW:BOX]
    np.maximum(window[:, :2], held[:, :2], out=window[:, :2])
    np.minimum(window[:, 2:], held[:, 2:], out=window[:, 2:])
    too_small = window[:, 2:] - window[:, :2] < layers[:, TAPS:WINDOW]
    assert not np.count_nonzero(too_small[source != SOLID])
    assert job.size is canvas.size or np.array_equal(job.size, canvas.size)
    return tables._replace(whole=whole)


def _split(whole: np.ndarray, image_count: int) -> tuple[np.ndarray, np.ndarray]:
    border = image_count * IMAGE_COLUMNS
    return whole[:border].reshape(-1, IMAGE_COLUMNS), whole[border:].reshape(-1, LAYER_COLUMNS)
