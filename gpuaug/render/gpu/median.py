"""The median without sorting: each sweep over the square halves the range in which it lies.

The range's ends are always values of the square, so the sweeps are few. One variant serves any side.
"""

import numpy as np
import triton
import triton.language as tl

from gpuaug.pixels import Pixels
from gpuaug.plan.effects import Median
from gpuaug.render.canvas import Canvas
from gpuaug.render.gpu.images import Image, image_at, image_table, read, run_of_pixels, settings, write
from gpuaug.render.gpu.launch import Value, kernel, launch, send, whole_number

LAUNCH = {"BLOCK": 64, "num_warps": 1}  # so that no warp waits for another to finish its sweeps

(SIDE,) = settings(1)
LEAST, MOST = tl.constexpr(-(2**31)), tl.constexpr(2**31 - 1)


def apply(effect: Median, images: Pixels, numbers: np.ndarray, canvas: Canvas) -> None:
    whole, _ = send(image_table(images, numbers, canvas.offset, effect.side), np.empty(0), canvas.flat.device)
    blocks = triton.cdiv(int(canvas.size.prod(axis=1).max()), LAUNCH["BLOCK"])
    launch(
        take_median,
        len(numbers) * blocks * canvas.channels,
        canvas.flat,
        whole,
        blocks,
        canvas.channels,
        **LAUNCH,
    )


@triton.jit
def _ordered(bits: Value) -> Value:
    """Between a float's bits and an integer that sorts as the float does. Halving those ends even for NaN."""
    return bits ^ ((bits >> 31) & MOST)


@triton.jit
def _sweep(image: Image, channel: Value, x: Value, y: Value, pivot: Value) -> tuple[Value, Value, Value]:
    """How many of the square are up to `pivot`, the greatest of those, and the least of the rest."""
    width, height = image.width, image.height
    count, below, above = (
        tl.zeros_like(x),
        tl.full(x.shape, LEAST, tl.int32),
        tl.full(x.shape, MOST, tl.int32),
    )
    reach = whole_number(image.row, SIDE) // 2
    j = -reach
    while j <= reach:
        row, i = tl.minimum(tl.maximum(y + j, 0), height - 1), -reach
        while i <= reach:
            value = read(image, channel, tl.minimum(tl.maximum(x + i, 0), width - 1), row)
            key = _ordered(value.to(tl.int32, bitcast=True))
            is_low = key <= pivot
            count += is_low.to(tl.int32)
            below = tl.where(is_low, tl.maximum(below, key), below)
            above = tl.where(is_low, above, tl.minimum(above, key))
            i += 1
        j += 1
    return count, below, above


@kernel
def take_median(out: Value, whole: Value, blocks: Value, channels: Value, BLOCK: tl.constexpr) -> None:
    plane = tl.program_id(0) // blocks
    image, channel = image_at(whole, plane // channels), plane % channels
    x, y, wanted = run_of_pixels(image, (tl.program_id(0) % blocks) * BLOCK, BLOCK)
    rank = whole_number(image.row, SIDE) * whole_number(image.row, SIDE) // 2
    low, high = tl.full([BLOCK], LEAST, tl.int32), tl.full([BLOCK], MOST, tl.int32)
    # The pixel itself is a good first guess.
    pivot = _ordered(read(image, channel, x, y).to(tl.int32, bitcast=True))
    while tl.max((low < high).to(tl.int32)) > 0:
        count, below, above = _sweep(image, channel, x, y, pivot)
        low = tl.where(count > rank, tl.where(count == rank + 1, below, low), above)
        high = tl.where(count > rank, below, tl.where(count == rank, above, high))
        pivot = (low & high) + ((low ^ high) >> 1)
    write(out, image, channel, x, y, _ordered(low).to(tl.float32, bitcast=True), wanted)
