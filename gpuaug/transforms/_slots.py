"""What RandAugment and its kin are made of. In one slot each sample gets its own operation.

However many operations a batch drew, a slot is one warp and one colour step, and at most one pass.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.plan import matrices
from gpuaug.plan.draws import Draws, sample_seeds
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import STEP_WIDTH, Colour, Filter, Rim
from gpuaug.transforms._neighbours import sharpen
from gpuaug.transforms._tones import INVERTING, ColourStep, posterising, solarising, threshold_at


class Op(IntEnum):
    """The comments say what an operation's amount is."""

    IDENTITY = 0
    SHEAR_X = 1  # a slope, about the top left corner
    SHEAR_Y = 2
    TRANSLATE_X = 3  # pixels
    TRANSLATE_Y = 4
    ROTATE = 5  # degrees, counter-clockwise
    CONTRAST = 6  # a factor
    AUTOCONTRAST = 7
    EQUALISE = 8
    SHARPNESS = 9  # a factor
    BRIGHTNESS = 10  # a factor
    SATURATION = 11  # a factor
    POSTERISE = 12  # the bits to keep
    SOLARISE = 13  # the threshold, from 0 to 1
    SOLARISE_ADD = 14  # what the darker half gains, from 0 to 1
    INVERT = 15


_COLOUR_STEPS: dict[int, Callable[[np.ndarray, np.ndarray], ColourStep]] = {
    Op.CONTRAST: lambda factor, _: (Colour.CONTRAST, factor),
    Op.AUTOCONTRAST: lambda *_: (Colour.STRETCH,),
    Op.EQUALISE: lambda *_: (Colour.EQUALISE,),
    Op.BRIGHTNESS: lambda factor, _: (Colour.GAIN, factor),
    Op.SATURATION: lambda factor, _: (Colour.GREY_BLEND, factor),
    Op.POSTERISE: posterising,
    Op.SOLARISE: solarising,
    Op.SOLARISE_ADD: lambda more, is_float: (Colour.TWO_LINES, threshold_at(0.5, is_float), 1, more, 1, 0),
    Op.INVERT: lambda *_: INVERTING,
}
_GEOMETRY = np.arange(Op.SHEAR_X, Op.ROTATE + 1)[:, None]

Slot = tuple[np.ndarray, np.ndarray]
"""Each sample's `Op`, and its amount."""


@dataclass(frozen=True)
class Warping:
    """How a policy's warps make their pixels. `filter` is one for all samples, or one for each."""

    filter: Filter | np.ndarray
    fill: np.ndarray
    rim: Rim = Rim.HARD


def plan_slot(plan: Plan, slot: Slot, warping: Warping) -> None:
    op, amount = slot[0] * plan.active, slot[1]
    matrix = _matrices(op, amount, plan.size)
    # These need the finished picture. Drawing them all now, as 8 bits, is one pass for the whole slot.
    with plan.only(~matrices.is_lossless(matrix) | ((op >= Op.CONTRAST) & (op <= Op.SHARPNESS))):
        plan.settle(as_bytes=True)
    moves = (op >= Op.SHEAR_X) & (op <= Op.ROTATE)
    for filter in np.unique(warping.filter).tolist():
        with plan.only(moves & (warping.filter == filter)):
            plan.warp(matrix, filter=Filter(filter), fill=warping.fill, rim=warping.rim)

    step = np.zeros((STEP_WIDTH, len(plan)))
    for kind in _COLOUR_STEPS.keys() & op.tolist():
        rows = np.flatnonzero(op == kind)
        for column, value in enumerate(_COLOUR_STEPS[kind](amount[rows], plan.is_float[rows])):
            step[column, rows] = value
    plan.recolour(*step)
    if (sharpens := op == Op.SHARPNESS).any():
        with plan.only(sharpens):
            sharpen(plan, amount)


def _matrices(op: np.ndarray, amount: np.ndarray, size: np.ndarray) -> np.ndarray:
    shear_x, shear_y, right, down, angle = np.where(op == _GEOMETRY, amount, 0)
    matrix = matrices.affine_matrix(translate=(right, down), angle=angle, center=tuple(size.T / 2))
    matrix[:, 0, 1] -= shear_x
    matrix[:, 1, 0] -= shear_y
    return matrix


def plan_mixture(
    plan: Plan, draws: Draws, alpha: float, chains: Sequence[Sequence[tuple[Slot, Warping]]]
) -> None:
    """AugMix: each chain starts from the picture as it is, and their results are blended with it."""
    generators = map(np.random.default_rng, sample_seeds(draws))
    shares = [(each.beta(alpha, alpha), each.dirichlet([alpha] * len(chains))) for each in generators]
    weights = np.array([(1 - changed, *(changed * parts)) for changed, parts in shares])

    branches = plan.branches(len(chains))
    for side_by_side in zip(*chains, strict=True):
        plan_slot(branches, *_joined(side_by_side, len(plan)))
    pictures = [plan.pictures(), *branches.pictures().reshape(len(chains), -1)]
    plan.combine(functools.partial(_weighted_sum, weights), np.stack(pictures, axis=1))
    plan.trace.distort("AugMix", plan.size, plan.active, None)


def _joined(parts: Sequence[tuple[Slot, Warping]], count: int) -> tuple[Slot, Warping]:
    """Slots for `count` samples each, as one slot for them all."""
    slots, warpings = zip(*parts, strict=True)
    op, amount = (np.concatenate(column) for column in zip(*slots, strict=True))
    filters = np.concatenate([np.broadcast_to(each.filter, count) for each in warpings])
    fills = np.concatenate([np.broadcast_to(each.fill, (count, 3)) for each in warpings])
    return (op, amount), Warping(filters, fills, warpings[0].rim)


def _weighted_sum(weights: np.ndarray, samples: np.ndarray, first: Tensor, *others: Tensor) -> Tensor:
    own = torch.from_numpy(weights[samples].T[..., None, None, None]).to(first.dtype)
    own = _cuda.upload(own.contiguous(), first.device)
    total = first * own[0]
    for index, other in enumerate(others, 1):
        total.addcmul_(other, own[index])
    return total
