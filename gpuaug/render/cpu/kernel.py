"""Paints one image: for each row, each layer's run is sampled and coloured, and the row is stored once."""

import math
from typing import Any

import numpy as np

from gpuaug.plan.program import WHITE, Filter
from gpuaug.render import tables as t
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.colour import recolour
from gpuaug.render.cpu.simd import LANES, advance, block_of, clamp, compiled, inlined, load, store
from gpuaug.render.cpu.taps import tabulate_axis
from gpuaug.render.cpu.upright import sample_upright
from gpuaug.render.cpu.warped import sample_warped


def workspace(tables: t.Tables) -> tuple[int, int, int, int]:
    """The floats in a plane of a row, in a row of a table of taps, in a layer's share, and in all."""
    most = tables.most
    plane, pitch = ((side // LANES + 3) * LANES for side in (most.width, most.side))
    share = max((most.taps + 2) * pitch, 3 * LANES)
    scratch = max(6 * most.window_width, most.taps * LANES) + 8 * LANES
    return plane, pitch, share, 3 * plane + most.layers * share + scratch


@inlined
def covered_run(layer: Any, real: Any, edge_count: int, y: int) -> tuple[int, int]:
    """The first pixel of row `y` that the layer covers, and how many."""
    if y < layer[t.BOX + 1] or y >= layer[t.BOX + 3]:
        return 0, 0
    left, right = float(layer[t.BOX]), float(layer[t.BOX + 2])
    for index in range(edge_count):
        edge = advance(real, t.EDGES + 3 * index)
        slope, rest = edge[0], edge[1] * (y + 0.5) + edge[2]
        if slope > 0:
            left = float(math.ceil(min(max(-rest / slope - 0.5, left), right)))
        elif slope < 0:
            right = float(math.floor(min(max(-rest / slope + 0.5, left), right)))
        elif rest < 0:
            return 0, 0
    return int(left), int(right - left)


@inlined
def _copy(target: Any, source: Any, count: int, source_step: int) -> None:
    """`count` floats exactly. With a `source_step` of 0, one block of the source repeats."""
    if count < LANES:
        for x in range(LANES):
            if x == count:
                return
            target[x] = source[x]
    for start in range(0, count, LANES):
        x = min(start, count - LANES)
        store(target, x, load(source, x * source_step))


@inlined
def whitened(block: Any) -> Any:
    return simd.if_less(block, WHITE, block, 1.0)


@inlined
def _level(block: Any) -> Any:
    """Rounded down, this is the nearest 8-bit level."""
    return clamp(block, 0.0, 1.0) * 255.0 + 0.5


@compiled
def store_row(row: Any, plane: int, target: int, width: int, area: int, canvas: Any) -> None:
    _, item_size, channels, channels_last = canvas
    if item_size == 4 and channels_last:
        out = simd.floats_at(target)
        for x in range(width - 1):  # each store's spare lane is overwritten by the next
            store(out, 3 * x, simd.pixel_of(row[x], row[plane + x], row[2 * plane + x]))
        for channel in range(3):
            out[3 * (width - 1) + channel] = row[channel * plane + width - 1]
        return
    if item_size == 1 and channels_last and width >= LANES:
        for start in range(0, width, LANES):
            x = min(start, width - LANES)
            levels = (_level(load(row, x)), _level(load(row, plane + x)), _level(load(row, 2 * plane + x)))
            simd.store_packed(simd.bytes_at(target + 3 * x), levels)
        return
    for channel in range(channels):
        values = advance(row, channel * plane)
        if item_size == 1 and not channels_last and width >= LANES:
            for start in range(0, width, LANES):
                x = min(start, width - LANES)
                store(simd.bytes_at(target + channel * area), x, _level(load(values, x)))
        elif item_size == 1:
            line = simd.bytes_at(target + channel * (1 if channels_last else area))
            for x in range(0, width, LANES):
                store(values, x, _level(load(values, x)))
            for x in range(width):
                line[x * (3 if channels_last else 1)] = np.int32(values[x])
        elif target % 64 == 0 and width % LANES == 0:
            for x in range(0, width, LANES):
                simd.stream(simd.floats_at(target), channel * area + x, load(values, x))
        else:
            _copy(simd.floats_at(target + 4 * channel * area), values, width, np.int64(1))


@compiled
def _prepare(layer: Any, real: Any, own: Any, pitch: int, steps: Any, step_count: int, curves: Any) -> None:
    """Put what is the same on all of a layer's rows in its share: a fill's colour, or its tables of taps."""
    if layer[t.KIND] == t.NOTHING:
        for channel in range(3):
            store(own, channel * LANES, block_of(real[t.COLOUR + channel]))
        recolour(own, np.int64(LANES), np.int64(LANES), steps, step_count, curves)
    elif layer[t.UPRIGHT]:
        for axis in range(2):
            tabulate_axis(layer, real, axis, advance(own, axis * (layer[t.TAPS] + 1) * pitch), pitch)


@inlined
def _fill(row: Any, plane: int, colour: Any, start: int, stop: int) -> None:
    for channel in range(3 if start < stop else 0):
        line, block = advance(row, channel * plane + start), advance(colour, channel * LANES)
        _copy(line, block, stop - start, np.int64(0))


@compiled
def paint_image(
    image: Any, layers: Any, reals: Any, curves: Any, counts: Any, canvas: Any, space: Any
) -> None:
    """`image` and `layers` point into the table of whole numbers, and `reals` at the table of floats."""
    real_columns, edge_count, step_count = counts
    address, item_size, _, channels_last = canvas
    memory, plane, pitch, share = space
    width, height, first = image[t.WIDTH], image[t.HEIGHT], image[t.FIRST_LAYER]
    layer_count, steps_at = image[t.END_LAYER] - first, t.EDGES + 3 * edge_count
    layers, reals = advance(layers, first * t.LAYER_COLUMNS), advance(reals, first * real_columns)
    top_layer = advance(layers, (layer_count - 1) * t.LAYER_COLUMNS)
    top_real = advance(reals, (layer_count - 1) * real_columns)
    shares = simd.floats_at(memory + 4 * 3 * plane)
    scratch = advance(shares, layer_count * share)
    for index in range(layer_count):
        layer, real = advance(layers, index * t.LAYER_COLUMNS), advance(reals, index * real_columns)
        _prepare(
            layer, real, advance(shares, index * share), pitch, advance(real, steps_at), step_count, curves
        )

    for y in range(height):
        # The top layer usually is most of the row: its run starts on a block, and no fill goes under it.
        top_left, top_count = covered_run(top_layer, top_real, edge_count, y)
        row = simd.floats_at(memory + 4 * (-top_left & (LANES - 1)))
        for index in range(layer_count):
            layer, real = advance(layers, index * t.LAYER_COLUMNS), advance(reals, index * real_columns)
            left, count = covered_run(layer, real, edge_count, y)
            own, out = advance(shares, index * share), advance(row, left)
            if count <= 0:
                continue
            if layer[t.KIND] == t.NOTHING:
                hidden = max(top_count, 0) if index < layer_count - 1 else 0
                _fill(row, plane, own, left, min(left + count, top_left))
                _fill(row, plane, own, max(left, top_left + hidden), left + count)
                continue
            # Sampling and colouring work in whole blocks, and so overrun into what lies to the right.
            beyond = (load(out, count), load(out, plane + count), load(out, 2 * plane + count))
            if layer[t.UPRIGHT]:
                across = advance(own, left - layer[t.BOX])
                down = advance(own, (layer[t.TAPS] + 1) * pitch + y - layer[t.BOX + 1])
                sample_upright(layer, across, down, pitch, scratch, out, plane, count)
            else:
                sample_warped(layer, real, y, left, scratch, out, plane, count)
            if layer[t.FILTER] >= Filter.BICUBIC and layer[t.KIND] != t.FLOATS:
                for channel in range(3):
                    for x in range(channel * plane, channel * plane + count, LANES):
                        store(out, x, clamp(load(out, x), 0.0, 1.0))
            if step_count == 0 and layer[t.KIND] != t.FLOATS:
                for channel in range(3):
                    for x in range(channel * plane, channel * plane + count, LANES):
                        store(out, x, whitened(load(out, x)))
            recolour(out, plane, count, advance(real, steps_at), step_count, curves)
            store(out, count, beyond[0])
            store(out, plane + count, beyond[1])
            store(out, 2 * plane + count, beyond[2])
        target = address + item_size * (image[t.OFFSET] + y * width * (3 if channels_last else 1))
        store_row(row, plane, target, width, width * height, canvas)
    simd.finish_streaming()
