"""The plan of one batch, and the few moves from which every transform is made."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from gpuaug.errors import InputError
from gpuaug.plan import matrices, polygons
from gpuaug.plan.boxes import CurrentBoxes
from gpuaug.plan.effects import Clahe, Effect, Jpeg, NoisePatches
from gpuaug.plan.layers import Layers
from gpuaug.plan.motion import Motion, UprightRun
from gpuaug.plan.program import ANY_BANDS, Colour, Filter, Program, Rim, planes_for, step_width
from gpuaug.plan.regions import repeated
from gpuaug.plan.remap import Remap
from gpuaug.plan.scene import Piece, Scene, Style
from gpuaug.plan.trace import Move, Trace

Fill = ArrayLike | Literal["edge"]
"""From 0 to 1, as `(planes,)` or `(N, planes)`; or "edge" to repeat the outermost pixels."""


_IDENTITY = np.eye(3)

# Fused steps sample the source, so enlarging a shrunk picture would bring back detail that it had lost. Up to
# this factor, that is only the sharpness of resampling once. Beyond it, the shrunk picture is drawn first.
_MOST_REGAINED = 1.25 + 1e-9


class ViewPlan(NamedTuple):
    """The plan of the views with these ascending numbers. It holds the whole batch once for each."""

    numbers: tuple[int, ...]
    plan: "Plan"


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
        self.epoch, self.step = epoch, step
        self.size = upright_size(stored_size, orientation)
        self.active = np.ones(len(everyone), bool)
        self.is_float = ~self.active if is_float is None else is_float
        """Whether torchvision would hold more than 8 bits by now. If so, nothing is rounded to them."""
        self._is_uint16 = ~self.active
        self.normalised = ~self.active
        self.clips_input, self.keeps_unit = False, True
        """See `Program`."""
        self.route = np.zeros(len(everyone), np.int64)
        """Which of several joined datasets each sample is from."""
        self.stepwise = False
        """Follow torchvision step by step: resample as often as it does, and keep its boxes."""
        self.trace = Trace(self.size)
        self.find_boxes: Callable[[Plan, bool], CurrentBoxes | None] = lambda *_: None
        self.views: list[ViewPlan] = []
        """Once the plan has been split, all further steps go to these."""
        self.depends_on_batch = True
        """Whether any step of the chain may look at other samples. If so, views cannot share a plan."""
        self._channels = np.full(len(everyone), channels)

        layers = Layers.whole(everyone, everyone, self.size, planes_for(channels))
        if orientation is not None and reduction is not None and (orientation * reduction > 1).any():
            shrink = matrices.stretch(np.ones_like(stored_size) / reduction[:, None])
            layers = replace(
                layers,
                matrix=shrink @ matrices.upright_to_stored(orientation, stored_size),
                window=polygons.frame_boxes(-(-stored_size // reduction[:, None])),
            )
        self._scene = Scene(layers, self.size, channels)
        self._run: UprightRun | None = None
        self._run_style = Style()
        # At most how much each picture has grown since it was coarsest, or 0 if it was never resampled.
        self._zoom = np.zeros(len(everyone))
        self.enlarged: list[np.ndarray] = []
        """For each step that ended a run of moves early, the samples whose enlargement was the cause."""

    def __len__(self) -> int:
        return len(self.size)

    @property
    def pixel_size(self) -> np.ndarray:
        """The size of the images that `operate` would get. It differs from `size` only in a `ScaledPlan`."""
        return self.size

    @property
    def channels(self) -> int:
        return self._scene.channels

    @property
    def planes(self) -> int:
        """How many values a colour has: three, unless the images are neither grey nor RGB."""
        return planes_for(self.channels)

    @property
    def white(self) -> np.ndarray:
        """White in the dtype that torchvision would hold by now, which is the unit of its `fill`."""
        return np.where(self._is_uint16, 65535, np.where(self.is_float, 1, 255))

    def note_16_bits(self, chosen: np.ndarray) -> None:
        self.is_float, self._is_uint16 = self.is_float | chosen, chosen

    def convert(self, to_float: bool = True) -> None:
        """From here on torchvision would hold floats, or else uint8. No value changes."""
        self.is_float = np.where(self.active, to_float, self.is_float)
        self._is_uint16 = self._is_uint16 & ~self.active

    def refuse_bands(self, name: str) -> None:
        if self.planes != 3:
            raise InputError(f"{name} needs RGB or grey images, but these have {self.channels} channels")

    @contextmanager
    def only(self, chosen: np.ndarray) -> Iterator[None]:
        before, self.active = self.active, self.active & chosen
        try:
            yield
        finally:
            self.active = before

    @contextmanager
    def pixels_only(self) -> Iterator[None]:
        """For moves that end where they began, and that targets are therefore not to follow."""
        self._end_run()
        trace, self.trace = self.trace, Trace(self.size)
        yield
        self._end_run()
        self.trace = trace

    def warp(
        self,
        matrix: np.ndarray,
        size: ArrayLike | None = None,
        *,
        filter: Filter = Filter.BILINEAR,
        fill: Fill | None = None,
        rim: Rim = Rim.HARD,
        lag: float = 0.0,
        clamps_boxes: bool = True,
    ) -> None:
        """Move each picture onto a new canvas. `fill=None` promises that the picture covers it.

        `rim` and `lag` are other libraries' habits: edges blended into the fill, and a "nearest" that looks
        at a pixel's corner. They change pixels only.
        """
        if len(matrix) != len(self) or np.count_nonzero(self.active) != len(self):
            matrix = np.where(self.active[:, None, None], matrix, _IDENTITY)
        size = self.size if size is None else np.where(self.active[:, None], size, self.size)
        # OpenCV, whose rim this is, would be warping bytes, and those are far quicker to gather.
        as_bytes = ~self.is_float & ~self.normalised if rim == Rim.BLENDED and self.stepwise else None
        style = Style(filter, self._per_sample(fill), self.stepwise, rim, lag, as_bytes)
        is_ordinary = filter == Filter.BILINEAR and not (rim or lag or isinstance(fill, str))
        if (resampling := ~matrices.is_lossless(matrix)).any():
            self._zoom = np.where(resampling, self._zoom_after(matrix), self._zoom)
        if is_ordinary and matrices.are_upright(matrix):
            self._extend_run(matrix, size, resampling, style)
        else:
            self._end_run()
            self._apply(Motion.general(matrix, self.size, size, self.active), style)
        self.size = size
        self.trace.history.append(Move(matrix, size, self.active, clamps_boxes))

    def compose(self, pieces: Sequence[Piece], size: np.ndarray, fill: ArrayLike | None) -> None:
        """Replace each picture by pieces of the batch's pictures, later ones on top."""
        self._end_run()
        moves = (np.where(self.active[:, None, None], piece.matrix, _IDENTITY) for piece in pieces)
        zooms = [self._zoom_after(matrix, piece.partner) for matrix, piece in zip(moves, pieces, strict=True)]
        self._zoom = np.where(self.active, np.max(zooms, axis=0), self._zoom)
        self.size = np.where(self.active[:, None], size, self.size)
        style = Style(fill=self._per_sample(fill), stepwise=self.stepwise)
        self._scene.compose(pieces, self.active, self.size, style)
        self.trace.compose(pieces, self.active)

    def paint(self, boxes: np.ndarray, colour: np.ndarray) -> None:
        """Cover `(N, 4)` or `(N, K, 4)` xyxy `boxes` with `(N, planes)` colours. Targets stay."""
        self._end_run()
        self._scene.paint(self.active, boxes, colour)

    def cover(self, corner: np.ndarray, patches: NoisePatches) -> None:
        """Lay `patches` on the pictures, inside them and from this whole `corner`. Targets stay."""
        self._end_run()
        if self.active.any():
            self._scene.cover(self.active, corner, patches)

    def recolour(self, kind: Colour | np.ndarray, *values: ArrayLike) -> None:
        """Add a colour step; its kind, like each value, may differ by sample."""
        if self.planes != 3 and not np.isin(kind, ANY_BANDS).all():
            self.refuse_bands("a change of colour")
        self._add_step(kind, values)

    def rescale(self, gain: ArrayLike, offset: ArrayLike = 0.0) -> None:
        """Multiply and add, without clamping. Both broadcast to `(N, planes)`."""
        lines = np.empty((2, len(self), self.planes))
        lines[0], lines[1] = gain, offset
        self._add_step(Colour.LINEAR, [*lines[0].T, *lines[1].T])

    def _add_step(self, kind: Colour | np.ndarray, values: Sequence[ArrayLike]) -> None:
        step = np.zeros((len(self), step_width(self.planes)))
        step[:, 0] = self.active * np.asarray(kind)
        for column, value in enumerate(values, 1):
            step[:, column] = value
        if (clips := (step[:, 0] > Colour.LINEAR) & (step[:, 0] != Colour.PICK)).any():
            self._refuse_normalised(clips)
            self.clips_input |= self.keeps_unit
        self._end_run()
        self._scene.recolour(step)

    def look_up(self, curves: np.ndarray) -> None:
        """Replace each 8-bit level by its entry in the `(N, 3, 256)` curves, whose values are from 0 to 1."""
        self.refuse_bands("a curve")
        self._refuse_normalised(self.active)
        self.clips_input |= self.keeps_unit
        self._end_run()
        if self.active.any():
            self._scene.look_up(self.active, np.broadcast_to(curves, (len(self), 3, 256)))

    def set_channels(self, channels: int) -> None:
        """Keep only the first channel, or repeat the only one. In the end, all samples must agree."""
        self.refuse_bands("a change of channels")
        self._end_run()
        self._channels = np.where(self.active, channels, self._channels)
        if (most := int(self._channels.max())) != self.channels:
            self._scene.set_channels(most)

    def settle(self, as_bytes: bool = False) -> None:
        """Draw the pictures now. With `as_bytes`, those that torchvision would hold as uint8 are too."""
        self._end_run()
        if as_bytes:
            self._scene.draw(self.active & ~self.is_float & ~self.normalised, as_bytes=True)
        self._scene.draw(self.active)

    def operate(self, function: Callable[..., Any] | Effect, partner: np.ndarray | None = None) -> None:
        """Draw the pictures, then apply an effect or call `function`, with the partners' images too."""
        if isinstance(function, Clahe | Jpeg) or (
            isinstance(function, Effect) and vars(function).get("clamps")
        ):
            self.clips_input |= self.keeps_unit
        self._end_run()
        if self.active.any():
            self._scene.operate(function, self.active, partner)

    def distort(self, name: str, remap: Remap, for_masks: Remap | None = None) -> None:
        """Draw the pictures and remap them. Masks show the same past the rim, unless they have their own."""
        self.operate(remap)
        self.trace.distort(name, self.size, self.active, for_masks or remap)

    def pictures(self) -> np.ndarray:
        """Draw the pictures, and give their numbers, for `combine`."""
        self.settle(as_bytes=True)
        return self._scene.drawn.copy()

    def branches(self, times: int) -> "Plan":
        """A plan of the pictures so far, `times` over, to take `pictures` from. Targets do not follow it."""
        numbers = np.tile(self.pictures(), times)
        self.clips_input |= self.keeps_unit
        plan = repeated(self, times)
        plan.trace, plan._scene = Trace(plan.size), self._scene.repeated(times)
        plan._scene.show_images(plan.active, numbers[plan.active])
        return plan

    def combine(self, function: Callable[..., Any], pictures: np.ndarray) -> None:
        """Go on from `function(samples, *batches)`, with a batch for each column of `pictures`."""
        self._end_run()
        if self.active.any():
            self._scene.combine(function, self.active, pictures[self.active])

    def boxes(self, with_outlines: bool = False) -> CurrentBoxes | None:
        """All samples' boxes, where they are at this step; `None` if the targets have no place for boxes."""
        self._end_run()
        return self.find_boxes(self, with_outlines)

    def keep_boxes(self, seen: CurrentBoxes, keep: np.ndarray) -> None:
        """Of the active samples' boxes, only these stay. Call it straight after `boxes`, before any move."""
        keep = keep & (seen.region >= 0)
        self.trace.keep_only(self.active, seen.region[keep], seen.rank[keep], seen.most)

    def note_padding(self, unpadded_size: np.ndarray) -> None:
        """All but this much of each picture's top left is padding, of which the targets are to get a mask."""
        self._end_run()
        if self.trace.unpadded is None:
            self.trace.unpadded = polygons.frame_boxes(unpadded_size)

    def split(self, groups: Sequence[tuple[int, ...]]) -> None:
        """Go on as several views of the pictures so far. Each group of views' numbers gets one plan."""
        self._end_run()
        if self.stepwise:  # each view would otherwise draw the same picture for itself
            self._scene.draw_resampled()
        views = [ViewPlan(numbers, repeated(self, len(numbers))) for numbers in groups]
        for numbers, plan in views:
            plan.trace, plan._scene = self.trace.repeated(len(numbers)), self._scene.repeated(len(numbers))
        self.views = views

    @property
    def ends(self) -> list["Plan"]:
        """The plans whose pictures are the result: those of the views, or else this one."""
        return [view.plan for view in self.views] or [self]

    def finish(self) -> Program:
        for plan in self.ends:
            plan._end_run()
            if plan._channels.min() < plan.channels:
                raise InputError(
                    "Grayscale(1) reaches only some images; RandomGrayscale keeps three channels"
                )
        if self.views:
            if len({plan.channels for plan in self.ends}) > 1:
                raise InputError("all views must have as many channels; use Grayscale(num_output_channels=3)")
            program = self._scene.finish_views([(numbers, plan._scene) for numbers, plan in self.views])
        else:
            program = self._scene.finish()
        clips, keeps = any(end.clips_input for end in self.ends), any(end.keeps_unit for end in self.ends)
        return replace(program, clips_input=clips, keeps_unit=keeps)

    def _refuse_normalised(self, chosen: np.ndarray) -> None:
        if (self.normalised & chosen).any():
            raise InputError("colour transforms need values from 0 to 1: put them before Normalize")

    def _per_sample(self, fill: Fill | None) -> np.ndarray | str | None:
        return (
            fill
            if fill is None or isinstance(fill, str)
            else np.full((len(self), self.planes), fill, np.float64)
        )

    def _zoom_after(self, matrix: np.ndarray, pictures: np.ndarray | slice = slice(None)) -> np.ndarray:
        """`_zoom` for these pictures once they are resampled. Draws those that would regain lost detail."""
        zoom = self._zoom[pictures]
        if zoom.any() and not self.stepwise:  # which draws before each resampling anyway
            zoom = zoom * matrices.magnification(matrix, self.size[pictures] / 2)
            if (enlarged := zoom > _MOST_REGAINED).any():
                self._end_run()
                chosen = np.isin(np.arange(len(self)), np.arange(len(self))[pictures][enlarged])
                self._scene.draw_shrunk(chosen, _MOST_REGAINED / self._zoom.clip(1))
                self.enlarged.append(enlarged)
                zoom[enlarged] = 1
        return np.maximum(zoom, 1)

    def _extend_run(self, matrix: np.ndarray, size: np.ndarray, resampling: np.ndarray, style: Style) -> None:
        so_far = self._run_style
        if self._run is not None:
            refills = style.fill is not None and so_far.fill is not None and np.any(style.fill != so_far.fill)
            is_second = style.stepwise and (so_far.fill is not None or self._run.resampling.any())
            if refills or style.stepwise != so_far.stepwise or (is_second and resampling.any()):
                self._end_run()
        if self._run is None or style.fill is not None:
            self._run_style = style
        self._run = self._run or UprightRun(self.size)
        self._run.add(matrix, size, self.active, resampling)

    def _end_run(self) -> None:
        run, self._run = self._run, None
        if run is not None:
            self._apply(run.merged(), self._run_style)

    def _apply(self, motion: Motion, style: Style) -> None:
        self._scene.move(motion, style)
        self.trace.follow(motion)


def upright_size(stored_size: np.ndarray, orientation: np.ndarray | None) -> np.ndarray:
    if orientation is None:
        return stored_size
    return np.where(orientation[:, None] >= 5, stored_size[:, ::-1], stored_size)
