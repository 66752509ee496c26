"""The pixel side of a plan: the layers not drawn yet, and the stages before them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuaug.plan import matrices, polygons
from gpuaug.plan.effects import Effect, NoisePatches
from gpuaug.plan.layers import Layers
from gpuaug.plan.motion import Motion
from gpuaug.plan.program import (
    CURVE,
    SOLID,
    STEP_WIDTH,
    Colour,
    Curves,
    Filter,
    Measure,
    Operation,
    Patches,
    Program,
    Rim,
    Stage,
    planes_for,
)
from gpuaug.plan.regions import repeated

# Which earlier filters each one can be merged with. Nearest twice is not nearest once.
_MERGES_WITH = {
    second: np.isin(list(Filter), (Filter.COPY, *firsts))
    for second, firsts in {
        Filter.NEAREST: (),
        Filter.ALIASED: (Filter.ALIASED, Filter.BILINEAR),
        Filter.BILINEAR: (Filter.ALIASED, Filter.BILINEAR),
        Filter.BICUBIC: (Filter.BICUBIC,),
        Filter.OPENCV_CUBIC: (),
        Filter.PILLOW_CUBIC: (),
    }.items()
}

# The steps that need to know the picture, and what the renderers get in their place.
_MEASURED = {
    Colour.CONTRAST: Colour.CONTRAST,
    Colour.STRETCH: Colour.STRETCH,
    Colour.EQUALISE: Colour.LOOK_UP,
}
IS_MEASURED = np.isin(list(Colour), list(_MEASURED))

# Colour steps run after the filter. For these, that would sharpen edges that the filter was to smooth.
_JUMPS = np.isin(list(Colour), (Colour.TWO_LINES, Colour.POSTERISE, Colour.LOOK_UP))


@dataclass(frozen=True)
class Style:
    """How a motion makes its pixels. See `Plan.warp`."""

    filter: Filter = Filter.BILINEAR
    fill: np.ndarray | str | None = None
    stepwise: bool = False
    rim: Rim = Rim.HARD
    lag: float = 0.0
    as_bytes: np.ndarray | None = None
    """Who may be drawn in 8 bits, if they must be drawn first."""


@dataclass(frozen=True)
class Piece:
    """For each sample, the picture of `partner`, moved by `matrix` and cut to the xyxy `box`."""

    partner: np.ndarray
    matrix: np.ndarray
    box: np.ndarray


@dataclass
class _Tally:
    """How many of each there are so far. The scenes of a batch's views share it, as they share the stages."""

    images: int
    curves: int = 0


