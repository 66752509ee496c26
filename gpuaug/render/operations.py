"""Runs the pixel work that has no fused form: effects, and functions of a batch."""

import importlib

import numpy as np
import torch

from gpuaug import _cuda
from gpuaug.plan.effects import Effect, NoisePatches
from gpuaug.plan.program import Operation
from gpuaug.render.canvas import Canvas, to_dtype
from gpuaug.render.context import RenderContext
from gpuaug.render.store import ImageStore


def operate(operation: Operation, store: ImageStore, context: RenderContext) -> None:
    work, inputs, samples = operation.function, operation.inputs, operation.samples
    numbers, dtype = store.next_numbers(len(inputs)), context.working_dtype
    if isinstance(work, NoisePatches):
        store.keep(numbers, _patches(work.take(samples), context.device))
    elif isinstance(work, Effect):
        _apply(work.take(samples), inputs[:, 0], numbers, store, context)
    else:
        for rows in store.by_size(inputs[:, 0]):
            batches = [store.batch(column, dtype) for column in inputs[rows].T]
            store.keep(numbers[rows], to_dtype(work(samples[rows], *batches), dtype))


def _apply(
    effect: Effect, inputs: np.ndarray, numbers: np.ndarray, store: ImageStore, context: RenderContext
) -> None:
    # Like the renderers, these are imported only when used: Numba and Kornia are slow to load.
    if context.uses_numba:
        fast = importlib.import_module("gpuaug.render.cpu.effects.run")
        store.keep(numbers, fast.apply(effect, store.pixels, inputs, context.scratch, context.threads))
    else:
        eager = importlib.import_module("gpuaug.render.eager.effects")
        for rows, images in eager.apply(effect, store.pixels, inputs, context.working_dtype, context.device):
            store.keep(numbers[rows], images)


def _patches(patches: NoisePatches, device: torch.device) -> Canvas:
    """The noise is NumPy's, so it is made on the host, and all of it travels in one upload."""
    lengths = patches.size.prod(axis=1) * patches.channels
    ends = lengths.cumsum()
    values = np.empty(ends[-1], np.float32)
    for part, seed, sigma in zip(np.split(values, ends[:-1]), patches.seed, patches.sigma, strict=True):
        np.random.default_rng(seed).standard_normal(dtype=np.float32, out=part)
        if sigma != 1:
            part *= np.float32(sigma)
    flat = _cuda.upload(torch.from_numpy(values), device)
    return Canvas(flat, ends - lengths, patches.size, patches.channels, channels_last=False)
