"""A smooth distortion as plain data: coarse grids that say where each pixel is read from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import NamedTuple, Self

import numpy as np

from gpuaug.plan.effects import Effect

CATMULL_ROM = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
"""From the powers 0 to 3 of a place between two nodes, to the weights of the four nodes around it."""

START, COUNT, SPACING, GRID_WIDTH = 0, 1, 3, 5
"""A grid's whole numbers: where its nodes start; how many it has, and how far apart, along x and y."""

_CLOSE_ENOUGH, _MOST_STEPS = 0.01, 40


class Outside(IntEnum):
    """What shows past an image's rim."""

    FILL = 0
    """As if the fill were more pixels of the picture."""
    DARKENED_FILL = 1
    """torchvision's: the picture is darkened towards its edge, and then blended."""
    EDGE = 2
    MIRROR = 3
    """About the outermost pixels."""
    SYMMETRIC = 4
    """About the rim."""


class Grid(NamedTuple):
    """Shifts in pixels, at `node_places`. With one row or one column, they are the same along that axis."""

    nodes: np.ndarray
    spacing: tuple[int, int]

    def times(self, factor: float) -> "Grid":
        return Grid(self.nodes * factor, self.spacing)


def node_places(length: int, spacing: int) -> np.ndarray:
    """The pixels at which a grid has its nodes: one before the first, and enough past the last."""
    return np.arange(-1, (length - 1) // spacing + 3) * spacing


@dataclass(frozen=True)
class Remap(Effect):
    """Pixel (x, y) is read from (x + dx, y + dy). Each shift is a Catmull-Rom spline through its own grid.

    Attributes:
        detail: A straight line of this length stays straight, to within a fraction of a pixel.
    """

    nodes: np.ndarray  # float32: the rows of all grids, end to end
    grids: np.ndarray  # (N, 2, GRID_WIDTH), for dx and dy
    size: np.ndarray  # (N, 2)
    detail: np.ndarray  # (N,)
    fill: np.ndarray  # (N, channels); the last serves any further channels
    outside: Outside = Outside.FILL
    nearest: bool = False

    @classmethod
    def of(cls, shifts: Sequence[Sequence[Grid] | None], size: np.ndarray, detail: np.ndarray) -> Self:
        """From each sample's dx and dy, or `None` if it stays as it is. The fill is black."""
        still = Grid(np.zeros((1, 1)), (1, 1))
        grids = [grid for pair in shifts for grid in pair or (still, still)]
        table = np.array([(grid.nodes.size, *grid.nodes.shape[::-1], *grid.spacing) for grid in grids])
        table[:, START] = table[:, START].cumsum() - table[:, START]
        nodes = np.concatenate([grid.nodes.ravel() for grid in grids], dtype=np.float32)
        return cls(nodes, table.reshape(-1, 2, GRID_WIDTH), size, detail, np.zeros((len(size), 1)))

    def take(self, rows: np.ndarray) -> Self:
        own = {name: getattr(self, name)[rows] for name in ("grids", "size", "detail", "fill")}
        return replace(self, **own)

    def fill_for(self, channels: int) -> np.ndarray:
        return self.fill[:, np.arange(channels).clip(max=self.fill.shape[1] - 1)]

    def shift(self, sample: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """dx and dy at `(P, 2)` pixels, which need not be whole. Past the rim, they are those at the rim."""
        pixels, result = np.nan_to_num(pixels).clip(0, self.size[sample] - 1), np.empty(pixels.shape)
        for component in range(2):
            grids = self.grids[sample, component]
            (columns, across), (rows, down) = (taps(grids, axis, pixels[:, axis]) for axis in range(2))
            starts = grids[:, START] + rows * grids[:, COUNT]
            result[:, component] = ((self.nodes[starts[:, None] + columns] * across).sum(1) * down).sum(0)
        return result

    def moved(self, sample: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Where `(P, 2)` points of the pictures show. Under a fold, that is one of several places."""
        wanted = points - 0.5
        if (self.grids[sample, 0, COUNT + 1] == 1).all() and (self.grids[sample, 1, COUNT] == 1).all():
            return self._along_axes(sample, wanted) + 0.5
        found, stuck = self._by_steps(sample, wanted)
        for own in np.unique(sample[stuck]).tolist():
            rows = stuck[sample[stuck] == own]
            found[rows] = self._by_search(own, wanted[rows])
        return found + 0.5

    def _along_axes(self, sample: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        """Where columns stay columns and rows stay rows, each axis is a table that can be read backwards."""
        found = wanted.copy()
        for own in np.unique(sample).tolist():
            pixels, rows = np.arange(self.size[own].max())[:, None].repeat(2, axis=1), sample == own
            read = np.maximum.accumulate(pixels + self.shift(np.full(len(pixels), own), pixels))
            for axis, length in enumerate(self.size[own].tolist()):
                back = (pixels - read)[:length, axis]
                found[rows, axis] += np.interp(wanted[rows, axis], read[:length, axis], back)
        return found

    def _by_steps(self, sample: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Step against the error. That finds nearly all points; the rows of the rest come second."""
        found, last, pace = wanted.copy(), np.zeros(wanted.shape), np.ones(len(wanted))
        rows = np.arange(len(wanted))
        for _ in range(_MOST_STEPS):
            error = found[rows] + self.shift(sample[rows], found[rows]) - wanted[rows]
            is_off = np.abs(error).max(axis=1) > _CLOSE_ENOUGH
            rows, error = rows[is_off], error[is_off]
            if not len(rows):
                break
            # How much of the last error is left. Below 0, that step went too far.
            left = (error * last[rows]).sum(axis=1) / (last[rows] ** 2).sum(axis=1).clip(1e-12)
            pace[rows] = (pace[rows] / (1 - left).clip(0.7)).clip(0.1, 2)
            found[rows] -= pace[rows, None] * error
            last[rows] = error
        return found, rows

    def _by_search(self, sample: int, wanted: np.ndarray) -> np.ndarray:
        """The best of a lattice of tries over all that the shifts can reach, and then of ever finer ones."""
        spans = ((grid[START], grid[START] + grid[COUNT] * grid[COUNT + 1]) for grid in self.grids[sample])
        reach = max(np.abs(self.nodes[start:stop]).max() for start, stop in spans)
        found = wanted
        for steps in (12, 3, 3, 3, 3, 3):
            lattice = (np.indices((2 * steps + 1,) * 2).reshape(2, -1).T - steps) * (reach / steps)
            tries = (found[:, None] + lattice).reshape(-1, 2)
            read = (tries + self.shift(np.full(len(tries), sample), tries)).reshape(len(found), -1, 2)
            found = found + lattice[((read - wanted[:, None]) ** 2).sum(axis=2).argmin(axis=1)]
            reach *= 1.5 / steps
        return found


def taps(grids: np.ndarray, axis: int, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The nodes around some pixels along one axis, and their weights. The taps are a new first axis."""
    place, last = pixels / grids[..., SPACING + axis], grids[..., COUNT + axis] - 1
    if not last.any():
        return np.zeros((1, *place.shape), np.int64), np.ones((1, *place.shape))
    first = place.astype(np.int64)
    share, (constant, linear, square, cube) = place - first, CATMULL_ROM.reshape(4, 4, *[1] * place.ndim)
    weights = ((cube * share + square) * share + linear) * share + constant
    return np.minimum(np.add.outer(np.arange(4), first), last), weights
