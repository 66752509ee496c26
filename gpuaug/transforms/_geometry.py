"""Our own geometric transforms. Each gives a matrix, and gets fusion and targets from the base class."""

import numpy as np

from gpuaug.errors import ArgumentError
from gpuaug.plan import matrices, polygons
from gpuaug.plan.draws import Draws
from gpuaug.plan.matrices import affine_matrix
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Fill, Range
from gpuaug.transforms._base import RandomTransform


class GeometricTransform(RandomTransform):
    """Derive from this and define `matrix`: the result is fused, and moves boxes, masks and keypoints.

    Args:
        fill: What shows where the image does not: a level from 0 to 255, three of them, or "edge" to repeat
            the outermost pixels.
        p: Each sample's chance of being transformed.
    """

    def __init__(self, fill: Fill = 0, p: float = 1.0) -> None:
        super().__init__(p)
        self.fill = arguments.fill(fill)

    def matrix(self, width: np.ndarray, height: np.ndarray, draws: Draws) -> np.ndarray:
        """`(N, 3, 3)` matrices that take each image's points `(x, y, 1)` to their new places.

        `width` and `height` are `(N,)` arrays. Take all randomness from `draws`.
        """
        raise NotImplementedError(f"{type(self).__name__} must define matrix(width, height, draws)")

    def output_size(self, width: np.ndarray, height: np.ndarray) -> tuple[np.ndarray | int, np.ndarray | int]:
        """The new `(width, height)`, as numbers or `(N,)` arrays. By default the size stays."""
        return width, height

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        width, height = plan.size.T.copy()
        size = np.empty_like(plan.size)
        size[:, 0], size[:, 1] = self.output_size(width, height)
        if size.min() < 1:
            raise ArgumentError(f"{type(self).__name__}.output_size() must be at least 1x1")
        matrix = checked_matrices(self.matrix(width, height, draws), plan, type(self).__name__)
        plan.warp(matrix, size, fill=arguments.unit_fill(plan, self.fill))


def checked_matrices(given: np.ndarray, plan: Plan, name: str) -> np.ndarray:
    matrix = np.asarray(given, np.float64)
    if matrix.shape not in ((3, 3), (1, 3, 3), (len(plan), 3, 3)):
        raise ArgumentError(f"{name} must give matrices of shape ({len(plan)}, 3, 3), not {matrix.shape}")
    matrix = np.where(plan.active[:, None, None], matrix, np.eye(3))
    if not is_invertible(matrix).all():
        raise ArgumentError(f"{name} gave a matrix that is not finite or cannot be inverted")
    if matrices.is_projective(matrix):
        if crosses_horizon(matrix, plan.size).any():
            raise ArgumentError(f"{name} gave a perspective whose horizon crosses the image")
        matrix = matrix / matrix[:, 2:, 2:]
    return matrix


def is_invertible(matrix: np.ndarray) -> np.ndarray:
    is_finite = np.isfinite(matrix).all(axis=(1, 2))
    return np.abs(np.linalg.det(np.where(is_finite[:, None, None], matrix, 0))) >= 1e-12


def crosses_horizon(matrix: np.ndarray, size: np.ndarray) -> np.ndarray:
    depth = matrices.depth(matrix, polygons.frames(size))
    return (depth * depth[:, :1] <= 0).any(axis=1)


class RandomTranslate(GeometricTransform):
    """Shift by a share of each side: up to `fraction` either way, or `((x_lo, x_hi), (y_lo, y_hi))`."""

    def __init__(self, fraction: float | Range | tuple[Range, Range], fill: Fill = 0, p: float = 1.0) -> None:
        super().__init__(fill, p)
        self.fraction = arguments.spans_by_axis("fraction", fraction, 1)

    def matrix(self, width: np.ndarray, height: np.ndarray, draws: Draws) -> np.ndarray:
        x, y = self.fraction
        return affine_matrix(translate=(width * draws.uniform(*x), height * draws.uniform(*y)))


class RandomScale(GeometricTransform):
    """Zoom about the centre by a factor in the range `factor`. The image keeps its size."""

    def __init__(self, factor: Range, fill: Fill = 0, p: float = 1.0) -> None:
        super().__init__(fill, p)
        self.factor = arguments.span("factor", factor, 0, open_ends=True)

    def matrix(self, width: np.ndarray, height: np.ndarray, draws: Draws) -> np.ndarray:
        factor = draws.uniform(*self.factor)
        return affine_matrix(scale=(factor, factor), center=(width / 2, height / 2))


