"""The steps of timm's `create_transform`, whose chains are torchvision's. `STEPS`, at the end, lists them."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gpuaug import transforms as T
from gpuaug.interop import timm_policies, torchvision_steps
from gpuaug.interop.translator import Builder, Library, Translator, UntranslatableError
from gpuaug.plan.draws import Draws, normal
from gpuaug.plan.plan import Plan
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._base import RandomTransform, Transform
from gpuaug.transforms._crop import crop, pad
from gpuaug.transforms._neighbours import fill_with_noise
from gpuaug.transforms._resize import resize


def _with_each_interpolation(
    step: Any, translator: Translator, build: Callable[[str], Transform]
) -> Transform:
    """timm's "random" interpolation is a choice for each image."""
    modes = step.interpolation if isinstance(step.interpolation, tuple | list) else [step.interpolation]
    names = [arguments.resize_interpolation(mode, antialias=True) for mode in modes]
    if translator.form.container == "PIL":  # Pillow has a true nearest
        names = ["nearest-exact" if name == "nearest" else name for name in names]
    return build(names[0]) if len(names) == 1 else T.OneOf([build(name) for name in names])


def _resized_crop(step: Any, translator: Translator) -> Transform:
    return _with_each_interpolation(
        step, translator, lambda name: T.RandomResizedCrop(step.size, step.scale, step.ratio, name)
    )


class ResizeKeepRatio(Transform):
    def __init__(self, step: Any, interpolation: str) -> None:
        super().__init__()
        self._size, self._longest = arguments.size(step.size)[::-1], step.longest
        self._scale = (step.random_scale_prob, step.random_scale_range, step.random_scale_area)
        self._aspect = (step.random_aspect_prob, np.log(step.random_aspect_range).tolist())
        self._interpolation = interpolation

    def _plan(self, plan: Plan, draws: Draws) -> None:
        ratios = plan.size / self._size
        ratio = ratios.max(axis=1) * self._longest + ratios.min(axis=1) * (1 - self._longest)
        p, span, is_of_area = self._scale
        scale = np.where(draws.chance(p), draws.uniform(*span) ** (-0.5 if is_of_area else 1), 1)
        p, span = self._aspect
        aspect = np.where(draws.chance(p), np.exp(draws.uniform(*span) / 2), 1)
        size = plan.size * np.stack([scale * aspect, scale / aspect], axis=1) / ratio[:, None]
        resize(plan, np.rint(size).clip(1).astype(np.int64), self._interpolation)


class CropOrPad(Transform):
    """A window of `size` in the middle or at a random place. Where it is larger than the image, it pads."""

    def __init__(self, step: Any, at_random: bool) -> None:
        super().__init__()
        self._padding = T.Pad(0, step.fill, step.padding_mode)
        self._size, self._at_random = np.array(arguments.size(step.size)[::-1]), at_random

    def _plan(self, plan: Plan, draws: Draws) -> None:
        spare = plan.size - self._size
        distance = draws.integers(np.abs(spare) + 1, (2,))
        if not self._at_random:
            distance = np.where(spare < 0, -spare // 2, np.rint(spare / 2)).astype(np.int64)
        if (spare < 0).any():
            before = np.where(spare < 0, distance, 0)
            pad(plan, before, (-spare).clip(0) - before, self._padding.fill, self._padding.padding_mode)
        crop(plan, np.where(spare < 0, 0, distance), self._size)


def _crop_or_pad(at_random: bool) -> Builder:
    def build(step: Any, translator: Translator) -> Transform:
        translator.mask_fills.add(np.nan)
        return CropOrPad(step, at_random)

    return build


class RandomErasing(RandomTransform):
    """Unlike torchvision's, it can erase several rectangles, which share the area between them."""

    def __init__(self, step: Any) -> None:
        super().__init__(step.probability)
        self._area, self._log_aspect = (step.min_area, step.max_area), step.log_aspect_ratio
        self._counts = (step.min_count, step.max_count)
        self._per_pixel, self._coloured = step.per_pixel, step.rand_color
        self._shown = f"p={self.p:g}, mode={step.mode!r}"

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        least, most = self._counts
        count = least + draws.integers(most - least + 1)
        for index in range(most):
            area = draws.uniform(*self._area, shape=(10,)) * (plan.size.prod(axis=1) / count.clip(1))[:, None]
            aspect = np.exp(draws.uniform(self._log_aspect[0], self._log_aspect[1], (10,)))
            tries = np.rint(np.sqrt(np.stack([area / aspect, area * aspect], axis=2))).astype(np.int64)
            fits = np.all(tries < plan.size[:, None], axis=2)
            size = tries[np.arange(len(plan)), fits.argmax(axis=1)]
            corner = draws.integers(plan.size - size + 1, (2,))
            boxes = np.concatenate([corner, corner + size], axis=1)
            with plan.only((index < count) & fits.any(axis=1) & size.all(axis=1)):
                if self._per_pixel:
                    fill_with_noise(plan, draws, boxes)
                else:
                    colour = normal(draws, (plan.channels,)) * self._coloured
                    plan.paint(boxes, np.broadcast_to(colour, (len(plan), plan.planes)))


def _erasing(step: Any, translator: Translator) -> Transform:
    if translator.form.container not in ("Tensor", "Image") or translator.form.dtype == torch.uint8:
        raise UntranslatableError(step, "is not given a float tensor")
    return RandomErasing(step)


def _policy(kind: Callable[[Any], Transform]) -> Builder:
    def build(step: Any, translator: Translator) -> Transform:
        if translator.form.normalised or translator.form.container == "array":
            raise UntranslatableError(step, "is not given a PIL image")
        return kind(step)

    return build


STEPS: dict[str, Builder] = {
    "RandomResizedCropAndInterpolation": _resized_crop,
    "ResizeKeepRatio": lambda step, translator: _with_each_interpolation(
        step, translator, lambda name: ResizeKeepRatio(step, name)
    ),
    "CenterCropOrPad": _crop_or_pad(at_random=False),
    "RandomCropOrPad": _crop_or_pad(at_random=True),
    "TrimBorder": lambda step, translator: T.Pad(-step.border_size),
    "RandAugment": _policy(timm_policies.RandAugment),
    "AutoAugment": _policy(timm_policies.AutoAugment),
    "AugMixAugment": _policy(timm_policies.AugMix),
    "RandomErasing": _erasing,
    "MaybeToTensor": torchvision_steps.STEPS["ToTensor"],
    "MaybePILToTensor": torchvision_steps.STEPS["PILToTensor"],
}

LIBRARY = Library("timm", "timm.data", STEPS)
