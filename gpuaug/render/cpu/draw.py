"""The entry to the Numba kernel: compiled once, cached on disk, and run serially on the caller's threads."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.pixels import Pixels
from gpuaug.plan import program
from gpuaug.plan.program import Pass
from gpuaug.render import tables
from gpuaug.render.canvas import Canvas
from gpuaug.render.cpu import colour, kernel, powers, simd, taps, upright, warped
from gpuaug.render.cpu.caching import cached
from gpuaug.render.cpu.kernel import paint_image
from gpuaug.render.cpu.simd import advance
from gpuaug.render.threads import RenderThreads

_SIGNATURE = "i8(i8, i8, UniTuple(i8, 4), UniTuple(i8, 3), UniTuple(i8, 4), UniTuple(i8, 4))"


@functools.cache
def entry_point() -> Callable[..., int]:
    # Numba notices changes to this file only. It does key its cache on a closure's values, so the other
    # files' digest goes into one.
    source = "".join(
        inspect.getsource(module)
        for module in (colour, kernel, powers, simd, taps, upright, warped, tables, program)
    )
    digest = int(hashlib.sha256(source.encode()).hexdigest()[:15], 16)

    def paint(start: int, stop: int, addresses: Any, counts: Any, canvas: Any, space: Any) -> int:
        images, layers = simd.longs_at(addresses[0]), simd.longs_at(addresses[1])
        reals, curves = simd.doubles_at(addresses[2]), simd.floats_at(addresses[3])
        for index in range(start, stop):
            paint_image(
                advance(images, index * tables.IMAGE_COLUMNS), layers, reals, curves, counts, canvas, space
            )
        return digest

    function = cached(paint)
    function.compile(_SIGNATURE)
    function.disable_compile()
    return function


def draw(job: Pass, images: Pixels, curves: Tensor | None, canvas: Canvas, threads: RenderThreads) -> None:
    if canvas.flat.dtype not in (torch.float32, torch.uint8):
        images.make_addressable()  # before several threads would
        threads.share(len(job), functools.partial(_draw_halves, job, images, curves, canvas))
        return
    packed, paint = tables.addressed(job, images, canvas), entry_point()
    whole = packed.whole.ctypes.data
    addresses = (
        whole,
        whole + 8 * len(job) * tables.IMAGE_COLUMNS,
        packed.real.ctypes.data,
        0 if curves is None else curves.data_ptr(),
    )
    counts = (packed.real.shape[1], packed.edge_count, packed.step_count)
    interleaved = int(canvas.channels_last and canvas.channels == 3)
    target = (canvas.flat.data_ptr(), canvas.flat.element_size(), canvas.channels, interleaved)
    *layout, floats = kernel.workspace(packed)

    def paint_share(start: int, stop: int) -> None:
        memory = np.zeros(floats + simd.LANES, np.float32)
        aligned = -(-memory.ctypes.data // 64) * 64
        paint(start, stop, addresses, counts, target, (aligned, *layout))

    threads.share(len(job), paint_share)


def _draw_halves(
    job: Pass, images: Pixels, curves: Tensor | None, canvas: Canvas, start: int, stop: int
) -> None:
    """Numba has no 16-bit floats, so torch converts each image while it is still in the cache."""
    lengths = (job.size.prod(axis=1) * canvas.channels).tolist()
    wide = torch.empty(max(lengths[start:stop]), dtype=torch.float32, device="cpu")
    for index in range(start, stop):
        single = replace(canvas.part(index, index + 1), flat=wide, offset=np.zeros(1, np.int64))
        draw(job.part(index, index + 1), images, curves, single, RenderThreads(1))
        target = canvas.flat.detach().narrow(0, int(canvas.offset[index]), lengths[index])
        with torch.inference_mode(target.is_inference()):
            target.copy_(wide[: lengths[index]])
