"""Convolution through a ring of the last few rows, each of which is filtered across as it comes in."""

from typing import Any

import numpy as np

from gpuaug.plan.effects import NEGLIGIBLE_WEIGHT, Convolution
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.effects import rows
from gpuaug.render.cpu.simd import LANES, advance, compiled, load, store

# The numbers: these settings, then the weights across, then the kernel.
_PITCH, _MARGIN, _RING, _ACROSS, _HEIGHT, _WIDTH, _CLAMPS, _KEEPS_RIM, _WEIGHTS = range(9)


def prepare(effect: Convolution, size: np.ndarray) -> tuple[np.ndarray, int]:
    (count, height, width), across = effect.kernel.shape, effect.across.shape[1]
    margin = -(-(width // 2 + across // 2) // LANES) * LANES
    pitch, ring = rows.pitch_for(size[:, 0] + 2 * margin), 1 << (height - 1).bit_length()
    settings = (pitch, margin, ring, across, height, width, effect.clamps, effect.keeps_rim)
    numbers = np.hstack([np.tile(settings, (count, 1)), effect.across, effect.kernel.reshape(count, -1)])
    return numbers.astype(np.float32), (ring + 2) * pitch + 4 * (across + height * width)


@compiled
def _list_taps(kernel: Any, height: int, width: int, taps: Any) -> tuple[int, int, int]:
    """Write the weight, x and y of each tap that matters, and the offset of its x.

    Returns how many there are, and how far they reach along x and y.
    """
    count = reach_x = reach_y = 0
    for row in range(height):
        for column in range(width):
            x, y, weight = column - width // 2, row - height // 2, kernel[row * width + column]
            if abs(weight) > NEGLIGIBLE_WEIGHT:
                tap = simd.ints_at(advance(taps, 4 * count))
                taps[4 * count], tap[1], tap[2], tap[3] = weight, x, y, x
                count, reach_x, reach_y = count + 1, max(reach_x, abs(x)), max(reach_y, abs(y))
    return count, reach_x, reach_y


@compiled
def _weigh(target: Any, source: Any, width: int, taps: Any, count: int) -> None:
    for x in range(0, width, 2 * LANES):
        front = back = simd.block_of(0.0)
        for tap in range(0, 4 * count, 4):
            at = x + simd.ints_at(taps)[tap + 3]
            front += load(source, at) * taps[tap]
            back += load(source, at + LANES) * taps[tap]
        store(target, x, front)
        store(target, x + LANES, back)


@compiled
def apply(image: Any, numbers: Any, scratch: Any) -> None:
    width, height = image[rows.WIDTH], image[rows.HEIGHT]
    pitch, ring, across_width = int(numbers[_PITCH]), int(numbers[_RING]), int(numbers[_ACROSS])
    line = advance(scratch, int(numbers[_MARGIN]))
    result, recent = advance(line, pitch), advance(line, 2 * pitch)
    across = advance(scratch, (ring + 2) * pitch)
    taps, kernel = advance(across, 4 * across_width), advance(numbers, _WEIGHTS + across_width)
    across_count, across_reach, _ = _list_taps(advance(numbers, _WEIGHTS), np.int64(1), across_width, across)
    count, reach_x, reach_y = _list_taps(kernel, int(numbers[_HEIGHT]), int(numbers[_WIDTH]), taps)
    places = simd.ints_at(taps)

    for channel in range(image[rows.CHANNELS]):
        for y in range(-2 * reach_y, height):
            newest = advance(recent, ((y + reach_y) & (ring - 1)) * pitch)
            rows.read_row(image, channel, rows.mirrored(y + reach_y, height), line)
            rows.mirror_ends(line, width, across_reach + reach_x, across_reach + reach_x)
            _weigh(
                advance(newest, -reach_x), advance(line, -reach_x), width + 2 * reach_x, across, across_count
            )
            if y < 0:
                continue
            for tap in range(0, 4 * count, 4):
                places[tap + 3] = ((y + places[tap + 2]) & (ring - 1)) * pitch + places[tap + 1]
            _weigh(result, recent, width, taps, count)
            if numbers[_KEEPS_RIM] and (y == 0 or y == height - 1):
                rows.read_row(image, channel, y, result)
            elif numbers[_KEEPS_RIM]:
                rows.read_row(image, channel, y, line)
                result[0], result[width - 1] = line[0], line[width - 1]
            if numbers[_CLAMPS]:
                rows.clamp_line(result, width)
            rows.write_row(image, channel, y, result)
