"""One run of output pixels from a layer's source, written as three planes.

`layer` and `real` point at the layer's rows in the tables. An upright layer is filtered down the columns and
then along the row; any other takes a 2-D neighbourhood for each pixel.
"""

from typing import Any

import numpy as np

from gpuaug.plan.program import Filter
from gpuaug.render import tables as t
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.simd import add_scaled, advance, clamp, compiled, inlined, lane, larger, smaller

ZERO, ONE, BYTE = (np.float32(value) for value in (0, 1, 1 / 255))


@inlined
def _weight(distance: Any, cubic: bool) -> Any:
    if not cubic:
        return larger(ONE - distance, ZERO)
    if distance < 1:
        return np.float32((1.5 * distance - 2.5) * distance * distance + 1)
    return np.float32(((-0.5 * distance + 2.5) * distance - 4) * distance + 2) if distance < 2 else ZERO


@inlined
def find_taps(layer: Any, real: Any, axis: int, centre: float, weights: Any, unit: Any) -> int:
    """Fill in the weights, which sum to `unit`, of the source pixels around `centre`; return the first's index."""
    low, high, taps = layer[t.WINDOW + axis], layer[t.WINDOW + 2 + axis], layer[t.TAPS + axis]
    centre = clamp(centre, float(low), float(high))
    if layer[t.FILTER] <= Filter.NEAREST:
        weights[0] = unit
        return smaller(int(centre), high - 1)
    cubic, support = layer[t.FILTER] == Filter.BICUBIC, real[t.SUPPORT + axis]
    first = clamp(int(np.floor(centre - support * (2 if cubic else 1) + 0.5)), low, high - taps)
    total, start, pitch = ZERO, np.float32(first + 0.5 - centre), np.float32(1 / support)
    for tap in range(taps):
        weights[tap] = _weight(abs(start + np.float32(tap)) * pitch, cubic)
        total += weights[tap]
    for tap in range(taps):
        weights[tap] *= unit / total
    return first


@inlined
def unit_of(layer: Any) -> Any:
    return BYTE if layer[t.KIND] == t.BYTES else ONE


@compiled
def prepare_columns(layer: Any, real: Any, starts: Any, weights: Any) -> None:
    """An upright layer's taps along x, the same for every row. Three spare columns let the gather overrun."""
    left, right, taps = layer[t.BOX], layer[t.BOX + 2], layer[t.TAPS]
    for x in range(right - left + 3):
        centre = (real[0] * (smaller(left + x, right - 1) + 0.5) + real[2]) / real[8]
        starts[x] = 3 * find_taps(layer, real, 0, centre, advance(weights, x * taps), ONE)


@inlined
def _blend(target: Any, rows: Any, count: int, step: int, row_stride: int, weights: Any, taps: int) -> None:
    """`target[i] = sum(weights[k] * rows[k * row_stride + i * step])`, up to three rows a sweep."""
    second, third = advance(rows, row_stride), advance(rows, 2 * row_stride)
    if taps == 1:
        a = weights[0]
        for i in range(count):
            target[i] = a * np.float32(rows[i * step])
    elif taps % 2 == 0:
        a, b = weights[0], weights[1]
        for i in range(count):
            target[i] = a * np.float32(rows[i * step]) + b * np.float32(second[i * step])
    else:
        a, b, c = weights[0], weights[1], weights[2]
        for i in range(count):
            near = a * np.float32(rows[i * step]) + b * np.float32(second[i * step])
            target[i] = near + c * np.float32(third[i * step])
    for tap in range(2 + taps % 2, taps, 2):
        a, b = weights[tap], weights[tap + 1]
        upper, lower = advance(rows, tap * row_stride), advance(rows, (tap + 1) * row_stride)
        for i in range(count):
            target[i] += a * np.float32(upper[i * step]) + b * np.float32(lower[i * step])


@compiled
def _blend_rows(source: Any, layer: Any, row: int, column: int, count: int, weights: Any, line: Any) -> None:
    """Filter `count` columns down from `row` into `line`, as RGBRGB..."""
    plane, row_stride, step = layer[t.CHANNEL_STRIDE], layer[t.ROW_STRIDE], layer[t.COLUMN_STRIDE]
    rows, taps = advance(source, row * row_stride + column * step), layer[t.TAPS + 1]
    # A tap that the filter does not reach on this row costs as much as any other.
    while taps > 1 and weights[taps - 1] == 0:
        taps -= 1
    if plane == 1 and step == 3:
        _blend(line, rows, 3 * count, 1, row_stride, weights, taps)
        return
    planes = advance(line, 3 * count + 4)
    for channel in range(3):
        target, start = advance(planes, channel * count), advance(rows, channel * plane)
        _blend(target, start, count, step, row_stride, weights, taps)
    for i in range(count):
        line[3 * i], line[3 * i + 1], line[3 * i + 2] = planes[i], planes[count + i], planes[2 * count + i]


@inlined
def _filtered(line: Any, start: int, weights: Any, taps: int) -> Any:
    total = simd.pixel(ZERO, ZERO, ZERO)
    for tap in range(taps):
        total = add_scaled(total, simd.load(advance(line, start + 3 * tap)), weights[tap])
    return total


