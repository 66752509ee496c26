"""A batch's targets under its plan, which may hold the batch several times over, once for each view."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.items import Key
from gpuaug.pipeline.recipe import Recipe
from gpuaug.plan.boxes import CurrentBoxes
from gpuaug.plan.plan import Plan
from gpuaug.targets import recording
from gpuaug.targets.carry import carry, find_boxes
from gpuaug.targets.table import Table
from gpuaug.targets.views import ViewTables


def move_targets(inputs: Inputs, recipe: Recipe, plan: Plan) -> Table | ViewTables | None:
    if inputs.targets is None or not recipe.moves_targets:
        return inputs.targets
    if not plan.views:
        return _carried(inputs, recipe, plan, is_whole=True)
    groups = [(view.numbers, _carried(inputs, recipe, view.plan)) for view in plan.views]
    moved = set[Hashable]().union(*(table.moved for _, table in groups))
    return ViewTables(groups, frozenset(moved)) if moved else groups[0][1].take(slice(0, len(inputs)))


def boxes_so_far(inputs: Inputs, recipe: Recipe, plan: Plan, with_outlines: bool) -> CurrentBoxes | None:
    if inputs.targets is None or not recipe.moves_targets:
        return None
    table, names = _for_each_row(inputs, plan)
    return find_boxes(table, plan, recipe.options, names, recipe.guarded, with_outlines)


def _carried(inputs: Inputs, recipe: Recipe, plan: Plan, is_whole: bool = False) -> Table:
    (table, names), options = _for_each_row(inputs, plan), recipe.options
    records: dict[Any, Any] = {}
    table = carry(table, plan, options, names, recipe.guarded)
    if options.record_geometry:
        records |= recording.geometry(plan.trace)
        recording.add(table, "record_geometry=True", records)
    if options.record_source:
        source = {"file": names, "index": inputs.index * (len(plan) // len(inputs))}
        recording.add(table, "record_source=True", source)
        records |= source
    if plan.trace.unpadded is not None:
        home = inputs.tensors[0].device if 0 in inputs.tensors else torch.device("cpu")
        recording.add(table, "PadBatch", recording.padding(plan, home))
    if records and is_whole:
        table.cells[recording.Key.RECORDS] = Table(table.count, records)
    return table


def _for_each_row(inputs: Inputs, plan: Plan) -> tuple[Table, list[str]]:
    assert inputs.targets is not None
    cells = {key: cell for key, cell in inputs.targets.cells.items() if key is not Key.PICTURES}
    table = replace(inputs.targets, cells=cells)
    if (times := len(plan) // len(inputs)) == 1:
        return table, inputs.name
    return table.take(np.tile(np.arange(len(inputs)), times)), inputs.name * times
