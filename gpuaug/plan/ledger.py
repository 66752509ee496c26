"""Albumentations' way with boxes and keypoints: moved, boxed and judged after each step.

Its chain keeps a `Ledger` beside the trail's history. The arguments have Albumentations' names and meanings.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from gpuaug.plan import matrices, polygons
from gpuaug.plan.regions import repeated
from gpuaug.plan.trail import Move, Trail

# Albumentations works in float32, so it settles a tie by chance. We settle it as exact arithmetic would.
_TIE = 1e-4


@dataclass(frozen=True)
class BoxParams:
    format: str
    label_fields: tuple[str, ...]
    min_area: float
    min_visibility: float
    min_width: float
    min_height: float
    max_accept_ratio: float | None
    clip: bool
    filter_invalid_bboxes: bool
    check_each_transform: bool

    def accepts(self, boxes: np.ndarray) -> np.ndarray:
        """Which xyxy boxes have an allowed size and shape."""
        width, height = (boxes[:, 2:] - boxes[:, :2]).T
        short, long = np.minimum(width, height), np.maximum(width, height)
        is_large = (width >= self.min_width - _TIE) & (height >= self.min_height - _TIE)
        is_large &= (short > _TIE) & (width * height >= self.min_area - _TIE)
        return is_large & (long / (self.max_accept_ratio or np.inf) <= short + _TIE)


@dataclass(frozen=True)
class PointParams:
    format: str
    label_fields: tuple[str, ...]
    remove_invisible: bool
    check_each_transform: bool


@dataclass(frozen=True)
class Reading:
    """How Albumentations moves targets in one of the history's moves, if not by the pixels' own matrix."""

    boxes: np.ndarray
    points: np.ndarray
    ellipse: bool = False
    """Whether the new box is round the ellipse in the old one, and not round its corners."""
    drops_boxes_outside: bool = False


@dataclass(frozen=True)
class Check:
    """Clip and filter here. One that is not `final` is skipped without `check_each_transform`."""

    active: np.ndarray
    final: bool


@dataclass(frozen=True)
class Holes:
    """`(N, H, 4)` whole xyxy rectangles that were painted over; unused ones are empty."""

    active: np.ndarray
    boxes: np.ndarray


@dataclass
class Ledger:
    """What a chain's targets are called, and what happened to them.

    Attributes:
        kinds: What each keyword holds: "bboxes", "keypoints", "mask" or "masks".
        transposes_masks: Whether masks with channels come out with those first.
        readings: By position in the history.
        events: Each with the number of the history's entries that came before it.
    """

    kinds: dict[str, str] = field(default_factory=dict)
    boxes: BoxParams | None = None
    points: PointParams | None = None
    transposes_masks: bool = False
    readings: dict[int, Reading] = field(default_factory=dict)
    events: list[tuple[int, Check | Holes]] = field(default_factory=list)

    def repeated(self, times: int) -> "Ledger":
        readings = {place: repeated(reading, times) for place, reading in self.readings.items()}
        events = [(place, repeated(event, times)) for place, event in self.events]
        return replace(self, kinds=dict(self.kinds), readings=readings, events=events)


def note(trail: Trail, event: Check | Holes) -> None:
    if trail.ledger is not None:
        trail.ledger.events.append((len(trail.history), event))


def read_last_move_as(trail: Trail, reading: Reading) -> None:
    if trail.ledger is not None:
        trail.ledger.readings[len(trail.history) - 1] = reading


def _timeline(trail: Trail) -> Iterator[tuple[Reading | Check | Holes, np.ndarray, np.ndarray]]:
    """Each move and event in turn, with the samples that it concerns and their size after it."""
    assert trail.ledger is not None
    size = trail.source_size
    for index, move in enumerate([*trail.history, None]):
        yield from ((event, event.active, size) for place, event in trail.ledger.events if place == index)
        if isinstance(move, Move):
            size = move.size
            yield trail.ledger.readings.get(index) or Reading(move.matrix, move.matrix), move.active, size


def follow_boxes(
    trail: Trail, params: BoxParams, sample: np.ndarray, boxes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where xyxy boxes end, and which of them are kept."""
    boxes, keep = boxes.copy(), np.ones(len(boxes), bool)
    for event, active, size in _timeline(trail):
        rows = np.flatnonzero(keep & active[sample])
        before, owner = boxes[rows], sample[rows]
        if not len(rows):
            continue
        if isinstance(event, Reading):
            boxes[rows] = moved = _enclosed(event.boxes[owner], before, event.ellipse)
            if event.drops_boxes_outside:
                keep[rows] = ((moved[:, 2:] > 0) & (moved[:, :2] < size[owner])).all(axis=1)
        elif isinstance(event, Holes):
            boxes[rows], keep[rows] = _less_holes(before, event.boxes[owner], params)
        elif event.final or params.check_each_transform:
            boxes[rows] = clipped = before.clip(0, np.tile(size[owner], 2))
            shows = _area(clipped) >= params.min_visibility * _area(before) - _TIE
            keep[rows] = params.accepts(clipped) & shows
    return boxes, keep


def follow_points(
    trail: Trail, params: PointParams, sample: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Where `(K, 2)` points end, and which of them are kept."""
    points, keep = points.copy(), np.ones(len(points), bool)
    for event, active, size in _timeline(trail):
        rows = np.flatnonzero(keep & active[sample])
        before, owner = points[rows], sample[rows]
        if isinstance(event, Reading):
            points[rows] = matrices.move(event.points[owner], before[:, None])[:, 0].round(9)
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


def _less_holes(boxes: np.ndarray, holes: np.ndarray, params: BoxParams) -> tuple[np.ndarray, np.ndarray]:
    """The whole-pixel box round what the holes leave of each box, and whether that is enough."""
    whole = np.trunc(boxes + _TIE)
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
