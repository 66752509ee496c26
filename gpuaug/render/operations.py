"""Runs the pixel work that no pass can do: effects, and functions of a batch."""

import numpy as np

from gpuaug.plan.effects import Effect
from gpuaug.plan.program import Operation
from gpuaug.render.backends import module
from gpuaug.render.canvas import Canvas, to_dtype
from gpuaug.render.context import RenderContext
from gpuaug.render.store import ImageStore


def operate(operation: Operation, store: ImageStore, context: RenderContext) -> None:
    work, inputs, samples = operation.function, operation.inputs, operation.samples
    numbers, dtype = store.next_numbers(len(inputs)), context.working_dtype
    if isinstance(work, Effect):
        _apply(work.take(samples), inputs[:, 0], numbers, store, context)
    else:
        for rows in store.by_size(inputs[:, 0]):
            batches = [store.batch(column, dtype) for column in inputs[rows].T]
            store.keep(numbers[rows], to_dtype(work(samples[rows], *batches), dtype))


def _apply(
    effect: Effect, inputs: np.ndarray, numbers: np.ndarray, store: ImageStore, context: RenderContext
) -> None:
    if context.uses_numba:
        fast = module("cpu.effects.run")
        store.keep(numbers, fast.apply(effect, store.pixels, inputs, context.scratch, context.threads))
    elif form := context.triton_form(type(effect)):
        size, channels = store.pixels.size(inputs), 3 if store.pixels.strides[inputs[0], 0] else 1
        canvas = Canvas.blank(size, channels, context.working_dtype, context.device, False, context.scratch)
        form.apply(effect, store.pixels, inputs, canvas)
        store.keep(numbers, canvas)
    else:
        eager = module("eager.effects")
        for rows, images in eager.apply(effect, store.pixels, inputs, context.working_dtype, context.device):
            store.keep(numbers[rows], images)
