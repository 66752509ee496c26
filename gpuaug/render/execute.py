"""Runs a program's stages in turn."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.pixels import Pixels
from gpuaug.plan.program import Curves, Measure, Operation, Pass, Program
from gpuaug.render.canvas import Allocator, Canvas
from gpuaug.render.drawn import Drawn
from gpuaug.render.measures import measure
from gpuaug.render.operations import operate
from gpuaug.render.studio import Studio

Images = Tensor | list[Tensor]
"""One `(N, C, H, W)` tensor, or a list if the sizes differ."""

Serve = Callable[[Pass, Pixels], Iterator[tuple[int, int, Pixels]]]
"""Cuts a pass into ranges of its outputs, and gives for each the images that it needs."""


def _at_once(job: Pass, images: Pixels) -> Iterator[tuple[int, int, Pixels]]:
    yield 0, len(job), images


def render(
    program: Program, sources: Pixels, studio: Studio, serve: Serve = _at_once
) -> Images | tuple[Images, ...]:
    """The batch, or a tuple with that of each view."""
    if studio.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(studio.device.type):
        with torch.autocast(studio.device.type, enabled=False):
            return render(program, sources, studio, serve)
    return _Execution(program, sources, studio, serve).run()


class _Execution:
    def __init__(self, program: Program, sources: Pixels, studio: Studio, serve: Serve) -> None:
        self._program, self._studio, self._serve = program, studio, serve
        self._drawn = Drawn(sources, program.image_count)
        self._curves: Tensor | None = None

    def run(self) -> Images | tuple[Images, ...]:
        studio, drawn = self._studio, self._drawn
        for stage in self._program.stages:
            match stage:
                case Pass():
                    dtype = torch.uint8 if stage.as_bytes else studio.working_dtype
                    images = self._draw(stage, dtype, stage.as_bytes, studio.scratch)
                    drawn.keep(drawn.next_numbers(len(stage)), images)
                case Operation():
                    operate(stage, drawn, studio)
                case Measure():
                    self._add_curves(measure(stage, drawn, studio))
                case Curves():
                    self._add_curves(_cuda.upload(torch.from_numpy(stage.values), studio.device))

        final = self._program.final
        if isinstance(final, Pass):
            canvas = self._draw(final, studio.dtype, studio.channels_last, studio.allocator)
            if views := self._program.view_count:
                return tuple(part.images() for part in canvas.split(views))
            return canvas.images()
        layout = torch.channels_last if studio.channels_last else torch.contiguous_format
        return drawn.batch(final, studio.dtype).contiguous(memory_format=layout)

    def _draw(self, job: Pass, dtype: torch.dtype, channels_last: bool, allocator: Allocator) -> Canvas:
        studio, curves = self._studio, self._curves
        canvas = Canvas.blank(job.size, job.channels, dtype, studio.device, channels_last, allocator)
        for start, stop, images in self._serve(job, self._drawn.pixels):
            if stop - start == len(job):
                studio.draw(job, images, curves, canvas, studio.crew)
            else:
                studio.draw(job.part(start, stop), images, curves, canvas.part(start, stop), studio.crew)
            del images  # before the next part is decoded
        return canvas

    def _add_curves(self, curves: Tensor) -> None:
        curves = curves.to(self._studio.working_dtype)
        self._curves = curves.contiguous() if self._curves is None else torch.cat([self._curves, curves])
