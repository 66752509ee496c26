"""A batch's recorded calls, gathered into jobs: one plan and one rendering for all with equal steps."""

import functools
import pickle
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gpuaug.decode import EncodedImage, in_place_of_pillow
from gpuaug.decode.encoded import identity
from gpuaug.options import Options
from gpuaug.pipeline import flow
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.jobs import Job, choose_scales
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Colour
from gpuaug.render.backends import Backend
from gpuaug.takeover.arguments import Arguments
from gpuaug.takeover.further_images import with_pictures
from gpuaug.takeover.input_image import InputImage
from gpuaug.takeover.steps import Segment
from gpuaug.targets.table import Table
from gpuaug.transforms._base import Transform

STEPS_A_CALL = 256
"""A call's turn leaves room for this many steps, each of which may start a segment with draws of its own."""


class JobOptions(NamedTuple):
    """What the loader's keywords mean for a job."""

    backend: Backend
    crops: bool = False
    reduces: bool = False
    caches: bool = False


class Request(NamedTuple):
    """One image that is to go through one segment.

    Attributes:
        turn: Tells its draws from those of the sample's other requests.
    """

    source: InputImage
    segment: Segment
    slot: int
    turn: int
    arguments: Arguments | None = None

    @property
    def draws(self) -> int:
        """Its position after its batch's start."""
        return self.slot + (self.turn << 40)


def plan(
    requests: Sequence[Request], options: JobOptions, position: BatchPosition
) -> tuple[Inputs, list[Job], list[tuple[int, int]]]:
    """The images, each once; the planned jobs; and for each request, its job's number and its row there."""
    inputs, jobs, places = gathered(requests, options, position)
    if options.reduces:
        inputs = replace(inputs, reduction=choose_scales(inputs, jobs))
    for job in jobs:
        job.order = flow.plan(job.inputs(inputs), job.recipe, position)
    return inputs, jobs, places


def gathered(
    requests: Sequence[Request], options: JobOptions, position: BatchPosition
) -> tuple[Inputs, list[Job], list[tuple[int, int]]]:
    """The same, with the jobs yet to be planned."""
    groups: dict[Hashable, list[int]] = {}
    for number in sorted(range(len(requests)), key=lambda n: (requests[n].turn, requests[n].slot)):
        source, segment, _, _, arguments = requests[number]
        key = (segment, source.channels, reading_of(source), arguments.key if arguments else ())
        groups.setdefault(key, []).append(number)
    rows: dict[int, int] = {}
    images: list[Any] = []
    jobs: list[Job] = []
    places = [(0, 0)] * len(requests)
    for numbers in groups.values():
        group = [requests[number] for number in numbers]
        for row, (number, request) in enumerate(zip(numbers, group, strict=True)):
            places[number] = len(jobs), row
            if rows.setdefault(id(request.source.held), len(images)) == len(images):
                images.append(_image(request, options, position, request.source))
        targets = [
            with_pictures(cells, functools.partial(_image, request, options, position))
            for request in group
            if request.arguments and (cells := request.arguments.row())
        ]
        jobs.append(
            Job(
                _recipe_for(group[0].segment, options, bool(targets), *reading_of(group[0].source)),
                np.array([rows[id(request.source.held)] for request in group]),
                np.array([request.draws for request in group]),
                Table.of(targets).packed() if targets else None,
            )
        )
    return Inputs.of(images, None), jobs, places


def reading_of(source: InputImage) -> tuple[bool, bool]:
    """Whether the chain is given a file's pixels as BGR, and whether as floats."""
    return source.is_bgr, source.reading is not None and source.reading.is_unit


def _image(request: Request, options: JobOptions, position: BatchPosition, source: InputImage) -> Any:
    if not source.is_file:
        return f"sample {position.start + request.slot} of the epoch", source.tensor()
    if options.caches:
        is_turned, data = source.held.probed.orientation != 1, source.held.data
        source.held.probed.key = identity(EncodedImage(data) if is_turned else in_place_of_pillow(data))
    return source.held.probed


@functools.lru_cache(256)
def _recipe_for(
    segment: Segment, options: JobOptions, moves_targets: bool, is_bgr: bool, is_float: bool
) -> Recipe:
    layout = torch.channels_last if segment.form.container == "PIL" else None
    chain = _AsRead(segment.transform, is_bgr, is_float) if is_bgr or is_float else segment.transform
    recipe = _SentRecipe.of(chain, Options(options.backend, memory_format=layout))
    return replace(recipe, moves_targets=moves_targets, guarded=False, crops=options.crops)


class _AsRead(Transform):
    """A chain that is given another array than the RGB bytes that we decode. It has the same draws."""

    def __init__(self, chain: Transform, is_bgr: bool, is_float: bool) -> None:
        super().__init__()
        self.chain, self.is_bgr, self.is_float = chain, is_bgr, is_float

    def _plan(self, plan: Plan, draws: Draws) -> None:
        plan.is_float = plan.is_float | self.is_float
        if self.is_bgr:
            plan.recolour(Colour.PICK, 2, 1, 0)
        self.chain._plan(plan, draws)

    def _children(self) -> list[Transform]:
        return [self.chain]

    def _detail_needed(self, size: np.ndarray) -> np.ndarray | None:
        return self.chain._detail_needed(size)


class _SentRecipe(Recipe):
    """A worker sends it with every batch, so it is pickled once and loaded once."""

    @functools.cached_property
    def _pickled(self) -> bytes:
        return pickle.dumps(
            Recipe(self.transform, self.options, self.dtype, self.moves_targets, self.guarded, self.crops)
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _loaded, (self._pickled,)


@functools.lru_cache(256)
def _loaded(data: bytes) -> Recipe:
    return pickle.loads(data)
