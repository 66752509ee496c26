"""For a batch that is too large to hold decoded: its passes in parts, with each file decoded once."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from gpuaug.plan import matrices, polygons
from gpuaug.plan.program import LAYER_FIELDS, Filter, Measure, Operation, Pass, Program, Rim, Stage
from gpuaug.plan.regions import concatenate_padded

# A tile is drawn this many pixels past its layer's edges, so that rounding leaves no covered pixel undrawn.
_OVERLAP = 0.01


def within_budget(job: Pass, costs: dict[int, int], budget: float) -> Iterator[tuple[int, int, list[int]]]:
    """Ranges of the pass's outputs, each with the images among `costs` that it needs."""
    start, held = 0, set[int]()
    for index, sources in enumerate(np.split(job.source, job.first[1:-1])):
        needed = costs.keys() & sources.tolist()
        if held and needed - held and sum(costs[number] for number in held | needed) > budget:
            yield start, index, sorted(held)
            start, held = index, set()
        held |= needed
    yield start, len(job), sorted(held)


def decoded_once(program: Program, count: int) -> Program:
    """The same pictures, with each of the `count` sources needed by a single run of outputs.

    A mosaic shows a photo in four pictures. So a new first pass goes through the sources in turn, and draws
    each one's layers as small tiles, which the other passes only copy.
    """
    passes = program.passes
    uses = [np.flatnonzero((job.source >= 0) & (job.source < count)) for job in passes]
    users = [
        (source, number, output)
        for number, (job, rows) in enumerate(zip(passes, uses, strict=True))
        for source, output in zip(job.source[rows], np.searchsorted(job.first, rows, "right"), strict=True)
    ]
    if len(set(users)) == len({source for source, _, _ in users}):
        return program

    def column(name: str) -> np.ndarray:
        return concatenate_padded([getattr(job, name)[rows] for job, rows in zip(passes, uses, strict=True)])

    order = np.argsort(column("source"), kind="stable")
    tiles = _tiles({name: column(name)[order] for name in LAYER_FIELDS})
    numbers = iter(np.split(count + order.argsort(), np.cumsum([len(rows) for rows in uses])))
    rows_of = iter(uses)

    def renumbered(images: np.ndarray) -> np.ndarray:
        return np.where(images >= count, images + len(tiles), images)

    def rewritten(stage: Stage) -> Stage:
        if isinstance(stage, Pass):
            return _copying(replace(stage, source=renumbered(stage.source)), next(rows_of), next(numbers))
        if isinstance(stage, Operation):
            return replace(stage, inputs=renumbered(stage.inputs))
        return replace(stage, images=renumbered(stage.images)) if isinstance(stage, Measure) else stage

    stages, final = [tiles, *map(rewritten, program.stages)], program.final
    if isinstance(final, Pass):
        final = _copying(replace(final, source=renumbered(final.source)), next(rows_of), next(numbers))
    else:
        final = renumbered(final)
    return replace(program, stages=tuple(stages), final=final, image_count=program.image_count + len(tiles))


def _tile_size(box: np.ndarray) -> np.ndarray:
    return (box[:, 2:] - box[:, :2]).clip(1)


def _tiles(layers: dict[str, Any]) -> Pass:
    """Each layer by itself, on a canvas that is just its box."""
    corner, size, edges = layers["box"][:, :2], _tile_size(layers["box"]), layers["edges"]
    edges[..., 2] += (edges[..., :2] * corner[:, None]).sum(axis=2) + _OVERLAP
    moved = {
        "matrix": layers["matrix"] @ matrices.shift(corner),
        "box": polygons.frame_boxes(size),
    }
    return Pass(size, np.arange(len(size) + 1), **(layers | moved), channels=layers["colour"].shape[1])


def _copying(job: Pass, rows: np.ndarray, tiles: np.ndarray) -> Pass:
    """`job` with the layers `rows` copied from their tiles."""
    box = job.box[rows]
    changes = {
        "source": tiles,
        "matrix": matrices.shift(-box[:, :2]),
        "window": polygons.frame_boxes(_tile_size(box)),
        "filter": Filter.COPY,
        "support": 1,
        "rim": Rim.HARD,
        "steps": 0,
    }
    columns = {name: getattr(job, name).copy() for name in changes}
    for name, values in changes.items():
        columns[name][rows] = values
    return replace(job, tables=None, **columns)
