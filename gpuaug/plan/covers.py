"""What pasted objects hide. All is done on runs of pixels, so the cost grows with the objects' heights."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gpuaug.plan import matrices
from gpuaug.plan.outlines import Outlines, Spans
from gpuaug.plan.regions import expand_ranges

_FAR = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Cover:
    """The pixels that one step pasted, on canvases of the `(N, 2)` size. Their owners are the samples."""

    spans: Spans
    size: np.ndarray


class Beneath(NamedTuple):
    """The `rows` of the objects beneath a cover. Each has a `sample` of it, and a `matrix` onto that."""

    cover: Cover
    rows: np.ndarray
    sample: np.ndarray
    matrix: np.ndarray


def uncovered(outlines: Outlines, beneath: Beneath) -> tuple[Outlines, np.ndarray]:
    """What still shows of each object, and which have lost pixels. Only those change, into rectangles."""
    cover, rows, sample, matrix = beneath
    whole = outlines.take(rows).moved(matrix).spans(cover.size[sample])
    left = without(whole, cover.spans, sample[whole.owner])
    touched = np.flatnonzero(_pixels(left, len(rows)) < _pixels(whole, len(rows)))
    rests = _rectangles(left, len(rows)).take(touched).moved(np.linalg.inv(matrix[touched]))
    choice = np.arange(len(outlines))
    choice[rows[touched]] = len(outlines) + np.arange(len(touched))
    return Outlines.joined([outlines, rests]).take(choice), choice >= len(outlines)


def are_covered(points: np.ndarray, beneath: Beneath) -> np.ndarray:
    """Which of each object's `(K, J, 2)` points are."""
    cover, rows, sample, matrix = beneath
    moved = np.nan_to_num(matrices.move(matrix, points[rows]), nan=-1).clip(-1, cover.size.max())
    x, y = np.floor(moved).astype(np.int64).reshape(-1, 2).T
    inside = np.flatnonzero((x >= 0) & (y >= 0))
    pixels = Spans(inside, y[inside], x[inside], x[inside] + 1)
    found = np.zeros(len(x), bool)
    found[inside] = True
    found[without(pixels, cover.spans, sample.repeat(points.shape[1])[inside]).owner] = False
    covered = np.zeros(points.shape[:2], bool)
    covered[rows] = found.reshape(len(rows), points.shape[1])
    return covered


def without(spans: Spans, others: Spans, whose: np.ndarray) -> Spans:
    """Each span, less those `others` whose owner is its entry in `whose`."""
    height = max(spans.row.max(initial=0), others.row.max(initial=0)) + 1
    width = max(spans.right.max(initial=0), others.right.max(initial=0)) + 1
    # With all rows end to end on one line, the gaps between the others are sorted, and can be searched.
    line, other_line = (whose * height + spans.row) * width, (others.owner * height + others.row) * width
    order = np.argsort(other_line + others.left)
    gap_start = np.append(-1, np.maximum.accumulate((other_line + others.right)[order]))
    gap_stop = np.append((other_line + others.left)[order], _FAR)
    gap_start, gap_stop = gap_start[gap_start < gap_stop], gap_stop[gap_start < gap_stop]
    start, stop = line + spans.left, line + spans.right
    first = np.searchsorted(gap_stop, start, side="right")
    span, gap = expand_ranges(first, np.searchsorted(gap_start, stop) - first)
    left, right = np.maximum(start[span], gap_start[gap]), np.minimum(stop[span], gap_stop[gap])
    return Spans(spans.owner[span], spans.row[span], left - line[span], right - line[span])


def _pixels(spans: Spans, count: int) -> np.ndarray:
    return np.bincount(spans.owner, spans.right - spans.left, count)


def _rectangles(spans: Spans, count: int) -> Outlines:
    """Exactly these pixels. Equal spans on adjacent rows make one rectangle."""
    owner, row, left, right = columns = np.array(spans)[
        :, np.lexsort((spans.row, spans.right, spans.left, spans.owner))
    ]
    goes_on = (np.diff(columns, prepend=-2).T == (0, 1, 0, 0)).all(axis=1)
    first = np.flatnonzero(~goes_on)
    top, bottom = row[first], row[first] + np.diff(first, append=len(row))
    x, y = np.stack([left, right, right, left], axis=1)[first], np.stack([top, top, bottom, bottom], axis=1)
    rings = Outlines.of_corners(np.stack([x, y], axis=2))
    return Outlines(rings.x, rings.y, rings.ring, owner[first], count)
