"""One sample's size, boxes and keypoints, as its batch's plan will later have them.

A plan costs nearly the same for one sample as for many, and most of that goes to the pixels. So wherever the
targets need no more, only the moves are planned.
"""

from typing import Any, NamedTuple

import numpy as np

from gpuaug.pipeline import flow
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.pipeline.targets import move_targets
from gpuaug.plan.draws import draws_for
from gpuaug.plan.keyword_targets import follow_boxes, follow_points
from gpuaug.plan.plan import Plan
from gpuaug.plan.trace import Move, Trace
from gpuaug.takeover import requests
from gpuaug.takeover.requests import JobOptions, Request
from gpuaug.transforms._base import Transform


class Outcome(NamedTuple):
    """`rows` has, by keyword, the boxes or keypoints that stay. The last column is each one's old place."""

    channels: int
    size: tuple[int, int]
    rows: dict[str, np.ndarray]


class _NeedsPixelsError(Exception):
    pass


class _Moves(Plan):
    """It has a trace's history, but no scene."""

    def __init__(self, size: np.ndarray, channels: int) -> None:
        self.size, self.trace, self.views, self.stepwise = size, Trace(size), [], False
        self.active, self.is_float, self.normalised = np.ones(1, bool), np.zeros(1, bool), np.zeros(1, bool)
        self._channels, self._run, self._is_uint16 = np.array([channels]), None, np.zeros(1, bool)

    @property
    def channels(self) -> int:
        return int(self._channels[0])

    @property
    def _scene(self) -> Any:  # type: ignore[override]
        raise _NeedsPixelsError

    def warp(self, matrix: np.ndarray, size: Any = None, *, clamps_boxes: bool = True, **style: Any) -> None:
        matrix = np.where(self.active[:, None, None], matrix, np.eye(3))
        self.size = self.size if size is None else np.where(self.active[:, None], size, self.size)
        self.trace.history.append(Move(matrix, self.size, self.active, clamps_boxes))

    def _leave(self, *args: Any, **kwargs: Any) -> None:
        pass

    def _refuse(self, *args: Any, **kwargs: Any) -> Any:
        raise _NeedsPixelsError

    recolour = paint = operate = look_up = _leave
    boxes = compose = _refuse


def by_moves(
    chain: Transform, request: Request, given: dict[str, np.ndarray], has_masks: bool, position: BatchPosition
) -> Outcome | None:
    """`None` if it takes a whole plan. `chain` is the request's, less the steps that move nothing."""
    height, width = request.source.size
    plan = _Moves(np.array([[width, height]]), request.source.channels)
    places = np.array([position.start + request.draws])
    try:
        chain._plan(plan, draws_for(places, position.seed, position.epoch, position.rank))
    except _NeedsPixelsError:
        return None
    trace, log = plan.trace, plan.trace.keyword_log
    # A whole plan says now whether masks can follow, which the batch's would say too late.
    if trace.distortions or (has_masks and (trace.mask_obstacle or trace.mask_fill not in (None, 0))):
        return None
    rows = {}
    for key, values in given.items():
        assert log is not None
        sample, places = np.zeros(len(values), np.int64), values[:, :-1]
        if log.kinds[key] == "bboxes" and log.boxes is not None:
            corners = places.clip(0, 1) * np.tile(trace.source_size, 2)
            places, keep = follow_boxes(trace, log.boxes, sample, corners)
            places = places / np.tile(plan.size, 2)
        else:
            assert log.points is not None
            places, keep = follow_points(trace, log.points, sample, places)
        rows[key] = np.column_stack([places, values[:, -1]])[keep]
    return Outcome(plan.channels, (int(plan.size[0, 1]), int(plan.size[0, 0])), rows)


def by_whole_plan(request: Request, keys: list[str], options: JobOptions, position: BatchPosition) -> Outcome:
    whole, (job,), _ = requests.gathered([request], JobOptions(options.backend), position)
    plan, _ = flow.plan_pixels(inputs := job.inputs(whole), job.recipe, position)
    moved: Any = move_targets(inputs, job.recipe, plan)
    rows = {key: moved.values(key)[0].numpy() for key in keys}
    return Outcome(plan.channels, (int(plan.size[0, 1]), int(plan.size[0, 0])), rows)
