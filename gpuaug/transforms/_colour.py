"""Colour transforms. Each is a step in the plan, and costs no pass of its own."""

import math

import numpy as np

from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Colour
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Range
from gpuaug.transforms._base import RandomTransform


class ColourTransform(RandomTransform):
    def _detail_needed(self, size: np.ndarray) -> np.ndarray | None:
        return None


class RandomHue(ColourTransform):
    """Turn the hue by up to `turns` of the colour wheel either way, or within a range."""

    _takes_bands = False

    def __init__(self, turns: float | Range, p: float = 1.0) -> None:
        super().__init__(p)
        self.turns = arguments.span("turns", turns, -0.5, 0.5, around=0)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.recolour(Colour.HUE_SATURATION, draws.uniform(*self.turns), 1)


class RandomSaturation(ColourTransform):
    """Multiply the S of HSV by a factor in the range `factor`, as Kornia does."""

    _takes_bands = False

    def __init__(self, factor: Range, p: float = 1.0) -> None:
        super().__init__(p)
        self.factor = arguments.span("factor", factor, 0)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.recolour(Colour.HUE_SATURATION, 0, draws.uniform(*self.factor))


class RandomExposure(ColourTransform):
    """Multiply R, G and B by a factor in the range `factor`, and clamp them, as Darknet does."""

    def __init__(self, factor: Range, p: float = 1.0) -> None:
        super().__init__(p)
        self.factor = arguments.span("factor", factor, 0)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.recolour(Colour.GAIN, draws.uniform(*self.factor))


class RandomGamma(ColourTransform):
    """Raise each value (0-1) to a power in the range `gamma`. Above 1 darkens."""

    def __init__(self, gamma: Range, p: float = 1.0) -> None:
        super().__init__(p)
        self.gamma = arguments.span("gamma", gamma, 0, open_ends=True)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.recolour(Colour.GAMMA, draws.uniform(*self.gamma))


class RandomHSV(ColourTransform):
    """YOLO's HSV gain: turn the hue, and multiply S and V, each clipped at 1.

    `hue` is in turns. For `saturation` and `value`, a number `x` means factors from `1 - x` to `1 + x`.
    """

    _takes_bands = False

    def __init__(
        self,
        hue: float | Range = 0.015,
        saturation: float | Range = 0.7,
        value: float | Range = 0.4,
        p: float = 1.0,
    ) -> None:
        super().__init__(p)
        self.hue = arguments.span("hue", hue, -0.5, 0.5, around=0)
        self.saturation = arguments.span("saturation", saturation, 0, around=1)
        self.value = arguments.span("value", value, 0, around=1)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.recolour(Colour.HUE_SATURATION, draws.uniform(*self.hue), draws.uniform(*self.saturation))
        plan.recolour(Colour.VALUE, draws.uniform(*self.value))


class RandomGrayscale(ColourTransform):
    """Make the image grey with probability `p`, keeping its channels, as torchvision does."""

    _takes_bands = False

    def __init__(self, p: float = 0.1) -> None:
        super().__init__(p)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        if plan.channels == 3:
            plan.recolour(Colour.GREY_BLEND, 0)


class ColorJitter(ColourTransform):
    """Change brightness, contrast, saturation and hue in a random order, as torchvision does.

    Contrast needs the mean of the image at that point, which costs a second pass.
    """

    _KINDS = (Colour.GAIN, Colour.CONTRAST, Colour.GREY_BLEND, Colour.HUE_SATURATION)

    def __init__(
        self,
        brightness: float | Range | None = None,
        contrast: float | Range | None = None,
        saturation: float | Range | None = None,
        hue: float | Range | None = None,
    ) -> None:
        super().__init__()
        self.brightness = _factors("brightness", brightness)
        self.contrast = _factors("contrast", contrast)
        self.saturation = _factors("saturation", saturation)
        turns = (0, 0) if hue is None else arguments.span("hue", hue, -0.5, 0.5, around=0)
        self.hue = turns if any(turns) else None

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        if self.contrast or self.saturation or self.hue:
            plan.refuse_bands("ColorJitter, with more than brightness,")
        ranges = (self.brightness, self.contrast, self.saturation if plan.channels == 3 else None, self.hue)
        order = draws.uniform(shape=(4,)).argsort(axis=1)
        kinds = np.array(
            [kind if span else Colour.NONE for kind, span in zip(self._KINDS, ranges, strict=True)]
        )[order]
        low, high = np.array([span or (0, 0) for span in ranges]).T
        amounts = self._amounts(plan, draws.uniform(low[None], high[None], (4,)))
        amounts = np.take_along_axis(amounts, order, axis=1)
        # Everyone's contrast is lined up, so that one extra pass serves the whole batch.
        is_contrast = kinds == Colour.CONTRAST
        later = is_contrast.cumsum(axis=1) > is_contrast
        for phase in (~later & ~is_contrast, is_contrast, later):
            slots = np.argsort(~phase, axis=1, kind="stable")[:, : phase.sum(axis=1).max()]
            chosen = (np.take_along_axis(table, slots, axis=1).T for table in (kinds * phase, amounts))
            for kind, amount in zip(*chosen, strict=True):
                plan.recolour(kind, amount, 1)

    def _amounts(self, plan: Plan, drawn: np.ndarray) -> np.ndarray:
        """The `(N, 4)` amounts as they are used. Another library may round them."""
        return drawn

    def _detail_needed(self, size: np.ndarray) -> np.ndarray | None:
        return np.ones(len(size)) if self.contrast else None


def _factors(name: str, value: float | Range | None) -> Range | None:
    if value is not None and not arguments.is_sequence(value):
        spread = arguments.number(name, value, 0, math.inf)
        value = (max(1 - spread, 0), 1 + spread)
    factors = (1.0, 1.0) if value is None else arguments.span(name, value, 0)
    return None if factors == (1, 1) else factors
