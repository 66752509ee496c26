"""A run of output pixels from an axis-aligned layer: filtered down the columns, then along the row."""

from typing import Any

import numpy as np

from gpuaug.plan.program import Filter
from gpuaug.render import tables as t
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.simd import LANES, advance, compiled, inlined, load, load_pixel, store


@compiled
def _blend(
    target: Any, rows: Any, count: int, step: int, stride: int, weights: Any, pitch: int, taps: int
) -> None:
    """`target[i] = sum(weights[k * pitch] * rows[k * stride + i * step])`."""
    if step != 1 or count < 2 * LANES:
        for i in range(count):
            total = np.float32(0)
            for tap in range(taps):
                total += weights[tap * pitch] * np.float32(rows[tap * stride + i * step])
            target[i] = total
        return
    for start in range(0, count, 2 * LANES):
        # The last blocks overlap the ones before, so nothing is read too far.
        i = min(start, count - 2 * LANES)
        simd.prefetch(rows, (taps + 1) * stride + i)
        front, back = load(rows, i) * weights[0], load(rows, i + LANES) * weights[0]
        for tap in range(1, taps):
            front += load(rows, tap * stride + i) * weights[tap * pitch]
            back += load(rows, tap * stride + i + LANES) * weights[tap * pitch]
        store(target, i, front)
        store(target, i + LANES, back)


@inlined
def _blend_rows(layer: Any, start: int, count: int, step: int, down: Any, pitch: int, target: Any) -> None:
    taps, stride, weights = layer[t.TAPS + 1], layer[t.ROW_STRIDE], advance(down, pitch)
    start += simd.ints_at(down)[0] * stride
    if taps > 1 and weights[(taps - 1) * pitch] == 0:  # on many rows the filter does not reach its last tap
        taps -= 1
    if layer[t.KIND] == t.BYTES:
        _blend(target, simd.bytes_at(layer[t.ADDRESS] + start), count, step, stride, weights, pitch, taps)
    elif layer[t.KIND] == t.SHORTS:
        _blend(
            target, simd.shorts_at(layer[t.ADDRESS] + 2 * start), count, step, stride, weights, pitch, taps
        )
    else:
        _blend(
            target, simd.floats_at(layer[t.ADDRESS] + 4 * start), count, step, stride, weights, pitch, taps
        )


@inlined
def _filtered(line: Any, across: Any, x: int, pitch: int, taps: int) -> Any:
    at = advance(line, 3 * simd.ints_at(across)[x])
    total = load_pixel(at, 0) * across[pitch + x]
    for tap in range(1, taps):
        total += load_pixel(at, 3 * tap) * across[(tap + 1) * pitch + x]
    return total


@inlined
def _gather(line: Any, across: Any, pitch: int, taps: int, out: Any, plane: int, count: int) -> None:
    for x in range(0, count, 4):
        pixels = (
            _filtered(line, across, x, pitch, taps),
            _filtered(line, across, x + 1, pitch, taps),
            _filtered(line, across, x + 2, pitch, taps),
            _filtered(line, across, x + 3, pitch, taps),
        )
        simd.store_planar(advance(out, x), plane, pixels)


@compiled
def sample_upright(
    layer: Any, across: Any, down: Any, pitch: int, scratch: Any, out: Any, plane: int, count: int
) -> None:
    """`across` and `down` point at the run's first column, and at its row, in the layer's tables of taps."""
    taps, step, starts = layer[t.TAPS], layer[t.COLUMN_STRIDE], simd.ints_at(across)
    left = np.int64(min(starts[0], starts[count - 1]))
    columns = max(starts[0], starts[count - 1]) + taps - left
    # The line has room for the whole window as RGBRGB..., because the overrun reads columns beside this
    # run's.
    line = advance(scratch, -3 * layer[t.WINDOW])
    blended = advance(line, 3 * left)
    if layer[t.CHANNEL_STRIDE] == 1 and step == 3:
        _blend_rows(layer, 3 * left, 3 * columns, np.int64(1), down, pitch, blended)
    else:
        # A plain copy of planes, as between two passes, is in its final form already.
        copies = layer[t.FILTER] == Filter.COPY and columns == count and starts[0] == left
        planes, apart = (out, plane) if copies else (advance(blended, 3 * columns + 4), columns)
        for channel in range(3):
            start = channel * layer[t.CHANNEL_STRIDE] + left * step
            _blend_rows(layer, start, columns, step, down, pitch, advance(planes, channel * apart))
        if copies:
            return
        for i in range(columns):
            store(blended, 3 * i, simd.pixel_of(planes[i], planes[apart + i], planes[2 * apart + i]))
    # A constant count lets LLVM unroll the taps.
    if taps == 2:
        _gather(line, across, pitch, np.int64(2), out, plane, count)
    elif taps == 3:
        _gather(line, across, pitch, np.int64(3), out, plane, count)
    else:
        _gather(line, across, pitch, taps, out, plane, count)
