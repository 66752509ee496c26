"""Albumentations' crops, pads and resizes."""

from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from gpuaug.errors import InputError
from gpuaug.interop.albumentations.canvas import Bordered, Resizing
from gpuaug.interop.albumentations.step import Choices, Step, between
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Range
from gpuaug.transforms._crop import crop, propose_rectangles

# The share of the padding that goes on the left and on the top, by where the image is to lie.
_SHARE_BEFORE = {
    "center": (0.5, 0.5),
    "top_left": (0, 0),
    "top_right": (1, 0),
    "bottom_left": (0, 1),
    "bottom_right": (1, 1),
}
_POSITIONS = (*_SHARE_BEFORE, "random")


def _split(padding: np.ndarray, position: str, draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    if position == "random":
        before = draws.integers(padding + 1, (2,))
    else:
        before = (padding * _SHARE_BEFORE[position]).astype(np.int64)
    return before, padding - before


def _crop_anywhere(plan: Plan, size: np.ndarray, draws: Draws) -> None:
    crop(plan, draws.integers(plan.size - size + 1, (2,)), size)


class Pad(Bordered):
    padding: Any

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        sides = np.full((len(plan), 4), np.resize(self.padding, 4))
        self._pad(plan, sides[:, :2], sides[:, 2:])


class PadIfNeeded(Bordered):
    min_height: int | None
    min_width: int | None
    pad_height_divisor: int | None
    pad_width_divisor: int | None
    position: str

    _derived = ("padding",)
    _choices: ClassVar[Choices] = {"position": _POSITIONS}

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        # Each side has either a minimum or a divisor.
        short = np.array([self.min_width or 0, self.min_height or 0]) - plan.size
        uneven = -plan.size % (self.pad_width_divisor or 1, self.pad_height_divisor or 1)
        self._pad(plan, *_split(np.maximum(short, uneven), self.position, draws))


class _PaddedCrop(Bordered):
    pad_if_needed: bool
    pad_position: str

    _choices: ClassVar[Choices] = {"pad_position": _POSITIONS}

    @property
    def _has_border(self) -> bool:
        return self.pad_if_needed

    def _missing(self, plan: Plan, width: int, height: int) -> np.ndarray:
        missing = ((width, height) - plan.size).clip(0) * plan.active[:, None]
        if missing.any() and not self.pad_if_needed:
            found = "x".join(map(str, plan.size[missing.any(axis=1)][0, ::-1]))
            raise InputError(
                f"{type(self).__name__} needs {height}x{width} pixels, but an image has {found}; "
                "pass pad_if_needed=True"
            )
        return missing


class _SizedCrop(_PaddedCrop):
    height: int
    width: int

    def _make_room(self, plan: Plan, draws: Draws) -> np.ndarray:
        missing = self._missing(plan, self.width, self.height)
        if self.pad_if_needed:
            self._pad(plan, *_split(missing, self.pad_position, draws))
        return np.array([self.width, self.height])


class RandomCrop(_SizedCrop):
    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        _crop_anywhere(plan, self._make_room(plan, draws), draws)


class CenterCrop(_SizedCrop):
    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        size = self._make_room(plan, draws)
        crop(plan, (plan.size - size) // 2, size)


class Crop(_PaddedCrop):
    x_min: int
    y_min: int
    x_max: int
    y_max: int

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        missing = self._missing(plan, self.x_max, self.y_max)
        if self.pad_if_needed:  # the far sides get all that is missing, whatever the near ones get
            self._pad(plan, _split(missing, self.pad_position, draws)[0], missing)
        corner = np.full(plan.size.shape, (self.x_min, self.y_min))
        crop(plan, corner, (self.x_max, self.y_max) - corner)


class RandomCropFromBorders(Step):
    crop_left: float
    crop_right: float
    crop_top: float
    crop_bottom: float

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        start = between(draws, 0, (plan.size * (self.crop_left, self.crop_top)).astype(np.int64), (2,))
        least = (plan.size * (1 - self.crop_right, 1 - self.crop_bottom)).astype(np.int64)
        crop(plan, start, between(draws, np.maximum(start + 1, least), plan.size, (2,)) - start)


class RandomResizedCrop(Resizing):
    size: tuple[int, int]
    scale: Range
    ratio: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        tries = propose_rectangles(plan.size, self.scale, self.ratio, draws)
        fits = np.all((tries > 0) & (tries <= plan.size[:, None]), axis=2)
        central = np.rint(plan.size[:, ::-1] * (self.ratio[1], 1 / self.ratio[0])).clip(1, plan.size)
        found = fits.any(axis=1)[:, None]
        size = np.where(found, tries[np.arange(len(plan)), fits.argmax(axis=1)], central.astype(np.int64))
        crop(plan, np.where(found, draws.integers(plan.size - size + 1, (2,)), (plan.size - size) // 2), size)
        self._resize(plan, np.array(self.size[::-1]))


class RandomSizedCrop(Resizing):
    size: tuple[int, int]
    min_max_height: tuple[int, int]
    w2h_ratio: float

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        size = (between(draws, *self.min_max_height)[:, None] * (self.w2h_ratio, 1)).astype(np.int64)
        _crop_anywhere(plan, size.clip(1, plan.size), draws)
        self._resize(plan, np.array(self.size[::-1]))


class Resize(Resizing):
    height: int
    width: int

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        self._resize(plan, np.array([self.width, self.height]))


class RandomScale(Resizing):
    scale_limit: Range

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        scale = np.where(plan.active, draws.uniform(*self.scale_limit) + 1, 1)
        self._resize(plan, (plan.size * scale[:, None]).astype(np.int64), scale)


class _MaxSize(Resizing):
    max_size: Any
    max_size_hw: tuple[int | None, int | None] | None

    _choose: ClassVar[Callable[..., np.ndarray]]
    """Which of the two sides' scales is taken."""

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        if self.max_size_hw is None or self.max_size is not None:
            sizes = np.array(self.max_size if arguments.is_sequence(self.max_size) else [self.max_size])
            wanted = sizes[draws.integers(len(sizes))][:, None]
        else:
            wanted = np.array(self.max_size_hw[::-1], float)  # NaN for a side that is free
        scale = type(self)._choose(wanted / plan.size, axis=1)
        self._resize(plan, np.rint(plan.size * scale[:, None]).clip(1).astype(np.int64), scale)


class LongestMaxSize(_MaxSize):
    _choose = np.nanmin


class SmallestMaxSize(_MaxSize):
    _choose = np.nanmax
