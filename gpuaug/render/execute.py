"""Runs a program's stages in turn."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.pixels import Pixels
from gpuaug.plan.program import Curves, Measure, Operation, Pass, Patches, Program, Stage
from gpuaug.render.canvas import Allocator, Canvas, allocate
from gpuaug.render.context import RenderContext
from gpuaug.render.measures import measure
from gpuaug.render.operations import operate
from gpuaug.render.store import ImageStore

Images = Tensor | list[Tensor]
"""One `(N, C, H, W)` tensor, or a list if the sizes differ."""

Serve = Callable[[Pass, Pixels], Iterator[tuple[int, int, Pixels]]]
"""Cuts a pass into ranges of its outputs, and gives for each the images that it needs."""


def _at_once(job: Pass, images: Pixels) -> Iterator[tuple[int, int, Pixels]]:
    yield 0, len(job), images


def render(
    program: Program, sources: Pixels, context: RenderContext, serve: Serve = _at_once
) -> Images | tuple[Images, ...]:
    """The batch, or a tuple with that of each view."""
    if context.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(context.device.type):
        with torch.autocast(context.device.type, enabled=False):
            return render(program, sources, context, serve)
    return _Execution(program, sources, context, serve).run()


def render_flat(program: Program, sources: Pixels, context: RenderContext) -> Tensor:
    """The last pass's images, end to end."""
    assert isinstance(program.final, Pass)
    flat = allocate(
        program.final.channels * int(program.final.size.prod(axis=1).sum()), context.dtype, context.device
    )
    render(program, sources, replace(context, allocator=lambda *_: flat))
    return flat


class _Execution:
    def __init__(self, program: Program, sources: Pixels, context: RenderContext, serve: Serve) -> None:
        self._program, self._context, self._serve = program, context, serve
        self._store = ImageStore(sources, program.image_count)
        self._curves, self._curves_made = None, 0
        if count := program.curve_count:
            self._curves = torch.empty((count, 3, 256), dtype=context.working_dtype, device=context.device)

    def run(self) -> Images | tuple[Images, ...]:
        context, store = self._context, self._store
        # Measures in a row, as a policy's are, share a launch.
        for are_measures, stages in itertools.groupby(self._program.stages, lambda s: isinstance(s, Measure)):
            if are_measures:
                self._measure([stage for stage in stages if isinstance(stage, Measure)])
            else:
                for stage in stages:
                    self._run_stage(stage)

        final = self._program.final
        if isinstance(final, Pass):
            canvas = self._draw(final, context.dtype, context.channels_last, context.allocator)
            if parts := self._program.parts:
                bounds = itertools.accumulate((part.length for part in parts), initial=0)
                return tuple(canvas.part(*ends).images() for ends in itertools.pairwise(bounds))
            if views := self._program.view_count:
                return tuple(map(self._result, canvas.split(views)))
            return self._result(canvas)
        layout = torch.channels_last if context.channels_last else torch.contiguous_format
        return store.batch(final, context.dtype).contiguous(memory_format=layout)

    def _result(self, canvas: Canvas) -> Images:
        if self._context.channels_last and not canvas.channels_last and canvas.is_uniform():
            return canvas.dense().contiguous(memory_format=torch.channels_last)
        return canvas.images()

    def _run_stage(self, stage: Stage) -> None:
        context, store = self._context, self._store
        match stage:
            case Pass():
                dtype = torch.uint8 if stage.as_bytes else context.working_dtype
                images = self._draw(stage, dtype, stage.as_bytes, context.scratch)
                store.keep(store.next_numbers(len(stage)), images)
            case Operation():
                operate(stage, store, context)
            case Patches():
                flat = _cuda.upload(torch.from_numpy(stage.values), context.device)
                images = Canvas.over(flat, stage.size, stage.channels)
                store.keep(store.next_numbers(len(stage.size)), images)
            case Curves():
                values = _cuda.upload(torch.from_numpy(stage.values), context.device)
                self._next_curves(len(values)).copy_(values)

    def _draw(self, job: Pass, dtype: torch.dtype, channels_last: bool, allocator: Allocator) -> Canvas:
        context, curves = self._context, self._curves
        channels_last = channels_last and not job.has_bands  # the kernels interleave only RGB
        canvas = Canvas.blank(job.size, job.channels, dtype, context.device, channels_last, allocator)
        for start, stop, images in self._serve(job, self._store.pixels):
            if stop - start == len(job):
                context.draw(job, images, curves, canvas, context.threads)
            else:
                context.draw(job.part(start, stop), images, curves, canvas.part(start, stop), context.threads)
            del images  # before the next part is decoded
        return canvas

    def _measure(self, stages: list[Measure]) -> None:
        context, images = self._context, self._store.pixels
        if form := context.triton_form(Measure):
            numbers = np.concatenate([stage.images for stage in stages])
            kinds = np.repeat([stage.kind for stage in stages], [len(stage.images) for stage in stages])
            form.measure(kinds, images, numbers, self._next_curves(len(numbers)))
            return
        for stage in stages:
            curves = measure(stage, images, context.working_dtype, context.uses_numba)
            self._next_curves(len(curves)).copy_(curves)

    def _next_curves(self, count: int) -> Tensor:
        assert self._curves is not None
        self._curves_made += count
        return self._curves[self._curves_made - count : self._curves_made]
