"""Targets that a clip has for each of its frames. They are carried as if each frame were a sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gpuaug.errors import InputError
from gpuaug.plan.plan import Plan
from gpuaug.plan.regions import repeated
from gpuaug.targets.columns import Column
from gpuaug.targets.table import Table

FRAMES = "frames"
"""The role of a column of `PerFrame`."""


@dataclass(frozen=True)
class PerFrame:
    """One sample's value, with an entry for each frame."""

    entries: list[Any]


@dataclass(frozen=True)
class FrameLists:
    """A cell that gives each of `count` samples a list. Its table has all first frames, then all second."""

    table: Table
    count: int

    def draw(self, device: torch.device | None) -> "FrameLists":
        table = self.table.to(device)
        return replace(
            self, table=Table(table.count, {key: list(table.values(key, device)) for key in table.cells})
        )

    def values(self) -> list[list[Any]]:
        (entries,) = self.table.cells.values()
        return [entries[sample :: self.count] for sample in range(self.count)]

    def take(self, rows: np.ndarray | slice) -> "FrameLists":
        chosen = np.arange(self.table.count).reshape(-1, self.count)[:, rows]
        return FrameLists(self.table.take(chosen.ravel()), chosen.shape[1])


def carry_frames(level: list[Column], plan: Plan, carry: Callable[[Table, Plan, list[str]], Table]) -> None:
    """Those of one dict's columns that have an entry for each frame."""
    if not (columns := {column.key: column for column in level if column.role == FRAMES}):
        return
    first = next(iter(columns.values()))
    frames = range(len(first.example.entries))
    for column in columns.values():
        if column.types != {PerFrame}:
            raise InputError(f"{column.title} has an entry for each frame in some samples only")
    rows = [
        {key: column.values[sample].entries[frame] for key, column in columns.items()}
        for frame in frames
        for sample in range(len(plan))
    ]
    names = [f"{name}, frame {frame}" for frame in frames for name in first.names]
    moved = carry(Table.of(rows), _for_frames(plan, len(frames), first), names)
    replaced = (
        column for key, column in columns.items() if key not in moved.cells
    )  # as polygons are by masks
    for key, cell in moved.cells.items():
        own = Table(moved.count, {key: cell}, moved.gaps)
        (columns.get(key) or next(replaced)).write_as(key, FrameLists(own, len(plan)))


def _for_frames(plan: Plan, times: int, column: Column) -> Plan:
    """The plan as if the batch had come `times` over, and each copy had been mixed only with itself."""
    trace, count = plan.trace, len(plan)
    if trace.distortions:
        raise InputError(
            f"{trace.distortions[0].name} moves pixels without a matrix, so {column.title} cannot follow it "
            "frame by frame"
        )
    regions = trace.regions.repeated(count, times)
    unmixed = repeated(trace, 1)
    unmixed.mixers = {}
    result = repeated(plan, times)
    own = result.trace = unmixed.repeated(times)
    own.mixers, own._regions = (
        trace.mixers,
        replace(regions, source=regions.source + regions.sample // count * count),
    )
    own.label_weights = None if trace.label_weights is None else np.kron(np.eye(times), trace.label_weights)
    return result
