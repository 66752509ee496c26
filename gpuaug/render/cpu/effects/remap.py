"""A remap, a row at a time: the shifts and the places in vectors, and then each channel's pixels."""

from typing import Any

import numpy as np

from gpuaug.plan.remap import CATMULL_ROM, COUNT, GRID_WIDTH, SPACING, START, Outside, Remap
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.effects import rows
from gpuaug.render.cpu.simd import LANES, advance, clamp, compiled, inlined, load, store

# The numbers: the address of the nodes, these settings, both grids, and the fill.
_OUTSIDE, _NEAREST, _PITCH, _FILLS, _GRIDS = range(2, 7)
_FILL = _GRIDS + 2 * GRID_WIDTH
_LINES = 11
_WEIGHTS = tuple(map(tuple, CATMULL_ROM.T.astype(np.float32)))


def prepare(effect: Remap, size: np.ndarray) -> tuple[np.ndarray, int]:
    count, fills = effect.fill.shape
    pitch = rows.pitch_for(size[:, 0])
    assert (size == effect.size).all() and effect.nodes.dtype == np.float32
    numbers = np.zeros(
        (count, _FILL + fills + (_FILL + fills) % 2), np.int32
    )  # an even count, for the address
    numbers.view(np.int64)[:, 0] = effect.nodes.ctypes.data
    numbers[:, _OUTSIDE:_GRIDS] = effect.outside, effect.nearest, pitch, fills
    numbers[:, _GRIDS:_FILL] = effect.grids.reshape(count, -1)
    numbers.view(np.float32)[:, _FILL : _FILL + fills] = effect.fill
    return numbers, _LINES * pitch


@inlined
def _weight(tap: int, share: Any) -> Any:
    constant, linear, square, cube = _WEIGHTS[tap]
    return ((share * cube + square) * share + linear) * share + constant


