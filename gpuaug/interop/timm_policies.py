"""timm's RandAugment, AutoAugment and AugMix. They differ from torchvision's in every number."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuaug.errors import ArgumentError
from gpuaug.plan.draws import Draws, normal
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Filter
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._base import Transform
from gpuaug.transforms._slots import Op, Slot, Warping, plan_mixture, plan_slot

_FILTERS = {"nearest": Filter.NEAREST, "bilinear": Filter.ALIASED, "bicubic": Filter.PILLOW_CUBIC}


class _Scale(NamedTuple):
    """An operation's amount is `start`, plus `reach` for every 10 of magnitude, kept within its limits."""

    op: Op
    start: float = 0
    reach: float = 0
    is_signed: bool = False
    is_whole: bool = False
    least: float = -math.inf
    most: float = math.inf
    is_share_of_side: bool = False


def _scales(settings: dict[str, Any]) -> dict[str, _Scale]:
    pixels, share = settings.get("translate_const", 0), settings.get("translate_pct", 0.45)
    factors = {
        "Brightness": Op.BRIGHTNESS,
        "Color": Op.SATURATION,
        "Contrast": Op.CONTRAST,
        "Sharpness": Op.SHARPNESS,
    }
    return {
        "AutoContrast": _Scale(Op.AUTOCONTRAST),
        "Equalize": _Scale(Op.EQUALISE),
        "Invert": _Scale(Op.INVERT),
        "Rotate": _Scale(Op.ROTATE, 0, 30, is_signed=True),
        "ShearX": _Scale(Op.SHEAR_X, 0, 0.3, is_signed=True),
        "ShearY": _Scale(Op.SHEAR_Y, 0, 0.3, is_signed=True),
        "TranslateX": _Scale(Op.TRANSLATE_X, 0, pixels, is_signed=True),
        "TranslateY": _Scale(Op.TRANSLATE_Y, 0, pixels, is_signed=True),
        "TranslateXRel": _Scale(Op.TRANSLATE_X, 0, share, is_signed=True, is_share_of_side=True),
        "TranslateYRel": _Scale(Op.TRANSLATE_Y, 0, share, is_signed=True, is_share_of_side=True),
        "Posterize": _Scale(Op.POSTERISE, 0, 4, is_whole=True, most=8),
        "PosterizeIncreasing": _Scale(Op.POSTERISE, 4, -4, is_whole=True, least=0),
        "PosterizeOriginal": _Scale(Op.POSTERISE, 4, 4, is_whole=True, most=8),
        "Solarize": _Scale(Op.SOLARISE, 0, 256, is_whole=True, most=256),
        "SolarizeIncreasing": _Scale(Op.SOLARISE, 256, -256, is_whole=True, least=0),
        "SolarizeAdd": _Scale(Op.SOLARISE_ADD, 0, 110, is_whole=True, most=128),
        "Desaturate": _Scale(Op.SATURATION, 0.5, -0.5, least=0),
        **{name: _Scale(op, 0.1, 1.8) for name, op in factors.items()},
        **{
            f"{name}Increasing": _Scale(op, 1, 0.9, is_signed=True, least=0.1) for name, op in factors.items()
        },
    }


class _Policy(Transform):
    """Holds timm's `AugmentOp`s as a table with a row for each."""

    def __init__(self, ops: Sequence[Any]) -> None:
        super().__init__()
        for op in ops:
            if type(op).__module__ != "timm.data.auto_augment" or op.name not in _scales(op.hparams):
                raise ArgumentError(f"we lack its operation {getattr(op, 'name', op)}")
            if op.kwargs != ops[0].kwargs:
                raise ArgumentError("its operations differ in their fill or interpolation")
        self._scales = np.array([_scales(op.hparams)[op.name] for op in ops], np.float64)
        self._odds = np.array(
            [(op.prob, op.magnitude, op.magnitude_std, op.magnitude_max or 10) for op in ops]
        )
        self._fill = arguments.fill(ops[0].kwargs["fillcolor"], edge=False)
        modes = np.atleast_1d(ops[0].kwargs["resample"]).tolist()
        self._filters = np.array([_FILTERS[arguments.interpolation(mode, tuple(_FILTERS))] for mode in modes])
        self._shown = ""

    def _slot(
        self, rows: np.ndarray, plan: Plan, draws: Draws, applies: np.ndarray | bool = True
    ) -> tuple[Slot, Warping]:
        plan.refuse_bands(type(self).__name__)
        op, start, reach, is_signed, is_whole, least, most, is_share = self._scales[rows].T
        p, mean, spread, highest = self._odds[rows].T
        op, is_even = op.astype(np.int64), np.isinf(spread)
        noisy = mean + np.where(is_even, 0, spread.clip(0)) * normal(draws)
        magnitude = np.where(is_even, mean * draws.uniform(), noisy).clip(0, highest)

        change = magnitude / 10 * reach * np.where(draws.chance(0.5) & (is_signed > 0), -1, 1)
        amount = (start + np.where(is_whole, np.trunc(change), change)).clip(least, most)
        amount *= np.where(is_share, np.where(op == Op.TRANSLATE_X, *plan.size.T), 1)
        amount /= np.where((op == Op.SOLARISE) | (op == Op.SOLARISE_ADD), 255, 1)

        filters = self._filters[draws.integers(len(self._filters))]
        warping = Warping(filters, arguments.unit_fill(plan, self._fill))
        return (op * ((draws.uniform() < p) & applies), amount), warping


class RandAugment(_Policy):
    def __init__(self, step: Any) -> None:
        super().__init__(step.ops)
        self._count = arguments.whole("num_layers", step.num_layers, 0)
        self._weights = None if step.choice_weights is None else np.array(step.choice_weights, np.float64)
        self._shown = f"n={self._count}"

    def _plan(self, plan: Plan, draws: Draws) -> None:
        if self._weights is None:
            chosen = draws.integers(len(self._odds), (self._count,))
        else:  # without replacement: the first to finish, of waits whose rates are the weights
            waits = -np.log1p(-draws.uniform(shape=self._weights.shape)) / self._weights.clip(1e-300)
            chosen = waits.argsort(axis=1)[:, : self._count]
        for rows in chosen.T:
            plan_slot(plan, *self._slot(rows, plan, draws))


class AutoAugment(_Policy):
    def __init__(self, step: Any) -> None:
        super().__init__([op for ops in step.policy for op in ops])
        self._lengths = np.array([len(ops) for ops in step.policy])

    def _plan(self, plan: Plan, draws: Draws) -> None:
        chosen = draws.integers(len(self._lengths))
        first, length = (self._lengths.cumsum() - self._lengths)[chosen], self._lengths[chosen]
        for index in range(self._lengths.max()):
            applies = index < length
            plan_slot(plan, *self._slot((first + index) * applies, plan, draws, applies))


class AugMix(_Policy):
    def __init__(self, step: Any) -> None:
        super().__init__(step.ops)
        self._alpha = arguments.number("alpha", step.alpha, 0, open_ends=True)
        self._width, self._depth = arguments.whole("width", step.width), step.depth

    def _plan(self, plan: Plan, draws: Draws) -> None:
        def chain() -> list[tuple[Slot, Warping]]:
            depth = self._depth if self._depth > 0 else draws.integers(3) + 1
            slots = range(self._depth if self._depth > 0 else 3)
            return [self._slot(draws.integers(len(self._odds)), plan, draws, at < depth) for at in slots]

        plan_mixture(plan, draws, self._alpha, [chain() for _ in range(self._width)])
