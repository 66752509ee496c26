"""CLAHE in two launches: a curve for each tile, and then for each pixel a blend of four curves."""

import numpy as np
import torch
import triton
import triton.language as tl

from gpuaug.pixels import Pixels
from gpuaug.plan.effects import TO_XYZ, Clahe
from gpuaug.render.canvas import Canvas
from gpuaug.render.gpu.colour import unit
from gpuaug.render.gpu.images import (
    Image,
    clamped,
    image_at,
    image_table,
    mirrored,
    read_rgb,
    run_of_pixels,
    settings,
    write,
)
from gpuaug.render.gpu.launch import Value, kernel, launch, send, whole_number

LAUNCH = {"BLOCK": 256, "num_warps": 4}

TILE_WIDTH, TILE_HEIGHT, ACROSS, DOWN, LIMIT = settings(5)
XYZ, RGB = (tl.constexpr(tuple(matrix.ravel().tolist())) for matrix in (TO_XYZ, np.linalg.inv(TO_XYZ)))


def apply(effect: Clahe, images: Pixels, numbers: np.ndarray, canvas: Canvas) -> None:
    tile, tiles, device = effect.tile(canvas.size), int(np.prod(effect.grid)), canvas.flat.device
    table = image_table(images, numbers, canvas.offset, *tile.T, *effect.grid, effect.most_per_level(tile))
    whole, levels_per_pixel = send(table, 255 / tile.prod(axis=1), device)
    curves = torch.empty((len(numbers), tiles, 256), dtype=torch.uint8, device=device)
    launch(equalise_tiles, len(numbers) * tiles, curves, whole, levels_per_pixel, tiles, **LAUNCH)
    blocks = triton.cdiv(int(canvas.size.prod(axis=1).max()), LAUNCH["BLOCK"])
    launch(blend_tiles, len(numbers) * blocks, canvas.flat, whole, curves, blocks, **LAUNCH)


@triton.jit
def _power(value: Value, exponent: tl.constexpr, knee: tl.constexpr) -> Value:
    """Of use only above the `knee`."""
    return tl.exp2(exponent * tl.log2(tl.maximum(value, knee)))


@triton.jit
def _mixed(a: Value, b: Value, c: Value, m: tl.constexpr) -> tuple[Value, Value, Value]:
    return a * m[0] + b * m[1] + c * m[2], a * m[3] + b * m[4] + c * m[5], a * m[6] + b * m[7] + c * m[8]


@triton.jit
def _to_linear(value: Value) -> Value:
    return tl.where(value > 0.04045, _power((value + 0.055) * (1 / 1.055), 2.4, 0.05), value * (1 / 12.92))


@triton.jit
def _to_srgb(value: Value) -> Value:
    return unit(tl.where(value > 0.0031308, 1.055 * _power(value, 1 / 2.4, 0.003) - 0.055, 12.92 * value))


@triton.jit
def _rooted(value: Value) -> Value:
    return tl.where(value > 0.008856, _power(value, 1 / 3, 0.008), 7.787 * value + 4 / 29)


@triton.jit
def _cubed(f: Value) -> Value:
    return tl.where(f > 0.2068966, f * f * f, (f - 4 / 29) * (1 / 7.787))


@triton.jit
def _read_lab(image: Image, x: Value, y: Value) -> tuple[Value, Value, Value]:
    """L as a whole level, and a and b without their usual factors. A grey image's L is its value."""
    r, g, b = read_rgb(image, x, y)
    r, g, b = clamped(r), clamped(g), clamped(b)
    fx, fy, fz = _mixed(_to_linear(r), _to_linear(g), _to_linear(b), XYZ)
    fx, fy, fz = _rooted(fx), _rooted(fy), _rooted(fz)
    lightness = tl.where(image.is_grey, r, unit(1.16 * fy - 0.16))
    return (lightness * 255 + 0.5).to(tl.int32), fx - fy, fy - fz


@kernel
def equalise_tiles(out: Value, whole: Value, reals: Value, tiles: Value, BLOCK: tl.constexpr) -> None:
    index, tile = tl.program_id(0) // tiles, tl.program_id(0) % tiles
    image = image_at(whole, index)
    width, height = image.width, image.height
    tile_width, tile_height = whole_number(image.row, TILE_WIDTH), whole_number(image.row, TILE_HEIGHT)
    left, top = (
        tile % whole_number(image.row, ACROSS) * tile_width,
        tile // whole_number(image.row, ACROSS) * tile_height,
    )
    area, counts, start = tile_width * tile_height, tl.zeros([256], tl.int32), 0
    while start < area:
        position = start + tl.arange(0, BLOCK)
        x, y = mirrored(left + position % tile_width, width), mirrored(top + position // tile_width, height)
        counts += tl.histogram(_read_lab(image, x, y)[0], 256, position < area)
        start += BLOCK

    # What exceeds the limit is spread evenly over the levels.
    counts, level = tl.minimum(counts, whole_number(image.row, LIMIT)), tl.arange(0, 256)
    excess = area - tl.sum(counts)
    gap = 256 // tl.maximum(excess % 256, 1)
    counts += excess // 256 + ((level % gap == 0) & (level // gap < excess % 256)).to(tl.int32)
    exact = tl.cumsum(counts).to(tl.float32) * tl.load(reals + index)
    nearest = (exact + 0.5).to(tl.int32)
    nearest -= tl.where(nearest - exact == 0.5, nearest & 1, 0)  # halves go to the even level, as in torch
    tl.store(out + tl.program_id(0).to(tl.int64) * 256 + level, nearest.to(tl.uint8))


@triton.jit
def _between(pixel: Value, tile: Value, count: Value) -> tuple[Value, Value, Value]:
    """The tiles whose centres lie before and after a pixel, and the share of the second."""
    place = (pixel + 0.5) / tile - 0.5
    before = tl.floor(place).to(tl.int32)
    return tl.maximum(before, 0), tl.minimum(before + 1, count - 1), place - before


@triton.jit
def _blend(first: Value, second: Value, share: Value) -> Value:
    return first.to(tl.float32) * (1 - share) + second.to(tl.float32) * share


@kernel
def blend_tiles(out: Value, whole: Value, curves: Value, blocks: Value, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0) // blocks
    image = image_at(whole, index)
    x, y, wanted = run_of_pixels(image, (tl.program_id(0) % blocks) * BLOCK, BLOCK)
    level, a, b = _read_lab(image, x, y)
    across, down = whole_number(image.row, ACROSS), whole_number(image.row, DOWN)
    left, right, share_x = _between(x, whole_number(image.row, TILE_WIDTH), across)
    top, bottom, share_y = _between(y, whole_number(image.row, TILE_HEIGHT), down)
    entries = curves + index.to(tl.int64) * across * down * 256 + level
    above, below = entries + top * across * 256, entries + bottom * across * 256
    upper = _blend(tl.load(above + left * 256), tl.load(above + right * 256), share_x)
    lower = _blend(tl.load(below + left * 256), tl.load(below + right * 256), share_x)
    lightness = _blend(upper, lower, share_y) * (1 / 255)

    fy = (lightness + 0.16) * (1 / 1.16)
    red, green, blue = _mixed(_cubed(fy + a), _cubed(fy), _cubed(tl.maximum(fy - b, 0.0)), RGB)
    write(out, image, 0, x, y, tl.where(image.is_grey, unit(lightness), _to_srgb(red)), wanted)
    write(out, image, 1, x, y, _to_srgb(green), wanted)
    write(out, image, 2, x, y, _to_srgb(blue), wanted)
