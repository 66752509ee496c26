"""Runs a program's stages in turn."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.pixels import Pixels
from gpuaug.plan.program import Curves, Measure, Operation, Pass, Program
from gpuaug.render.canvas import Allocator, Canvas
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


class _Execution:
    def __init__(self, program: Program, sources: Pixels, context: RenderContext, serve: Serve) -> None:
        self._program, self._context, self._serve = program, context, serve
        self._store = ImageStore(sources, program.image_count)
        self._curves: Tensor | None = None

    def run(self) -> Images | tuple[Images, ...]:
        context, store = self._context, self._store
        for stage in self._program.stages:
            match stage:
                case Pass():
                    dtype = torch.uint8 if stage.as_bytes else context.working_dtype
                    images = self._draw(stage, dtype, stage.as_bytes, context.scratch)
                    store.keep(store.next_numbers(len(stage)), images)
                case Operation():
                    operate(stage, store, context)
                case Measure():
                    self._add_curves(measure(stage, store, context))
                case Curves():
                    self._add_curves(_cuda.upload(torch.from_numpy(stage.values), context.device))

        final = self._program.final
        if isinstance(final, Pass):
            canvas = self._draw(final, context.dtype, context.channels_last, context.allocator)
            if views := self._program.view_count:
                return tuple(part.images() for part in canvas.split(views))
            return canvas.images()
        layout = torch.channels_last if context.channels_last else torch.contiguous_format
        return store.batch(final, context.dtype).contiguous(memory_format=layout)

    def _draw(self, job: Pass, dtype: torch.dtype, channels_last: bool, allocator: Allocator) -> Canvas:
        context, curves = self._context, self._curves
        canvas = Canvas.blank(job.size, job.channels, dtype, context.device, channels_last, allocator)
        for start, stop, images in self._serve(job, self._store.pixels):
            if stop - start == len(job):
                context.draw(job, images, curves, canvas, context.threads)
            else:
                context.draw(job.part(start, stop), images, curves, canvas.part(start, stop), context.threads)
            del images  # before the next part is decoded
        return canvas

    def _add_curves(self, curves: Tensor) -> None:
        curves = curves.to(self._context.working_dtype)
        self._curves = curves.contiguous() if self._curves is None else torch.cat([self._curves, curves])
