"""Albumentations' flips, turns and warps."""

from typing import Any, ClassVar

import numpy as np

from gpuaug.interop.albumentations.canvas import Warping, on_centres
from gpuaug.interop.albumentations.step import Choices, Step, between
from gpuaug.plan import matrices, polygons
from gpuaug.plan.draws import Draws
from gpuaug.plan.keyword_log import Reading
from gpuaug.plan.keyword_targets import read_last_move_as
from gpuaug.plan.matrices import affine_matrix
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Range
from gpuaug.transforms._crop import crop

ByAxis = dict[str, Range]


class _Symmetry(Step):
    _orientations: ClassVar[tuple[int, ...]]
    """It takes one of these, which are numbered as in EXIF."""

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        orientation = np.array(self._orientations)[draws.integers(len(self._orientations))]
        size = np.where(orientation[:, None] >= 5, plan.size[:, ::-1], plan.size)
        matrix = matrices.upright_to_stored(orientation, size)
        plan.warp(matrix, size, clamps_boxes=False)
        read_last_move_as(plan.trace, Reading(matrix, on_centres(matrix)))


class HorizontalFlip(_Symmetry):
    _orientations = (2,)


class VerticalFlip(_Symmetry):
    _orientations = (4,)


class Transpose(_Symmetry):
    _orientations = (5,)


class RandomRotate90(_Symmetry):
    _orientations = (1, 3, 6, 8)


class D4(_Symmetry):
    _orientations = (1, 2, 3, 4, 5, 6, 7, 8)


class _AffineWarp(Warping):
    rotate_method: str

    _choices: ClassVar[Choices] = {"rotate_method": ("largest_box", "ellipse")}

    def _warp_affine(self, plan: Plan, boxes: np.ndarray, points: np.ndarray, size: np.ndarray) -> None:
        reading = Reading(boxes, points, self.rotate_method == "ellipse", drops_boxes_outside=True)
        self._warp(plan, reading, size, self.fill)


class Rotate(_AffineWarp):
    limit: Range
    crop_border: bool

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        angle = draws.uniform(*self.limit)
        matrix = affine_matrix(angle=angle, center=tuple(plan.size.T / 2))
        self._warp_affine(plan, matrix, on_centres(matrix), plan.size)
        if self.crop_border:
            spare = (plan.size - _largest_inside(plan.size, angle)) / 2
            start, end = (np.trunc(side).clip(0, plan.size) for side in (spare, plan.size - spare))
            crop(plan, start, (end - start).clip(1).astype(np.int64))


def _largest_inside(size: np.ndarray, angle: np.ndarray) -> np.ndarray:
    """The size of the largest upright rectangle in a turned one."""
    cos, sin = (np.abs(part)[:, None] for part in matrices.cos_sin(angle))
    short, long = size.min(axis=1, keepdims=True), size.max(axis=1, keepdims=True)
    is_wide = size[:, :1] >= size[:, 1:]
    touches_two_sides = (short <= 2 * sin * cos * long) | (np.abs(sin - cos) < 1e-10)
    with np.errstate(divide="ignore", invalid="ignore"):
        on_two = short / 2 / np.where(is_wide, np.hstack([sin, cos]), np.hstack([cos, sin]))
        on_four = (size * cos - size[:, ::-1] * sin) / (cos**2 - sin**2)
    return np.where(touches_two_sides, on_two, on_four)


