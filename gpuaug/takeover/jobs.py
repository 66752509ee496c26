"""A batch's recorded calls, gathered into jobs: one plan and one rendering for all with equal steps."""

from collections.abc import Hashable, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuaug.decode import Decoder, in_place_of_pillow
from gpuaug.decode.encoded import identity
from gpuaug.images import plain
from gpuaug.options import Options
from gpuaug.pipeline import flow
from gpuaug.pipeline.decoded import DecodeContext, DecodedImages, UndecodableError
from gpuaug.pipeline.flow import WorkOrder
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.pipeline.stages import Stages
from gpuaug.render.backends import choose_renderer, renderer
from gpuaug.render.context import RenderContext
from gpuaug.render.memory import fresh
from gpuaug.takeover.calls import promise_of
from gpuaug.takeover.cargo import Cargo, Target
from gpuaug.takeover.source import Source
from gpuaug.takeover.steps import Stretch, recipe_for
from gpuaug.targets.table import Table


class Terms(NamedTuple):
    """What the loader's keywords mean for a job."""

    options: Options
    crops: bool = False
    reduces: bool = False
    caches: bool = False


class Request(NamedTuple):
    """One image's way through one stretch.

    Attributes:
        turn: Tells its draws from those of the sample's other requests.
    """

    source: Source
    stretch: Stretch
    slot: int
    turn: int
    cargo: Cargo | None = None


@dataclass
class Job:
    """`rows` are its images among the batch's, and `slots` decide their draws."""

    stretch: Stretch
    rows: np.ndarray
    slots: np.ndarray
    targets: tuple[Target, ...]
    table: Table | None
    order: WorkOrder | None = None

    def recipe(self, terms: Terms) -> Recipe:
        return recipe_for(self.stretch, terms.options, bool(self.targets), terms.crops)

    @property
    def image_kind(self) -> type:
        return promise_of(self.stretch.form.container, None)[0]

    def studio(self, like: RenderContext, terms: Terms) -> RenderContext:
        is_pil = self.stretch.form.container == "PIL"
        return replace(like, dtype=self.recipe(terms).dtype, channels_last=is_pil)

    def inputs(self, whole: Inputs) -> Inputs:
        is_whole = np.array_equal(self.rows, np.arange(len(whole)))
        return replace(whole if is_whole else whole.take(self.rows), slot=self.slots, targets=self.table)


def plan(
    requests: Sequence[Request], terms: Terms, place: BatchPosition
) -> tuple[Inputs, list[Job], list[Any]]:
    """The images, each once; the planned jobs; and for each request, its job's number and its row there."""
    groups: dict[Hashable, list[int]] = {}
    for number in sorted(range(len(requests)), key=lambda n: (requests[n].turn, requests[n].slot)):
        source, stretch, _, _, cargo = requests[number]
        groups.setdefault((stretch, source.channels, cargo.key if cargo else ()), []).append(number)
    rows: dict[int, int] = {}
    images: list[Any] = []
    jobs: list[Job] = []
    places = [(0, 0)] * len(requests)
    for numbers in groups.values():
        group = [requests[number] for number in numbers]
        for row, (number, request) in enumerate(zip(numbers, group, strict=True)):
            places[number] = len(jobs), row
            if rows.setdefault(id(request.source.held), len(images)) == len(images):
                images.append(_image(request, terms, place))
        targets = tuple(group[0].cargo.targets.values()) if group[0].cargo else ()
        table = Table.of([r.cargo.row() for r in group if r.cargo]).packed() if targets else None
        slots = np.array([request.slot + (request.turn << 40) for request in group])
        jobs.append(
            Job(group[0].stretch, np.array([rows[id(r.source.held)] for r in group]), slots, targets, table)
        )
    inputs = Inputs.of(images, None)
    inputs = _reduced(inputs, jobs) if terms.reduces else inputs
    for job in jobs:
        job.order = flow.plan(job.inputs(inputs), job.recipe(terms), place)
    return inputs, jobs, places


def make(
    inputs: Inputs,
    jobs: Sequence[Job],
    terms: Terms,
    place: BatchPosition,
    studio: RenderContext,
    supply: DecodeContext,
    stages: Stages,
) -> list[list[Any]]:
    """For each job its images, and then each of its targets. Raises `UndecodableError`."""
    shared = None
    if sum(len(job.rows) for job in jobs) > len(inputs):  # several views of an image share one decode
        with stages.running("decode"):
            shared = DecodedImages(inputs, supply)
    parts = []
    for job in jobs:
        sources = None if shared is None or shared.waiting else shared.take(job.rows)
        tools = (job.studio(studio, terms), supply, stages, job.order, sources)
        made = flow.make(job.inputs(inputs), job.recipe(terms), place, *tools)
        if made.failures:
            raise UndecodableError(made.failures)
        parts.append([made.images, *(_finished(made.targets, target) for target in job.targets)])
    return parts


def make_on_host(inputs: Inputs, jobs: Sequence[Job], terms: Terms, place: BatchPosition) -> list[list[Any]]:
    """`make`, on this thread. It may be in a worker, and DALI does not survive a fork."""
    cpu = torch.device("cpu")
    studio = RenderContext(
        renderer(choose_renderer(terms.options.backend, cpu)), cpu, allocator=fresh, scratch=fresh
    )
    with closing(Decoder("pillow", cpu, 1)) as decoder:
        return make(inputs, jobs, terms, place, studio, DecodeContext(cpu, lambda: decoder), Stages())


def _image(request: Request, terms: Terms, place: BatchPosition) -> Any:
    source = request.source
    if not source.is_file:
        return f"sample {place.start + request.slot} of the epoch", source.tensor()
    if terms.caches:
        source.held.probed.key = identity(in_place_of_pillow(source.held.data))
    return source.held.probed


def _reduced(inputs: Inputs, jobs: Sequence[Job]) -> Inputs:
    """Each JPEG at the smallest scale that has the detail that all its views keep."""
    need = np.zeros(len(inputs))
    for job in jobs:
        kept = job.stretch.transform._detail_needed(inputs.size[job.rows])
        np.maximum.at(need, job.rows, 1 if kept is None else kept)
    reduction = np.ones(len(inputs), np.int64)
    for scale in (2, 4, 8):
        reduction[inputs.is_jpeg & (scale * need <= 1)] = scale
    return replace(inputs, reduction=reduction)


def _finished(table: Any, target: Target) -> list[Tensor]:
    values = table.values(target.key)
    values = [plain(value) for value in values] if target.kind is Tensor else values
    return [value if value.dtype == target.dtype else value.to(target.dtype) for value in values]
