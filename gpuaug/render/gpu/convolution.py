"""Convolution in one launch, with nothing written in between.

A program makes a tile, and each of its threads a column of that. It filters each source row across once, and
adds the result to every row of the tile within reach. A separable kernel so costs its sides, not its area.
"""

import numpy as np
import triton
import triton.language as tl

from gpuaug.pixels import Pixels
from gpuaug.plan.effects import NEGLIGIBLE_WEIGHT, Convolution
from gpuaug.render.canvas import Canvas
from gpuaug.render.gpu.colour import unit
from gpuaug.render.gpu.images import (
    Image,
    image_at,
    image_table,
    in_groups,
    mirrored,
    read_rgb,
    settings,
    write,
)
from gpuaug.render.gpu.launch import Value, kernel, launch, send, whole_number

LAUNCH = {"ROWS": 8, "BLOCK": 128, "num_warps": 4}

# How far the weights that matter lie from the middle, and where the middle is in a row of the weights.
ACROSS_REACH, REACH_X, REACH_Y, ACROSS_MIDDLE, MIDDLE, CLAMPS, KEEPS_RIM = settings(7)


def apply(effect: Convolution, images: Pixels, numbers: np.ndarray, canvas: Canvas) -> None:
    (count, height, width), across = effect.kernel.shape, effect.across.shape[1]
    matters = np.abs(effect.kernel) > NEGLIGIBLE_WEIGHT
    lines = (np.abs(effect.across) > NEGLIGIBLE_WEIGHT, matters.any(axis=1), matters.any(axis=2))
    middles, rules = (across // 2, across + height * width // 2), (effect.clamps, effect.keeps_rim)
    table = image_table(images, numbers, canvas.offset, *map(_reach, lines), *middles, *rules)
    table, weights = in_groups(
        table, np.hstack([effect.across, effect.kernel.reshape(count, -1)]), canvas.channels
    )
    tiles = int((-(-canvas.size // (LAUNCH["BLOCK"], LAUNCH["ROWS"]))).prod(axis=1).max())
    sent = send(table, weights, canvas.flat.device)
    launch(convolve, len(table) * tiles, canvas.flat, *sent, tiles, weights.shape[1], width, **LAUNCH)


def _reach(matters: np.ndarray) -> np.ndarray:
    return (matters * np.abs(np.arange(matters.shape[1]) - matters.shape[1] // 2)).max(axis=1)


@triton.jit
def _across(image: Image, middle: Value, reach: Value, x: Value, y: Value) -> tuple[Value, Value, Value]:
    zeros = tl.zeros(x.shape, tl.float32)
    r, g, b, tap = zeros, zeros, zeros, -reach
    while tap <= reach:
        weight = tl.load(middle + tap)
        tap_r, tap_g, tap_b = read_rgb(image, mirrored(x + tap, image.width), y)
        r, g, b = r + weight * tap_r, g + weight * tap_g, b + weight * tap_b
        tap += 1
    return r, g, b


@triton.jit
def _filtered(
    image: Image, weights: Value, kernel_width: Value, x: Value, top: Value, ROWS: tl.constexpr
) -> tuple[Value, Value, Value]:
    height, y = image.height, top + tl.arange(0, ROWS)[:, None]
    reach_x, reach_y = whole_number(image.row, REACH_X), whole_number(image.row, REACH_Y)
    across, reach = weights + whole_number(image.row, ACROSS_MIDDLE), whole_number(image.row, ACROSS_REACH)
    middle = weights + whole_number(image.row, MIDDLE)
    zeros = tl.zeros((x + y).shape, tl.float32)
    r, g, b = zeros, zeros, zeros
    row = top - reach_y
    while row < tl.minimum(top + ROWS, height) + reach_y:
        # Chosen, and not weighed by 0, so that a NaN spreads no further than the kernel reaches.
        reached, column = tl.abs(row - y) <= reach_y, -reach_x
        while column <= reach_x:
            line_r, line_g, line_b = _across(image, across, reach, x + column, mirrored(row, height))
            weight = tl.load(middle + ((row - y) * kernel_width + column), mask=reached, other=0.0)
            r = tl.where(reached, r + weight * line_r, r)
            g = tl.where(reached, g + weight * line_g, g)
            b = tl.where(reached, b + weight * line_b, b)
            column += 1
        row += 1
    return r, g, b


@kernel
def convolve(
    out: Value,
    whole: Value,
    reals: Value,
    tiles: Value,
    real_columns: Value,
    kernel_width: Value,
    ROWS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    index, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    image = image_at(whole, index)
    width, height = image.width, image.height
    top, left = tile // tl.cdiv(width, BLOCK) * ROWS, tile % tl.cdiv(width, BLOCK) * BLOCK
    if top < height:
        x, y = left + tl.arange(0, BLOCK)[None, :], top + tl.arange(0, ROWS)[:, None]
        r, g, b = _filtered(image, reals + index * real_columns, kernel_width, x, top, ROWS)
        if whole_number(image.row, KEEPS_RIM) != 0:
            inner = (x > 0) & (x < width - 1) & (y > 0) & (y < height - 1)
            own_r, own_g, own_b = read_rgb(image, tl.minimum(x, width - 1), tl.minimum(y, height - 1))
            r, g, b = tl.where(inner, r, own_r), tl.where(inner, g, own_g), tl.where(inner, b, own_b)
        if whole_number(image.row, CLAMPS) != 0:
            r, g, b = unit(r), unit(g), unit(b)
        wanted = (x < width) & (y < height)
        write(out, image, 0, x, y, r, wanted)
        write(out, image, 1, x, y, g, wanted)
        write(out, image, 2, x, y, b, wanted)
