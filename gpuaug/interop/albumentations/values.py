"""Albumentations' steps that change what the numbers mean, and its dropout."""

from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import torch

from gpuaug.errors import InputError
from gpuaug.interop.albumentations.canvas import block_masks, fill_colour
from gpuaug.interop.albumentations.step import Choices, Step, between
from gpuaug.interop.translator import Form, Translator, UntranslatableError
from gpuaug.plan.draws import Draws
from gpuaug.plan.keyword_log import Holes
from gpuaug.plan.keyword_targets import note
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Range


class NoOp(Step):
    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        pass


class _ToFloats(Step):
    def _dtype_after(self, dtype: torch.dtype | None) -> torch.dtype:
        return torch.float32


class Normalize(_ToFloats):
    mean_np: np.ndarray
    denominator: np.ndarray
    normalization: str

    _derived = ("mean", "std", "max_pixel_value")
    _choices: ClassVar[Choices] = {"normalization": ("standard",)}

    def _enter(self, step: Any, translator: Translator) -> None:
        self._shown = f"mean={step.mean}, std={step.std}"
        arguments.numbers("mean", self.mean_np, None)
        arguments.numbers("1 / std", self.denominator, None)
        translator.form = Form("array", torch.float32, normalised=True)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        mean = arguments.rgb(plan, self.mean_np.tolist(), "mean")
        gain = arguments.rgb(plan, self.denominator.tolist(), "1 / std")
        plan.rescale(gain * plan.white[:, None], -mean * gain)
        plan.convert()
        plan.normalised = plan.normalised | plan.active


class ToFloat(_ToFloats):
    max_value: float | None

    def _enter(self, step: Any, translator: Translator) -> None:
        if translator.form.dtype != torch.float32:
            translator.form = Form("array", torch.float32, normalised=(self.max_value or 255) < 255)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        if self.max_value:
            with plan.only((plan.white > 1) & (plan.white != self.max_value)):  # floats are left as they are
                if plan.active.any():
                    plan.rescale(plan.white[:, None] / self.max_value)
                plan.normalised = plan.normalised | (plan.active & (self.max_value < 255))
        plan.convert()


class ToTensorV2(Step):
    transpose_mask: bool

    def _enter(self, step: Any, translator: Translator) -> None:
        translator.form = replace(translator.form, container="Tensor")

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        if plan.trace.keyword_log is not None:
            plan.trace.keyword_log.transposes_masks = self.transpose_mask


class CoarseDropout(Step):
    num_holes_range: tuple[int, int]
    hole_height_range: Range
    hole_width_range: Range
    fill: Any
    fill_mask: Any

    def _enter(self, step: Any, translator: Translator) -> None:
        if not isinstance(self.fill, str):
            arguments.numbers("fill", self.fill, None)
        elif self.fill != "random_uniform":
            raise UntranslatableError(
                step, f"has fill={self.fill!r}; we have only numbers and 'random_uniform'"
            )

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        most, frame = self.num_holes_range[1], plan.size[:, None]
        low, high = np.array([self.hole_width_range, self.hole_height_range]).T[:, None, None]
        if self.hole_height_range[1] >= 1:  # the height alone decides that both are in pixels
            low, high = low.astype(np.int64), np.minimum(high, frame).astype(np.int64)
            if (high < low)[plan.active].any():
                raise InputError("CoarseDropout's smallest hole does not fit an image")
            size = between(draws, low, high, (most, 2))
        else:
            size = (frame * draws.uniform(low, high, (most, 2))).astype(np.int64).clip(0, frame)
        size *= (np.arange(most) < between(draws, *self.num_holes_range)[:, None])[..., None]
        corner = draws.integers(frame - size + 1, (most, 2))
        holes = np.concatenate([corner, corner + size], axis=2)
        colours = self._colours(plan, draws, most)
        for hole in range(most):
            with plan.only(size[:, hole].min(axis=1) > 0):
                if plan.active.any():
                    plan.paint(holes[:, hole], colours[:, hole])
        note(plan.trace, Holes(plan.active, holes))
        if self.fill_mask is not None:
            block_masks(plan, f"CoarseDropout has fill_mask={self.fill_mask}")

    def _colours(self, plan: Plan, draws: Draws, count: int) -> np.ndarray:
        if isinstance(self.fill, str):
            return draws.uniform(shape=(count, plan.channels)).repeat(plan.planes // plan.channels, axis=2)
        return fill_colour(plan, self.fill)[:, None].repeat(count, axis=1)
