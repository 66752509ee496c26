"""How an effect's kernel reads its image and writes its result: a row of one channel at a time."""

from typing import Any

import numpy as np

from gpuaug.render.cpu import simd
from gpuaug.render.cpu.simd import LANES, advance, compiled, inlined, load, store

# An image's whole numbers. Strides count elements. At TARGET lie the result's planes of floats.
ADDRESS, ITEM_SIZE, CHANNEL_STRIDE, ROW_STRIDE, COLUMN_STRIDE, WIDTH, HEIGHT, CHANNELS, TARGET = range(9)
COLUMNS = 9

SLACK = 4 * LANES
"""How far past the end of a line in scratch space a kernel may read and write."""


def pitch_for(width: np.ndarray) -> int:
    """Room for the longest of these lines and its slack, in whole blocks."""
    return (int(width.max()) // LANES + 1) * LANES + SLACK


@inlined
def mirrored(index: int, size: int) -> int:
    while size > 1 and not 0 <= index < size:
        index = -index if index < 0 else 2 * size - 2 - index
    return index if size > 1 else 0


@inlined
def nearest(index: int, size: int) -> int:
    return min(max(index, 0), size - 1)


@inlined
def _copy(target: Any, source: Any, count: int, step: int) -> None:
    if step == 1 and count >= LANES:
        for start in range(0, count, LANES):
            x = min(start, count - LANES)
            store(target, x, load(source, x))
    else:
        for x in range(count):
            target[x] = source[x * step]


@compiled
def read_row(image: Any, channel: int, y: int, line: Any) -> None:
    width, step = image[WIDTH], image[COLUMN_STRIDE]
    start = channel * image[CHANNEL_STRIDE] + y * image[ROW_STRIDE]
    if image[ITEM_SIZE] == 4:
        _copy(line, simd.floats_at(image[ADDRESS] + 4 * start), width, step)
        return
    levels = simd.bytes_at(image[ADDRESS] + start)
    for x in range(width):
        line[x] = np.float32(levels[x * step]) / np.float32(255)


@compiled
def mirror_ends(line: Any, width: int, before: int, after: int) -> None:
    for x in range(1, before + 1):
        line[-x] = line[mirrored(-x, width)]
    for x in range(width, width + after):
        line[x] = line[mirrored(x, width)]


@compiled
def repeat_ends(line: Any, width: int, before: int, after: int) -> None:
    for x in range(1, before + 1):
        line[-x] = line[0]
    for x in range(width, width + after):
        line[x] = line[width - 1]


@inlined
def clamp_line(line: Any, width: int) -> None:
    for x in range(0, width, LANES):
        store(line, x, simd.clamp(load(line, x), 0.0, 1.0))


@compiled
def write_row(image: Any, channel: int, y: int, line: Any) -> None:
    width = image[WIDTH]
    target = advance(simd.floats_at(image[TARGET]), (channel * image[HEIGHT] + y) * width)
    _copy(target, line, width, np.int64(1))
