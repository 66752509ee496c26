"""The programs of several pictures as one, stage by stage, so that more pictures take no more launches."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from gpuaug.plan.effects import Effect
from gpuaug.plan.program import (
    CURVE,
    LAYER_FIELDS,
    SOLID,
    Colour,
    Curves,
    Measure,
    Operation,
    Pass,
    Patches,
    Program,
    Stage,
)
from gpuaug.plan.regions import concatenate_padded, expand_ranges

_READS_A_CURVE = np.isin(list(Colour), (Colour.CONTRAST, Colour.STRETCH, Colour.LOOK_UP))
# For each kind of stage: the column with a row for all that it makes, and the others that are joined.
_COLUMNS: dict[type, tuple[str, ...]] = {
    Pass: ("size", *LAYER_FIELDS),
    Operation: ("inputs", "samples"),
    Measure: ("images",),
    Curves: ("values",),
    Patches: ("size", "values"),
}


def structure(program: Program, dtypes: Hashable) -> tuple[Any, ...]:
    """Equal for programs of one chain that can be joined. `dtypes` stands for those of its images."""
    facts = ("channels", "as_bytes", "kind")
    return tuple(
        _work(stage, dtypes)
        if isinstance(stage, Operation)
        else (type(stage), *(getattr(stage, f, None) for f in facts))
        for stage in (*program.stages, program.final)
    )


def _work(stage: Operation, dtypes: Hashable) -> Hashable:
    """Joined operations share the first one's work. A function may hold a fill in its images' own unit."""
    if not isinstance(stage.function, Effect):
        return dtypes
    return tuple(v.tobytes() if isinstance(v, np.ndarray) else v for v in vars(stage.function).values())


def joined(
    programs: Sequence[Program], sources: Sequence[np.ndarray], count: int, shares_calls: bool
) -> Program:
    """One program over `count` images, among which each has its `sources`. Each must end in a pass.

    Without `shares_calls`, a function is called for each program apart, since it may draw for a whole batch.
    """
    images, curves = list(sources), [np.zeros(0, np.int64)] * len(programs)
    curve_count, stages = 0, list[Stage]()
    for side_by_side in zip(*((*program.stages, program.final) for program in programs), strict=True):
        own = list(map(_renumbered, side_by_side, images, curves))
        is_function = isinstance(own[0], Operation) and not isinstance(own[0].function, Effect)
        stages += own if is_function and not shares_calls else [concatenated(own)]
        for index, stage in enumerate(own):
            made = np.arange(len(getattr(stage, _COLUMNS[type(stage)][0])))
            if isinstance(stage, Measure | Curves):
                curves[index], curve_count = (
                    np.append(curves[index], curve_count + made),
                    curve_count + len(made),
                )
            else:
                images[index], count = np.append(images[index], count + made), count + len(made)
    final: Any = stages.pop()
    return replace(programs[0], stages=tuple(stages), final=final, image_count=count - len(final))


def reordered(job: Pass, outputs: np.ndarray) -> Pass:
    counts = np.diff(job.first)[outputs]
    _, rows = expand_ranges(job.first[outputs], counts)
    layers = {name: getattr(job, name)[rows] for name in LAYER_FIELDS}
    return replace(job, size=job.size[outputs], first=np.append(0, counts.cumsum()), **layers)


def _renumbered(stage: Any, images: np.ndarray, curves: np.ndarray) -> Stage:
    if isinstance(stage, Pass):
        steps = stage.steps.copy()
        reads = _READS_A_CURVE[steps[..., 0].astype(np.int64)]
        steps[reads, CURVE] = curves[steps[reads, CURVE].astype(np.int64)]
        return replace(
            stage, source=np.where(stage.source == SOLID, SOLID, images[stage.source]), steps=steps
        )
    if isinstance(stage, Operation):
        return replace(stage, inputs=images[stage.inputs])
    return replace(stage, images=images[stage.images]) if isinstance(stage, Measure) else stage


def concatenated(stages: list[Any]) -> Any:
    names = _COLUMNS[type(stages[0])]
    columns = {name: concatenate_padded([getattr(stage, name) for stage in stages]) for name in names}
    if isinstance(stages[0], Pass):
        columns["first"] = np.concatenate([[0], *(np.diff(stage.first) for stage in stages)]).cumsum()
    return replace(stages[0], **columns)
