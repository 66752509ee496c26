"""The shifts of one picture under each kind of distortion, as the grids of a `Remap`."""

import functools
from typing import Literal, NamedTuple

import numpy as np

from gpuaug.plan.remap import Grid, node_places

LENS_CELLS = 24
"""Along each side. With these, a spline is within a hundredth of a pixel of a lens's polynomial."""


class Blur(NamedTuple):
    """A Gaussian along one axis. It is cut off past `reach`, and `border` says what it reads past the rim."""

    sigma: float
    reach: int
    border: Literal["mirror", "repeat", "more"]

    @property
    def spacing(self) -> int:
        """Of nodes that keep all but about a hundredth of the blurred noise's variance."""
        return max(1, int(self.sigma if self.reach >= 3 * self.sigma else min(self.sigma, 2)))

    def weights(self) -> np.ndarray:
        weights = np.exp(-0.5 * (np.arange(-self.reach, self.reach + 1) / max(self.sigma, 1e-3)) ** 2)
        return weights / weights.sum()


def blurred_noise(
    generator: np.random.Generator, size: np.ndarray, across: Blur, down: Blur, count: int, uniform: bool
) -> list[Grid]:
    """White noise of variance 1, blurred: `count` pictures of it, which are blurred as one tall picture.

    Only the nodes are drawn, with the very covariance that blurring every pixel would give them.
    """
    width, height = size.tolist()
    columns, rows = _mixer(across, width, 1), _mixer(down, height, count)
    spacing, shape = (across.spacing, down.spacing), (len(rows), len(columns))
    if uniform and spacing == (1, 1):  # otherwise each node is a sum of many, and so is normal
        noise = (generator.random(shape, np.float32) - 0.5) * 12**0.5
    else:
        noise = generator.standard_normal(shape, np.float32)
    return [Grid(nodes, spacing) for nodes in np.split(rows @ noise @ columns.T, count)]


@functools.lru_cache(256)
def _mixer(blur: Blur, length: int, count: int) -> np.ndarray:
    """The matrix that gives independent numbers the covariance of the nodes along one axis."""
    offsets, last = np.arange(-blur.reach, blur.reach + 1), count * length - 1
    read = (node_places(length, blur.spacing) + length * np.arange(count)[:, None]).reshape(-1, 1) + offsets
    if blur.border == "mirror":
        read = last - np.abs(last - read % max(2 * last, 1))
    read = read.clip(0, last) if blur.border == "repeat" else read - read.min()
    weights = np.zeros((len(read), read.max() + 1))
    np.add.at(weights, (np.arange(len(read))[:, None], read), blur.weights())
    covariance = weights @ weights.T
    # Nodes past the rim may only repeat others, which Cholesky's method cannot take.
    mixer = np.linalg.cholesky(covariance + np.diag(covariance.diagonal() * 1e-8))
    return np.where(np.abs(mixer) < 1e-12, 0, mixer).astype(np.float32)  # denormal numbers are slow


def along_axes(columns: np.ndarray, rows: np.ndarray) -> list[Grid]:
    """From the column that each column is read from, and the row for each row."""
    dx, dy = (
        (read - np.arange(len(read)))[node_places(len(read), 1).clip(0, len(read) - 1)]
        for read in (columns, rows)
    )
    return [Grid(dx[None], (1, len(rows))), Grid(dy[:, None], (len(columns), 1))]


def radial(
    size: np.ndarray, centre: np.ndarray, unit: np.ndarray, square: float, fourth: float
) -> list[Grid]:
    """A pixel `r` units from `centre` is read from `1 + square * r**2 + fourth * r**4` times as far out."""
    across, down = (-(-size // LENS_CELLS)).tolist()
    x, y = node_places(size[0], across) - centre[0], node_places(size[1], down)[:, None] - centre[1]
    squared = (x / unit[0]) ** 2 + (y / unit[1]) ** 2
    factor = squared * (square + fourth * squared)
    return [Grid(x * factor, (across, down)), Grid(y * factor, (across, down))]
