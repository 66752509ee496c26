"""The entry to an effect's kernel: compiled at first use, cached on disk, and run on the caller's threads."""

import functools
import hashlib
import inspect
from collections.abc import Callable
from types import ModuleType

import numpy as np
import torch

from gpuaug.pixels import Pixels
from gpuaug.plan import effects
from gpuaug.plan import remap as remap_data
from gpuaug.render.canvas import Allocator, Canvas
from gpuaug.render.cpu import powers, simd
from gpuaug.render.cpu.caching import cached
from gpuaug.render.cpu.effects import clahe, convolution, jpeg, lab, median, noise, remap, rows
from gpuaug.render.cpu.simd import advance
from gpuaug.render.threads import RenderThreads

_FORMS: dict[type, ModuleType] = {
    effects.Convolution: convolution,
    effects.Median: median,
    effects.Clahe: clahe,
    effects.Jpeg: jpeg,
    effects.Noise: noise,
    remap_data.Remap: remap,
}


def apply(
    effect: effects.Effect, images: Pixels, numbers: np.ndarray, allocator: Allocator, threads: RenderThreads
) -> Canvas:
    """These drawn images under the effect, as planes of float32."""
    form, channels = _FORMS[type(effect)], images.channels_of(numbers[0])
    canvas = Canvas.blank(
        images.size(numbers), channels, torch.float32, torch.device("cpu"), False, allocator
    )
    run, (settings, floats) = _entry_point(form), form.prepare(effect, canvas.size)
    table = np.empty((len(numbers), rows.COLUMNS), np.int64)
    table[:, rows.ADDRESS], table[:, rows.ITEM_SIZE] = images.addresses(numbers)
    table[:, rows.CHANNEL_STRIDE : rows.WIDTH] = images.strides[numbers]
    table[:, rows.WIDTH : rows.CHANNELS], table[:, rows.CHANNELS] = canvas.size, canvas.channels
    table[:, rows.TARGET] = canvas.flat.data_ptr() + 4 * canvas.offset
    # The kernels trust all this with raw pointers.
    assert settings.flags.c_contiguous and settings.itemsize == 4
    assert len(settings) == len(numbers) and not images.held[numbers, :2].any()

    def run_share(start: int, stop: int) -> None:
        scratch = np.zeros(floats + simd.LANES, np.float32)
        aligned = -(-scratch.ctypes.data // 64) * 64
        run(start, stop, table.ctypes.data, settings.ctypes.data, settings.shape[1], aligned)

    threads.share(len(numbers), run_share)
    return canvas


@functools.cache
def _entry_point(form: ModuleType) -> Callable[..., None]:
    def run(start: int, stop: int, table: int, settings: int, columns: int, scratch: int) -> None:
        for index in range(start, stop):
            image = advance(simd.longs_at(table), index * rows.COLUMNS)
            form.apply(image, advance(simd.floats_at(settings), index * columns), simd.floats_at(scratch))

    # Numba names its files after the function, and notices changes to this file only.
    source = "".join(map(inspect.getsource, (form, rows, lab, powers, simd, effects, remap_data)))
    run.__qualname__ = f"run_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    return cached(run)
