"""torchvision's RandAugment, TrivialAugmentWide, AutoAugment and AugMix, as tables of operations."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from gpuaug.errors import ArgumentError
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Filter, Rim
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Colour
from gpuaug.transforms._base import Transform
from gpuaug.transforms._slots import Op, Slot, Warping, plan_mixture, plan_slot

_FILTERS = {"nearest": Filter.NEAREST, "bilinear": Filter.ALIASED, "bicubic": Filter.PILLOW_CUBIC}
_FACTORS = (Op.BRIGHTNESS, Op.SATURATION, Op.CONTRAST, Op.SHARPNESS)
_NAMES = {
    "ShearX": Op.SHEAR_X,
    "ShearY": Op.SHEAR_Y,
    "TranslateX": Op.TRANSLATE_X,
    "TranslateY": Op.TRANSLATE_Y,
    "Rotate": Op.ROTATE,
    "Brightness": Op.BRIGHTNESS,
    "Color": Op.SATURATION,
    "Contrast": Op.CONTRAST,
    "Sharpness": Op.SHARPNESS,
    "Posterize": Op.POSTERISE,
    "Solarize": Op.SOLARISE,
    "AutoContrast": Op.AUTOCONTRAST,
    "Equalize": Op.EQUALISE,
    "Invert": Op.INVERT,
}


class _Space:
    """Each operation's amount at the least magnitude, and how far it goes either way at the most."""

    def __init__(
        self, shear: float, shift: float, degrees: float, factor: float, bits: tuple[int, int] = (8, 4)
    ) -> None:
        """A `shift` under 1 is a share of the side."""
        spans: Mapping[Op, tuple[float, float]] = {
            **dict.fromkeys((Op.SHEAR_X, Op.SHEAR_Y), (0, shear)),
            **dict.fromkeys((Op.TRANSLATE_X, Op.TRANSLATE_Y), (0, shift)),
            **dict.fromkeys(_FACTORS, (1, factor)),
            Op.ROTATE: (0, degrees),
            Op.POSTERISE: (bits[0], bits[1] - bits[0]),
            Op.SOLARISE: (1, -1),
        }
        self._start, self._reach = np.array([spans.get(op, (0, 0)) for op in Op]).T
        self._shifts_by_side = shift < 1

    def slot(self, op: np.ndarray, magnitude: np.ndarray | float, size: np.ndarray, draws: Draws) -> Slot:
        """`magnitude` is from 0 to 1."""
        change = self._reach[op] * magnitude
        # Only posterising and solarising go one way, which is down.
        amount = self._start[op] + np.where(draws.chance(0.5) & (change > 0), -change, change)
        side = np.where(op == Op.TRANSLATE_X, *size.T) if self._shifts_by_side else 1
        pixels = np.trunc((amount * side).round(6))
        amount = np.where((op == Op.TRANSLATE_X) | (op == Op.TRANSLATE_Y), pixels, amount)
        return op, np.where(op == Op.POSTERISE, np.rint(amount), amount)


_USUAL = _Space(shear=0.3, shift=150 / 331, degrees=30, factor=0.9)
_WIDE = _Space(shear=0.99, shift=32, degrees=135, factor=0.99, bits=(8, 2))
_MIXING = _Space(shear=0.3, shift=1 / 3, degrees=30, factor=0.9, bits=(4, 0))

_CHOICES = np.array([op for op in Op if op not in (Op.SOLARISE_ADD, Op.INVERT)])


def _one_of(choices: np.ndarray, draws: Draws) -> np.ndarray:
    return choices[draws.integers(len(choices))]


class _Policy(Transform):
    _follows_pillow = False
    """Whether it stands for a step on PIL images, whose warps have hard edges."""

    def __init__(self, interpolation: Any, fill: Colour | None) -> None:
        super().__init__()
        self.interpolation = arguments.interpolation(interpolation, tuple(_FILTERS))
        self.fill = None if fill is None else arguments.torchvision_fill(fill)

    def _warping(self, plan: Plan) -> Warping:
        plan.refuse_bands(type(self).__name__)
        blends = self.interpolation == "bilinear" and not self._follows_pillow
        rim = Rim.HARD if not blends else Rim.BLENDED if self.fill is None else Rim.TORCHVISION
        return Warping(_FILTERS[self.interpolation], arguments.native_fill(plan, self.fill or 0), rim)


