"""The way of one batch. `plan` is the host half, and needs no device; `make` does the rest."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gpuaug.errors import ImageError
from gpuaug.pipeline.decoded import DecodeContext, DecodedImages, UndecodableError
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.parts import decoded_once
from gpuaug.pipeline.ranges import check_floats
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.pipeline.regions import needed_regions
from gpuaug.pipeline.stages import Stages
from gpuaug.pipeline.targets import boxes_so_far, move_targets
from gpuaug.plan.draws import draws_for
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Pass, Program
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
    program: Program
    regions: np.ndarray | None
    """The xyxy part of each image that the program reads, if decoding only that would pay."""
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
    scene, program = plan_pixels(inputs, recipe, position)
    check_floats(inputs, program, recipe.dtype)
    order = order_for(inputs, recipe, position, program, move_targets(inputs, recipe, scene))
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
            in_halves = _is_too_large(inputs, recipe, order.program, decoding)
            with stages.running("decode"):
                sources = sources or DecodedImages(inputs, decoding, None if in_halves else order.regions)
            with stages.running("render"):
                images = _render(inputs, recipe, position, order.program, sources, rendering)
                targets = order.targets and order.targets.to(decoding.device)
                records = targets.cells.pop(Key.RECORDS, None) if isinstance(targets, Table) else None
                return RenderedBatch(inputs, failures, images, targets, records)
        except UndecodableError as undecodable:
            # Draws depend on positions, so the other samples get the same ones again.
            failures |= {int(inputs.slot[row]): error for row, error in undecodable.errors.items()}
            inputs = inputs.take(np.setdiff1d(np.arange(len(inputs)), list(undecodable.errors)))
            order = sources = None
    return RenderedBatch(inputs, failures, [], None)


def plan_pixels(inputs: Inputs, recipe: Recipe, position: BatchPosition) -> tuple[Plan, Program]:
    facts = (inputs.size, inputs.orientation, inputs.reduction)
    scene = Plan(
        *facts, is_float=inputs.is_float, channels=inputs.channels, epoch=position.epoch, step=position.step
    )
    scene.route, scene.find_boxes = inputs.route, functools.partial(boxes_so_far, inputs, recipe)
    draws = draws_for(position.start + inputs.slot, position.seed, position.epoch, position.rank)
    return scene, recipe.plan(scene, draws)


def order_for(
    inputs: Inputs,
    recipe: Recipe,
    position: BatchPosition,
    program: Program,
    targets: Table | ViewTables | None,
) -> WorkOrder:
    stages = tuple(tabulated(stage) if isinstance(stage, Pass) else stage for stage in program.stages)
    final = tabulated(program.final) if isinstance(program.final, Pass) else program.final
    regions = needed_regions(program, inputs) if recipe.crops else None
    return WorkOrder(position, replace(program, stages=stages, final=final), regions, targets)


def _is_too_large(inputs: Inputs, recipe: Recipe, program: Program, decoding: DecodeContext) -> bool:
    """Float images between passes can be far larger than the files, so they have a budget too."""
    if not program.stages or len(inputs) == 1:
        return False
    floats = inputs.channels * program.intermediate_pixels
    return floats > decoding.budget and not recipe.transform._depends_on_batch()


def _render(
    inputs: Inputs,
    recipe: Recipe,
    position: BatchPosition,
    program: Program,
    sources: DecodedImages,
    rendering: RenderContext,
) -> Images | tuple[Images, ...]:
    if not _is_too_large(inputs, recipe, program, sources.decoding):
        return render(
            decoded_once(program, len(inputs)) if sources.waiting else program,
            sources.pixels,
            rendering,
            sources.serve,
        )
    halves = []
    for rows in np.array_split(np.arange(len(inputs)), 2):
        half = inputs.take(rows)
        halves.append(
            _render(
                half, recipe, position, plan_pixels(half, recipe, position)[1], sources.take(rows), rendering
            )
        )
    if program.view_count:
        return tuple(_joined(view) for view in zip(*halves, strict=True))
    return _joined(halves)


def _joined(halves: Sequence[Any]) -> Images:
    if all(isinstance(half, Tensor) and half.shape[1:] == halves[0][0].shape for half in halves):
        return torch.cat(list(halves))
    return [image for half in halves for image in half]