@inlined
def _gather(line: Any, starts: Any, weights: Any, taps: int, out: Any, plane: int, count: int) -> None:
    for x in range(0, count, 4):
        pixels = (
            _filtered(line, starts[x], advance(weights, x * taps), taps),
            _filtered(line, starts[x + 1], advance(weights, (x + 1) * taps), taps),
            _filtered(line, starts[x + 2], advance(weights, (x + 2) * taps), taps),
            _filtered(line, starts[x + 3], advance(weights, (x + 3) * taps), taps),
        )
        simd.store_planar(advance(out, x), plane, pixels)


@compiled
def sample_upright(
    layer: Any, real: Any, y: int, starts: Any, weights: Any, scratch: Any, out: Any, plane: int, count: int
) -> None:
    """`starts` and `weights` are from `prepare_columns`, advanced to the run's first pixel."""
    taps, line = layer[t.TAPS], advance(scratch, layer[t.TAPS + 1])
    row = find_taps(layer, real, 1, (real[4] * (y + 0.5) + real[5]) / real[8], scratch, unit_of(layer))
    left = smaller(starts[0], starts[count - 1]) // 3
    columns = larger(starts[0], starts[count - 1]) // 3 + taps - left
    # The line has room for the whole window, because the overrun reads columns beside this run's.
    line = advance(line, 3 * (left - layer[t.WINDOW]))
    if layer[t.KIND] == t.BYTES:
        _blend_rows(simd.bytes_at(layer[t.ADDRESS]), layer, row, left, columns, scratch, line)
    else:
        _blend_rows(simd.floats_at(layer[t.ADDRESS]), layer, row, left, columns, scratch, line)
    line = advance(line, -3 * left)
    # A constant count lets LLVM unroll the taps.
    if taps == 1:
        _gather(line, starts, weights, 1, out, plane, count)
    elif taps == 2:
        _gather(line, starts, weights, 2, out, plane, count)
    elif taps == 3:
        _gather(line, starts, weights, 3, out, plane, count)
    elif taps == 4:
        _gather(line, starts, weights, 4, out, plane, count)
    else:
        _gather(line, starts, weights, taps, out, plane, count)


@inlined
def _neighbourhood(source: Any, layer: Any, column: int, row: int, across: Any, down: Any) -> Any:
    plane, row_stride, step = layer[t.CHANNEL_STRIDE], layer[t.ROW_STRIDE], layer[t.COLUMN_STRIDE]
    total = simd.pixel(ZERO, ZERO, ZERO)
    for j in range(layer[t.TAPS + 1]):
        for i in range(layer[t.TAPS]):
            at = advance(source, (row + j) * row_stride + (column + i) * step)
            value = simd.pixel(np.float32(at[0]), np.float32(at[plane]), np.float32(at[2 * plane]))
            total = add_scaled(total, value, across[i] * down[j])
    return total


@inlined
def _packed_neighbourhood(layer: Any, column: int, row: int, across: Any, down: Any) -> Any:
    """The same for RGB bytes, a pixel a load. Each load takes one byte of the next pixel too."""
    total = simd.pixel(ZERO, ZERO, ZERO)
    for j in range(layer[t.TAPS + 1]):
        at = simd.bytes_at(layer[t.ADDRESS] + (row + j) * layer[t.ROW_STRIDE] + 3 * column)
        partial = simd.pixel(ZERO, ZERO, ZERO)
        for i in range(layer[t.TAPS]):
            partial = add_scaled(partial, simd.load_bytes(advance(at, 3 * i)), across[i])
        total = add_scaled(total, partial, down[j])
    return total


@inlined
def _inside(layer: Any, axis: int, centre: float) -> float:
    """How much of a pixel-wide tent at `centre` falls on the window."""
    low, high = layer[t.WINDOW + axis], layer[t.WINDOW + 2 + axis]
    return clamp(centre - low + 0.5, 0.0, 1.0) + clamp(high - centre + 0.5, 0.0, 1.0) - 1


@compiled
def sample_warped(
    layer: Any, real: Any, y: int, left: int, scratch: Any, out: Any, plane: int, count: int
) -> None:
    across, down, unit = scratch, advance(scratch, layer[t.TAPS]), unit_of(layer)
    packed = layer[t.KIND] == t.BYTES and layer[t.CHANNEL_STRIDE] == 1 and layer[t.COLUMN_STRIDE] == 3
    for x in range(count):
        px, py = left + x + 0.5, y + 0.5
        scale = 1 / (real[6] * px + real[7] * py + real[8])
        u, v = (
            (real[0] * px + real[1] * py + real[2]) * scale,
            (real[3] * px + real[4] * py + real[5]) * scale,
        )
        column, row = find_taps(layer, real, 0, u, across, ONE), find_taps(layer, real, 1, v, down, unit)
        if packed and column + layer[t.TAPS] < layer[t.WINDOW + 2]:
            value = _packed_neighbourhood(layer, column, row, across, down)
        elif layer[t.KIND] == t.BYTES:
            value = _neighbourhood(simd.bytes_at(layer[t.ADDRESS]), layer, column, row, across, down)
        else:
            value = _neighbourhood(simd.floats_at(layer[t.ADDRESS]), layer, column, row, across, down)
        out[x], out[plane + x], out[2 * plane + x] = lane(value, 0), lane(value, 1), lane(value, 2)
        if layer[t.FADED]:
            share = _inside(layer, 0, u) * _inside(layer, 1, v)
            for channel in range(3):
                fill = real[t.COLOUR + channel]
                out[channel * plane + x] = (out[channel * plane + x] * share - fill) * share + fill