class Affine(_AffineWarp):
    scale: ByAxis
    translate_percent: ByAxis | None
    translate_px: dict[str, tuple[int, int]] | None
    rotate: Range
    shear: ByAxis
    fit_output: bool
    keep_ratio: bool
    balanced_scale: bool

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        centre, scale_x, scale_y = tuple(plan.size.T / 2), *(self._scale(axis, draws) for axis in "xy")
        scale = (scale_x, scale_x if self.keep_ratio else scale_y)
        turn = affine_matrix(scale=scale, angle=draws.uniform(*self.rotate), center=centre)
        shear = (-draws.uniform(*self.shear["x"]), -draws.uniform(*self.shear["y"]))
        boxes = affine_matrix(translate=self._shift(plan, draws), shear=shear, center=centre) @ turn
        points, size = on_centres(boxes), plan.size
        if self.fit_output:  # each of the two matrices is shifted by its own bounds
            (boxes, _), (points, size) = _fitted(boxes, size), _fitted(points, size)
        self._warp_affine(plan, boxes, points, size)

    def _scale(self, axis: str, draws: Draws) -> np.ndarray:
        low, high = self.scale[axis]
        if not self.balanced_scale:
            return draws.uniform(low, high)
        ends = np.array([end for end, counts in ((low, low < 1), (high, high > 1)) if counts] or [1])
        return draws.uniform(1, ends[draws.integers(len(ends))])

    def _shift(self, plan: Plan, draws: Draws) -> tuple[Any, Any]:
        if self.translate_px is not None:
            x, y = (between(draws, int(self.translate_px[a][0]), int(self.translate_px[a][1])) for a in "xy")
        else:
            shares = self.translate_percent or {"x": (0, 0), "y": (0, 0)}
            x, y = np.trunc([draws.uniform(*shares[axis]) for axis in "xy"] * plan.size.T)
        return x, y


def _fitted(matrix: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    bounds = polygons.bounds(matrices.move(matrix, polygons.frames(size))).round(9)
    start = np.floor(bounds[:, :2])
    return matrices.shift(-start) @ matrix, (np.ceil(bounds[:, 2:]) - start + 1).astype(np.int64)


class ShiftScaleRotate(Affine):
    _derived = ("shift_limit_x", "shift_limit_y", "scale_limit", "rotate_limit")


class SafeRotate(_AffineWarp):
    limit: Range

    # It derives from `Affine`, and reads none of these.
    _derived = tuple(Affine.__annotations__)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        angle = draws.uniform(*self.limit)
        cos, sin = (np.abs(part)[:, None] for part in matrices.cos_sin(angle))
        grown = np.trunc(plan.size * cos + plan.size[:, ::-1] * sin)
        turn = matrices.stretch(plan.size / grown, plan.size / 2) @ affine_matrix(angle=angle)
        boxes, points = (turn @ matrices.shift(half - plan.size / 2) for half in (0, 0.5))
        self._warp_affine(plan, boxes, points, plan.size)


class Perspective(Warping):
    scale: Range
    keep_size: bool
    fit_output: bool

    _choices: ClassVar[Choices] = {"fit_output": (False,)}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        corners = self._corners(plan.size, draws)
        sides = np.linalg.norm(corners - np.roll(corners, -1, axis=1), axis=2)  # top, right, bottom, left
        longest = np.maximum(sides[:, :2], sides[:, 2:]).clip(2).astype(np.int64)
        matrix = matrices.homography(corners, polygons.frames(plan.size))
        matrix /= matrices.depth(matrix, corners[:, :1])[..., None]  # the origin may lie past the horizon
        if self.keep_size:
            matrix = matrices.stretch(plan.size / longest) @ matrix
        # OpenCV takes one number for the first channel alone, and here Albumentations does not repeat it.
        fill = (
            self.fill
            if arguments.is_sequence(self.fill) or plan.channels == 1
            else np.resize((self.fill, 0, 0, 0), plan.planes)
        )
        self._warp(plan, Reading(matrix, matrix), plan.size if self.keep_size else longest, fill)

    def _corners(self, size: np.ndarray, draws: Draws) -> np.ndarray:
        """The points of the image that go to the frame's corners, clockwise from the top left."""
        spread = draws.uniform(*self.scale)[:, None, None]
        radius = np.sqrt(-2 * np.log1p(-draws.uniform(shape=(4, 2))))
        inset = np.abs(spread * radius * np.cos(draws.uniform(0, 2 * np.pi, (4, 2)))) % 0.32
        return np.abs(np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) - inset) * size[:, None]
