"""The way of one batch. `plan` is the host half, and needs no device; `make` does the rest."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import ImageError
from gpuaug.pipeline import pictures
from gpuaug.pipeline.decoded import DecodeContext, DecodedImages, UndecodableError
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.parts import decoded_once
from gpuaug.pipeline.ranges import check_floats
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.pipeline.regions import needed_regions
from gpuaug.pipeline.stages import Stages
from gpuaug.pipeline.targets import boxes_so_far, move_targets
from gpuaug.plan.draws import draws_for
from gpuaug.plan.plan import Plan, upright_size
from gpuaug.plan.program import Pass, Program
from gpuaug.plan.scaled import ScaledPlan
from gpuaug.render.context import RenderContext
from gpuaug.render.execute import Images, render
from gpuaug.render.tables import tabulated
from gpuaug.targets.recording import Key
from gpuaug.targets.table import Table
from gpuaug.targets.views import ViewTables


@dataclass(frozen=True)
class WorkOrder:
    """All that the device half needs beside the inputs. It is plain data, so a worker can make it."""

    position: BatchPosition
    programs: Sequence[Program]
    """One, unless a sample's pictures cannot share their passes."""
    regions: np.ndarray | None
    """The xyxy part of each image that they read, if decoding only that would pay."""
    targets: Table | ViewTables | None
    shapes: np.ndarray | None = None
    """Each result's channels, height and width."""


class RenderedBatch(NamedTuple):
    """A batch on its device. `images` is a list if their sizes differ, or a tuple of either for each view."""

    inputs: Inputs
    """Without those that could not be decoded, whose errors are listed by slot in `failures`."""
    failures: dict[int, ImageError]
    images: Images | tuple[Images, ...]
    targets: Table | ViewTables | None
    records: Table | None = None


def plan(inputs: Inputs, recipe: Recipe, position: BatchPosition) -> WorkOrder:
    """Draw the random numbers, say how the pixels are to be made, and move the targets."""
    scene, programs = _plan_all(inputs, recipe, position)
    order = order_for(inputs, recipe, position, programs, move_targets(inputs, recipe, scene))
    return replace(order, shapes=np.insert(scene.size[:, ::-1], 0, scene.channels, axis=1))


def make(
    inputs: Inputs,
    recipe: Recipe,
    position: BatchPosition,
    rendering: RenderContext,
    decoding: DecodeContext,
    stages: Stages,
    order: WorkOrder | None = None,
    sources: DecodedImages | None = None,
) -> RenderedBatch:
    """Plan, decode and render. The `order`, or the decoded `sources`, may have been made beforehand."""
    failures: dict[int, ImageError] = {}
    while len(inputs):
        if order is None or order.position != position:
            with stages.running("plan"):
                order = plan(inputs, recipe, position)
        try:
            in_halves = _is_too_large(inputs, recipe, order.programs, decoding)
            with stages.running("decode"):
                sources = sources or DecodedImages(inputs, decoding, None if in_halves else order.regions)
            with stages.running("render"):
                drawn, targets = (
                    _render(inputs, recipe, position, order.programs, sources, rendering),
                    order.targets,
                )
                views = tuple(drawn[(), view] for view in range(order.programs[0].view_count))
                if pictures.has_pictures(inputs):
                    targets = pictures.with_images(targets, drawn)
                targets = targets and targets.to(decoding.device)
                records = targets.cells.pop(Key.RECORDS, None) if isinstance(targets, Table) else None
                return RenderedBatch(inputs, failures, views or drawn[(), 0], targets, records)
        except UndecodableError as undecodable:
            # Draws depend on positions, so the other samples get the same ones again.
            slots = pictures.all_images(inputs).slot
            failures |= {int(slots[row]): error for row, error in undecodable.errors.items()}
            inputs = inputs.take(np.flatnonzero(~np.isin(inputs.slot, list(failures))))
            order = sources = None
    return RenderedBatch(inputs, failures, [], None)


def plan_pixels(
    inputs: Inputs, recipe: Recipe, position: BatchPosition, frame: Inputs | None = None
) -> tuple[Plan, Program]:
    """For the first images, or for another `frame` of each sample."""
    own, first = frame or inputs, upright_size(inputs.size, inputs.orientation)
    is_scaled = frame is not None and (upright_size(own.size, own.orientation) != first).any()
    facts = (own.size, own.orientation, own.reduction)
    scene = (functools.partial(ScaledPlan, first) if is_scaled else Plan)(
        *facts, is_float=own.is_float, channels=own.channels, epoch=position.epoch, step=position.step
    )
    scene.note_16_bits(own.itemsize == 2)
    scene.route, scene.find_boxes = inputs.route, functools.partial(boxes_so_far, inputs, recipe)
    draws = draws_for(position.start + inputs.slot, position.seed, position.epoch, position.rank)
    return scene, recipe.plan(scene, draws)


def order_for(
    inputs: Inputs,
    recipe: Recipe,
    position: BatchPosition,
    programs: Sequence[Program],
    targets: Table | ViewTables | None,
) -> WorkOrder:
    images = pictures.all_images(inputs)
    for program in programs:
        check_floats(images, program, recipe.dtype)
    regions = needed_regions(programs, images) if recipe.crops else None
    return WorkOrder(position, [*map(_with_tables, programs)], regions, targets)


def _with_tables(program: Program) -> Program:
    stages = tuple(tabulated(stage) if isinstance(stage, Pass) else stage for stage in program.stages)
    final = tabulated(program.final) if isinstance(program.final, Pass) else program.final
    return replace(program, stages=stages, final=final)


def _plan_all(inputs: Inputs, recipe: Recipe, position: BatchPosition) -> tuple[Plan, list[Program]]:
    scene, program = plan_pixels(inputs, recipe, position)
    if not pictures.has_pictures(inputs):
        return scene, [program]
    again = functools.partial(plan_pixels, inputs, recipe, position)
    return scene, pictures.plan_pictures(inputs, recipe, (scene, program), again)


def _is_too_large(
    inputs: Inputs, recipe: Recipe, programs: Sequence[Program], decoding: DecodeContext
) -> bool:
    """Float images between passes can be far larger than the files, so they have a budget too."""
    if not any(program.stages for program in programs) or len(inputs) == 1:
        return False
    floats = max(program.intermediate_values for program in programs)
    return floats > decoding.budget and not recipe.transform._depends_on_batch()


def _render(
    inputs: Inputs,
    recipe: Recipe,
    position: BatchPosition,
    programs: Sequence[Program],
    sources: DecodedImages,
    rendering: RenderContext,
) -> pictures.Drawn:
    drawn: pictures.Drawn = {}
    count = len(sources.pixels)
    if not _is_too_large(inputs, recipe, programs, sources.decoding):
        for program in programs:
            own = decoded_once(program, count) if sources.waiting else program
            drawn |= pictures.by_picture(program, render(own, sources.pixels, rendering, sources.serve))
        return drawn
    halves, numbers = [], np.arange(count).reshape(len(inputs), -1)
    for rows in np.array_split(np.arange(len(inputs)), 2):
        half, images = inputs.take(rows), sources.take(numbers[rows].ravel())
        halves.append(
            _render(half, recipe, position, _plan_all(half, recipe, position)[1], images, rendering)
        )
    return {key: _joined([half[key] for half in halves]) for key in halves[0]}


def _joined(halves: Sequence[Any]) -> Images:
    if all(isinstance(half, Tensor) and half.shape[1:] == halves[0][0].shape for half in halves):
        return torch.cat(list(halves))
    return [image for half in halves for image in half]
