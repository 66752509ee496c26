"""A run of output pixels from a layer under any matrix, each from its own neighbourhood."""

from typing import Any

import numpy as np

from gpuaug.plan.program import Filter, Rim
from gpuaug.render import tables as t
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.simd import LANES, advance, clamp, compiled, inlined, load, load_pixel, pixel_of, store
from gpuaug.render.cpu.taps import find_taps


@inlined
def _any_layout(source: Any, layer: Any, across: Any, down: Any) -> Any:
    plane, stride, step = layer[t.CHANNEL_STRIDE], layer[t.ROW_STRIDE], layer[t.COLUMN_STRIDE]
    corner = advance(source, simd.ints_at(down)[0] * stride + simd.ints_at(across)[0] * step)
    total = pixel_of(0.0, 0.0, 0.0)
    for j in range(layer[t.TAPS + 1]):
        for i in range(layer[t.TAPS]):
            at = advance(corner, j * stride + i * step)
            total += pixel_of(at[0], at[plane], at[2 * plane]) * (
                across[(i + 1) * LANES] * down[(j + 1) * LANES]
            )
    return total


@inlined
def _packed_bytes(corner: Any, stride: int, across: Any, down: Any, columns: int, rows: int) -> Any:
    """RGB bytes, a pixel a load. Each load takes one byte of the next pixel too."""
    total = pixel_of(0.0, 0.0, 0.0)
    for j in range(rows):
        partial = load_pixel(corner, j * stride) * across[LANES]
        for i in range(1, columns):
            partial += load_pixel(corner, j * stride + 3 * i) * across[(i + 1) * LANES]
        total += partial * down[(j + 1) * LANES]
    return total


@inlined
def share_inside(layer: Any, axis: int, centre: Any) -> Any:
    """How much of a pixel-wide tent at `centre` falls on the window."""
    low, high = layer[t.WINDOW + axis], layer[t.WINDOW + 2 + axis]
    return clamp(centre - (low - 0.5), 0.0, 1.0) + clamp(high + 0.5 - centre, 0.0, 1.0) - 1.0


@compiled
def _filter_block(layer: Any, across: Any, down: Any, pixels: Any) -> None:
    columns, rows, stride = layer[t.TAPS], layer[t.TAPS + 1], layer[t.ROW_STRIDE]
    address, is_bytes = layer[t.ADDRESS], layer[t.KIND] == t.BYTES
    is_packed = is_bytes and layer[t.CHANNEL_STRIDE] == 1 and layer[t.COLUMN_STRIDE] == 3
    packed_until = layer[t.WINDOW + 2] - columns if is_packed else -1
    for lane in range(LANES):
        x_taps, y_taps = advance(across, lane), advance(down, lane)
        column = simd.ints_at(x_taps)[0]
        if column < packed_until:
            corner = simd.bytes_at(address + simd.ints_at(y_taps)[0] * stride + 3 * column)
            if columns == 2:  # a constant count lets LLVM unroll the taps
                value = _packed_bytes(corner, stride, x_taps, y_taps, np.int64(2), rows)
            elif columns == 3:
                value = _packed_bytes(corner, stride, x_taps, y_taps, np.int64(3), rows)
            elif columns == 4:
                value = _packed_bytes(corner, stride, x_taps, y_taps, np.int64(4), rows)
            elif columns == 1 and rows == 1:
                value = load_pixel(corner, 0) * y_taps[LANES]
            else:
                value = _packed_bytes(corner, stride, x_taps, y_taps, columns, rows)
        elif is_bytes:
            value = _any_layout(simd.bytes_at(address), layer, x_taps, y_taps)
        elif layer[t.KIND] == t.SHORTS:
            value = _any_layout(simd.shorts_at(address), layer, x_taps, y_taps)
        else:
            value = _any_layout(simd.floats_at(address), layer, x_taps, y_taps)
        store(pixels, 4 * lane, value)


@inlined
def _neighbours(layer: Any, axis: int, centre: Any) -> tuple[Any, Any]:
    """The first of the two source pixels around each centre, and the second's weight."""
    low, high = layer[t.WINDOW + axis], layer[t.WINDOW + 2 + axis]
    is_nearest = layer[t.FILTER] <= Filter.NEAREST
    place = clamp(simd.floor(centre) if is_nearest else centre - 0.5, low, high - 1)
    first = simd.smaller(simd.floor(place), high - 2)
    return first, place - first


@inlined
def _between(first: Any, second: Any, weight: Any) -> Any:
    return first + (second - first) * weight


