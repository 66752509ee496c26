"""Albumentations' way with boxes and keypoints: moved, boxed and judged after each step."""

import copy
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuaug.plan import legs, matrices, polygons
from gpuaug.plan.keyword_log import TIE, BoxParams, Check, Holes, PointParams, Reading
from gpuaug.plan.outlines import Outlines
from gpuaug.plan.regions import Regions
from gpuaug.plan.trace import Distortion, Move, Trace

_LAG = 0.498
"""Just under half a pixel, so that a corner on a border falls on the same side after a flip."""


def note(trace: Trace, event: Check | Holes) -> None:
    if trace.keyword_log is not None:
        trace.keyword_log.events.append((len(trace.history), event))


def read_last_move_as(trace: Trace, reading: Reading) -> None:
    if trace.keyword_log is not None:
        trace.keyword_log.readings[len(trace.history) - 1] = reading


def _timeline(trace: Trace) -> Iterator[tuple[Reading | Distortion | Check | Holes, np.ndarray, np.ndarray]]:
    """Each move and event in turn, with the samples that it concerns and their size after it."""
    assert trace.keyword_log is not None
    size = trace.source_size
    for index, move in enumerate([*trace.history, None]):
        yield from (
            (event, event.active, size) for place, event in trace.keyword_log.events if place == index
        )
        if isinstance(move, Distortion):
            yield move, move.active, size
        elif isinstance(move, Move):
            size = move.size
            yield (
                trace.keyword_log.readings.get(index) or Reading(move.matrix, move.matrix),
                move.active,
                size,
            )


def trace_of_masks(trace: Trace) -> Trace:
    """The trace with Albumentations' lag of resized masks. Mixed and mirrored pictures have no one matrix."""
    if trace.mixers or trace.mirrored:
        return trace
    assert trace.keyword_log is not None
    lagged = identity = np.eye(3)[None].repeat(len(trace.source_size), axis=0)
    (result := copy.copy(trace)).history = [*trace.history]
    for index, move in enumerate(trace.history):
        if isinstance(move, Move):
            lags = getattr(trace.keyword_log.readings.get(index), "masks_lag", False) & move.active
            lagged = matrices.shift(np.outer(lags, (_LAG, _LAG))) @ move.matrix @ lagged
        elif isinstance(move, Distortion):
            result.history[index], lagged = replace(move, before=_under(move.before, lagged)), identity
    result._regions, result._pending = _under(trace.regions, lagged), []
    return result


def _under(regions: Regions, matrix: np.ndarray) -> Regions:
    return replace(regions, matrix=np.linalg.inv(matrix)[regions.sample])


