"""Runs a program's stages in turn."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.pixels import Pixels
from gpuaug.plan.program import GREY_WEIGHTS, Measure, Operation, Pass, Program
from gpuaug.render.backends import Draw
from gpuaug.render.canvas import Allocator, Canvas, allocate, to_dtype
from gpuaug.render.threads import Crew

Serve = Callable[[Pass, Pixels], Iterator[tuple[int, int, Pixels]]]
"""Cuts a pass into ranges of its outputs, and gives for each the images that it needs."""


def _at_once(job: Pass, images: Pixels) -> Iterator[tuple[int, int, Pixels]]:
    yield 0, len(job), images


@dataclass(frozen=True)
class Studio:
    """Where and how a batch is drawn."""

    draw: Draw
    device: torch.device
    channels: int = 3
    dtype: torch.dtype = torch.float32
    channels_last: bool = False
    crew: Crew = field(default_factory=lambda: Crew(1))
    allocator: Allocator = allocate


def render(
    program: Program, sources: Pixels, studio: Studio, serve: Serve = _at_once
) -> Tensor | list[Tensor]:
    """One `(N, C, H, W)` tensor, or a list if the sizes differ."""
    if studio.device.type in ("cpu", "cuda") and torch.is_autocast_enabled(studio.device.type):
        with torch.autocast(studio.device.type, enabled=False):
            return render(program, sources, studio, serve)
    return _Execution(program, sources, studio, serve).run()


class _Execution:
    def __init__(self, program: Program, sources: Pixels, studio: Studio, serve: Serve) -> None:
        self._program, self._studio, self._serve, self._count = program, studio, serve, len(sources)
        room = program.image_count - len(sources)
        self._images = sources.take(np.arange(len(sources)), room) if room else sources
        self._working_dtype = torch.promote_types(studio.dtype, torch.float32)
        self._batches: dict[tuple[int, ...], Tensor] = {}  # images that already lie in one tensor
        self._means: Tensor | None = None

    def run(self) -> Tensor | list[Tensor]:
        studio = self._studio
        for stage in self._program.stages:
            if isinstance(stage, Measure):
                self._measure(stage.images)
                continue
            numbers = self._count + np.arange(len(stage if isinstance(stage, Pass) else stage.inputs))
            self._count += len(numbers)
            if isinstance(stage, Pass):
                self._keep(numbers, self._draw(stage, self._working_dtype, False))
            else:
                self._operate(stage, numbers)

        final = self._program.final
        if isinstance(final, Pass):
            return self._draw(final, studio.dtype, studio.channels_last)
        if len(self._by_size(final)) > 1:
            return [to_dtype(self._images[number], studio.dtype) for number in final]
        layout = torch.channels_last if studio.channels_last else torch.contiguous_format
        return to_dtype(self._batch(final), studio.dtype).contiguous(memory_format=layout)

    def _draw(self, job: Pass, dtype: torch.dtype, channels_last: bool) -> Tensor | list[Tensor]:
        studio = self._studio
        canvas = Canvas.blank(
            job.size, studio.channels, dtype, studio.device, channels_last, studio.allocator
        )
        for start, stop, images in self._serve(job, self._images):
            if stop - start == len(job):
                studio.draw(job, images, self._means, canvas, studio.crew)
            else:
                studio.draw(job.part(start, stop), images, self._means, canvas.part(start, stop), studio.crew)
            del images  # before the next part is decoded
        return canvas.images()

    def _operate(self, operation: Operation, numbers: np.ndarray) -> None:
        for rows in self._by_size(operation.inputs[:, 0]):
            batches = [self._batch(column) for column in operation.inputs[rows].T]
            result = operation.function(operation.samples[rows], *batches)
            self._keep(numbers[rows], to_dtype(result, self._working_dtype))

    def _measure(self, numbers: np.ndarray) -> None:
        device = self._studio.device
        means = self._means
        if means is None:
            means = torch.zeros(self._program.image_count, dtype=self._working_dtype, device=device)
        for rows in self._by_size(numbers):
            channels = self._batch(numbers[rows]).mean(dim=(2, 3)).unbind(1)
            weights = GREY_WEIGHTS if len(channels) == 3 else (1.0,)
            grey = torch.stack([mean * weight for mean, weight in zip(channels, weights, strict=True)]).sum(0)
            means = means.index_copy(0, _cuda.upload(torch.from_numpy(numbers[rows]), device), grey)
        self._means = means

    def _keep(self, numbers: np.ndarray, images: Tensor | list[Tensor]) -> None:
        if isinstance(images, Tensor):
            self._batches[tuple(numbers.tolist())] = images
        self._images.put(numbers, images)

    def _batch(self, numbers: np.ndarray) -> Tensor:
        key = tuple(numbers.tolist())
        return (
            self._batches[key]
            if key in self._batches
            else torch.stack([self._images[number] for number in key])
        )

    def _by_size(self, numbers: np.ndarray) -> list[np.ndarray]:
        groups: dict[tuple[int, ...], list[int]] = {}
        for row, held in enumerate(self._images.held[numbers].tolist()):
            groups.setdefault(tuple(held), []).append(row)
        return [np.array(rows) for rows in groups.values()]
