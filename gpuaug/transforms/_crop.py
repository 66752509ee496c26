"""torchvision's crops and pads. They move whole pixels, so they resample nothing."""

import itertools
from collections.abc import Sequence
from numbers import Integral

import numpy as np

from gpuaug.errors import ArgumentError, InputError
from gpuaug.plan import matrices
from gpuaug.plan.draws import Draws
from gpuaug.plan.plan import Fill, Piece, Plan
from gpuaug.plan.trace import Move
from gpuaug.transforms import _arguments as arguments
from gpuaug.transforms._arguments import Colour, Range, Size
from gpuaug.transforms._base import RandomTransform, Transform

_MODES = ("constant", "edge", "reflect", "symmetric")


def crop(plan: Plan, corner: np.ndarray, size: np.ndarray) -> None:
    plan.warp(matrices.shift(-corner), size)


def pad(plan: Plan, before: np.ndarray, after: np.ndarray, fill: Colour, mode: str = "constant") -> None:
    """Add `(N, 2)` columns and rows on the left and top, and on the right and bottom. Negative ones crop."""
    size = plan.size + before + after
    if (size[plan.active] < 1).any():
        raise InputError("negative padding leaves nothing of an image")
    if mode in ("constant", "edge"):
        plan.warp(
            matrices.shift(before), size, fill="edge" if mode == "edge" else arguments.native_fill(plan, fill)
        )
        return
    overlap = int(mode == "reflect")  # "reflect" does not repeat the outermost pixel
    if (np.maximum(before, after) > plan.size - overlap)[plan.active].any():
        raise InputError(f'padding_mode="{mode}" cannot pad by more than the size of the image')
    end, everyone = before + plan.size, np.arange(len(plan))
    # For the strips before, on and after the image: the direction, the offset, the start and the end.
    strips = np.array(
        [
            (-np.ones_like(size), before + overlap, 0 * size, before),
            (np.ones_like(size), before, before, end),
            (-np.ones_like(size), end + plan.size - overlap, end, size),
        ]
    )
    pieces = []
    for column, row in itertools.product(range(3), repeat=2):
        direction, offset, low, high = np.stack([strips[column, ..., 0], strips[row, ..., 1]], axis=-1)
        box = np.concatenate([low.clip(0, size), high.clip(0, size)], axis=1)
        pieces.append(Piece(everyone, matrices.stretch(direction, offset), box))
    plan.compose(pieces, size, None)  # Semantic masks are reflected too; other targets are refused.
    shift = matrices.shift(before * plan.active[:, None])
    plan.trace.history.append(Move(shift, plan.size, plan.active, clamps_boxes=True))
    plan.trace.mirrored = True


def propose_rectangles(size: np.ndarray, scale: Range, ratio: Range, draws: Draws) -> np.ndarray:
    """torchvision's ten tries at a rectangle, `(N, 10, 2)`; `ratio` is the first side over the second."""
    area = size.prod(axis=1, keepdims=True) * draws.uniform(*scale, shape=(10,))
    aspect = np.exp(draws.uniform(np.log(ratio[0]), np.log(ratio[1]), (10,)))
    return np.rint(np.sqrt(np.stack([area * aspect, area / aspect], axis=2))).astype(np.int64)


def _padding(padding: int | Sequence[int]) -> tuple[int, ...]:
    """(left, top, right, bottom)."""
    sides = list(padding) if arguments.is_sequence(padding) else [padding]  # type: ignore[arg-type]
    if len(sides) not in (1, 2, 4) or not all(isinstance(side, Integral) for side in sides):
        raise ArgumentError(f"padding must be 1, 2 or 4 whole numbers, not {padding!r}")
    return tuple(np.tile(sides, 4 // len(sides)).tolist())  # type: ignore[arg-type]


def _mode(padding_mode: str) -> str:
    if padding_mode not in _MODES:
        raise ArgumentError(f"padding_mode must be one of {_MODES}, not {padding_mode!r}")
    return padding_mode


class Pad(Transform):
    """Pad all sides, (left and right, top and bottom), or (left, top, right, bottom), as torchvision does."""

    def __init__(
        self, padding: int | Sequence[int], fill: Colour = 0, padding_mode: str = "constant"
    ) -> None:
        super().__init__()
        self.padding = _padding(padding)
        self.fill = arguments.torchvision_fill(fill)
        self.padding_mode = _mode(padding_mode)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        padding = np.full((len(plan), 4), self.padding)
        pad(plan, padding[:, :2], padding[:, 2:], self.fill, self.padding_mode)


class CenterCrop(Transform):
    """Crop the middle `size`, padding a smaller image with zeros, as torchvision does."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = arguments.size(size)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        spare = plan.size - self.size[::-1]
        corner = np.where(spare < 0, -(-spare // 2), np.rint(spare / 2))
        plan.warp(matrices.shift(-corner), self.size[::-1], fill=0)


class RandomCrop(Transform):
    """Crop `size` at a random place, after any `padding`, as torchvision does."""

    def __init__(
        self,
        size: Size,
        padding: int | Sequence[int] | None = None,
        pad_if_needed: bool = False,
        fill: Colour = 0,
        padding_mode: str = "constant",
    ) -> None:
        super().__init__()
        self.size = arguments.size(size)
        self.padding = None if padding is None else _padding(padding)
        self.pad_if_needed = pad_if_needed
        self.fill = arguments.torchvision_fill(fill)
        self.padding_mode = _mode(padding_mode)

    def _plan(self, plan: Plan, draws: Draws) -> None:
        padding, size = np.full((len(plan), 4), self.padding or 0), np.array(self.size[::-1])
        missing = (size - plan.size - padding[:, :2] - padding[:, 2:]).clip(0) * plan.active[:, None]
        if missing.any() and not self.pad_if_needed:
            width, height = plan.size[missing.any(axis=1)][0]
            raise InputError(
                f"RandomCrop{self.size} does not fit an image of {height}x{width}; pass pad_if_needed=True"
            )
        if padding.any() or missing.any():
            pad(plan, padding[:, :2] + missing, padding[:, 2:] + missing, self.fill, self.padding_mode)
        crop(plan, draws.integers(plan.size - size + 1, (2,)), size)


class RandomZoomOut(RandomTransform):
    """Put the image somewhere on a canvas `side_range` times as large, as torchvision does."""

    def __init__(self, fill: Colour = 0, side_range: Range = (1.0, 4.0), p: float = 0.5) -> None:
        super().__init__(p)
        self.fill = arguments.torchvision_fill(fill)
        self.side_range = arguments.span("side_range", side_range, 1)

    def _plan_chosen(self, plan: Plan, draws: Draws) -> None:
        spare = (plan.size * draws.uniform(*self.side_range)[:, None]).astype(np.int64) - plan.size
        before = draws.integers(spare, (2,))
        plan.warp(matrices.shift(before), plan.size + spare, fill=self._background(plan))

    def _background(self, plan: Plan) -> Fill:
        return arguments.native_fill(plan, self.fill)
