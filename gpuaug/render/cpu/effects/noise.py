"""Normal noise: a hash for each value picks one of a table's quantiles."""

from typing import Any

import numpy as np
import torch

from gpuaug.plan.effects import NOISE_BITS, NOISE_FACTORS, Noise
from gpuaug.render.cpu import simd
from gpuaug.render.cpu.effects import rows
from gpuaug.render.cpu.simd import advance, compiled

# The numbers: the address of the quantiles, these settings, the columns' keys and the rows'.
_MEAN, _SIGMA, _CLAMPS, _WIDEST, _PLANES, _KEYS = range(2, 8)
_FIRST_FACTOR, _SECOND_FACTOR = NOISE_FACTORS
_HALF = 1 << (NOISE_BITS - 1)
_QUANTILES = torch.from_numpy((np.arange(-_HALF, _HALF) + 0.5) / _HALF).erfinv().mul(2**0.5).float().numpy()


def prepare(effect: Noise, size: np.ndarray) -> tuple[np.ndarray, int]:
    count, (width, height) = len(size), size.max(axis=0).tolist()
    address = np.full((count, 1), _QUANTILES.ctypes.data + 4 * _HALF, np.int64)
    settings = np.stack(
        np.broadcast_arrays(effect.mean, effect.sigma, effect.clamps, width, effect.planes), axis=1
    )
    parts = (address, settings.astype(np.float32), *effect.keys(width, height))
    numbers = np.hstack([np.ascontiguousarray(part).reshape(count, -1).view(np.int32) for part in parts])
    # An even count keeps each row's address aligned.
    return np.pad(numbers, ((0, 0), (0, numbers.shape[1] % 2))), 2 * rows.pitch_for(size[:, 0])


@compiled
def apply(image: Any, numbers: Any, scratch: Any) -> None:
    width, mean, sigma = image[rows.WIDTH], numbers[_MEAN], numbers[_SIGMA]
    quantiles, column_keys = simd.floats_at(simd.longs_at(numbers)[0]), simd.ints_at(advance(numbers, _KEYS))
    row_keys = advance(column_keys, int(numbers[_WIDEST]))
    line, picks = scratch, simd.ints_at(advance(scratch, width + rows.SLACK))
    for channel in range(image[rows.CHANNELS]):
        for y in range(image[rows.HEIGHT]):
            row_key = row_keys[int(numbers[_PLANES]) * y + channel]
            for x in range(width):
                bits = np.uint32(np.uint32(column_keys[x] ^ row_key) * _FIRST_FACTOR)
                picks[x] = np.int32(np.uint32(bits ^ (bits >> 15)) * _SECOND_FACTOR) >> (32 - NOISE_BITS)
            rows.read_row(image, channel, y, line)
            for x in range(width):
                line[x] += quantiles[picks[x]] * sigma + mean
            if numbers[_CLAMPS]:
                rows.clamp_line(line, width)
            rows.write_row(image, channel, y, line)
