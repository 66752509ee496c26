"""Normal noise. The keys of `Noise.keys` are hashed here, so the host sends only each sample's seed."""

import math

import numpy as np
import triton
import triton.language as tl

from gpuaug.pixels import Pixels
from gpuaug.plan import draws
from gpuaug.plan.effects import NOISE_BITS, NOISE_FACTORS, Noise
from gpuaug.render.canvas import Canvas
from gpuaug.render.gpu.colour import unit
from gpuaug.render.gpu.images import (
    FIRST_BAND,
    image_at,
    image_table,
    in_groups,
    read,
    run_of_pixels,
    settings,
    write,
)
from gpuaug.render.gpu.launch import Value, kernel, launch, send, whole_number

LAUNCH = {"BLOCK": 256, "num_warps": 4}

SEED, CLAMPS, PER_CHANNEL, PLANES = settings(4)
GOLDEN, ROUNDS, BITS = map(tl.constexpr, (draws.GOLDEN, draws.SCRAMBLE_ROUNDS, NOISE_BITS))
FIRST_FACTOR, SECOND_FACTOR = map(tl.constexpr, NOISE_FACTORS)
PI, HALF_ROOT_PI = tl.constexpr(math.pi), tl.constexpr(math.sqrt(math.pi) / 2)


def apply(effect: Noise, images: Pixels, numbers: np.ndarray, canvas: Canvas) -> None:
    table = image_table(
        images, numbers, canvas.offset, effect.seed, effect.clamps, effect.per_channel, effect.planes
    )
    table, reals = in_groups(
        table, np.column_stack([effect.mean, effect.sigma * math.sqrt(2)]), canvas.channels
    )
    sent = send(table, reals, canvas.flat.device)
    blocks = triton.cdiv(int(canvas.size.prod(axis=1).max()), LAUNCH["BLOCK"])
    launch(add_noise, len(table) * blocks, canvas.flat, *sent, blocks, **LAUNCH)


@triton.jit
def _hashed(seed: Value, counter: Value) -> Value:
    """As `draws.hashed`."""
    value = seed.to(tl.uint64) + counter.to(tl.uint64) * GOLDEN
    for index in tl.static_range(2):
        value = (value ^ (value >> ROUNDS[index][0])) * ROUNDS[index][1]
    return (value ^ (value >> 31)).to(tl.uint32)


@triton.jit
def _erfinv(share: Value) -> Value:
    """Winitzki's approximation, and one step of Newton's method. Triton has none on every back end."""
    size = tl.abs(share)
    spread = -tl.log((1 - size) * (1 + size)) * (1 / 0.147)
    shift = 2 / (0.147 * PI) - spread * (0.147 / 2)
    guess = tl.sqrt(tl.maximum(tl.sqrt(shift * shift + spread) - shift, 0.0))
    guess -= (tl.erf(guess) - size) * HALF_ROOT_PI * tl.exp(guess * guess)
    return tl.where(share < 0, -guess, guess)


@kernel
def add_noise(out: Value, whole: Value, reals: Value, blocks: Value, BLOCK: tl.constexpr) -> None:
    index = tl.program_id(0) // blocks
    image = image_at(whole, index)
    x, y, wanted = run_of_pixels(image, (tl.program_id(0) % blocks) * BLOCK, BLOCK)
    seed, mean, scale = tl.load(image.row + SEED), tl.load(reals + 2 * index), tl.load(reals + 2 * index + 1)
    column_key = _hashed(seed, 2 * x)
    for channel in tl.static_range(3):
        band = (whole_number(image.row, FIRST_BAND) + channel) * whole_number(image.row, PER_CHANNEL)
        row_key = _hashed(seed, 2 * (whole_number(image.row, PLANES) * y + band) + 1)
        bits = (column_key ^ row_key) * FIRST_FACTOR
        pick = ((bits ^ (bits >> 15)) * SECOND_FACTOR).to(tl.int32) >> (32 - BITS)
        value = read(image, channel, x, y) + (_erfinv((pick + 0.5) * 2.0 ** (1 - BITS)) * scale + mean)
        value = tl.where(whole_number(image.row, CLAMPS) != 0, unit(value), value)
        write(out, image, channel, x, y, value, wanted)
