"""OpenCV's resizes, borders and warps as moves of a plan, and how Albumentations' targets follow them."""

import itertools
import math
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np

from gpuaug.errors import InputError
from gpuaug.interop.albumentations.step import Choices, Step
from gpuaug.interop.translator import Translator, UntranslatableError
from gpuaug.plan import matrices, polygons
from gpuaug.plan.draws import Draws
from gpuaug.plan.keyword_log import Reading
from gpuaug.plan.keyword_targets import read_last_move_as
from gpuaug.plan.plan import Piece, Plan
from gpuaug.plan.program import Colour, Filter, Rim
from gpuaug.plan.trace import Move
from gpuaug.transforms import _arguments as arguments


class Inter(IntEnum):
    NEAREST = 0
    LINEAR = 1
    CUBIC = 2
    AREA = 3
    LINEAR_EXACT = 5
    NEAREST_EXACT = 6


class Border(IntEnum):
    CONSTANT = 0
    REPLICATE = 1
    REFLECT = 2
    WRAP = 3
    REFLECT_101 = 4


_FILTERS = {
    Inter.NEAREST: Filter.NEAREST,
    Inter.NEAREST_EXACT: Filter.NEAREST,
    Inter.LINEAR: Filter.ALIASED,
    Inter.LINEAR_EXACT: Filter.ALIASED,
    Inter.AREA: Filter.ALIASED,  # in a warp; a resize does not take it
    Inter.CUBIC: Filter.OPENCV_CUBIC,
}
_TILED = (Border.REFLECT, Border.WRAP, Border.REFLECT_101)
# OpenCV counts from the first pixel's centre, and we from its corner.
_TO_EDGES, _TO_CENTRES = matrices.shift(np.array([[0.5, 0.5], [-0.5, -0.5]]))


def on_centres(matrix: np.ndarray) -> np.ndarray:
    return _TO_CENTRES @ matrix @ _TO_EDGES


def block_masks(plan: Plan, reason: str) -> None:
    """Masks that come with this batch must be refused."""
    plan.trace.mask_obstacle = plan.trace.mask_obstacle or reason


def fill_colour(plan: Plan, fill: Any) -> np.ndarray:
    """`(N, planes)`, from a fill in the image's own unit."""
    levels = arguments.rgb(plan, fill)
    return np.where(plan.is_float[:, None], levels / plan.white[:, None], np.rint(levels).clip(0, 255) / 255)


class Resampling(Step):
    interpolation: int
    mask_interpolation: int

    def _resample(self, plan: Plan, matrix: np.ndarray, size: np.ndarray, **style: Any) -> None:
        plan.warp(matrix, size, filter=_FILTERS[Inter(self.interpolation)], **style)
        if self.interpolation == Inter.CUBIC:
            with plan.only(~plan.is_float):  # 8 bits cannot overshoot
                plan.recolour(Colour.GAIN, 1)
        if self.mask_interpolation not in (Inter.NEAREST, Inter.NEAREST_EXACT):
            block_masks(plan, f"{type(self).__name__} has mask_interpolation={self.mask_interpolation}")


class Resizing(Resampling):
    area_for_downscale: str | None

    _choices: ClassVar[Choices] = {"interpolation": (0, 1, 2, 5, 6), "area_for_downscale": (None,)}
    _masks_lag = False

    def _enter(self, step: Any, translator: Translator) -> None:
        self._masks_lag = self.mask_interpolation == Inter.NEAREST

    def _resize(self, plan: Plan, size: Any, point_scale: np.ndarray | None = None) -> None:
        """Keypoints are multiplied by `point_scale`, where that is not the ratio of the rounded sizes."""
        if (np.broadcast_to(size, plan.size.shape)[plan.active] < 1).any():
            raise InputError(f"{type(self).__name__} leaves nothing of an image")
        matrix = matrices.stretch(size / plan.size)
        self._resample(
            plan, matrix, size, lag=0.5 * (self.interpolation == Inter.NEAREST), clamps_boxes=False
        )
        points = matrix if point_scale is None else matrices.stretch(point_scale[:, None].repeat(2, axis=1))
        read_last_move_as(plan.trace, Reading(matrix, points, masks_lag=self._masks_lag))


