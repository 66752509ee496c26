"""torchvision's steps on tones and channels. Each is a colour step in the plan."""

from typing import Any

import numpy as np

from gpuaug.errors import ArgumentError
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Colour
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Range
from gpuaug.transforms._colour import ColourTransform

ColourStep = tuple[Any, ...]
"""The arguments of `Plan.recolour`."""

INVERTING: ColourStep = (Colour.LINEAR, -1, -1, -1, 1, 1, 1)


def threshold_at(value: np.ndarray | float, is_float: np.ndarray) -> np.ndarray:
    """Where "`value` or more" begins, from 0 to 1. For uint8, that takes in all that rounds up to it."""
    return np.where(is_float, value - 1e-6, (np.ceil(np.multiply(value, 255) - 1e-4) - 0.5) / 255)


def solarising(threshold: np.ndarray | float, is_float: np.ndarray) -> ColourStep:
    return Colour.TWO_LINES, threshold_at(threshold, is_float), 1, 0, -1, 1


def posterising(bits: np.ndarray | int, is_float: np.ndarray) -> ColourStep:
    levels = 2.0**bits
    return Colour.POSTERISE, levels, np.where(is_float, 1, 256 / 255) / levels


def permute_channels(plan: Plan, draws: Draws) -> None:
    order = draws.uniform(shape=(3,)).argsort(axis=1)
    if plan.channels == 3:
        plan.recolour(Colour.PICK, *order.T)


class Grayscale(ColourTransform):
    """Make every image grey, with one channel or three, as torchvision does."""

    _takes_bands = False

    def __init__(self, num_output_channels: int = 1) -> None:
        super().__init__()
        if num_output_channels not in (1, 3):
            raise ArgumentError(f"num_output_channels must be 1 or 3, not {num_output_channels!r}")
        self.num_output_channels = int(num_output_channels)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        if plan.channels == 3:
            plan.recolour(Colour.GREY_BLEND, 0)
        plan.set_channels(self.num_output_channels)


class ThreeChannels(ColourTransform):
    """torchvision's `RGB`: a grey image's channel is repeated."""

    _takes_bands = False

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.set_channels(3)


class RandomInvert(ColourTransform):
    """Invert the colours with probability `p`, as torchvision does."""

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.rescale(-1, 1)


class RandomSolarize(ColourTransform):
    """Invert the values of `threshold` or more, with probability `p`, as torchvision does.

    A threshold above 1 is a level from 0 to 255, and one below 1 is a share of white, whatever the dtype.
    """

    def __init__(self, threshold: float, p: float = 0.5) -> None:
        super().__init__(p)
        self.threshold = arguments.number("threshold", threshold, 0, 256)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        if plan.stepwise or self.threshold == 1:  # a translated chain goes by the dtype alone
            threshold = self.threshold / plan.white
        else:
            threshold = np.full(len(plan), self.threshold / (255 if self.threshold > 1 else 1))
        plan.recolour(*solarising(threshold, plan.is_float))


class RandomPosterize(ColourTransform):
    """Keep the highest `bits` bits of each value, with probability `p`, as torchvision does."""

    def __init__(self, bits: int, p: float = 0.5) -> None:
        super().__init__(p)
        self.bits = arguments.whole("bits", bits, 0)
        if self.bits > 8:
            raise ArgumentError(f"bits must be from 0 to 8, not {bits!r}")

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.recolour(*posterising(self.bits, plan.is_float))


class _Measuring(ColourTransform):
    _takes_bands = False
    _kind: Colour

    def __init__(self, p: float = 0.5) -> None:
        super().__init__(p)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        plan.settle(as_bytes=True)
        plan.recolour(self._kind)

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        return np.ones(len(size))


class RandomAutocontrast(_Measuring):
    """Stretch each channel to the full range, with probability `p`, as torchvision does."""

    _kind = Colour.STRETCH


class RandomEqualize(_Measuring):
    """Equalise each channel's histogram, with probability `p`, as torchvision does."""

    _kind = Colour.EQUALISE


class RandomChannelPermutation(ColourTransform):
    """Put the channels in a random order, as torchvision does."""

    _takes_bands = False

    def __init__(self) -> None:
        super().__init__()

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        permute_channels(plan, draws)


class RandomPhotometricDistort(ColourTransform):
    """SSD's colour changes, as torchvision makes them. Each has the chance `p`, as has a new channel order.

    Contrast comes before saturation and hue for half of the images, and after them for the rest.
    """

    def __init__(
        self,
        brightness: Range = (0.875, 1.125),
        contrast: Range = (0.5, 1.5),
        saturation: Range = (0.5, 1.5),
        hue: Range = (-0.05, 0.05),
        p: float = 0.5,
    ) -> None:
        super().__init__(p)
        self.brightness = arguments.span("brightness", brightness, 0)
        self.contrast = arguments.span("contrast", contrast, 0)
        self.saturation = arguments.span("saturation", saturation, 0)
        self.hue = arguments.span("hue", hue, -0.5, 0.5)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        plan.refuse_bands(type(self).__name__)
        brightens, contrasts, saturates, turns, permutes = (draws.uniform(shape=(5,)) < self.p).T
        ranges = (self.brightness, self.contrast, self.saturation, self.hue)
        brightness, contrast, saturation, hue = (draws.uniform(*span) for span in ranges)
        contrast_is_last = contrasts & draws.chance(0.5)

        def saturate_and_turn(chosen: np.ndarray) -> None:
            if plan.channels == 3:
                plan.recolour(Colour.GREY_BLEND * (saturates & chosen), saturation)
                plan.recolour(Colour.HUE_SATURATION * (turns & chosen), hue, 1)

        # Everyone's contrast is lined up, so that one extra pass serves the whole batch.
        plan.recolour(Colour.GAIN * brightens, brightness)
        saturate_and_turn(contrast_is_last)
        with plan.only(contrasts):
            plan.settle(as_bytes=True)
            plan.recolour(Colour.CONTRAST, contrast)
        saturate_and_turn(~contrast_is_last)
        with plan.only(permutes):
            permute_channels(plan, draws)

    def _detail_needed(self, size: np.ndarray) -> np.ndarray:
        return np.ones(len(size))
