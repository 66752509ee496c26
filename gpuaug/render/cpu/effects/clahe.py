"""CLAHE: a curve for each tile from its clipped histogram, and for each pixel a blend of four curves."""

import math
from typing import Any

import numpy as np

from gpuaug.plan.effects import Clahe
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.effects import lab, rows
from gpuaug.render.cpu.simd import LANES, advance, compiled, inlined, load, look_up, store

_PITCH, _COLUMNS, _ROWS, _TILE_WIDTH, _TILE_HEIGHT, _LIMIT = range(6)


def prepare(effect: Clahe, size: np.ndarray) -> tuple[np.ndarray, int]:
    tile = effect.tile(size)
    pitch, limit = rows.pitch_for(tile[:, 0] * effect.grid[0]), effect.most_per_level(tile)
    numbers = np.stack(np.broadcast_arrays(pitch, *effect.grid, *tile.T, limit), axis=1)
    return numbers.astype(np.int32), (3 * int(size[:, 1].max()) + 3) * pitch + 256 * math.prod(effect.grid)


@compiled
def _equalising(curve: Any, area: int, limit: int) -> None:
    """Turn a tile's histogram into its curve. What exceeds the limit is spread evenly over the levels."""
    counts, excess = simd.ints_at(curve), area
    for level in range(256):
        counts[level] = min(counts[level], limit)
        excess -= counts[level]
    rest = excess % 256
    for index in range(rest):
        counts[index * (256 // rest)] += 1
    total, scale = 0, np.float32(255 / area)
    for level in range(256):
        total += counts[level] + excess // 256
        curve[level] = np.rint(np.float32(total) * scale)


@inlined
def _between(pixel: int, tile: int, count: int) -> tuple[int, int, float]:
    """The tiles whose centres lie before and after a pixel, and the share of the second."""
    place = (pixel + 0.5) / tile - 0.5
    before = math.floor(place)
    return max(before, 0), min(before + 1, count - 1), place - before


@compiled
def apply(image: Any, numbers: Any, scratch: Any) -> None:
    width, height, channels = image[rows.WIDTH], image[rows.HEIGHT], image[rows.CHANNELS]
    settings = simd.ints_at(numbers)
    pitch, across, down = np.int64(settings[_PITCH]), np.int64(settings[_COLUMNS]), np.int64(settings[_ROWS])
    tile_width, tile_height = np.int64(settings[_TILE_WIDTH]), np.int64(settings[_TILE_HEIGHT])
    lefts, rights, shares = scratch, advance(scratch, pitch), advance(scratch, 2 * pitch)
    curves = advance(scratch, 3 * pitch)
    picture = advance(curves, 256 * across * down)

    for y in range(height):
        lines = advance(picture, 3 * y * pitch)
        for channel in range(channels):
            rows.read_row(image, channel, y, advance(lines, channel * pitch))
            rows.clamp_line(advance(lines, channel * pitch), width)
        if channels == 3:
            lab.to_lab(lines, pitch, width)
        for x in range(0, width, LANES):
            level = simd.floor(load(lines, x) * (1.0 if channels == 3 else 255.0) + 0.5)
            store(lines, x, simd.clamp(level, 0.0, 255.0))
        rows.mirror_ends(lines, width, np.int64(0), across * tile_width - width)

    for index in range(256 * across * down):
        curves[index] = 0
    for y in range(down * tile_height):
        levels = advance(picture, 3 * rows.mirrored(y, height) * pitch)
        counts = simd.ints_at(advance(curves, 256 * across * (y // tile_height)))
        # Neighbours often share a level, so taking the tiles in turn keeps one count from waiting for itself.
        for x in range(tile_width):
            for column in range(across):
                counts[256 * column + int(levels[column * tile_width + x])] += 1
    for index in range(across * down):
        _equalising(advance(curves, 256 * index), tile_width * tile_height, np.int64(settings[_LIMIT]))

    for x in range(width + LANES):
        left, right, shares[x] = _between(min(x, width - 1), tile_width, across)
        lefts[x], rights[x] = 256 * left, 256 * right
    for y in range(height):
        top, bottom, share = _between(y, tile_height, down)
        above, below = advance(curves, 256 * across * top), advance(curves, 256 * across * bottom)
        lines = advance(picture, 3 * y * pitch)
        for x in range(0, width, LANES):
            first, second = load(lines, x) + load(lefts, x), load(lines, x) + load(rights, x)
            before = look_up(above, first) * (1 - share) + look_up(below, first) * share
            after = look_up(above, second) * (1 - share) + look_up(below, second) * share
            store(
                lines, x, (before + (after - before) * load(shares, x)) * (1.0 if channels == 3 else 1 / 255)
            )
        if channels == 3:
            lab.to_rgb(lines, pitch, width)
        for channel in range(channels):
            rows.clamp_line(advance(lines, channel * pitch), width)
            rows.write_row(image, channel, y, advance(lines, channel * pitch))
