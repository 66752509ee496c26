"""Runs the pixel work that has no fused form: effects, and functions of a batch."""

import importlib

import numpy as np
import torch

from gpuaug import _cuda
from gpuaug.plan.effects import Effect, NoisePatches
from gpuaug.plan.program import Operation
from gpuaug.render.canvas import Canvas, to_dtype
from gpuaug.render.drawn import Drawn
from gpuaug.render.studio import Studio


def operate(operation: Operation, drawn: Drawn, studio: Studio) -> None:
    work, inputs, samples = operation.function, operation.inputs, operation.samples
    numbers, dtype = drawn.next_numbers(len(inputs)), studio.working_dtype
    if isinstance(work, NoisePatches):
        drawn.keep(numbers, _patches(work.take(samples), studio.device))
    elif isinstance(work, Effect):
        _apply(work.take(samples), inputs[:, 0], numbers, drawn, studio)
    else:
        for rows in drawn.by_size(inputs[:, 0]):
            batches = [drawn.batch(column, dtype) for column in inputs[rows].T]
            drawn.keep(numbers[rows], to_dtype(work(samples[rows], *batches), dtype))


def _apply(effect: Effect, inputs: np.ndarray, numbers: np.ndarray, drawn: Drawn, studio: Studio) -> None:
    # Like the renderers, these are imported only when used: Numba and Kornia are slow to load.
    if studio.uses_numba:
        fast = importlib.import_module("gpuaug.render.cpu.effects.run")
        drawn.keep(numbers, fast.apply(effect, drawn.pixels, inputs, studio.scratch, studio.crew))
    else:
        eager = importlib.import_module("gpuaug.render.eager.effects")
        for rows, images in eager.apply(effect, drawn.pixels, inputs, studio.working_dtype, studio.device):
            drawn.keep(numbers[rows], images)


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
