"""Which source pixels a block of output pixels reads along one axis, and with what weights.

`layer` and `real`, here and in the other kernels, point at a layer's rows in the tables.
"""

from typing import Any

from gpuaug.plan.program import CUBIC_A, Filter
from gpuaug.render import tables as t
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.simd import LANES, advance, block_of, clamp, compiled, if_less, larger, load, store


@compiled
def find_taps(layer: Any, real: Any, axis: int, table: Any, pitch: int) -> None:
    """Turn the block of source coordinates at `table` into the first pixel that each reads.

    Each tap's weights go in the rows below, which are `pitch` apart. Those along y also turn levels into 0-1.
    """
    low, high, taps = layer[t.WINDOW + axis], layer[t.WINDOW + 2 + axis], layer[t.TAPS + axis]
    centre, weights = clamp(load(table, 0), low, high), advance(table, pitch)
    kind = layer[t.KIND] if axis == 1 else t.FLOATS
    unit = 1 / 255 if kind == t.BYTES else 1 / 65535 if kind == t.SHORTS else 1.0
    if layer[t.FILTER] <= Filter.NEAREST:
        store(simd.ints_at(table), 0, simd.smaller(centre, high - 1))
        store(weights, 0, block_of(unit))
        return
    cubic, support = layer[t.FILTER] >= Filter.BICUBIC, real[t.SUPPORT + axis]
    a = CUBIC_A[0] + CUBIC_A[1] * layer[t.FILTER]
    first = clamp(simd.floor(centre - (support * (2 if cubic else 1) - 0.5)), low, high - taps)
    store(simd.ints_at(table), 0, first)
    total = block_of(0.0)
    for tap in range(taps):
        distance = simd.magnitude(first - centre + (tap + 0.5)) * (1 / support)
        if cubic:
            near = ((a + 2) * distance - (a + 3)) * distance * distance + 1.0
            far = ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a
            weight = if_less(distance, 1.0, near, if_less(distance, 2.0, far, 0.0))
        else:
            weight = larger(1.0 - distance, 0.0)
        store(weights, tap * pitch, weight)
        total += weight
    scale = unit / total
    for tap in range(taps):
        store(weights, tap * pitch, load(weights, tap * pitch) * scale)


@compiled
def tabulate_axis(layer: Any, real: Any, axis: int, table: Any, pitch: int) -> None:
    """The taps of an upright layer's columns or rows, counted from its box's corner."""
    start, stop = layer[t.BOX + axis], layer[t.BOX + 2 + axis]
    slope, offset = real[4 * axis] / real[8], real[3 * axis + 2] / real[8]
    # The gather may overrun by three pixels, which repeat the last one.
    for at in range(0, stop - start + 3, LANES):
        steps = simd.smaller(simd.lane_numbers(), stop - 1 - start - at)
        store(table, at, steps * slope + ((start + at + 0.5) * slope + offset))
        find_taps(layer, real, axis, advance(table, at), pitch)
