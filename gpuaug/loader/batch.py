"""The device half of a loader's batch: made on a lane, and put together on the user's thread."""

import time
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import default_collate

from gpuaug.errors import ImageError, InputError, without_traceback
from gpuaug.loader import items
from gpuaug.loader.engine import Engine, Lane
from gpuaug.loader.reading import Fetched, Prepared, choose_scales
from gpuaug.loader.settings import Settings
from gpuaug.pipeline import flow
from gpuaug.pipeline.flow import Made
from gpuaug.pipeline.recipe import Place
from gpuaug.pipeline.sources import Sources, Supply, UndecodableError
from gpuaug.pipeline.stages import Stages
from gpuaug.render.backends import choose_renderer, renderer
from gpuaug.render.execute import Studio
from gpuaug.targets import trees

# A batch is ordered just as the user takes another. Starting on it at once would hold the GIL for
# milliseconds, right when the user's thread needs it to get the device going again.
_HEAD_START = 0.002

NOTHING: Any = object()
"""In place of a batch of which every sample was skipped."""


class Workshop:
    """What all the batches of an epoch share."""

    def __init__(self, settings: Settings, engine: Engine) -> None:
        self.settings, self.engine, self.device = settings, engine, engine.setup.device
        self._renderer = choose_renderer(settings.recipe.options.backend, self.device)
        self._draw = renderer(self._renderer)

    def studio(self, lane: Lane, channels: int) -> Studio:
        recipe = self.settings.recipe
        channels_last = recipe.options.memory_format == torch.channels_last
        return Studio(
            self._draw, self.device, channels, recipe.dtype, channels_last, lane.crew, self.engine.memory.take
        )

    def supply(self, lane: Lane) -> Supply:
        return Supply(
            self.device, lambda: lane.decoder, self.engine.cache, takes_regions=self._renderer != "kornia"
        )


@dataclass
class _Worked:
    """What a lane leaves: the batch, or only its decoded `sources` if the user's thread is to draw it."""

    made: Made | None
    sources: Sources | None
    ready: torch.cuda.Event | None


class Batch:
    """A batch that is ours. It has items that were `fetched`, or a way to `collect` what became of them.

    Attributes:
        work: Its task on a lane, once it has been given to one.
        failures: By slot, the samples that could not be read or decoded.
    """

    def __init__(
        self, place: Place, fetched: Fetched | None = None, collect: Callable[[], Prepared] | None = None
    ) -> None:
        self.place, self.fetched, self.collect = place, fetched, collect
        self.prepared: Prepared | None = None
        self.work: Future[_Worked] | None = None
        self.stages = Stages()
        self.failures: dict[int, ImageError] = {}

    def run(self, shop: Workshop, ordered: float, mark: torch.cuda.Event | None) -> _Worked:
        """All that can be done on one of our threads."""
        if (early := ordered + _HEAD_START - time.perf_counter()) > 0:
            time.sleep(early)
        prepared, stream, made, sources = self._prepared(shop), shop.engine.stream, None, None
        if not prepared.inputs or prepared.error or (prepared.failures and not shop.settings.skips):
            return _Worked(None, None, None)
        with torch.no_grad(), stream.after(mark), shop.engine.lane() as lane:
            if shop.settings.draws_in_background:
                made = self._make(shop, prepared, lane)
            else:
                with self.stages.running("decode"), suppress(UndecodableError):  # `_make` will meet it again
                    sources = Sources(prepared.inputs, shop.supply(lane))
            return _Worked(made, sources, stream.mark())

    def wait(self) -> None:
        assert self.work is not None
        self.stages.follow()
        self.work.exception()

    def finish(self, shop: Workshop) -> Any:
        """The rest, on the user's thread. From here on we hold nothing of the result."""
        work, self.work, settings = self.work, None, shop.settings
        assert work is not None
        try:
            worked = work.result()
        finally:
            del work  # which its error's traceback would lead back to
        prepared, made = self._prepared(shop), worked.made
        for message, category in prepared.warnings:
            warnings.warn(message, category, stacklevel=1)
        if prepared.error is not None:
            raise _taken_from(prepared)
        self._note(prepared.failures, settings)
        if prepared.inputs and made is None:
            sources, lane = worked.sources, shop.engine.callers_lane
            shop.engine.stream.hand_over(worked.ready, sources.pixels.buffers if sources else ())
            if sources is not None:
                sources.supply = shop.supply(lane)
            with torch.no_grad():
                made = self._make(shop, prepared, lane, sources)
        elif made is not None:
            shop.engine.stream.hand_over(worked.ready, _tensors_in(made))
        self._note({} if made is None else made.failures, settings)
        if not (made and len(made.inputs)) and not prepared.blanks:
            return NOTHING
        with self.stages.running("collate"):
            if made is not None and settings.own_collate_fn is None:
                return _stacked(made, prepared, shop)
            return _collated(made, prepared, shop)

    def sound_part(self) -> Prepared | None:
        """A copy of a stream's inputs, less those that are known to be bad."""
        if self.work is not None:
            self.wait()
        if self.prepared is None or not self.prepared.inputs:
            return None
        part = self.prepared.first(len(self.prepared.shells), without=self.failures)
        return part if part.inputs else None

    def _prepared(self, shop: Workshop) -> Prepared:
        if self.prepared is None:
            assert self.collect is not None
            self.prepared, self.collect = self.collect(), None
            self.stages.elapsed |= self.prepared.elapsed
            choose_scales(self.prepared, shop.settings.recipe)
        return self.prepared

    def _make(self, shop: Workshop, prepared: Prepared, lane: Lane, sources: Sources | None = None) -> Made:
        assert prepared.inputs is not None
        tools = (shop.studio(lane, prepared.inputs.channels), shop.supply(lane), self.stages)
        made = flow.make(prepared.inputs, shop.settings.recipe, self.place, *tools, prepared.order, sources)
        if not shop.settings.sampling.is_stream:  # whose items could not be fetched again
            prepared.inputs.file.clear()
            prepared.inputs.tensors.clear()
            prepared.order = None
        return made

    def _note(self, failures: dict[int, ImageError], settings: Settings) -> None:
        if failures and not settings.skips:
            raise without_traceback(failures[min(failures)])
        self.failures |= failures