class Downscale(Step):
    scale_range: tuple[float, float]
    interpolation_pair: dict[str, int]

    def _enter(self, step: Any, translator: Translator) -> None:
        if translator.form.normalised or not {*self.interpolation_pair.values()} <= {0, 1, 2}:
            raise UntranslatableError(step, "needs values from 0 to 1, and nearest, linear or cubic filters")

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        scale, size = draws.uniform(*self.scale_range, (1,)).repeat(2, axis=1), plan.size
        small = np.rint(size * scale).astype(np.int64).clip(1)
        with plan.pixels_only():
            for way, factor, end in (("downscale", scale, small), ("upscale", size / small, size)):
                inter = Inter(self.interpolation_pair[way])
                lag = 0.5 * (inter == Inter.NEAREST)
                plan.warp(matrices.stretch(factor), end, filter=_FILTERS[inter], fill="edge", lag=lag)
                plan.settle(as_bytes=True)


class Bordered(Step):
    """A step that can show more than the image."""

    border_mode: int
    fill: Any
    fill_mask: Any

    _choices: ClassVar[Choices] = {"border_mode": range(5)}

    @property
    def _has_border(self) -> bool:
        return True

    def _enter(self, step: Any, translator: Translator) -> None:
        arguments.numbers("fill", self.fill, (1, 3))
        if not self._has_border:
            return
        if self.border_mode in _TILED and step.processors:
            reason = (
                f"has border_mode={self.border_mode}, which repeats the objects; we do not repeat targets"
            )
            raise UntranslatableError(step, reason)
        if self.border_mode == Border.CONSTANT and not arguments.is_sequence(self.fill_mask):
            translator.named_mask_fill = self.fill_mask or 0
            translator.mask_fills.add(self.fill_mask or 0)

    def _surround(self, plan: Plan, fill: Any) -> Any:
        """The `fill` of a move, for a border that is not tiled."""
        name = type(self).__name__
        if self.border_mode == Border.REPLICATE:
            block_masks(plan, f"{name} has border_mode={self.border_mode}")
            return "edge"
        if arguments.is_sequence(self.fill_mask):
            block_masks(plan, f"{name} has a fill_mask for each channel")
        return fill_colour(plan, fill)

    def _pad(self, plan: Plan, before: np.ndarray, after: np.ndarray) -> None:
        if self.border_mode in _TILED:
            _tile(plan, before, after, Border(self.border_mode))
        else:
            plan.warp(
                matrices.shift(before), plan.size + before + after, fill=self._surround(plan, self.fill)
            )


class Warping(Bordered, Resampling):
    _choices: ClassVar[Choices] = {"interpolation": (0, 1, 2, 3)}

    def _warp(self, plan: Plan, reading: Reading, size: np.ndarray, fill: Any) -> None:
        """The matrix of the keypoints is the one that OpenCV is given."""
        matrix = (_TO_EDGES @ reading.points @ _TO_CENTRES).round(13)
        matrix = np.where(plan.active[:, None, None], matrix, np.eye(3))
        if self.border_mode in _TILED:
            seen = polygons.bounds(matrices.move(np.linalg.inv(matrix), polygons.frames(size)))
            margin = 2  # for the filter
            before = np.ceil(margin - seen[:, :2]).clip(0).astype(np.int64)
            after = np.ceil(seen[:, 2:] + margin - plan.size).clip(0).astype(np.int64)
            self._pad(plan, before, after)
            self._resample(plan, matrix @ matrices.shift(-before), size)
            return
        is_blended = self.border_mode == Border.CONSTANT and self.interpolation != Inter.NEAREST
        rim = Rim.BLENDED if is_blended else Rim.HARD
        self._resample(plan, matrix, size, fill=self._surround(plan, fill), rim=rim)
        read_last_move_as(plan.trace, reading)


def _tile(plan: Plan, before: np.ndarray, after: np.ndarray, border: Border) -> None:
    """Pad with copies of the picture. Semantic masks follow; other targets are refused."""
    before, after = before * plan.active[:, None], after * plan.active[:, None]
    old, size, everyone = plan.size, plan.size + before + after, np.arange(len(plan))
    shared = (old > 1) * (border == Border.REFLECT_101)  # neighbouring copies share their outermost pixel
    period = old - shared
    reach = [
        range(-math.ceil(a.max()), math.ceil(b.max()) + 1)
        for a, b in zip((before / period).T, (after / period).T, strict=True)
    ]
    pieces = []
    for place in map(np.array, itertools.product(*reach)):
        start = before + place * period
        mirrored = np.broadcast_to((place % 2 == 1) & (border != Border.WRAP), old.shape)
        matrix = matrices.stretch(np.where(mirrored, -1, 1), start + mirrored * old)
        box = np.concatenate([start.clip(0, size), (start + old).clip(0, size)], axis=1)
        pieces.append(Piece(everyone, matrix, box))
    plan.compose(pieces, size, None)
    plan.trace.history.append(Move(matrices.shift(before), plan.size, plan.active, clamps_boxes=True))
    plan.trace.mirrored = True
