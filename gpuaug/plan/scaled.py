"""The plan of a picture that shows what a sample's first image shows, at a resolution of its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuaug.errors import InputError
from gpuaug.plan import matrices
from gpuaug.plan.effects import Effect, NoisePatches
from gpuaug.plan.motion import Motion
from gpuaug.plan.plan import Plan
from gpuaug.plan.regions import Regions, repeated
from gpuaug.plan.scene import Piece, Scene, Style
from gpuaug.plan.trace import Trace


@dataclass(frozen=True)
class Ratio:
    """On every canvas, a picture covers exactly the area that the first image covers."""

    first: np.ndarray  # (N, 2) width, height
    own: np.ndarray  # (N, 2)
    factor: np.ndarray  # (N, 1)

    @classmethod
    def of(cls, first: np.ndarray, own: np.ndarray) -> "Ratio":
        """Half of 375 pixels is 187 or 188, and either has the ratio 1/2."""
        factor = own.sum(axis=1, keepdims=True) / first.sum(axis=1, keepdims=True)
        whole = np.rint(np.maximum(factor, 1 / factor))
        simple = cls(first, own, np.where(factor < 1, 1 / whole, whole))
        return cls(first, own, np.where(simple.fits[:, None], simple.factor, factor))

    @property
    def fits(self) -> np.ndarray:
        """Which pictures have their first image's proportions, but for rounding."""
        return (np.abs(self.own - self.first * self.factor) < self.factor.clip(1)).all(axis=1)

    def size(self, canvas: np.ndarray) -> np.ndarray:
        rounded = np.floor(canvas * self.factor + 0.5).astype(np.int64).clip(1)
        return np.where((canvas == self.first).all(axis=1, keepdims=True), self.own, rounded)

    def scale(self, canvas: np.ndarray) -> np.ndarray:
        return self.size(canvas) / canvas

    def regions(self, regions: Regions, canvas: np.ndarray) -> Regions:
        """Those of the first images, in the pictures' own pixels."""
        source, scale = self.scale(self.first)[regions.source], self.scale(canvas)[regions.sample]
        matrix = _rescaled(regions.matrix, scale, source)
        return Regions(regions.sample, regions.source, matrix, regions.region * scale[:, None])


class ScaledPlan(Plan):
    """Transforms see the sizes of the `first` images, so they draw as they did for those."""

    def __init__(self, first: np.ndarray, *facts: Any, **more: Any) -> None:
        super().__init__(*facts, **more)
        self._ratio = Ratio.of(first, self.size)
        self._scene = _ScaledScene(self._scene, self._ratio)
        self.size, self.trace = first, Trace(first)

    @property
    def pixel_size(self) -> np.ndarray:
        return repeated(self._ratio, len(self) // len(self._ratio.first)).size(self.size)

    def operate(self, function: Callable[..., Any] | Effect, partner: np.ndarray | None = None) -> None:
        """A function is called once for each size, and may draw for the whole call."""
        if not isinstance(function, Effect):
            sizes = (self.size, self.pixel_size, np.hstack([self.size, self.pixel_size]))
            if len({len(np.unique(size[self.active], axis=0)) for size in sizes}) > 1:
                raise InputError(
                    "a step that runs on the whole batch, such as MixUp, a Kornia module or a callable, "
                    "needs further images with one ratio to the first in all samples"
                )
        super().operate(function, partner)


class _ScaledScene(Scene):
    """Takes each move in the first images' pixels, and makes it in its own."""

    def __init__(self, scene: Scene, ratio: Ratio) -> None:
        vars(self).update(vars(scene))
        self._ratio, self._scale = ratio, ratio.scale(ratio.first)

    def move(self, motion: Motion, style: Style) -> None:
        old, new = self._scale, self._ratio.scale(motion.size)
        matrix = _rescaled(motion.matrix, old, new)
        own = replace(
            motion,
            matrix=matrix,
            inverse=_rescaled(motion.inverse, new, old),
            size=self._ratio.size(motion.size),
            limits=motion.limits * np.tile(new, 2),
            resampling=motion.resampling | ~matrices.is_lossless(matrix),
            seen=None if motion.seen is None else motion.seen * np.tile(old, 2),
        )
        super().move(own, style)
        self._scale = new

    def compose(self, pieces: Sequence[Piece], chosen: np.ndarray, size: np.ndarray, style: Style) -> None:
        old, new = self._scale, self._ratio.scale(size)
        own = [
            Piece(p.partner, _rescaled(p.matrix, old[p.partner], new), p.box * np.tile(new, 2))
            for p in pieces
        ]
        super().compose(own, chosen, self._ratio.size(size), style)
        self._scale = new

    def paint(self, chosen: np.ndarray, boxes: np.ndarray, colour: np.ndarray) -> None:
        super().paint(chosen, boxes.reshape(len(chosen), -1, 4) * np.tile(self._scale, 2)[:, None], colour)

    def cover(self, chosen: np.ndarray, corner: np.ndarray, patches: NoisePatches) -> None:
        low, high = (np.rint(end * self._scale).astype(np.int64) for end in (corner, corner + patches.size))
        low = np.minimum(low, self._size - 1)
        super().cover(chosen, low, replace(patches, size=(high - low).clip(1)))

    def repeated(self, times: int) -> Scene:
        scene: Any = super().repeated(times)
        scene._ratio = repeated(self._ratio, times)
        return scene


def _rescaled(matrix: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """For points whose x and y are `before` times as large going in, and `after` times coming out."""
    before, after = (np.column_stack([scale, np.ones(len(scale))]) for scale in (before, after))
    return matrix * after[:, :, None] / before[:, None]
