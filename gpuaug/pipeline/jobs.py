"""A batch's work, as jobs. Each is some of the batch's images under one recipe."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np
import torch

from gpuaug.decode import Decoder
from gpuaug.pipeline import flow
from gpuaug.pipeline.decoded import DecodeContext, DecodedImages
from gpuaug.pipeline.flow import RenderedBatch, WorkOrder
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.pipeline.stages import Stages
from gpuaug.plan.plan import upright_size
from gpuaug.render.backends import choose_renderer, renderer
from gpuaug.render.context import RenderContext
from gpuaug.render.memory import fresh
from gpuaug.render.threads import RenderThreads
from gpuaug.targets.table import Table


@dataclass
class Job:
    """By default it is all the images, with their own targets.

    Attributes:
        rows: Its images among the batch's. They then have these `targets`, and `slots` decide their draws.
        order: `None` leaves the planning to whoever renders it.
    """

    recipe: Recipe
    rows: np.ndarray | None = None
    slots: np.ndarray | None = None
    targets: Table | None = None
    order: WorkOrder | None = None

    def inputs(self, whole: Inputs) -> Inputs:
        if self.rows is None or self.slots is None:
            return whole
        is_whole = np.array_equal(self.rows, np.arange(len(whole)))
        return replace(whole if is_whole else whole.take(self.rows), slot=self.slots, targets=self.targets)


def choose_scales(inputs: Inputs, jobs: Sequence[Job]) -> np.ndarray:
    """For `reduced_decode`: how far each JPEG can shrink, and still have the detail that its jobs keep."""
    need, size = np.zeros(len(inputs)), upright_size(inputs.size, inputs.orientation)
    for job in jobs:
        rows = np.arange(len(inputs)) if job.rows is None else job.rows
        kept = job.recipe.transform._detail_needed(size[rows])
        np.maximum.at(need, rows, 1 if kept is None else kept)
    reduction = np.ones(len(inputs), np.int64)
    for scale in (2, 4, 8):
        reduction[inputs.is_jpeg & (scale * need <= 1)] = scale
    return reduction


def render(
    inputs: Inputs,
    jobs: Sequence[Job],
    position: BatchPosition,
    rendering: RenderContext,
    decoding: DecodeContext,
    stages: Stages,
    decoded: DecodedImages | None = None,
) -> list[RenderedBatch]:
    """Each job's result. The images may have been `decoded` beforehand."""
    if sum(len(job.rows) for job in jobs if job.rows is not None) > len(inputs):  # views share one decode
        with stages.running("decode"):
            decoded = DecodedImages(inputs, decoding)
    results = []
    for job in jobs:
        recipe, own = job.recipe, decoded
        if decoded is not None and job.rows is not None:
            own = None if decoded.waiting else decoded.take(job.rows)
        if job.rows is not None and job.order is not None:  # Its placeholders are collated as it was planned.
            position = job.order.position
        channels_last = recipe.options.memory_format == torch.channels_last
        if (rendering.dtype, rendering.channels_last) != (recipe.dtype, channels_last):
            rendering = replace(rendering, dtype=recipe.dtype, channels_last=channels_last)
        results.append(
            flow.make(job.inputs(inputs), recipe, position, rendering, decoding, stages, job.order, own)
        )
    return results


def render_on_host(inputs: Inputs, jobs: Sequence[Job], position: BatchPosition) -> list[RenderedBatch]:
    """`render`, here and now. This may be a worker, and DALI does not survive a fork."""
    cpu, cores = torch.device("cpu"), torch.get_num_threads()
    draw = renderer(choose_renderer(jobs[0].recipe.options.backend, cpu))
    with closing(Decoder("pillow", cpu, cores)) as decoder, closing(RenderThreads(cores)) as threads:
        rendering = RenderContext(draw, cpu, threads=threads, allocator=fresh, scratch=fresh)
        return render(inputs, jobs, position, rendering, DecodeContext(cpu, lambda: decoder), Stages())
