"""Albumentations' crops that keep all boxes."""

import numpy as np

from gpuaug.errors import InputError
from gpuaug.interop.albumentations.canvas import Resizing
from gpuaug.interop.albumentations.step import Step, between
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.transforms._crop import crop


class BBoxSafeRandomCrop(Step):
    erosion_rate: float

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        low, high, has_boxes = self._around_boxes(plan)
        start = (low * draws.uniform(shape=(2,))).astype(np.int64)
        size = (high + (plan.size - high) * draws.uniform(shape=(2,)) + 1e-4).astype(np.int64) - start
        # Without boxes, the crop has the image's proportions.
        width, height = plan.size.T
        free = between(draws, (height * (1 - self.erosion_rate)).astype(np.int64), height)
        size = np.where(has_boxes, size, np.column_stack([free * width // height, free])).clip(1)
        start = np.where(has_boxes, start, draws.integers(plan.size - size + 1, (2,)))
        crop(plan, np.minimum(start, plan.size - size), size)

    def _around_boxes(self, plan: Plan) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The corners of what must stay of each picture, and `(N, 1)` whether anything must."""
        if (seen := plan.boxes()) is None:
            raise InputError(f'{type(self).__name__} needs "bboxes", and a chain with bbox_params')
        count, low, high = (
            np.bincount(seen.sample, minlength=len(plan))[:, None],
            1.0 * plan.size,
            0.0 * plan.size,
        )
        np.minimum.at(low, seen.sample, seen.boxes[:, :2])
        np.maximum.at(high, seen.sample, seen.boxes[:, 2:])
        spare = (high - low) * (self.erosion_rate / 2) * (count > 1)  # a lone box is not eroded
        low, high = (end.clip(0, plan.size) for end in (low + spare, high - spare))
        return low, high, (count > 0) & (self.erosion_rate < 1)


class RandomSizedBBoxSafeCrop(BBoxSafeRandomCrop, Resizing):
    height: int
    width: int

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        super()._plan_chosen(plan, draws)
        self._resize(plan, np.array([self.width, self.height]))
