"""Objects as polygons of any shape, all in a few flat arrays: moved, clipped and cut into rows at once."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gpuaug.plan.layers import TIE_BREAK
from gpuaug.plan.regions import expand_ranges


class Spans(NamedTuple):
    """Runs of pixels: `left` to `right`, which is not included, on one `row` of an object."""

    owner: np.ndarray
    row: np.ndarray
    left: np.ndarray
    right: np.ndarray


@dataclass(frozen=True)
class Outlines:
    """Each of `count` objects is the union of its rings, and may have none. A ring is a closed polygon."""

    x: np.ndarray  # (P,)
    y: np.ndarray  # (P,)
    ring: np.ndarray  # (P,) ascending
    owner: np.ndarray  # (R,) ascending: each ring's object
    count: int

    @classmethod
    def of(cls, objects: Sequence[Sequence[np.ndarray]]) -> "Outlines":
        """From each object's rings, which are `(V, 2)` arrays."""
        rings = [ring for own in objects for ring in own]
        x, y = np.concatenate([np.zeros((0, 2)), *rings]).T.copy()
        ring, owner = (np.arange(len(parts)).repeat([*map(len, parts)]) for parts in (rings, objects))
        return cls(x, y, ring, owner, len(objects))

    @classmethod
    def of_corners(cls, corners: np.ndarray) -> "Outlines":
        """From `(K, V, 2)`: one ring for each object."""
        count, each = corners.shape[:2]
        x, y = corners.reshape(-1, 2).T.astype(np.float64, order="C")
        return cls(x, y, np.arange(count).repeat(each), np.arange(count), count)

    @classmethod
    def of_spans(cls, spans: Spans, count: int) -> "Outlines":
        """Exactly these pixels, as a rectangle for each span. Their owners must ascend."""
        x = np.stack([spans.left, spans.right, spans.right, spans.left], axis=1)
        rectangles = cls.of_corners(np.stack([x, spans.row[:, None] + np.array([0, 0, 1, 1])], axis=2))
        return replace(rectangles, owner=spans.owner, count=count)

    @classmethod
    def of_masks(cls, masks: np.ndarray) -> "Outlines":
        """Exactly the pixels that are not zero in `(K, H, W)` masks."""
        count, height, width = masks.shape
        inside = np.zeros((count * height, width + 2), bool)
        inside[:, 1:-1] = masks.reshape(-1, width)
        line, column = np.divmod(np.flatnonzero(inside[:, 1:] != inside[:, :-1]), width + 1)
        owner, row = np.divmod(line[::2], height)
        return cls.of_spans(Spans(owner, row, column[::2], column[1::2]), count)

    @classmethod
    def joined(cls, parts: Sequence["Outlines"]) -> "Outlines":
        parts = [cls.of([]), *parts]
        first_ring = np.cumsum([0, *(len(part.owner) for part in parts)])
        first_object = np.cumsum([0, *(part.count for part in parts)])
        return cls(
            np.concatenate([part.x for part in parts]),
            np.concatenate([part.y for part in parts]),
            np.concatenate([part.ring + first for part, first in zip(parts, first_ring, strict=False)]),
            np.concatenate([part.owner + first for part, first in zip(parts, first_object, strict=False)]),
            int(first_object[-1]),
        )

    def __len__(self) -> int:
        return self.count

    @cached_property
    def object_of_point(self) -> np.ndarray:
        return self.owner[self.ring]

    @cached_property
    def _next(self) -> np.ndarray:
        """Each point's successor on its ring."""
        following, ends = np.arange(1, len(self.x) + 1), np.flatnonzero(np.diff(self.ring, append=-1))
        following[ends] = np.append(0, ends + 1)[:-1]
        return following

    def take(self, objects: np.ndarray) -> "Outlines":
        owner, rings = _members(self.owner, objects)
        ring, points = _members(self.ring, rings)
        return Outlines(self.x[points], self.y[points], ring, owner, len(objects))

    def scaled(self, x: float | np.ndarray, y: float | np.ndarray) -> "Outlines":
        """By one factor for each axis, or by one for each object."""
        x, y = (
            factor[self.object_of_point] if np.ndim(factor) else factor for factor in map(np.asarray, (x, y))
        )
        return replace(self, x=self.x * x, y=self.y * y)

    def moved(self, matrices: np.ndarray) -> "Outlines":
        """By a matrix for each object."""
        x, y, depth = (self._evaluate(matrices[:, row]) for row in range(3))
        return replace(self, x=x / depth, y=y / depth)

    def subdivided(self, longest: np.ndarray) -> "Outlines":
        """With corners added along the edges, so that none is longer than its object's `longest`."""
        dx, dy = self.x[self._next] - self.x, self.y[self._next] - self.y
        parts = np.ceil(np.hypot(dx, dy) / longest[self.object_of_point]).clip(1).astype(np.int64)
        edge, part = expand_ranges(np.zeros_like(parts), parts)
        x, y = (
            start[edge] + along[edge] * part / parts[edge] for start, along in ((self.x, dx), (self.y, dy))
        )
        return replace(self, x=x, y=y, ring=self.ring[edge])

    def clipped(self, half_planes: np.ndarray) -> "Outlines":
        """Each object's part inside its `(V, 3)` lines, by Sutherland and Hodgman's method."""
        outlines = self
        for side in range(half_planes.shape[1]):
            outlines = outlines._inside(outlines._evaluate(half_planes[:, side]) + 1e-9)
        return outlines if outlines is self else outlines._without_spikes()

    def bounds(self) -> np.ndarray:
        """Each object's xyxy box, which is zeros if nothing is left of it."""
        boxes, starts = np.zeros((self.count, 4)), np.flatnonzero(np.diff(self.object_of_point, prepend=-1))
        if len(starts):
            ends = [
                end.reduceat(axis, starts) for end in (np.minimum, np.maximum) for axis in (self.x, self.y)
            ]
            boxes[self.object_of_point[starts]] = np.stack(ends, axis=1)
        return boxes

    def area(self) -> np.ndarray:
        doubled = self.x * self.y[self._next] - self.y * self.x[self._next]
        by_ring = np.abs(np.bincount(self.ring, doubled, len(self.owner))) / 2
        return np.bincount(self.owner, by_ring, self.count)

    def spans(self, size: np.ndarray) -> Spans:
        """The pixels whose centres are inside, on a canvas of the `(K, 2)` size for each object.

        Those of different rings may overlap.
        """
        x, y = self.x - (0.5 + TIE_BREAK[0]), self.y - (0.5 + TIE_BREAK[1])
        width, height = size[self.object_of_point].T
        level = np.ceil(y).clip(0, height).astype(np.int64)
        edge, row = expand_ranges(np.minimum(level, level[self._next]), np.abs(level - level[self._next]))
        other = self._next[edge]
        crossing = x[edge] + (row - y[edge]) * (x[other] - x[edge]) / (y[other] - y[edge])
        columns, rows = size.max(axis=0, initial=0) + 1
        column = np.ceil(crossing).clip(0, width[edge]).astype(np.int64)
        line, column = np.divmod(np.sort((self.ring[edge] * rows + row) * columns + column), columns)
        filled = column[::2] < column[1::2]
        ring, row = np.divmod(line[::2][filled], rows)
        return Spans(self.owner[ring], row, column[::2][filled], column[1::2][filled])

    def _evaluate(self, lines: np.ndarray) -> np.ndarray:
        a, b, c = (column[self.object_of_point] for column in lines.T)
        return a * self.x + b * self.y + c

    def _only(self, points: np.ndarray) -> "Outlines":
        return replace(self, x=self.x[points], y=self.y[points], ring=self.ring[points])

    def _inside(self, distance: np.ndarray) -> "Outlines":
        if (inside := distance >= 0).all():
            return self
        crosses = inside != inside[self._next]
        emitted = inside.astype(np.int64) + crosses
        result, start = self._only(np.arange(len(inside)).repeat(emitted)), np.flatnonzero(crosses)
        end, at = self._next[start], emitted.cumsum()[start] - 1
        share = distance[start] / (distance[start] - distance[end])
        result.x[at] += share * (self.x[end] - self.x[start])
        result.y[at] += share * (self.y[end] - self.y[start])
        return result

    def _without_spikes(self) -> "Outlines":
        """Clipping a hollow shape leaves edges that run along the border and back, enclosing nothing."""
        outlines = self
        while True:
            following = outlines._next
            dx, dy = outlines.x[following] - outlines.x, outlines.y[following] - outlines.y
            if not (needless := np.abs(dx) + np.abs(dy) < 1e-7).any():
                turn, advance = (
                    dx * dy[following] - dy * dx[following],
                    dx * dx[following] + dy * dy[following],
                )
                needless[following] = np.abs(turn) < -1e-7 * advance
            if not needless.any():
                return outlines
            outlines = outlines._only(np.flatnonzero(~needless))


def _members(groups: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The places in the ascending `groups` of each wanted one's members, after which of those that is."""
    start, stop = np.searchsorted(groups, (wanted, wanted + 1))
    return expand_ranges(start, stop - start)
