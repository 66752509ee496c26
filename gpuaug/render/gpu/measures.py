"""Every kind of measure in one launch. A program sums a whole channel, so the order of its sums is fixed."""

import numpy as np
import triton
import triton.language as tl
from torch import Tensor

from gpuaug.pixels import Pixels
from gpuaug.plan.program import FLAT_RANGE
from gpuaug.render.gpu.colour import BLUE_SHARE, CONTRAST, GREEN_SHARE, RED_SHARE, STRETCH, TO_LEVEL
from gpuaug.render.gpu.images import (
    Image,
    clamped,
    image_at,
    image_table,
    read,
    read_rgb,
    run_of_pixels,
    settings,
)
from gpuaug.render.gpu.launch import Value, kernel, launch, send, whole_number

LAUNCH = {"BLOCK": 2048, "num_warps": 16}

(KIND,) = settings(1)
FLAT = tl.constexpr(FLAT_RANGE)


def measure(kinds: np.ndarray, images: Pixels, numbers: np.ndarray, curves: Tensor) -> None:
    """Fill `curves` from these images. `kinds` has the `Colour` of each."""
    assert curves.is_contiguous() and curves.shape == (len(numbers), 3, 256)
    table = image_table(images, numbers, np.zeros_like(numbers), kinds)
    whole, _ = send(table, np.empty(0), curves.device)
    launch(make_curves, 3 * len(numbers), curves, whole, **LAUNCH)


@triton.jit
def _mean_grey(image: Image, BLOCK: tl.constexpr) -> Value:
    total, start = tl.zeros([BLOCK], tl.float32), 0
    while start < image.width * image.height:
        x, y, wanted = run_of_pixels(image, start, BLOCK)
        r, g, b = read_rgb(image, x, y)
        grey = tl.where(image.is_grey, r, RED_SHARE * r + GREEN_SHARE * g + BLUE_SHARE * b)
        total += tl.where(wanted, grey, 0.0)
        start += BLOCK
    return tl.sum(total) / (image.width * image.height)


@triton.jit
def _stretching(image: Image, channel: Value, BLOCK: tl.constexpr) -> tuple[Value, Value]:
    """The gain and the offset that take the channel's range to 0-1."""
    lows, highs = tl.full([BLOCK], float("inf"), tl.float32), tl.full([BLOCK], float("-inf"), tl.float32)
    start = 0
    while start < image.width * image.height:
        x, y, _ = run_of_pixels(image, start, BLOCK)
        value = read(image, channel, x, y)
        lows, highs = tl.minimum(lows, value), tl.maximum(highs, value)
        start += BLOCK
    low, high = tl.min(lows), tl.max(highs)
    is_flat = high - low < FLAT
    gain = 1 / tl.where(is_flat, 1.0, high - low)
    return gain, tl.where(is_flat, 0.0, -low * gain)


@triton.jit
def _equalising(image: Image, channel: Value, BLOCK: tl.constexpr) -> Value:
    counts, start = tl.zeros([256], tl.int32), 0
    while start < image.width * image.height:
        x, y, wanted = run_of_pixels(image, start, BLOCK)
        counts += tl.histogram((clamped(read(image, channel, x, y)) * TO_LEVEL).to(tl.int32), 256, wanted)
        start += BLOCK
    below = tl.cumsum(counts) - counts
    step = tl.max(tl.where(counts > 0, below, 0)) // 255
    spread = tl.minimum((below + step // 2) // tl.maximum(step, 1), 255)
    return tl.where(step > 0, spread, tl.arange(0, 256)).to(tl.float32) * (1 / 255)


@kernel
def make_curves(out: Value, whole: Value, BLOCK: tl.constexpr) -> None:
    image, channel = image_at(whole, tl.program_id(0) // 3), tl.program_id(0) % 3
    kind, curve = whole_number(image.row, KIND), out + tl.program_id(0) * 256
    if kind == CONTRAST:
        if channel == 0:  # the three curves are the same
            grey = _mean_grey(image, BLOCK)
            tl.store(curve, grey)
            tl.store(curve + 256, grey)
            tl.store(curve + 512, grey)
    elif kind == STRETCH:
        gain, offset = _stretching(image, channel, BLOCK)
        tl.store(curve, gain)
        tl.store(curve + 1, offset)
    else:
        tl.store(curve + tl.arange(0, 256), _equalising(image, channel, BLOCK))
