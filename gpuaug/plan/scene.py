"""The pixel side of a plan: the layers not drawn yet, and the stages before them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuaug.plan import matrices, polygons
from gpuaug.plan.layers import Layers
from gpuaug.plan.motion import Motion
from gpuaug.plan.program import SOLID, Colour, Filter, Measure, Operation, Pass, Program

# Which earlier filters each one can be merged with. Nearest twice is not nearest once.
_MERGES_WITH = {
    second: np.isin(list(Filter), (Filter.COPY, *firsts))
    for second, firsts in {
        Filter.NEAREST: (),
        Filter.ALIASED: (Filter.ALIASED, Filter.BILINEAR),
        Filter.BILINEAR: (Filter.ALIASED, Filter.BILINEAR),
        Filter.BICUBIC: (Filter.BICUBIC,),
    }.items()
}


@dataclass(frozen=True)
class Style:
    """How a motion makes its pixels. See `Plan.warp`."""

    filter: Filter = Filter.BILINEAR
    fill: np.ndarray | str | None = None
    stepwise: bool = False
    faded: bool = False
    lag: float = 0.0


@dataclass(frozen=True)
class Piece:
    """For each sample, the picture of `partner`, moved by `matrix` and cut to the xyxy `box`."""

    partner: np.ndarray
    matrix: np.ndarray
    box: np.ndarray


class Scene:
    def __init__(self, layers: Layers, size: np.ndarray) -> None:
        self._layers, self._size = layers, size
        self._stages: list[Pass | Operation | Measure] = []
        self._count = self._image_count = len(size)
        self._drawn = np.full(len(size), -1)  # the float image that equals each sample now, if any

    def move(self, motion: Motion, style: Style) -> None:
        resampling, exposed, fill = motion.resampling, motion.exposed, style.fill
        if resampling.any():
            self.draw(resampling & self._clashes(style))
        if isinstance(fill, str):
            self.draw(exposed & ~self._layers.is_plain(self._count))

        layers = self._layers.resampled(resampling[self._layers.sample], style.filter, motion.seen)
        if isinstance(fill, str):
            layers = layers.extended(exposed, motion.inverse, motion.size)
        elif style.faded and fill is not None:
            fading = resampling & self._layers.is_untouched(self._count)
            layers, exposed = layers.with_faded_rim(fading, fill), exposed | fading
        layers = layers.warped(motion.matrix, motion.inverse, motion.limits)
        if isinstance(fill, np.ndarray) and exposed.any():
            frames = polygons.frame_boxes(motion.size[exposed])
            layers = layers.over(Layers.solid(np.flatnonzero(exposed), frames, fill[exposed]))
        if style.lag:
            back = matrices.shift(np.full((len(layers), 2), -style.lag) * resampling[layers.sample, None])
            layers = replace(layers, matrix=layers.matrix @ back)
        self._show(layers, motion.active, motion.size)

    def compose(self, pieces: Sequence[Piece], chosen: np.ndarray, size: np.ndarray, style: Style) -> None:
        samples = np.flatnonzero(chosen)
        resampling = [chosen & ~matrices.is_lossless(piece.matrix) for piece in pieces]
        lenders = np.zeros(self._count, bool)
        for piece, rows in zip(pieces, resampling, strict=True):
            lenders[piece.partner[rows]] = True
        self.draw(lenders & self._clashes(style))

        parts = [self._layers.take(~chosen[self._layers.sample])]
        if isinstance(style.fill, np.ndarray):
            parts.append(Layers.solid(samples, polygons.frame_boxes(size[samples]), style.fill[samples]))
        for piece, rows in zip(pieces, resampling, strict=True):
            lent = self._layers.lent(samples, piece.partner[samples])
            lent = lent.resampled(rows[lent.sample], style.filter)
            parts.append(lent.warped(piece.matrix, np.linalg.inv(piece.matrix), piece.box))
        self._show(Layers.stack(parts), chosen, size)

    def paint(self, chosen: np.ndarray, boxes: np.ndarray, colour: np.ndarray) -> None:
        patches = Layers.solid(np.flatnonzero(chosen), boxes[chosen], colour[chosen])
        self._show(Layers.stack([self._layers, patches]), chosen, self._size)

    def recolour(self, step: np.ndarray) -> None:
        if (contrast := step[:, 0] == Colour.CONTRAST).any():
            self.draw(contrast)
            self._stages.append(Measure(self._drawn[contrast]))
        self._show(self._layers.recoloured(step[self._layers.sample]), step[:, 0] != Colour.NONE, self._size)

    def operate(self, function: Callable[..., Any], chosen: np.ndarray, partner: np.ndarray | None) -> None:
        samples = np.flatnonzero(chosen)
        columns = [samples] if partner is None else [samples, partner[samples]]
        self.draw(np.isin(np.arange(self._count), columns))
        inputs = self._drawn[np.stack(columns, axis=1)]
        self._stages.append(Operation(inputs, samples, function))
        self._adopt(chosen)

    def draw(self, chosen: np.ndarray) -> None:
        """Draw these samples now, and go on from the result. Only they pay for the extra pass."""
        chosen = chosen & (self._drawn < 0)
        if chosen.any():
            layers = self._layers.take(chosen[self._layers.sample])
            self._stages.append(layers.to_pass(np.flatnonzero(chosen), self._size[chosen]))
            self._adopt(chosen)

    def finish(self) -> Program:
        done = (self._drawn >= 0).all()
        final = self._drawn if done else self._layers.to_pass(np.arange(self._count), self._size)
        return Program(tuple(self._stages), final, self._image_count)

    def _show(self, layers: Layers, changed: np.ndarray, size: np.ndarray) -> None:
        self._layers, self._size, self._drawn = layers, size, np.where(changed, -1, self._drawn)

    def _adopt(self, chosen: np.ndarray) -> None:
        """The chosen samples become the images that the last stage makes."""
        samples = np.flatnonzero(chosen)
        self._drawn[samples] = self._image_count + np.arange(len(samples))
        self._image_count += len(samples)
        fresh = Layers.whole(samples, self._drawn[samples], self._size[samples])
        self._layers = Layers.stack([self._layers.take(~chosen[self._layers.sample]), fresh])

    def _clashes(self, style: Style) -> np.ndarray:
        """Who must be drawn first, because this filter cannot stand in for the resampling so far."""
        layers = self._layers
        if style.stepwise:
            # Only a linear step gives the same before a filter as after it.
            return ~layers.is_untouched(self._count, Colour.NONE if style.faded else Colour.LINEAR)
        merges = _MERGES_WITH[style.filter][layers.filter] | (layers.source == SOLID)
        return layers.any_by_sample(~merges, self._count)
