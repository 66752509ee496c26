"""The plan of one batch, and the few moves from which every transform is made."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from gpuaug.errors import InputError
from gpuaug.plan import matrices, polygons
from gpuaug.plan.layers import Layers
from gpuaug.plan.program import SOLID, STEP_WIDTH, Colour, Filter, Measure, Operation, Pass, Program
from gpuaug.plan.trail import Move, Trail

Fill = ArrayLike | Literal["edge"]
"""RGB from 0 to 1, as `(3,)` or `(N, 3)`; or "edge" to repeat the outermost pixels."""


@dataclass(frozen=True)
class Piece:
    """For each sample, the picture of `partner`, moved by `matrix` and cut to the xyxy `box`."""

    partner: np.ndarray
    matrix: np.ndarray
    box: np.ndarray


class Plan:
    """Transforms add to a plan in turn. Each move changes the `active` samples only.

    Sizes are `(N, 2)` arrays of width and height. Matrices take the present canvas to the next.
    """

    def __init__(
        self,
        stored_size: np.ndarray,
        orientation: np.ndarray | None = None,
        reduction: np.ndarray | None = None,
        *,
        is_float: np.ndarray | None = None,
        channels: int = 3,
        epoch: int = 0,
        step: int = 0,
    ) -> None:
        everyone = np.arange(len(stored_size))
        self.channels, self.epoch, self.step = channels, epoch, step
        self.size = upright_size(stored_size, orientation)
        self.active = np.ones(len(everyone), bool)
        self.is_float = ~self.active if is_float is None else is_float
        """Whether torchvision would hold floats by now, which decides the unit of its `fill`."""
        self.normalised = ~self.active
        self.route = np.zeros(len(everyone), np.int64)
        """Which of several joined datasets each sample is from."""
        self.stepwise = False
        """Follow torchvision step by step: resample as often as it does, and keep its boxes."""
        self.trail = Trail(self.size)

        self._layers = Layers.whole(everyone, everyone, self.size)
        if orientation is not None and reduction is not None and (orientation * reduction > 1).any():
            shrink = matrices.stretch(np.ones_like(stored_size) / reduction[:, None])
            self._layers = replace(
                self._layers,
                matrix=shrink @ matrices.upright_to_stored(orientation, stored_size),
                window=polygons.frame_boxes(-(-stored_size // reduction[:, None])),
            )
        self._stages: list[Pass | Operation | Measure] = []
        self._image_count = len(everyone)
        self._drawn = np.full(len(everyone), -1)  # the float image that equals each sample now, if any

    def __len__(self) -> int:
        return len(self.size)

    @contextmanager
    def only(self, chosen: np.ndarray) -> Iterator[None]:
        before, self.active = self.active, self.active & chosen
        try:
            yield
        finally:
            self.active = before

    def warp(
        self,
        matrix: np.ndarray,
        size: ArrayLike | None = None,
        *,
        filter: Filter = Filter.BILINEAR,
        fill: Fill | None = None,
        faded: bool = False,
        lag: float = 0.0,
        clamps_boxes: bool = True,
    ) -> None:
        """Move each picture onto a new canvas. `fill=None` promises that the picture covers it.

        `faded` and `lag` are torchvision's habits: rims blended into the fill, and a "nearest" that looks at
        a pixel's corner. They change pixels only.
        """
        active = self.active[:, None]
        size = self.size if size is None else np.where(active, size, self.size)
        matrix = np.where(active[..., None], matrix, np.eye(3))
        inverse, limits = np.linalg.inv(matrix), polygons.frame_boxes(size)
        resampling = ~matrices.is_lossless(matrix)
        exposed = np.zeros(len(self), bool) if fill is None else self._exposed(inverse, size)
        if resampling.any():
            self.settle(resampling & self._clashes(filter, faded))
        if isinstance(fill, str):
            self.settle(exposed & ~self._layers.is_plain(len(self)))

        layers = self._layers
        fading = resampling & layers.is_untouched(len(self)) if faded else np.zeros(len(self), bool)
        layers = layers.resampled(resampling[layers.sample], filter)
        if fill is None:
            layers = layers.warped(matrix, inverse, limits)
        elif isinstance(fill, str):
            layers = layers.extended(exposed, inverse, size).warped(matrix, inverse, limits)
        else:
            colour, exposed = np.full((len(self), 3), fill, np.float64), exposed | fading
            layers = layers.with_faded_rim(fading, colour).warped(matrix, inverse, limits)
            if exposed.any():
                layers = layers.over(Layers.solid(np.flatnonzero(exposed), limits[exposed], colour[exposed]))
        if lag:
            back = matrices.shift(np.full((len(layers), 2), -lag) * resampling[layers.sample, None])
            layers = replace(layers, matrix=layers.matrix @ back)
        self._show(layers, self.active)
        self.size = size
        self.trail.warp(Move(matrix, inverse, size, self.active, clamps_boxes))

    def compose(
        self, pieces: Sequence[Piece], size: np.ndarray, fill: ArrayLike | None, *, with_targets: bool = True
    ) -> None:
        """Replace each picture by pieces of the batch's pictures, later ones on top."""
        active = np.flatnonzero(self.active)
        resampling = [self.active & ~matrices.is_lossless(piece.matrix) for piece in pieces]
        lenders = np.zeros(len(self), bool)
        for piece, rows in zip(pieces, resampling, strict=True):
            lenders[piece.partner[rows]] = True
        self.settle(lenders & self._clashes(Filter.BILINEAR, faded=False))

        size = np.where(self.active[:, None], size, self.size)
        layers, placed = [self._layers.take(~self.active[self._layers.sample])], []
        if fill is not None:
            colour = np.full((len(self), 3), fill, np.float64)
            layers.append(Layers.solid(active, polygons.frame_boxes(size[active]), colour[active]))
        for piece, rows in zip(pieces, resampling, strict=True):
            move = (piece.matrix, np.linalg.inv(piece.matrix), piece.box)
            lent = self._layers.lent(active, piece.partner[active])
            layers.append(lent.resampled(rows[lent.sample], Filter.BILINEAR).warped(*move))
            if with_targets:
                placed.append(self.trail.regions.lent(active, piece.partner[active]).warped(*move))
        self._show(Layers.stack(layers), self.active)
        self.size = size
        if with_targets:
            self.trail.replace(self.active, placed)

    def paint(self, boxes: np.ndarray, colour: np.ndarray) -> None:
        """Cover xyxy `boxes` with `(N, 3)` colours. Targets stay."""
        patch = Layers.solid(np.flatnonzero(self.active), boxes[self.active], colour[self.active])
        self._show(Layers.stack([self._layers, patch]), self.active)

    def recolour(self, kind: Colour | np.ndarray, *values: ArrayLike) -> None:
        """Add a colour step; its kind, like each value, may differ by sample."""
        step = np.zeros((len(self), STEP_WIDTH))
        step[:, 0] = kind * self.active
        for column, value in enumerate(values, 1):
            step[:, column] = value
        if (self.normalised & (step[:, 0] > Colour.LINEAR)).any():
            raise InputError("colour transforms need values from 0 to 1: put them before Normalize")
        if (contrast := step[:, 0] == Colour.CONTRAST).any():
            self.settle(contrast)
            self._stages.append(Measure(self._drawn[contrast]))
        self._show(self._layers.recoloured(step[self._layers.sample]), step[:, 0] != Colour.NONE)

    def operate(self, function: Callable[..., Any], partner: np.ndarray | None = None) -> None:
        """Draw the pictures, then call `function(samples, images)`, or with the partners' images too."""
        samples = np.flatnonzero(self.active)
        if not len(samples):
            return
        columns = [samples] if partner is None else [samples, partner[samples]]
        self.settle(np.isin(np.arange(len(self)), columns))
        inputs = self._drawn[np.stack(columns, axis=1)]
        self._stages.append(Operation(inputs, lambda rows, *batches: function(samples[rows], *batches)))
        self._adopt(self.active)

    def settle(self, chosen: np.ndarray) -> None:
        """Draw these samples now, and go on from the result. Only they pay for the extra pass."""
        chosen = chosen & (self._drawn < 0)
        if chosen.any():
            layers = self._layers.take(chosen[self._layers.sample])
            self._stages.append(layers.to_pass(np.flatnonzero(chosen), self.size[chosen]))
            self._adopt(chosen)

    def finish(self) -> Program:
        done = (self._drawn >= 0).all()
        final = self._drawn if done else self._layers.to_pass(np.arange(len(self)), self.size)
        return Program(tuple(self._stages), final, self._image_count)

    def _show(self, layers: Layers, changed: np.ndarray) -> None:
        self._layers, self._drawn = layers, np.where(changed, -1, self._drawn)

    def _adopt(self, chosen: np.ndarray) -> None:
        """The chosen samples become the images that the last stage makes."""
        samples = np.flatnonzero(chosen)
        self._drawn[samples] = self._image_count + np.arange(len(samples))
        self._image_count += len(samples)
        fresh = Layers.whole(samples, self._drawn[samples], self.size[samples])
        self._layers = Layers.stack([self._layers.take(~chosen[self._layers.sample]), fresh])

    def _exposed(self, inverse: np.ndarray, size: np.ndarray) -> np.ndarray:
        """Whose new canvas reaches past the old one."""
        corners = polygons.frames(size)
        behind = (matrices.depth(inverse, corners) < 1e-9).any(axis=1)
        with np.errstate(divide="ignore", invalid="ignore"):
            source = matrices.move(inverse, corners)
        return behind | ((source < -1e-9) | (source > self.size[:, None] + 1e-9)).any(axis=(1, 2))

    def _clashes(self, filter: Filter, faded: bool) -> np.ndarray:
        """Who must be drawn first, because `filter` cannot stand in for the resampling so far."""
        layers = self._layers
        if self.stepwise:
            return ~layers.is_untouched(len(self), ignore_colour=not faded)
        fuses = _SAME_FAMILY[filter][layers.filter] | (layers.source == SOLID)
        return layers.any_by_sample(~fuses, len(self))


# Which earlier filters each one can be merged with. Nearest twice is not nearest once.
_SAME_FAMILY = {
    second: np.isin(list(Filter), (Filter.COPY, *firsts))
    for second, firsts in {
        Filter.NEAREST: (),
        Filter.ALIASED: (Filter.ALIASED, Filter.BILINEAR),
        Filter.BILINEAR: (Filter.ALIASED, Filter.BILINEAR),
        Filter.BICUBIC: (Filter.BICUBIC,),
    }.items()
}


def upright_size(stored_size: np.ndarray, orientation: np.ndarray | None) -> np.ndarray:
    if orientation is None:
        return stored_size
    return np.where(orientation[:, None] >= 5, stored_size[:, ::-1], stored_size)
