"""Albumentations' shuffle of a picture's tiles."""

from typing import Any

import numpy as np

from gpuaug.interop.albumentations.step import Step
from gpuaug.interop.translator import Translator, UntranslatableError
from gpuaug.plan import matrices
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Piece, Plan


class RandomGridShuffle(Step):
    """To the targets it is a mosaic of one picture, so semantic masks follow."""

    grid: tuple[int, int]

    _mixes = True

    def _enter(self, step: Any, translator: Translator) -> None:
        if step.processors:
            raise UntranslatableError(step, "cuts boxes into parts; we move only masks with its tiles")

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        (rows, columns), everyone = self.grid, np.arange(len(plan))
        widths, heights = _lengths(plan.size[:, :1], columns, draws), _lengths(plan.size[:, 1:], rows, draws)
        row, column = np.divmod(np.arange(rows * columns), columns)
        size = np.stack([widths[:, column], heights[:, row]], axis=2)
        start = np.stack([widths.cumsum(axis=1)[:, column], heights.cumsum(axis=1)[:, row]], axis=2) - size
        # Tiles trade places with those of their own size. Along each axis there are at most two lengths.
        kind = size % 2 @ (2, 1)
        origin, target = (order.argsort(axis=1) for order in (kind, kind + draws.uniform(shape=row.shape)))
        pieces = []
        for one, other in zip(origin.T, target.T, strict=True):
            corner = start[everyone, other]
            box = np.hstack([corner, corner + size[everyone, other]])
            pieces.append(Piece(everyone, matrices.shift(corner - start[everyone, one]), box))
        plan.compose(pieces, plan.size, None)
        plan.trace.mixers["RandomGridShuffle"] = frozenset({"objects", "skeleton", "points"})


def _lengths(whole: np.ndarray, parts: int, draws: Draws) -> np.ndarray:
    """`(N, parts)`: as equal as can be, with the longer ones anywhere."""
    return whole // parts + (draws.uniform(shape=(parts,)).argsort(axis=1) < whole % parts)
