"""Paints an image whose sources have their bands side by side, as decoded files do.

A block holds LANES bands of one pixel, so a filter tap is one load for all of them, under any matrix. A row
is turned into planes only when it is stored.
"""

from typing import Any

import numpy as np

from gpuaug.plan.program import STEP_WIDTH, Colour, Filter, Pass, Rim
from gpuaug.render import tables as t
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.colour import recolour_channel
from gpuaug.render.cpu.kernel import covered_run, store_row, whitened
from gpuaug.render.cpu.simd import LANES, advance, block_of, clamp, compiled, inlined, load, store
from gpuaug.render.cpu.taps import find_taps
from gpuaug.render.cpu.warped import share_inside, source_points


def per_band(job: Pass) -> np.ndarray:
    """`(blocks of bands, L, 1 + 2 * S, LANES)`: each layer's colour, then each step's gains and offsets."""
    count, bands = job.colour.shape
    lines = job.steps[:, :, 1 : 1 + 2 * bands].reshape(count, -1, bands)
    table = np.zeros((count, 1 + lines.shape[1], -(-bands // LANES) * LANES), np.float32)
    table[:, 0, :bands], table[:, 1:, :bands] = job.colour, lines
    return np.ascontiguousarray(table.reshape(*table.shape[:2], -1, LANES).transpose(2, 0, 1, 3))


def workspace(tables: t.Tables) -> tuple[int, int]:
    """The floats in a plane of a row, and in all."""
    plane = (tables.most.width // LANES + 3) * LANES
    return plane, (2 * plane + tables.most.taps + 4) * LANES


@inlined
def _weighed(corner: Any, stride: int, step: int, across: Any, down: Any, columns: int, rows: int) -> Any:
    total = block_of(0.0)
    for j in range(rows):
        partial = load(corner, j * stride) * across[LANES]
        for i in range(1, columns):
            partial += load(corner, j * stride + i * step) * across[(i + 1) * LANES]
        total += partial * down[(j + 1) * LANES]
    return total


@compiled
def _filter_block(source: Any, layer: Any, bands: int, across: Any, down: Any, out: Any, count: int) -> None:
    """`count` pixels. `source` points at the first of the `bands` that are left to paint."""
    columns, rows = layer[t.TAPS], layer[t.TAPS + 1]
    stride, step = layer[t.ROW_STRIDE], layer[t.COLUMN_STRIDE]
    # A load takes lanes of the next pixels too, which the window's last pixels do not have.
    safe_until = (
        (layer[t.WINDOW + 3] - rows) * stride + (layer[t.WINDOW + 2] - columns) * step + bands - LANES
    )
    for lane in range(count):
        x_taps, y_taps = advance(across, lane), advance(down, lane)
        at = simd.ints_at(y_taps)[0] * stride + simd.ints_at(x_taps)[0] * step
        corner, pixel = advance(source, at), advance(out, lane * LANES)
        if at > safe_until:
            store(pixel, 0, block_of(0.0))
            for j in range(rows):
                for i in range(columns):
                    weight = x_taps[(i + 1) * LANES] * y_taps[(j + 1) * LANES]
                    for band in range(min(bands, LANES)):
                        pixel[band] += weight * corner[j * stride + i * step + band]
        elif columns == 2 and rows == 2:  # a constant count lets LLVM unroll the taps
            store(pixel, 0, _weighed(corner, stride, step, x_taps, y_taps, np.int64(2), np.int64(2)))
        elif columns == 1 and rows == 1:
            store(pixel, 0, load(corner, 0) * y_taps[LANES])
        else:
            store(pixel, 0, _weighed(corner, stride, step, x_taps, y_taps, columns, rows))


@compiled
def _sample(
    layer: Any, real: Any, fill: Any, bands: tuple[int, int], run: tuple[int, int, int], out: Any, across: Any
) -> None:
    (first, remaining), (y, left, count) = bands, run
    down, kind, address = advance(across, (layer[t.TAPS] + 1) * LANES), layer[t.KIND], layer[t.ADDRESS]
    for x in range(0, count, LANES):
        u, v = source_points(real, left + x, y)
        store(across, 0, u)
        store(down, 0, v)
        for axis in range(2):
            find_taps(layer, real, axis, down if axis else across, np.int64(LANES))
        pixels, lanes = advance(out, x * LANES), min(count - x, LANES)
        if kind == t.BYTES:
            _filter_block(simd.bytes_at(address + first), layer, remaining, across, down, pixels, lanes)
        elif kind == t.SHORTS:
            _filter_block(simd.shorts_at(address + 2 * first), layer, remaining, across, down, pixels, lanes)
        else:
            _filter_block(simd.floats_at(address + 4 * first), layer, remaining, across, down, pixels, lanes)
        if layer[t.RIM]:
            store(across, 0, share_inside(layer, np.int64(0), u) * share_inside(layer, np.int64(1), v))
            for lane in range(lanes):
                share, colour = across[lane], load(fill, 0)
                dimmed = share if layer[t.RIM] == Rim.TORCHVISION else 1.0
                store(pixels, lane * LANES, (load(pixels, lane * LANES) * dimmed - colour) * share + colour)


@compiled
def _recolour(out: Any, length: int, steps: Any, step_count: int, lines: Any) -> None:
    for index in range(step_count):
        step = advance(steps, index * STEP_WIDTH)
        if int(step[0]) == Colour.LINEAR:
            gain, offset = load(lines, 2 * index * LANES), load(lines, (2 * index + 1) * LANES)
            for at in range(0, length, LANES):
                store(out, at, load(out, at) * gain + offset)
        else:  # the others treat all bands alike, and read no curve
            recolour_channel(out, length, np.int64(0), step, lines)


@compiled
def paint_image(
    image: Any, layers: Any, reals: Any, by_band: Any, counts: Any, canvas: Any, space: Any
) -> None:
    """As `kernel.paint_image`, with the rows of the first three bands. `by_band` is from `per_band`."""
    real_columns, edge_count, step_count = counts
    address, item_size, bands, _ = canvas
    memory, plane, layer_count, _ = space
    width, height = image[t.WIDTH], image[t.HEIGHT]
    pixels = simd.floats_at(memory)
    planes, scratch = advance(pixels, plane * LANES), advance(pixels, 2 * plane * LANES)
    for first in range(0, bands, LANES):
        for y in range(height):
            for index in range(image[t.FIRST_LAYER], image[t.END_LAYER]):
                layer, real = advance(layers, index * t.LAYER_COLUMNS), advance(reals, index * real_columns)
                left, count = covered_run(layer, real, edge_count, y)
                fill = advance(by_band, (first * layer_count + index * LANES) * (1 + 2 * step_count))
                out, length = advance(pixels, left * LANES), count * LANES
                if layer[t.KIND] == t.NOTHING:
                    for at in range(0, length, LANES):
                        store(out, at, load(fill, 0))
                else:
                    _sample(layer, real, fill, (first, bands - first), (y, left, count), out, scratch)
                    if layer[t.KIND] != t.FLOATS and (layer[t.FILTER] >= Filter.BICUBIC or step_count == 0):
                        for at in range(0, length, LANES):
                            store(out, at, whitened(clamp(load(out, at), 0.0, 1.0)))
                steps = advance(real, t.EDGES + 3 * edge_count)
                _recolour(out, length, steps, step_count, advance(fill, np.int64(LANES)))
            for x in range(0, width, LANES):
                simd.transpose(advance(planes, x), plane, advance(pixels, x * LANES))
            target = address + item_size * (image[t.OFFSET] + (first * height + y) * width)
            part = (address, item_size, min(bands - first, LANES), np.int64(0))
            store_row(planes, plane, target, width, width * height, part)
    simd.finish_streaming()
