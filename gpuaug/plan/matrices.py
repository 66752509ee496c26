"""Batches of 3x3 matrices on continuous pixel-edge coordinates, x to the right and y down."""

import numpy as np
from numpy.typing import ArrayLike

Value = float | np.ndarray
_AFFINE_ROW = np.array([0.0, 0, 1])
# Dot products with these sum chosen entries of flattened matrices, in less time than a reduction.
_ALL = np.ones(9)
_LINEAR = np.array([1, 1, 0, 1, 1, 0, 1, 1, 0.0])
_SLANTING = np.array([0, 1, 0, 1, 0, 0, 1, 1, 0.0])


def affine_matrix(
    *,
    translate: tuple[Value, Value] = (0, 0),
    scale: tuple[Value, Value] = (1, 1),
    shear: tuple[Value, Value] = (0, 0),
    angle: Value = 0,
    center: tuple[Value, Value] = (0, 0),
) -> np.ndarray:
    """`(N, 3, 3)` matrices that scale, shear and rotate about `center`, in that order, then translate.

    Pairs are `(x, y)`. Every value is a number or an `(N,)` array. `shear` and `angle` are in degrees, and a
    positive angle turns the picture counter-clockwise.
    """
    count = np.broadcast(*translate, *scale, *shear, angle, *center).size
    matrix = np.zeros((count, 3, 3))
    matrix[:, 0, 0], matrix[:, 1, 1], matrix[:, 2, 2] = *scale, 1
    if np.count_nonzero(shear[0]) or np.count_nonzero(shear[1]):
        matrix[:, 0, 1] = np.tan(np.radians(shear[0])) * matrix[:, 1, 1]
        matrix[:, 1, 0] = np.tan(np.radians(shear[1])) * matrix[:, 0, 0]
    if np.count_nonzero(angle):
        cos, sin = cos_sin(np.reshape(angle, (-1, 1)))
        top, bottom = matrix[:, 0], matrix[:, 1]
        matrix[:, 0], matrix[:, 1] = cos * top + sin * bottom, cos * bottom - sin * top
    matrix[:, 0, 2], matrix[:, 1, 2] = translate
    if np.count_nonzero(center[0]) or np.count_nonzero(center[1]):
        for axis in (0, 1):
            matrix[:, axis, 2] += center[axis] - (
                matrix[:, axis, 0] * center[0] + matrix[:, axis, 1] * center[1]
            )
    return matrix


def cos_sin(degrees: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Rounded, so that quarter turns are exact and need no resampling."""
    radians = np.radians(degrees)
    return np.cos(radians).round(14), np.sin(radians).round(14)


def shift(offset: np.ndarray) -> np.ndarray:
    """Translations by `(N, 2)` offsets."""
    return stretch(np.ones(offset.shape), offset)


def stretch(factor: np.ndarray, offset: ArrayLike = 0) -> np.ndarray:
    """`point * factor + offset`, for `(N, 2)` factors."""
    matrix = np.zeros((len(factor), 3, 3))
    matrix[:, 0, 0], matrix[:, 1, 1], matrix[:, 2, 2] = factor[:, 0], factor[:, 1], 1
    matrix[:, :2, 2] = offset
    return matrix


def homography(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """The matrices that take four `(N, 4, 2)` points to four others."""
    rows = np.zeros((len(start), 4, 2, 8))
    for axis in (0, 1):
        rows[:, :, axis, 3 * axis : 3 * axis + 2] = start
        rows[:, :, axis, 3 * axis + 2] = 1
        rows[:, :, axis, 6:] = -start * end[:, :, axis, None]
    solved = np.linalg.solve(rows.reshape(-1, 8, 8), end.reshape(-1, 8, 1).astype(np.float64))[..., 0]
    return np.concatenate([solved, np.ones((len(start), 1))], axis=1).reshape(-1, 3, 3)


def move(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Apply `(N, 3, 3)` matrices to `(N, V, 2)` points."""
    moved = points @ matrix[:, :2, :2].transpose(0, 2, 1) + matrix[:, None, :2, 2]
    return moved / depth(matrix, points)[..., None] if is_projective(matrix) else moved


def depth(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """The homogeneous divisor of each point; it changes sign at the horizon."""
    return (points @ matrix[:, 2, :2, None])[..., 0] + matrix[:, 2, 2, None]


def magnification(matrix: np.ndarray, at: np.ndarray) -> np.ndarray:
    """The most that each matrix stretches any direction; under perspective, `at` these points."""
    jacobian = matrix[:, :2, :2]
    if is_projective(matrix):
        bend = move(matrix, at[:, None])[:, 0, :, None] * matrix[:, None, 2, :2]
        jacobian = (jacobian - bend) / depth(matrix, at[:, None])[..., None]
    a, b, c, d = jacobian.reshape(-1, 4).T
    return (np.hypot(a + d, b - c) + np.hypot(a - d, b + c)) / 2


def is_projective(matrix: np.ndarray) -> bool:
    return bool(np.count_nonzero(matrix[:, 2] - _AFFINE_ROW))


def is_upright(matrix: np.ndarray) -> np.ndarray:
    """Which matrices only stretch, flip and shift each axis."""
    return np.abs(matrix.reshape(-1, 9)) @ _SLANTING == 0


def are_upright(matrix: np.ndarray) -> bool:
    return not np.count_nonzero(matrix.reshape(-1, 9) * _SLANTING)


def is_lossless(matrix: np.ndarray) -> np.ndarray:
    """Which matrices put every pixel exactly onto another: whole shifts, flips and quarter turns."""
    flat = matrix.reshape(-1, 9)
    return np.abs(flat - np.rint(flat)) @ _ALL + np.abs(np.abs(flat) @ _LINEAR - 2) < 1e-8


# For each EXIF orientation, the directions in the stored image of the upright image's x and y axes.
_EXIF_AXES = np.array(
    [
        [[1, 0], [0, 1]],
        [[-1, 0], [0, 1]],
        [[-1, 0], [0, -1]],
        [[1, 0], [0, -1]],
        [[0, 1], [1, 0]],
        [[0, 1], [-1, 0]],
        [[0, -1], [-1, 0]],
        [[0, -1], [1, 0]],
    ]
)


def upright_to_stored(orientation: np.ndarray, stored_size: np.ndarray) -> np.ndarray:
    """The matrices that find a point of the upright image in a file with this EXIF orientation (1 to 8)."""
    axes = _EXIF_AXES[orientation - 1]
    matrix = shift(np.where(axes.sum(axis=2) < 0, stored_size, 0))
    matrix[:, :2, :2] = axes
    return matrix