def follow_boxes(
    trace: Trace, params: BoxParams, sample: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where xyxy boxes end, and which of them are kept."""
    boxes, keep = boxes.copy(), np.ones(len(boxes), bool)
    for event, active, size in _timeline(trace):
        rows = np.flatnonzero(keep & active[sample])
        before, owner = boxes[rows], sample[rows]
        if not len(rows):
            continue
        if isinstance(event, Reading):
            boxes[rows] = moved = _enclosed(event.boxes[owner], before, event.ellipse)
            if event.drops_boxes_outside:
                keep[rows] = ((moved[:, 2:] > 0) & (moved[:, :2] < size[owner])).all(axis=1)
        elif isinstance(event, Distortion):
            boxes[rows] = _round_distorted(event, owner, before)
        elif isinstance(event, Holes):
            boxes[rows], keep[rows] = _less_holes(before, event.boxes[owner], params)
        elif event.final or params.check_each_transform:
            boxes[rows] = clipped = before.clip(0, np.tile(size[owner], 2))
            shows = _area(clipped) >= params.min_visibility * _area(before) - TIE
            keep[rows] = params.accepts(clipped) & shows
    return boxes, keep


def follow_points(
    trace: Trace, params: PointParams, sample: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where `(K, 2)` points end, and which of them are kept."""
    points, keep = points.copy(), np.ones(len(points), bool)
    for event, active, size in _timeline(trace):
        rows = np.flatnonzero(keep & active[sample])
        before, owner = points[rows], sample[rows]
        if isinstance(event, Reading):
            points[rows] = matrices.move(event.points[owner], before[:, None])[:, 0].round(9)
        elif isinstance(event, Distortion):
            points[rows] = legs.distorted_points(event, owner, before + 0.5) - 0.5
        elif not params.remove_invisible:
            continue
        elif isinstance(event, Holes):
            holes, at = event.boxes[owner], before[:, None]
            keep[rows] = ~((at >= holes[..., :2]) & (at < holes[..., 2:])).all(axis=2).any(axis=1)
        elif event.final or params.check_each_transform:
            keep[rows] = ((before >= 0) & (before < size[owner])).all(axis=1)
    return points, keep


def _area(boxes: np.ndarray) -> np.ndarray:
    return (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)


def _enclosed(matrix: np.ndarray, boxes: np.ndarray, ellipse: bool) -> np.ndarray:
    if not ellipse:
        return polygons.bounds(matrices.move(matrix, polygons.from_boxes(boxes)))
    radii = (boxes[:, 2:] - boxes[:, :2]) / 2
    centre = matrices.move(matrix, (boxes[:, :2] + radii)[:, None])[:, 0]
    reach = np.linalg.norm(matrix[:, :2, :2] * radii[:, None], axis=2)
    return np.concatenate([centre - reach, centre + reach], axis=1)


def _round_distorted(distortion: Distortion, sample: np.ndarray, boxes: np.ndarray) -> np.ndarray:
    """From the first to the last pixel that shows any of a box's, its far sides' included."""
    frame = np.tile(distortion.size[sample], 2)
    pixels = np.rint(boxes).clip(0, frame - 1) + np.array([0, 0, 1, 1])
    outlines = legs.distorted_outlines(distortion, sample, Outlines.of_corners(polygons.from_boxes(pixels)))
    # Albumentations leaves a box of which nothing shows where it was. Ours is empty, and so is dropped.
    seen = outlines.clipped(polygons.half_planes(polygons.frames(distortion.size[sample])))
    return (np.ceil(seen.bounds() - 0.5) - np.array([0, 0, 1, 1])).clip(0)


def _less_holes(boxes: np.ndarray, holes: np.ndarray, params: BoxParams) -> tuple[np.ndarray, np.ndarray]:
    """The whole-pixel box round what the holes leave of each box, and whether that is enough."""
    whole = np.trunc(boxes + TIE)
    # The holes' edges cut a box into cells, each of which is covered wholly or not at all.
    cuts, covers = [], []
    for axis in (0, 1):
        ends = whole[:, axis::2]
        edges = np.concatenate([ends, holes[..., axis], holes[..., axis + 2]], axis=1)
        cuts.append(np.sort(edges.clip(ends[:, :1], ends[:, 1:]), axis=1))
        start = cuts[-1][:, :-1, None]
        covers.append((start >= holes[:, None, :, axis]) & (start < holes[:, None, :, axis + 2]))
    covered = covers[0].astype(np.float32) @ covers[1].astype(np.float32).transpose(0, 2, 1) > 0
    showing = np.diff(cuts[0])[:, :, None] * np.diff(cuts[1])[:, None] * ~covered
    left = showing.sum(axis=(1, 2))
    keep = (left > 0) & (left >= params.min_area) & (left >= params.min_visibility * _area(whole))
    for axis, cut in enumerate(cuts):
        shows = showing.any(axis=2 - axis)
        whole[keep, axis] = np.where(shows, cut[:, :-1], np.inf).min(axis=1)[keep]
        whole[keep, axis + 2] = np.where(shows, cut[:, 1:], -np.inf).max(axis=1)[keep]
    return whole, keep
