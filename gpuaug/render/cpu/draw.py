"""The entry to the Numba kernel: compiled once, cached on disk, and run serially on the caller's threads."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug.pixels import Pixels
from gpuaug.plan import program
from gpuaug.plan.program import Pass
from gpuaug.render import tables
from gpuaug.render.canvas import Canvas
from gpuaug.render.cpu import bands, colour, kernel, powers, simd, taps, upright, warped
from gpuaug.render.cpu.caching import cached
from gpuaug.render.cpu.simd import advance
from gpuaug.render.threads import RenderThreads

_SIGNATURE = "void(i8, i8, i8, UniTuple(i8, 4), UniTuple(i8, 3), UniTuple(i8, 4), UniTuple(i8, 4))"


@functools.cache
def entry_point(painter: ModuleType = kernel) -> Callable[..., None]:
    source = "".join(
        inspect.getsource(module)
        for module in (painter, colour, kernel, powers, simd, taps, upright, warped, tables, program)
    )

    def paint(start: int, stop: int, step: int, addresses: Any, counts: Any, canvas: Any, space: Any) -> None:
        images, layers = simd.longs_at(addresses[0]), simd.longs_at(addresses[1])
        reals, curves = simd.doubles_at(addresses[2]), simd.floats_at(addresses[3])
        for index in range(start * step, stop * step, step):
            painter.paint_image(
                advance(images, index * tables.IMAGE_COLUMNS), layers, reals, curves, counts, canvas, space
            )

    # Numba names its files after the function, and notices changes to this file only.
    paint.__qualname__ = f"paint_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    function = cached(paint)
    function.compile(_SIGNATURE)
    function.disable_compile()
    return function


def draw(job: Pass, images: Pixels, curves: Tensor | None, canvas: Canvas, threads: RenderThreads) -> None:
    if canvas.flat.dtype not in (torch.float32, torch.uint8):
        images.make_addressable()  # before several threads would
        threads.share(len(job), functools.partial(_draw_halves, job, images, curves, canvas))
        return
    packed = tables.addressed(job, images, canvas)
    if job.has_bands and (images.strides[job.source[job.source != program.SOLID], 0] == 1).all():
        by_band, (plane, floats) = bands.per_band(job), bands.workspace(packed)
        paint, count, channels = entry_point(bands), len(job), canvas.channels
        extra, layout = by_band.ctypes.data, [plane, len(job.source), 0]
    else:
        paint, count, channels = entry_point(), packed.image_count, packed.channels
        extra, (*layout, floats) = 0 if curves is None else curves.data_ptr(), kernel.workspace(packed)
    whole = packed.whole.ctypes.data
    addresses = (whole, whole + 8 * packed.image_count * tables.IMAGE_COLUMNS, packed.real.ctypes.data, extra)
    counts = (packed.real.shape[1], packed.edge_count, packed.step_count)
    interleaved = int(canvas.channels_last and canvas.channels == 3)
    target = (canvas.flat.data_ptr(), canvas.flat.element_size(), channels, interleaved)

    def paint_share(start: int, stop: int) -> None:
        memory = np.zeros(floats + simd.LANES, np.float32)
        aligned = -(-memory.ctypes.data // 64) * 64
        paint(start, stop, packed.image_count // count, addresses, counts, target, (aligned, *layout))

    threads.share(count, paint_share)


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