@inlined
def _two_by_two(layer: Any, u: Any, v: Any, out: Any, plane: int) -> None:
    """A whole block at once, from RGB bytes or from floats, under a filter that is not widened."""
    stride, step = layer[t.ROW_STRIDE], layer[t.COLUMN_STRIDE]
    (column, across), (row, down) = _neighbours(layer, np.int64(0), u), _neighbours(layer, np.int64(1), v)
    if layer[t.KIND] == t.BYTES:
        source, at = simd.bytes_at(layer[t.ADDRESS]), simd.offsets(row, stride, column, step)
        # Two loads that overlap hold two pixels, and no byte beyond them.
        a, b = simd.gather(source, at), simd.gather(advance(source, np.int64(2)), at)
        c, d = simd.gather(advance(source, stride), at), simd.gather(advance(source, stride + 2), at)
        for channel in range(3):
            upper = _between(simd.byte_of(a, channel), simd.byte_of(b, channel + 1), across)
            lower = _between(simd.byte_of(c, channel), simd.byte_of(d, channel + 1), across)
            store(out, channel * plane, _between(upper, lower, down) * (1 / 255))
        return
    is_nearest = layer[t.FILTER] <= Filter.NEAREST
    at = simd.offsets(
        row + down if is_nearest else row, stride, column + across if is_nearest else column, step
    )
    for channel in range(3):
        values = advance(simd.floats_at(layer[t.ADDRESS]), channel * layer[t.CHANNEL_STRIDE])
        result = simd.gather(values, at)
        if not is_nearest:
            upper = _between(result, simd.gather(advance(values, step), at), across)
            below = advance(values, stride)
            lower = _between(simd.gather(below, at), simd.gather(advance(below, step), at), across)
            result = _between(upper, lower, down)
        store(out, channel * plane, result)


@inlined
def _is_two_by_two(layer: Any, real: Any) -> bool:
    is_narrow = layer[t.FILTER] < Filter.BICUBIC and max(real[t.SUPPORT], real[t.SUPPORT + 1]) < 1 + 1e-6
    is_packed = layer[t.CHANNEL_STRIDE] == 1 and layer[t.COLUMN_STRIDE] == 3
    right, bottom = layer[t.WINDOW + 2], layer[t.WINDOW + 3]
    has_room = min(right - layer[t.WINDOW], bottom - layer[t.WINDOW + 1]) >= 2
    is_near = bottom * layer[t.ROW_STRIDE] + right * layer[t.COLUMN_STRIDE] < 2**31
    can_gather = layer[t.KIND] == t.FLOATS or (is_packed and layer[t.KIND] == t.BYTES)
    return is_narrow and has_room and is_near and can_gather


@inlined
def _any_filter(layer: Any, real: Any, u: Any, v: Any, scratch: Any, out: Any, plane: int) -> None:
    pixels, across = scratch, advance(scratch, 4 * LANES)
    down = advance(across, (layer[t.TAPS] + 1) * LANES)
    store(across, 0, u)
    store(down, 0, v)
    for axis in range(2):
        table = down if axis else across
        find_taps(layer, real, axis, table, np.int64(LANES))
    _filter_block(layer, across, down, pixels)
    for lane in range(0, LANES, 4):
        at = advance(pixels, 4 * lane)
        four = (load_pixel(at, 0), load_pixel(at, 4), load_pixel(at, 8), load_pixel(at, 12))
        simd.store_planar(advance(out, lane), plane, four)


@inlined
def source_points(real: Any, x: int, y: int) -> tuple[Any, Any]:
    """Where the centres of a block of pixels, from this one on, lie in the source."""
    lanes, px, py = simd.lane_numbers(), x + 0.5, y + 0.5
    depth = lanes * real[6] + (real[6] * px + real[7] * py + real[8])
    u = (lanes * real[0] + (real[0] * px + real[1] * py + real[2])) / depth
    v = (lanes * real[3] + (real[3] * px + real[4] * py + real[5])) / depth
    return u, v


@compiled
def sample_warped(
    layer: Any, real: Any, y: int, left: int, scratch: Any, out: Any, plane: int, count: int
) -> None:
    is_simple = _is_two_by_two(layer, real)
    for x in range(0, count, LANES):
        u, v = source_points(real, left + x, y)
        if is_simple:
            _two_by_two(layer, u, v, advance(out, x), plane)
        else:
            _any_filter(layer, real, u, v, scratch, advance(out, x), plane)
        if layer[t.RIM]:
            share = share_inside(layer, np.int64(0), u) * share_inside(layer, np.int64(1), v)
            dimmed = share if layer[t.RIM] == Rim.TORCHVISION else simd.block_of(1.0)
            for channel in range(3):
                fill, place = real[t.COLOUR + channel], channel * plane + x
                store(out, place, (load(out, place) * dimmed - fill) * share + fill)