class Scene:
    def __init__(self, layers: Layers, size: np.ndarray, channels: int) -> None:
        self._layers, self._size, self.channels = layers, size, channels
        self._stages: list[Stage] = []
        self._has_bytes = False
        self._count, self._tally = len(size), _Tally(len(size))
        self._drawn = np.full(len(size), -1)  # the drawn image that equals each sample now, if any

    def move(self, motion: Motion, style: Style) -> None:
        resampling, exposed, fill = motion.resampling, motion.exposed, style.fill
        if resampling.any():
            clashing = resampling & self._clashes(style)
            if style.as_bytes is not None:
                self.draw(clashing & style.as_bytes, as_bytes=True)
            self.draw(clashing)
        if isinstance(fill, str):
            self.draw(exposed & ~self._layers.is_plain(self._count))

        layers = self._layers.resampled(resampling[self._layers.sample], style.filter, motion.seen)
        if isinstance(fill, str):
            layers = layers.extended(exposed, motion.inverse, motion.size)
        elif style.rim and fill is not None:
            fading = resampling & self._layers.is_untouched(self._count)
            layers, exposed = layers.with_rim(fading, style.rim, fill), exposed | fading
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
        boxes = boxes.reshape(self._count, -1, 4)
        samples, slots = np.nonzero(chosen[:, None] & (boxes[..., 2:] > boxes[..., :2]).all(axis=2))
        patches = Layers.solid(samples, boxes[samples, slots], colour[samples])
        self._show(Layers.stack([self._layers, patches]), chosen, self._size)

    def cover(self, chosen: np.ndarray, corner: np.ndarray, patches: NoisePatches) -> None:
        samples = np.flatnonzero(chosen)
        self._stages.append(Patches(patches.values(samples), patches.size[samples], patches.channels))
        on_top = Layers.whole(
            samples, self._new_images(len(samples)), patches.size[samples], planes_for(self.channels)
        )
        on_top = replace(
            on_top,
            matrix=matrices.shift(-corner[samples]),
            region=on_top.region + corner[samples, None],
            # It merges with no filter, so the picture is drawn before it is resampled, and has no seam.
            filter=np.full(len(samples), Filter.NEAREST),
        )
        self._show(Layers.stack([self._layers, on_top]), chosen, self._size)

    def recolour(self, step: np.ndarray) -> None:
        kinds = step[:, 0].astype(np.int64)
        if (measured := IS_MEASURED[kinds]).any():
            self.draw(measured)
            for kind in map(Colour, np.unique(kinds[measured])):
                chosen = kinds == kind
                self._add_curves(Measure(self._drawn[chosen], kind), step, chosen, _MEASURED[kind])
        self._show(self._layers.recoloured(step[self._layers.sample]), step[:, 0] != Colour.NONE, self._size)

    def look_up(self, chosen: np.ndarray, curves: np.ndarray) -> None:
        step = np.zeros((self._count, STEP_WIDTH))
        self._add_curves(Curves(curves[chosen].astype(np.float32)), step, chosen, Colour.LOOK_UP)
        self.recolour(step)

    def set_channels(self, channels: int) -> None:
        self.channels = channels
        self._show(self._layers, np.ones(self._count, bool), self._size)

    def operate(
        self, function: Callable[..., Any] | Effect, chosen: np.ndarray, partner: np.ndarray | None
    ) -> None:
        samples = np.flatnonzero(chosen)
        columns = [samples] if partner is None else [samples, partner[samples]]
        self.draw(np.isin(np.arange(self._count), columns))
        self.combine(function, chosen, self._drawn[np.stack(columns, axis=1)])

    def combine(self, function: Callable[..., Any] | Effect, chosen: np.ndarray, inputs: np.ndarray) -> None:
        self._stages.append(Operation(inputs, np.flatnonzero(chosen), function))
        self._adopt(chosen)

    @property
    def drawn(self) -> np.ndarray:
        return self._drawn

    def show_images(self, chosen: np.ndarray, numbers: np.ndarray) -> None:
        """The chosen samples become these drawn images."""
        samples = np.flatnonzero(chosen)
        self._drawn[samples] = numbers
        fresh = Layers.whole(samples, numbers, self._size[samples], planes_for(self.channels))
        self._layers = Layers.stack([self._layers.take(~chosen[self._layers.sample]), fresh])

    def draw(self, chosen: np.ndarray, as_bytes: bool = False) -> None:
        """Draw these samples now, and go on from the result. Only they pay for the extra pass."""
        chosen = chosen & (self._drawn < 0)
        if chosen.any():
            layers = self._layers.take(chosen[self._layers.sample])
            self._stages.append(
                layers.to_pass(np.flatnonzero(chosen), self._size[chosen], self.channels, as_bytes)
            )
            self._has_bytes |= as_bytes
            self._adopt(chosen)

    def draw_shrunk(self, chosen: np.ndarray, least: np.ndarray) -> None:
        """Draw the chosen samples that show a source shrunk by more than their `least` factor."""
        layers = self._layers
        layers = layers.take(
            chosen[layers.sample] & (layers.filter != Filter.COPY) & (layers.source != SOLID)
        )
        if len(layers):
            shrunk = matrices.magnification(layers.matrix, polygons.centroid(layers.region))
            self.draw(layers.any_by_sample(shrunk > least[layers.sample], self._count))

    def draw_resampled(self) -> None:
        self.draw(self._layers.any_by_sample(self._layers.filter != Filter.COPY, self._count))

    def finish(self) -> Program:
        if (self._drawn >= 0).all() and not self._has_bytes and (self._size == self._size[0]).all():
            return Program(tuple(self._stages), self._drawn, self._tally.images)
        final = self._layers.to_pass(np.arange(self._count), self._size, self.channels, as_bytes=False)
        return Program(tuple(self._stages), final, self._tally.images)

    def repeated(self, times: int) -> "Scene":
        """A scene to go on with separately, which holds the batch `times` over."""
        scene = repeated(self, times)
        scene._layers, scene._count = self._layers.repeated(self._count, times), self._count * times
        scene._drawn[:] = -1  # a callable may change its input in place, so each view gets its own
        return scene

    def finish_views(self, views: Sequence[tuple[Sequence[int], "Scene"]]) -> Program:
        """One last pass for all the views. Each scene is a repeat of this one, with its views' numbers."""
        count = sum(len(numbers) for numbers, _ in views)
        parts, size = [], np.zeros((count * self._count, 2), np.int64)
        for numbers, scene in views:
            rows = (np.array(numbers)[:, None] * self._count + np.arange(self._count)).ravel()
            parts.append(replace(scene._layers, sample=rows[scene._layers.sample]))
            size[rows] = scene._size
        final = Layers.stack(parts).to_pass(np.arange(len(size)), size, views[0][1].channels, as_bytes=False)
        return Program(tuple(self._stages), final, self._tally.images, count)

    def _add_curves(
        self, stage: Measure | Curves, step: np.ndarray, chosen: np.ndarray, kind: Colour
    ) -> None:
        """The `stage` makes a curve for each chosen sample, which its step will read."""
        count = int(chosen.sum())
        step[chosen, 0], step[chosen, CURVE] = kind, self._tally.curves + np.arange(count)
        self._tally.curves += count
        self._stages.append(stage)

    def _show(self, layers: Layers, changed: np.ndarray, size: np.ndarray) -> None:
        self._layers, self._size, self._drawn = layers, size, np.where(changed, -1, self._drawn)

    def _adopt(self, chosen: np.ndarray) -> None:
        """The chosen samples become the images that the last stage makes."""
        self.show_images(chosen, self._new_images(int(chosen.sum())))

    def _new_images(self, count: int) -> np.ndarray:
        self._tally.images += count
        return np.arange(self._tally.images - count, self._tally.images)

    def _clashes(self, style: Style) -> np.ndarray:
        """Who must be drawn first, because this filter cannot stand in for the resampling so far."""
        layers = self._layers
        if style.stepwise:
            # Only a linear step gives the same before a filter as after it.
            return ~layers.is_untouched(self._count, Colour.NONE if style.rim else Colour.LINEAR)
        merges = _MERGES_WITH[style.filter][layers.filter] | (layers.source == SOLID)
        if layers.steps.size and style.filter != Filter.NEAREST:
            merges &= ~_JUMPS[layers.steps[:, :, 0].astype(np.int64)].any(axis=1)
        return layers.any_by_sample(~merges, self._count)