def _taken_from(prepared: Prepared) -> Exception:
    """An error that its own traceback leads to would keep the workers until the collector runs."""
    error, prepared.error = prepared.error, None
    assert error is not None
    return error


def _tensors_in(made: Made) -> Iterator[Tensor]:
    yield from trees.tensors_in(made.images)
    yield from made.targets.tensors() if made.targets else ()


def _stacked(made: Made, prepared: Prepared, shop: Workshop) -> Any:
    """The default collation."""
    inputs, _, images, targets = made
    assert targets is not None
    if not isinstance(images, Tensor):
        other = next(row for row, image in enumerate(images) if image.shape != images[0].shape)
        found = " and ".join(
            f"{inputs.name[n]} is {images[n].shape[1]}x{images[n].shape[2]}" for n in (0, other)
        )
        raise InputError(
            f"a batch's images must end in one size, but {found}; add a resize, or pass a collate_fn"
        )
    if shop.settings.route.translated is None:
        columns = items.collate(targets, shop.settings.recipe.options.per_box, shop.device)
    else:
        columns = trees.move(default_collate(targets.rows()), shop.device)
    # Detached, or autograd would refuse changes in place to this view, which was made under `no_grad`.
    return items.rebuild(prepared.shells[inputs.slot[0]], images.detach(), columns, batched=True)


def _collated(made: Made | None, prepared: Prepared, shop: Workshop) -> Any:
    """What the user's `collate_fn` makes of the finished samples."""
    settings, samples = shop.settings, dict(prepared.blanks)
    if made is not None and made.targets is not None:
        images = made.images.detach() if isinstance(made.images, Tensor) else made.images
        # Not `unbind`, whose views autograd would forbid a collate_fn to change in place.
        views = [images[row] for row in range(len(images))]
        if (form := settings.route.translated) is not None and form.container == "Image":
            from torchvision.tv_tensors import Image

            views = [view.as_subclass(Image) for view in views]
        for slot, view, rest in zip(
            made.inputs.slot.tolist(), views, made.targets.rows(shop.device), strict=True
        ):
            samples[slot] = items.rebuild(prepared.shells[slot], view, rest)
    listed = [samples[slot] for slot in sorted(samples)]
    return trees.move(settings.collate_fn(listed if settings.sampling.batched else listed[0]), shop.device)