@compiled
def _shifts(nodes: Any, grid: Any, y: int, width: int, blended: Any, line: Any) -> None:
    """One row of dx or dy: the nodes are blended down, and then across."""
    columns, last, across, down = grid[COUNT], grid[COUNT + 1] - 1, grid[SPACING], grid[SPACING + 1]
    share = np.float32(y % down / down)
    for column in range(columns):
        blended[column] = 0
    for tap in range(4):
        row, weight = advance(nodes, grid[START] + min(y // down + tap, last) * columns), _weight(tap, share)
        for column in range(columns):
            blended[column] += row[column] * weight
    if columns == 1 or across == 1:
        for x in range(0, width, LANES):
            store(line, x, simd.block_of(blended[0]) if columns == 1 else load(blended, x + 1))
        return
    for cell in range(columns - 3):
        a, b, c, d = blended[cell], blended[cell + 1], blended[cell + 2], blended[cell + 3]
        linear, square, cube = (c - a) * 0.5, a - 2.5 * b + 2 * c - 0.5 * d, 1.5 * (b - c) + 0.5 * (d - a)
        # A block may run into the next cell, which then writes over it.
        for x in range(0, min(across, width - cell * across), LANES):
            shares = (simd.lane_numbers() + x) * (1 / across)
            store(line, cell * across + x, ((shares * cube + square) * shares + linear) * shares + b)


@inlined
def _settled(place: Any, length: int, outside: int, nearest: int) -> tuple[Any, Any, Any]:
    """The first of two pixels to read, the second's weight, and how much of both is the picture's."""
    if nearest:
        place = simd.floor(place + 0.5)
    if outside >= Outside.MIRROR:
        rim = 0.5 * (outside == Outside.SYMMETRIC)
        half = max(length - 1 + 2 * rim, 1.0)
        place = place + rim
        place = half - rim - simd.magnitude(place - simd.floor(place * (0.5 / half)) * (2 * half) - half)
    inside = clamp(simd.smaller(place + 1.0, length - place), 0.0, 1.0)
    place = clamp(place, 0.0, length - 1)
    first = simd.floor(place) if nearest else simd.smaller(simd.floor(place), max(length - 2, 0))
    return first, place - first, inside if outside < Outside.EDGE else simd.block_of(1.0)


@inlined
def _between(first: Any, second: Any, weight: Any) -> Any:
    return first + (second - first) * weight


@inlined
def _read_floats(image: Any, plane: Any, nearest: int, lines: Any, pitch: int, out: Any) -> None:
    stride, step = image[rows.ROW_STRIDE], image[rows.COLUMN_STRIDE]
    right, below = step * (image[rows.WIDTH] > 1), stride * (image[rows.HEIGHT] > 1)
    for x in range(0, image[rows.WIDTH], LANES):
        at = simd.offsets(load(lines, pitch + x), stride, load(lines, x), step)
        value = simd.gather(plane, at)
        if not nearest:
            across, lower = load(lines, 2 * pitch + x), advance(plane, below)
            upper = _between(value, simd.gather(advance(plane, right), at), across)
            value = _between(simd.gather(lower, at), simd.gather(advance(lower, right), at), across)
            value = _between(upper, value, load(lines, 3 * pitch + x))
        store(out, x, value)


@inlined
def _read_packed(image: Any, lines: Any, pitch: int, out: Any) -> None:
    """RGB bytes into three lines. Two loads that overlap hold two pixels, and no byte beyond them."""
    stride, source = image[rows.ROW_STRIDE], simd.bytes_at(image[rows.ADDRESS])
    below = stride * (image[rows.HEIGHT] > 1)
    for x in range(0, image[rows.WIDTH], LANES):
        at = simd.offsets(load(lines, pitch + x), stride, load(lines, x), np.int64(3))
        a, b = simd.gather(source, at), simd.gather(advance(source, np.int64(2)), at)
        c, d = simd.gather(advance(source, below), at), simd.gather(advance(source, below + 2), at)
        across, down = load(lines, 2 * pitch + x), load(lines, 3 * pitch + x)
        for channel in range(3):
            upper = _between(simd.byte_of(a, channel), simd.byte_of(b, channel + 1), across)
            lower = _between(simd.byte_of(c, channel), simd.byte_of(d, channel + 1), across)
            store(out, channel * pitch + x, _between(upper, lower, down) * (1 / 255))


@inlined
def _read_bytes(image: Any, plane: Any, nearest: int, lines: Any, pitch: int, out: Any) -> None:
    """One at a time, because a gather would read past the last byte."""
    stride, step = image[rows.ROW_STRIDE], image[rows.COLUMN_STRIDE]
    right, below = step * (image[rows.WIDTH] > 1), stride * (image[rows.HEIGHT] > 1)
    for x in range(image[rows.WIDTH]):
        at = advance(plane, int(lines[pitch + x]) * stride + int(lines[x]) * step)
        value = np.float32(at[0])
        if not nearest:
            across = lines[2 * pitch + x]
            lower = _between(np.float32(at[below]), np.float32(at[below + right]), across)
            value = _between(_between(value, np.float32(at[right]), across), lower, lines[3 * pitch + x])
        out[x] = value * np.float32(1 / 255)


@compiled
def apply(image: Any, numbers: Any, scratch: Any) -> None:
    width, height, whole = image[rows.WIDTH], image[rows.HEIGHT], simd.ints_at(numbers)
    nodes, outside, nearest = simd.floats_at(simd.longs_at(numbers)[0]), whole[_OUTSIDE], whole[_NEAREST]
    # The lines: the columns and the rows to read, the weights along each, and these.
    pitch = np.int64(whole[_PITCH])
    inside, dx, dy = advance(scratch, 4 * pitch), advance(scratch, 5 * pitch), advance(scratch, 6 * pitch)
    blended, results = advance(scratch, 7 * pitch), advance(scratch, 8 * pitch)
    layout = (
        image[rows.ITEM_SIZE],
        image[rows.CHANNELS],
        image[rows.CHANNEL_STRIDE],
        image[rows.COLUMN_STRIDE],
    )
    is_packed = layout == (1, 3, 1, 3) and width > 1 and not nearest
    for y in range(height):
        _shifts(nodes, advance(whole, _GRIDS), y, width, blended, dx)
        _shifts(nodes, advance(whole, _GRIDS + GRID_WIDTH), y, width, blended, dy)
        for x in range(0, width, LANES):
            column, across, share_x = _settled(
                load(dx, x) + (simd.lane_numbers() + x), width, outside, nearest
            )
            row, down, share_y = _settled(load(dy, x) + y, height, outside, nearest)
            store(scratch, x, column)
            store(scratch, pitch + x, row)
            store(scratch, 2 * pitch + x, across)
            store(scratch, 3 * pitch + x, down)
            store(inside, x, share_x * share_y)
        if is_packed:
            _read_packed(image, scratch, pitch, results)
        for channel in range(image[rows.CHANNELS]):
            out = advance(results, channel * pitch * is_packed)
            address = image[rows.ADDRESS] + channel * image[rows.CHANNEL_STRIDE] * image[rows.ITEM_SIZE]
            if image[rows.ITEM_SIZE] == 4:
                _read_floats(image, simd.floats_at(address), nearest, scratch, pitch, out)
            elif not is_packed:
                _read_bytes(image, simd.bytes_at(address), nearest, scratch, pitch, out)
            fill = numbers[_FILL + min(channel, whole[_FILLS] - 1)]
            for x in range(0, width, LANES):
                value, share = load(out, x), load(inside, x)
                if outside == Outside.DARKENED_FILL:
                    value = value * share
                store(out, x, value * share + (1.0 - share) * fill)
            rows.write_row(image, channel, y, out)