class RandAugment(_Policy):
    """Give each sample `num_ops` of fourteen operations, all at one magnitude, as torchvision does."""

    def __init__(
        self,
        num_ops: int = 2,
        magnitude: int = 9,
        num_magnitude_bins: int = 31,
        interpolation: Any = "nearest",
        fill: Colour | None = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_ops = arguments.whole("num_ops", num_ops, 0)
        self.magnitude = arguments.whole("magnitude", magnitude, 0)
        least = max(self.magnitude + 1, 2)
        self.num_magnitude_bins = arguments.whole("num_magnitude_bins", num_magnitude_bins, least)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        magnitude, warping = self.magnitude / (self.num_magnitude_bins - 1), self._warping(plan)
        for _ in range(self.num_ops):
            plan_slot(plan, _USUAL.slot(_one_of(_CHOICES, draws), magnitude, plan.size, draws), warping)


class TrivialAugmentWide(_Policy):
    """Give each sample one of fourteen operations, at a random magnitude, as torchvision does."""

    def __init__(
        self, num_magnitude_bins: int = 31, interpolation: Any = "nearest", fill: Colour | None = None
    ) -> None:
        super().__init__(interpolation, fill)
        self.num_magnitude_bins = arguments.whole("num_magnitude_bins", num_magnitude_bins, 2)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        magnitude = draws.integers(self.num_magnitude_bins) / (self.num_magnitude_bins - 1)
        plan_slot(
            plan, _WIDE.slot(_one_of(_CHOICES, draws), magnitude, plan.size, draws), self._warping(plan)
        )


class AutoAugment(_Policy):
    """Give each sample one of a learned policy's 25 pairs of operations, as torchvision does.

    `policy` is "imagenet", "cifar10" or "svhn", or torchvision's `AutoAugmentPolicy`.
    """

    def __init__(
        self, policy: Any = "imagenet", interpolation: Any = "nearest", fill: Colour | None = None
    ) -> None:
        from torchvision import transforms  # it has the learned tables, and is slow to import

        super().__init__(interpolation, fill)
        self.policy = getattr(policy, "value", policy)
        names = tuple(known.value for known in transforms.AutoAugmentPolicy)
        if self.policy not in names:
            raise ArgumentError(f"policy must be one of {names}, not {policy!r}")
        pairs = transforms.AutoAugment(transforms.AutoAugmentPolicy(self.policy)).policies
        self._pairs = np.array([[(_NAMES[name], p, level or 0) for name, p, level in pair] for pair in pairs])

    def _plan(self, plan: Plan, draws: Draws) -> None:
        warping = self._warping(plan)
        for op, p, level in _one_of(self._pairs, draws).transpose(1, 2, 0):
            op = op.astype(np.int64) * (draws.uniform() < p)
            plan_slot(plan, _USUAL.slot(op, level / 9, plan.size, draws), warping)


class AugMix(_Policy):
    """Blend each image with `mixture_width` chains of operations on it, as torchvision does.

    The chains move the picture in different ways, so boxes, masks and keypoints are refused.
    """

    def __init__(
        self,
        severity: int = 3,
        mixture_width: int = 3,
        chain_depth: int = -1,
        alpha: float = 1.0,
        all_ops: bool = True,
        interpolation: Any = "bilinear",
        fill: Colour | None = None,
    ) -> None:
        super().__init__(interpolation, fill)
        self.severity = arguments.whole("severity", severity)
        if self.severity > 10:
            raise ArgumentError(f"severity must be from 1 to 10, not {severity!r}")
        self.mixture_width = arguments.whole("mixture_width", mixture_width)
        self.chain_depth = arguments.whole("chain_depth", chain_depth, -1)
        self.alpha = arguments.number("alpha", alpha, 0, open_ends=True)
        self.all_ops = all_ops

    def _plan(self, plan: Plan, draws: Draws) -> None:
        choices = np.setdiff1d(_CHOICES, (Op.IDENTITY, *(() if self.all_ops else _FACTORS)))
        warping, is_fixed = self._warping(plan), self.chain_depth > 0

        def slot(applies: np.ndarray | bool) -> tuple[Slot, Warping]:
            op, magnitude = _one_of(choices, draws) * applies, draws.integers(self.severity) / 9
            return _MIXING.slot(op, magnitude, plan.size, draws), warping

        def chain() -> list[tuple[Slot, Warping]]:
            depth = self.chain_depth if is_fixed else draws.integers(3) + 1
            return [slot(index < depth) for index in range(self.chain_depth if is_fixed else 3)]

        plan_mixture(plan, draws, self.alpha, [chain() for _ in range(self.mixture_width)])
