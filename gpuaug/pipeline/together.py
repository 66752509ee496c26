"""Several batches in one planning call, whose cost hardly grows with the number of samples."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuaug.pipeline import flow
from gpuaug.pipeline.flow import WorkOrder
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.pipeline.targets import move_targets
from gpuaug.plan import matrices
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Pass, Program
from gpuaug.plan.trace import Move
from gpuaug.targets.table import Table


def plan_together(
    batches: Sequence[tuple[Inputs, BatchPosition]], recipe: Recipe
) -> list[WorkOrder | None] | None:
    """For each batch exactly the order that `flow.plan` gives it, or `None` if it must be planned alone.

    The whole result is `None` if the recipe or the targets are of a kind that cannot share a call.
    """
    if not recipe.transform._plans_across_batches() or (whole := _joined(batches)) is None:
        return None
    scene, program = flow.plan_pixels(whole, recipe, batches[0][1])
    if program.stages or not isinstance(job := program.final, Pass):
        return None
    targets = move_targets(whole, recipe, scene)
    if not isinstance(targets, Table) or not targets.is_flat:
        return None
    bounds = np.cumsum([0, *(len(inputs) for inputs, _ in batches)])
    orders: list[WorkOrder | None] = []
    for (inputs, position), start, is_typical in zip(
        batches, bounds.tolist(), _typical(scene, job, bounds), strict=False
    ):
        stop = start + len(inputs)
        part = job.part(start, stop)
        own = Program(
            (), replace(part, source=np.where(part.source < 0, part.source, part.source - start)), len(inputs)
        )
        orders.append(
            flow.order_for(inputs, recipe, position, [own], targets.take(slice(start, stop)))
            if is_typical
            else None
        )
    return orders


def _joined(batches: Sequence[tuple[Inputs, BatchPosition]]) -> Inputs | None:
    """One batch, whose samples keep their positions."""
    parts, first = [inputs for inputs, _ in batches], batches[0][1]
    tables = [inputs.targets for inputs in parts if inputs.targets is not None]
    if len({inputs.channels for inputs in parts}) > 1 or (targets := Table.joined(tables)) is None:
        return None
    slot = np.concatenate([inputs.slot + (position.start - first.start) for inputs, position in batches])
    return replace(Inputs.joined(parts), slot=slot, targets=targets)


def _typical(scene: Plan, job: Pass, bounds: np.ndarray) -> np.ndarray:
    """Which batches would by themselves have been planned in the same way.

    A plan takes short cuts where no sample is slanted, resampled or recoloured by a step, and these round
    differently. So whatever a step does to any sample, it must do to one in the batch.
    """
    moves = np.array([entry.matrix for entry in scene.trace.history if isinstance(entry, Move)])
    kinds = (~test(moves).reshape(-1, len(scene)).T for test in (matrices.is_upright, matrices.is_lossless))
    by_batch = [np.logical_or.reduceat(kind, bounds[:-1]) for kind in kinds]
    by_batch.append(np.logical_or.reduceat(job.steps[:, :, 0] != 0, job.first[bounds[:-1]]))
    by_batch += [np.logical_or.reduceat(samples[:, None], bounds[:-1]) for samples in scene.enlarged]
    occurs = np.concatenate(by_batch, axis=1)
    return (occurs == occurs.any(axis=0)).all(axis=1)
