"""The median by a sorting network, each of whose comparisons is made for a run of pixels at once."""

import functools
from typing import Any

import numpy as np

from gpuaug.plan.effects import Median
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.effects import rows
from gpuaug.render.cpu.simd import LANES, advance, compiled, load, store

# The numbers: these settings, then the pairs to compare.
_PITCH, _SIDE, _COMPARISONS, _PAIRS = range(4)
_RUN = 4 * LANES


def prepare(effect: Median, size: np.ndarray) -> tuple[np.ndarray, int]:
    widest = int(effect.side.max())
    pitch = rows.pitch_for(size[:, 0] + widest)
    numbers = np.zeros((len(size), _PAIRS + _network(widest**2).size), np.int32)
    for side in set(effect.side.tolist()):
        pairs = _network(side**2).ravel()
        numbers[effect.side == side, : _PAIRS + len(pairs)] = np.r_[
            pitch, side, len(pairs) // 2, pairs * _RUN
        ]
    return numbers, (widest + 1) * pitch + widest**2 * _RUN


@functools.cache
def _network(count: int) -> np.ndarray:
    """Those comparisons of Batcher's odd-even merge sort on which the middle value depends."""
    pairs = []
    for power in range((count - 1).bit_length()):
        merged = 2 << power
        for gap in (1 << smaller for smaller in range(power, -1, -1)):
            starts = range(gap % (merged // 2), count - gap, 2 * gap)
            lows = (low for start in starts for low in range(start, min(start + gap, count - gap)))
            pairs += [(low, low + gap) for low in lows if low // merged == (low + gap) // merged]
    needed, kept = {count // 2}, []
    for pair in reversed(pairs):
        if needed.intersection(pair):
            needed.update(pair)
            kept.append(pair)
    return np.array(kept[::-1], np.int32)


@compiled
def apply(image: Any, numbers: Any, scratch: Any) -> None:
    width, height, settings = image[rows.WIDTH], image[rows.HEIGHT], simd.ints_at(numbers)
    pitch, side = np.int64(settings[_PITCH]), np.int64(settings[_SIDE])
    result, wires, reach = advance(scratch, side * pitch), advance(scratch, (side + 1) * pitch), side // 2
    for channel in range(image[rows.CHANNELS]):
        for y in range(1 - side, height):
            # The order of the rows does not matter to a median.
            newest = advance(scratch, (y + side) % side * pitch + reach)
            rows.read_row(image, channel, rows.nearest(y + reach, height), newest)
            rows.repeat_ends(newest, width, reach, reach)
            if y < 0:
                continue
            for start in range(0, width, _RUN):
                for row in range(side):
                    for column in range(side):
                        wire = advance(wires, (row * side + column) * _RUN)
                        for x in range(0, _RUN, LANES):
                            store(wire, x, load(scratch, row * pitch + start + column + x))
                for pair in range(_PAIRS, _PAIRS + 2 * settings[_COMPARISONS], 2):
                    low = advance(wires, np.int64(settings[pair]))
                    high = advance(wires, np.int64(settings[pair + 1]))
                    for x in range(0, _RUN, LANES):
                        first, second = load(low, x), load(high, x)
                        store(low, x, simd.smaller(first, second))
                        store(high, x, simd.larger(first, second))
                for x in range(0, _RUN, LANES):
                    store(result, start + x, load(wires, side * side // 2 * _RUN + x))
            rows.write_row(image, channel, y, result)
