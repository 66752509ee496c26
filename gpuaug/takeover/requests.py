"""A batch's recorded calls, gathered into jobs: one plan and one rendering for all with equal steps."""

import functools
import pickle
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch

from gpuaug.decode import in_place_of_pillow
from gpuaug.decode.encoded import identity
from gpuaug.options import Options
from gpuaug.pipeline import flow
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.jobs import Job, choose_scales
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.render.backends import Backend
from gpuaug.takeover.arguments import Arguments
from gpuaug.takeover.input_image import InputImage
from gpuaug.takeover.steps import Segment
from gpuaug.targets.table import Table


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


def plan(
    requests: Sequence[Request], options: JobOptions, position: BatchPosition
) -> tuple[Inputs, list[Job], list[tuple[int, int]]]:
    """The images, each once; the planned jobs; and for each request, its job's number and its row there."""
    groups: dict[Hashable, list[int]] = {}
    for number in sorted(range(len(requests)), key=lambda n: (requests[n].turn, requests[n].slot)):
        source, segment, _, _, arguments = requests[number]
        groups.setdefault((segment, source.channels, arguments.key if arguments else ()), []).append(number)
    rows: dict[int, int] = {}
    images: list[Any] = []
    jobs: list[Job] = []
    places = [(0, 0)] * len(requests)
    for numbers in groups.values():
        group = [requests[number] for number in numbers]
        for row, (number, request) in enumerate(zip(numbers, group, strict=True)):
            places[number] = len(jobs), row
            if rows.setdefault(id(request.source.held), len(images)) == len(images):
                images.append(_image(request, options, position))
        targets = [
            request.arguments.row() for request in group if request.arguments and request.arguments.targets
        ]
        jobs.append(
            Job(
                _recipe_for(group[0].segment, options, bool(targets)),
                np.array([rows[id(request.source.held)] for request in group]),
                np.array([request.slot + (request.turn << 40) for request in group]),
                Table.of(targets).packed() if targets else None,
            )
        )
    inputs = Inputs.of(images, None)
    if options.reduces:
        inputs = replace(inputs, reduction=choose_scales(inputs, jobs))
    for job in jobs:
        job.order = flow.plan(job.inputs(inputs), job.recipe, position)
    return inputs, jobs, places


def _image(request: Request, options: JobOptions, position: BatchPosition) -> Any:
    source = request.source
    if not source.is_file:
        return f"sample {position.start + request.slot} of the epoch", source.tensor()
    if options.caches:
        source.held.probed.key = identity(in_place_of_pillow(source.held.data))
    return source.held.probed


@functools.lru_cache(256)
def _recipe_for(segment: Segment, options: JobOptions, moves_targets: bool) -> Recipe:
    layout = torch.channels_last if segment.form.container == "PIL" else None
    recipe = _SentRecipe.of(segment.transform, Options(options.backend, memory_format=layout))
    return replace(recipe, moves_targets=moves_targets, guarded=False, crops=options.crops)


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
