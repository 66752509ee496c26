"""Objects under distortions. Matrices take them from one distortion to the next, and each such way is a leg.

The trace's regions say only the last leg. These functions bring objects to where that starts.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from gpuaug.errors import InputError
from gpuaug.plan import matrices, polygons
from gpuaug.plan.outlines import Outlines
from gpuaug.plan.regions import Regions
from gpuaug.plan.remap import Remap
from gpuaug.plan.trace import Distortion, Trace


def forward(regions: Regions, rows: np.ndarray) -> np.ndarray:
    """From the source of each of these regions to its canvas. Row -1 is for an object that shows nowhere."""
    return np.concatenate([np.linalg.inv(regions.matrix), np.eye(3)[None]])[rows]


def half_planes(regions: Regions, rows: np.ndarray) -> np.ndarray:
    """The lines round what each of these regions shows of its source."""
    lines = polygons.half_planes(regions.in_source())
    return np.concatenate([lines, np.broadcast_to((0.0, 0.0, -1.0), (1, *lines.shape[1:]))])[rows]


def earlier(
    trace: Trace, rows: np.ndarray, last: np.ndarray
) -> Iterator[tuple[Distortion, np.ndarray, np.ndarray]]:
    """Each distortion, with each object's region and sample just before it. `last` is its final sample."""
    for distortion, own in zip(trace.distortions, rows.T, strict=True):
        yield distortion, own, np.where(own < 0, last, np.append(distortion.before.sample, 0)[own])


def remap_of(distortion: Distortion) -> Remap:
    if not isinstance(distortion.work, Remap):
        raise InputError(f"{distortion.name} moves pixels without a matrix, so objects cannot follow it")
    return distortion.work


def distorted_points(distortion: Distortion, sample: np.ndarray, points: np.ndarray) -> np.ndarray:
    """`points` are `(K, ..., 2)`, with a `sample` for each of the K."""
    points, chosen = points.astype(np.float64), distortion.active[sample]
    if (own := points[chosen]).size:
        each = sample[chosen].repeat(own[0].size // 2)
        points[chosen] = remap_of(distortion).moved(each, own.reshape(-1, 2)).reshape(own.shape)
    return points


def distorted_outlines(distortion: Distortion, sample: np.ndarray, outlines: Outlines) -> Outlines:
    """With as many more corners as it takes to follow the bends."""
    outlines = outlines.subdivided(np.where(distortion.active, remap_of(distortion).detail, np.inf)[sample])
    points = np.column_stack([outlines.x, outlines.y])
    x, y = distorted_points(distortion, sample[outlines.object_of_point], points).T.copy()
    return replace(outlines, x=x, y=y)


def points_to_last_leg(
    trace: Trace, rows: np.ndarray, last: np.ndarray, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where `(K, J, 2)` points go, which of them were never cut off, and which objects were mirrored."""
    inside, mirrored = np.ones(points.shape[:2], bool), np.zeros(len(points), bool)
    for leg, (distortion, own, sample) in enumerate(earlier(trace, rows, last)):
        matrix = forward(distortion.before, own) if trace.mixers else trace.total_matrix(leg)[sample]
        inside &= are_inside(distortion.before, own, points)
        mirrored ^= np.linalg.det(matrix) < 0
        points = distorted_points(distortion, sample, matrices.move(matrix, points))
    return points, inside, mirrored


def are_inside(regions: Regions, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Which of each object's `(K, J, 2)` points its region shows."""
    lines = half_planes(regions, rows)
    return (points @ lines[..., :2].transpose(0, 2, 1) + lines[:, None, :, 2] >= -1e-6).all(axis=2)
