"""A remap in one launch: each pixel works out its own shifts from the grids, once for all channels."""

import numpy as np
import triton
import triton.language as tl

from gpuaug.pixels import Pixels
from gpuaug.plan import remap
from gpuaug.plan.remap import Outside, Remap
from gpuaug.render.canvas import Canvas
from gpuaug.render.gpu.images import image_at, image_table, read, run_of_pixels, settings, write
from gpuaug.render.gpu.launch import Value, kernel, launch, send, whole_number

LAUNCH = {"BLOCK": 128, "num_warps": 4}

GRIDS, FILL, OUTSIDE, NEAREST = settings(4)
START, COUNT, SPACING, GRID_WIDTH = map(
    tl.constexpr, (remap.START, remap.COUNT, remap.SPACING, remap.GRID_WIDTH)
)
WEIGHTS = tl.constexpr(tuple(map(tuple, remap.CATMULL_ROM.T.tolist())))
DARKENED_FILL, EDGE, MIRROR, SYMMETRIC = (tl.constexpr(int(kind)) for kind in list(Outside)[1:])


def apply(effect: Remap, images: Pixels, numbers: np.ndarray, canvas: Canvas) -> None:
    order, fill = np.arange(len(numbers)), effect.fill_for(canvas.channels)
    places = effect.grids[0].size * order, effect.nodes.size + canvas.channels * order
    table = image_table(images, numbers, canvas.offset, *places, effect.outside, effect.nearest)
    table[:, GRIDS.value] += table.size
    reals = np.concatenate([effect.nodes, fill.ravel()], dtype=np.float32)
    sent = send(np.append(table, effect.grids), reals, canvas.flat.device)
    blocks = triton.cdiv(int(canvas.size.prod(axis=1).max()), LAUNCH["BLOCK"])
    launch(remap_pixels, len(numbers) * blocks, canvas.flat, *sent, blocks, canvas.channels, **LAUNCH)


@triton.jit
def _weight(TAP: tl.constexpr, share: Value) -> Value:
    return ((WEIGHTS[TAP][3] * share + WEIGHTS[TAP][2]) * share + WEIGHTS[TAP][1]) * share + WEIGHTS[TAP][0]


@triton.jit
def _shift(reals: Value, grid: Value, x: Value, y: Value) -> Value:
    nodes = reals + tl.load(grid + START)
    columns, rows = whole_number(grid, COUNT), whole_number(grid, COUNT + 1)
    across, down = whole_number(grid, SPACING), whole_number(grid, SPACING + 1)
    share_x, share_y = (x % across).to(tl.float32) / across, (y % down).to(tl.float32) / down
    total = tl.zeros_like(share_x)
    for j in tl.static_range(4):
        row, partial = nodes + tl.minimum(y // down + j, rows - 1) * columns, tl.zeros_like(share_x)
        for i in tl.static_range(4):
            partial += tl.load(row + tl.minimum(x // across + i, columns - 1)) * _weight(i, share_x)
        total += partial * _weight(j, share_y)
    return total


@triton.jit
def _settled(place: Value, length: Value, row: Value) -> tuple[Value, Value, Value, Value]:
    """The two pixels to read, the second's weight, and how much of both is the picture's."""
    outside = whole_number(row, OUTSIDE)
    place = tl.where(whole_number(row, NEAREST) != 0, tl.floor(place + 0.5), place)
    rim = tl.where(outside == SYMMETRIC, 0.5, 0.0)
    half = tl.maximum(length - 1 + 2 * rim, 1.0)
    folded = half - rim - tl.abs(place + rim - tl.floor((place + rim) / (2 * half)) * (2 * half) - half)
    place = tl.where(outside >= MIRROR, folded, place)
    inside = tl.minimum(tl.maximum(tl.minimum(place + 1, length - place), 0.0), 1.0)
    place = tl.where(place > 0, tl.minimum(place, (length - 1).to(tl.float32)), 0.0)
    first = place.to(tl.int32)
    return first, tl.minimum(first + 1, length - 1), place - first, tl.where(outside < EDGE, inside, 1.0)


@kernel
def remap_pixels(
    out: Value, whole: Value, reals: Value, blocks: Value, channels: Value, BLOCK: tl.constexpr
) -> None:
    image = image_at(whole, tl.program_id(0) // blocks)
    x, y, wanted = run_of_pixels(image, (tl.program_id(0) % blocks) * BLOCK, BLOCK)
    grid, fill = whole + tl.load(image.row + GRIDS), reals + tl.load(image.row + FILL)
    left, right, across, share_x = _settled(x + _shift(reals, grid, x, y), image.width, image.row)
    top, bottom, down, share_y = _settled(y + _shift(reals, grid + GRID_WIDTH, x, y), image.height, image.row)
    share = share_x * share_y
    gain = tl.where(whole_number(image.row, OUTSIDE) == DARKENED_FILL, share * share, share)
    channel = 0
    while channel < channels:
        upper, lower = read(image, channel, left, top), read(image, channel, left, bottom)
        upper += (read(image, channel, right, top) - upper) * across
        lower += (read(image, channel, right, bottom) - lower) * across
        value = (upper + (lower - upper) * down) * gain + (1 - share) * tl.load(fill + channel)
        write(out, image, channel, x, y, value, wanted)
        channel += 1
