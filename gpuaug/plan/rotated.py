"""Rotated boxes: a centre, a width, a height, and an angle in degrees, counter-clockwise on the screen."""

import numpy as np

from gpuaug.plan.outlines import Outlines

_CORNERS = np.array([[-0.5, -0.5], [0.5, -0.5], [0.5, 0.5], [-0.5, 0.5]])


def _axes(degrees: np.ndarray) -> np.ndarray:
    """`(K, 2, 2)`: the directions of each box's width and of its height."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.stack([cos, -sin, sin, cos], axis=1).reshape(-1, 2, 2)


def corners_of(boxes: np.ndarray) -> np.ndarray:
    """`(K, 4, 2)`, clockwise from the corner that is at the top left when the angle is 0."""
    return boxes[:, None, :2] + (_CORNERS * boxes[:, None, 2:4]) @ _axes(boxes[:, 4])


def around(outlines: Outlines, corners: np.ndarray) -> np.ndarray:
    """The box around each outline that lies along one side of its `(4, 2)` corners, whichever is smaller.

    Angles are from -90 up to 90. The centre of such a box always lies on a convex outline's area.
    """
    along, across = (corners[:, 1] - corners[:, 0]).T, (corners[:, 3] - corners[:, 0]).T
    angles = np.degrees([np.arctan2(-along[1], along[0]), np.arctan2(across[0], across[1])])
    first, second = (_along(outlines, (angle.round(9) + 90) % 180 - 90) for angle in angles)
    is_smaller = second[:, 2] * second[:, 3] < first[:, 2] * first[:, 3] * (1 - 1e-6)
    return np.where(is_smaller[:, None], second, first)


def from_corners(corners: np.ndarray) -> np.ndarray:
    return around(Outlines.of_corners(corners), corners)


def _along(outlines: Outlines, degrees: np.ndarray) -> np.ndarray:
    turn = np.eye(3)[None].repeat(len(degrees), axis=0)
    turn[:, :2, :2] = axes = _axes(degrees)
    low, high = np.split(outlines.moved(turn).bounds(), 2, axis=1)
    return np.column_stack([((low + high)[:, None] / 2 @ axes)[:, 0], high - low, degrees])
