"""Paints whole images: for each row, each layer's run is sampled and coloured, and the row is stored once."""

from typing import Any

import numpy as np

from gpuaug.plan.program import Filter
from gpuaug.render import tables as t
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.colour import recolour
from gpuaug.render.cpu.sampling import prepare_columns, sample_upright, sample_warped
from gpuaug.render.cpu.simd import advance, clamp, compiled, inlined, larger, smaller

ZERO, ONE = np.float32(0), np.float32(1)
BLOCK = 16
"""Runs are coloured in whole blocks, which spares the vector loops their slow last few pixels."""


@inlined
def _blocks(count: int) -> int:
    return (count + BLOCK - 1) // BLOCK * BLOCK


@inlined
def _floats(array: Any) -> Any:
    """The first 64-byte boundary in an array that has a block to spare."""
    return simd.floats_at((np.int64(array.ctypes.data) + 63) // 64 * 64)


@inlined
def _run(layer: Any, real: Any, edge_count: int, y: int) -> tuple[int, int]:
    """The first and past-the-last pixels of row `y` that the layer covers."""
    if y < layer[t.BOX + 1] or y >= layer[t.BOX + 3]:
        return 0, 0
    left, right = float(layer[t.BOX]), float(layer[t.BOX + 2])
    for index in range(edge_count):
        edge = advance(real, t.EDGES + 3 * index)
        slope, rest = edge[0], edge[1] * (y + 0.5) + edge[2]
        if slope > 0:
            left = larger(np.ceil(-rest / slope - 0.5), left)
        elif slope < 0:
            right = smaller(np.floor(-rest / slope + 0.5), right)
        elif rest < 0:
            return 0, 0
    return (int(left), int(right)) if left < right else (0, 0)


@inlined
def _store_floats(
    target: int, row: Any, plane: int, width: int, area: int, channels: int, last: bool
) -> None:
    out = simd.floats_at(target)
    if last:
        green, blue = advance(row, plane), advance(row, 2 * plane)
        for x in range(width):
            out[3 * x], out[3 * x + 1], out[3 * x + 2] = row[x], green[x], blue[x]
        return
    for channel in range(channels):
        line, values = advance(out, channel * area), advance(row, channel * plane)
        if target % 32 == 0 and width % 8 == 0:
            for x in range(0, width, 8):
                simd.stream_eight(advance(line, x), advance(values, x))
        else:
            for x in range(width):
                line[x] = values[x]


@inlined
def _store_bytes(target: int, row: Any, plane: int, width: int, area: int, channels: int, last: bool) -> None:
    step = 3 if last else 1
    for channel in range(channels):
        line, values = simd.bytes_at(target + channel * (1 if last else area)), advance(row, channel * plane)
        for x in range(width):
            line[x * step] = np.int32(np.rint(clamp(values[x], ZERO, ONE) * np.float32(255)))


@compiled
def paint_image(
    image: Any,
    layers: Any,
    reals: Any,
    means: Any,
    counts: tuple[int, int, int],
    canvas: tuple[int, int, int, bool],
) -> Any:
    """`image` and `layers` point into the table of whole numbers, and `reals` at the table of floats."""
    real_columns, edge_count, step_count = counts
    address, item_size, channels, channels_last = canvas
    width, height, first = image[t.WIDTH], image[t.HEIGHT], image[t.FIRST_LAYER]
    layer_count, plane = image[t.END_LAYER] - first, _blocks(width) + BLOCK
    layers, reals = advance(layers, first * t.LAYER_COLUMNS), advance(reals, first * real_columns)

    most_taps, scratch_size = 1, 0
    for index in range(layer_count):
        layer = advance(layers, index * t.LAYER_COLUMNS)
        most_taps = larger(most_taps, layer[t.TAPS])
        window_width = layer[t.WINDOW + 2] - layer[t.WINDOW]
        scratch_size = larger(scratch_size, layer[t.TAPS] + layer[t.TAPS + 1] + 6 * window_width + BLOCK)
    # One allocation, returned at the end: Numba frees an array after its last use, pointers into it or not.
    tables_size = layer_count * plane * (most_taps + 1)
    memory = np.zeros(6 * plane + 3 * layer_count + tables_size + scratch_size + BLOCK, np.float32)
    row = _floats(memory)
    run, all_starts = advance(row, 3 * plane), advance(row, 6 * plane)
    all_weights = advance(all_starts, layer_count * plane)
    fills = advance(all_starts, tables_size)
    scratch = advance(fills, 3 * layer_count)

    for index in range(layer_count):
        layer, real = advance(layers, index * t.LAYER_COLUMNS), advance(reals, index * real_columns)
        if layer[t.KIND] == t.NOTHING:
            fill = advance(fills, 3 * index)
            fill[0], fill[1], fill[2] = real[t.COLOUR], real[t.COLOUR + 1], real[t.COLOUR + 2]
            recolour(fill, 1, 1, advance(real, t.EDGES + 3 * edge_count), step_count, ZERO)
        elif layer[t.UPRIGHT] and layer[t.BOX] < layer[t.BOX + 2]:
            starts = simd.as_ints(advance(all_starts, index * plane))
            prepare_columns(layer, real, starts, advance(all_weights, index * plane * most_taps))

    for y in range(height):
        for index in range(layer_count):
            layer, real = advance(layers, index * t.LAYER_COLUMNS), advance(reals, index * real_columns)
            left, right = _run(layer, real, edge_count, y)
            count = right - left
            if count == 0:
                continue
            if layer[t.KIND] == t.NOTHING:
                for channel in range(3):
                    line, value = advance(row, channel * plane + left), fills[3 * index + channel]
                    for x in range(count):
                        line[x] = value
                continue
            # Sampling and colouring overrun to the right, so only a run that ends the row can work in place.
            out = advance(row, left) if right == width else run
            if layer[t.UPRIGHT]:
                skipped = left - layer[t.BOX]
                starts = simd.as_ints(advance(all_starts, index * plane + skipped))
                weights = advance(all_weights, index * plane * most_taps + skipped * layer[t.TAPS])
                sample_upright(layer, real, y, starts, weights, scratch, out, plane, count)
            else:
                sample_warped(layer, real, y, left, scratch, out, plane, count)
            if layer[t.FILTER] == Filter.BICUBIC and layer[t.KIND] == t.BYTES:
                for channel in range(3):
                    line = advance(out, channel * plane)
                    for x in range(count):
                        line[x] = clamp(line[x], ZERO, ONE)
            for channel in range(3):
                # Stale values, darkened again on each row, would decay into slow subnormals.
                line = advance(out, channel * plane + count)
                for x in range(BLOCK):
                    line[x] = ZERO
            steps = advance(real, t.EDGES + 3 * edge_count)
            recolour(out, plane, _blocks(count), steps, step_count, means[layer[t.SOURCE]])
            if right != width:
                for channel in range(3):
                    line, values = advance(row, channel * plane + left), advance(run, channel * plane)
                    for x in range(count):
                        line[x] = values[x]

        target = address + item_size * (image[t.OFFSET] + y * width * (3 if channels_last else 1))
        if item_size == 4:
            _store_floats(target, row, plane, width, width * height, channels, channels_last)
        else:
            _store_bytes(target, row, plane, width, width * height, channels, channels_last)
    simd.finish_streaming()
    return memory