class RandomRotate(GeometricTransform):
    """Turn counter-clockwise about the centre, by up to `degrees` either way or within a range.

    Unlike torchvision's `RandomRotation`, which is nearest by default, it fuses with the steps around it.
    """

    def __init__(self, degrees: float | Range, fill: Fill = 0, p: float = 1.0) -> None:
        super().__init__(fill, p)
        self.degrees = arguments.span("degrees", degrees, -360, 360, around=0)

    def matrix(self, width: np.ndarray, height: np.ndarray, draws: Draws) -> np.ndarray:
        return affine_matrix(angle=draws.uniform(*self.degrees), center=(width / 2, height / 2))


class RandomShear(GeometricTransform):
    """Shear about the centre along x and y: up to `degrees` either way, or `((x_lo, x_hi), (y_lo, y_hi))`."""

    def __init__(self, degrees: float | Range | tuple[Range, Range], fill: Fill = 0, p: float = 1.0) -> None:
        super().__init__(fill, p)
        self.degrees = arguments.spans_by_axis("degrees", degrees, 90, open_ends=True)
        if np.abs(self.degrees).max(axis=1).sum() >= 90:
            raise ArgumentError(
                f"the x and y degrees must add up to under 90, or the image collapses: {degrees!r}"
            )

    def matrix(self, width: np.ndarray, height: np.ndarray, draws: Draws) -> np.ndarray:
        x, y = self.degrees
        return affine_matrix(shear=(draws.uniform(*x), draws.uniform(*y)), center=(width / 2, height / 2))


class RandomEdgeJitter(RandomTransform):
    """Darknet's crop: each edge moves inwards by its own share of the side, up to `fraction` either way.

    The size and the aspect ratio change, so follow it with a resize.
    """

    def __init__(self, fraction: float | Range = 0.2, fill: Fill = 0, p: float = 1.0) -> None:
        super().__init__(p)
        self.fraction = arguments.span("fraction", fraction, -0.5, 0.5, open_ends=True, around=0)
        self.fill = arguments.fill(fill)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        inset = np.trunc(draws.uniform(*self.fraction, shape=(2, 2)) * plan.size[:, None]).astype(np.int64)
        size = plan.size - inset.sum(axis=1)
        plan.warp(matrices.shift(-inset[:, 0]), size, fill=arguments.unit_fill(plan, self.fill))


class _Flip(RandomTransform):
    _mirrored: tuple[bool, bool]

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.trace.flips |= self.p > 0
        offset = plan.size * self._mirrored
        plan.warp(matrices.stretch(np.where(offset, -1, 1), offset), clamps_boxes=False)

    def _detail_needed(self, size: np.ndarray) -> None:
        return None


class RandomHorizontalFlip(_Flip):
    """Mirror left to right with probability `p`."""

    _mirrored = (True, False)


class RandomVerticalFlip(_Flip):
    """Mirror top to bottom with probability `p`."""

    _mirrored = (False, True)


class RandomQuarterTurn(RandomTransform):
    """Turn counter-clockwise by a whole number of quarter turns in the range `turns`, ends included.

    No pixel is resampled or lost, so an odd number swaps the height and the width.
    """

    def __init__(self, turns: tuple[int, int] = (0, 3), p: float = 1.0) -> None:
        super().__init__(p)
        self.turns = arguments.whole_span("turns", turns, -4)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        low, high = self.turns
        turns = low + draws.integers(high - low + 1)
        size = np.where(turns[:, None] % 2, plan.size[:, ::-1], plan.size)
        (x, y), (shift_x, shift_y) = plan.size.T / 2, (size - plan.size).T / 2
        matrix = affine_matrix(angle=90 * turns, center=(x, y), translate=(shift_x, shift_y))
        plan.warp(matrix, size)


class RandomTranspose(RandomTransform):
    """Swap the rows and the columns with probability `p`. Like a flip, this mirrors the image."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.trace.flips |= self.p > 0
        plan.warp(np.eye(3)[None, [1, 0, 2]], plan.size[:, ::-1])
