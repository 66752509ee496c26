"""The device half of a loader's batch: made on a lane, and put together on the user's thread."""

import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from gpuaug import _private
from gpuaug.errors import ImageError, without_traceback
from gpuaug.loader import collate
from gpuaug.loader.engine import Engine, Lane
from gpuaug.loader.reading import Fetched, Prepared, choose_scales
from gpuaug.loader.settings import Settings
from gpuaug.loader.stages import share
from gpuaug.pipeline import flow
from gpuaug.pipeline.decoded import DecodeContext, DecodedImages, UndecodableError
from gpuaug.pipeline.flow import RenderedBatch
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.pipeline.stages import Stages
from gpuaug.render.backends import choose_renderer, renderer
from gpuaug.render.context import RenderContext
from gpuaug.targets import trees

# A batch is ordered just as the user takes another. Starting on it at once would hold the GIL for
# milliseconds, right when the user's thread needs it to get the device going again.
_HEAD_START = 0.002

NOTHING: Any = object()
"""In place of a batch of which every sample was skipped."""


def give_head_start(ordered: float) -> None:
    if (early := ordered + _HEAD_START - time.perf_counter()) > 0:
        time.sleep(early)


class Workshop:
    """What all the batches of an epoch share."""

    def __init__(self, settings: Settings, engine: Engine) -> None:
        self.settings, self.engine, self.device = settings, engine, engine.setup.device
        self._renderer = choose_renderer(settings.recipe.options.backend, self.device)
        self._draw = renderer(self._renderer)

    def studio(self, lane: Lane) -> RenderContext:
        recipe = self.settings.recipe
        channels_last = recipe.options.memory_format == torch.channels_last
        memory = (self.engine.memory.take, self.engine.scratch.take)
        return RenderContext(self._draw, self.device, recipe.dtype, channels_last, lane.threads, *memory)

    def supply(self, lane: Lane) -> DecodeContext:
        return DecodeContext(
            self.device, lambda: lane.decoder, self.engine.cache, takes_regions=self._renderer != "kornia"
        )


@dataclass
class Worked:
    """What a lane leaves: the whole batch, or as much of it as need not be made on the user's thread.

    Attributes:
        tensors: What the user's stream may read, once it has waited for `ready`.
    """

    sources: DecodedImages | None = None
    made: RenderedBatch | None = None
    batch: Any = NOTHING
    tensors: Iterable[Tensor] = ()
    ready: torch.cuda.Event | None = None


class Batch:
    """A batch that is ours. It has items that were `fetched`, or a way to `collect` what became of them.

    Attributes:
        work: Its task on a lane, once it has been given to one.
        failures: By slot, the samples that could not be read or decoded.
    """

    def __init__(
        self,
        place: BatchPosition,
        fetched: Fetched | None = None,
        collect: Callable[[], Prepared] | None = None,
    ) -> None:
        self.place, self.fetched, self.collect = place, fetched, collect
        self.prepared: Prepared | None = None
        self.work: Future[Worked] | None = None
        self.stages = Stages()
        self.failures: dict[int, ImageError] = {}

    def run(self, shop: Workshop, ordered: float, mark: torch.cuda.Event | None) -> Worked:
        """All that can be done on one of our threads."""
        give_head_start(ordered)
        settings, stream = shop.settings, shop.engine.stream
        prepared, worked = self._prepared(shop), Worked()
        if not prepared.inputs or prepared.error or (prepared.failures and not settings.skips):
            return worked
        with stream.after(mark), shop.engine.lane() as lane:
            if not settings.draws_in_background:
                with self.stages.running("decode"), suppress(UndecodableError):  # `_make` will meet it again
                    worked.sources = DecodedImages(prepared.inputs, shop.supply(lane))
                    worked.tensors = worked.sources.pixels.buffers
            elif settings.own_collate_fn is None:
                worked.batch, worked.tensors = self._stacked(shop, prepared, self._make(shop, prepared, lane))
            else:
                worked.made = self._make(shop, prepared, lane)
                worked.tensors = _tensors_in(worked.made)
            worked.ready = stream.mark()
        return worked

    def wait(self) -> None:
        assert self.work is not None
        self.stages.follow()
        self.work.exception()

    def finish(self, shop: Workshop) -> Any:
        """The rest, on the user's thread. From here on we hold nothing of the result."""
        batch = self._collated(shop)
        return _private.pinned(batch) if shop.settings.pins else batch

    def _collated(self, shop: Workshop) -> Any:
        worked, settings = self._worked(), shop.settings
        prepared = self._prepared(shop)
        for message, category in prepared.warnings:
            warnings.warn(message, category, stacklevel=1)
        if prepared.error is not None:
            raise _taken_from(prepared)
        self._note(prepared.failures, settings)
        shop.engine.stream.hand_over(worked.ready, worked.tensors)
        if prepared.inputs and not settings.draws_in_background:
            lane = shop.engine.callers_lane
            if worked.sources is not None:
                worked.sources.decoding = shop.supply(lane)
            with torch.no_grad():
                worked.made = self._make(shop, prepared, lane, worked.sources)
            if settings.own_collate_fn is None:
                return self._stacked(shop, prepared, worked.made)[0]
        if not prepared.blanks and not (worked.made and worked.made.inputs):
            return worked.batch
        with self.stages.running("collate"):
            return collate.by_collate_fn(worked.made, prepared, settings, shop.device)

    def sound_part(self) -> Prepared | None:
        """A copy of a stream's inputs, less those that are known to be bad."""
        if self.work is not None:
            self.wait()
        if self.prepared is None or not self.prepared.inputs:
            return None
        part = self.prepared.first(len(self.prepared.shells), without=self.failures)
        return part if part.inputs else None

    def _worked(self) -> Worked:
        work, self.work = self.work, None
        assert work is not None
        try:
            return work.result()
        finally:
            del work  # which its error's traceback would lead back to

    def _prepared(self, shop: Workshop) -> Prepared:
        if self.prepared is None:
            assert self.collect is not None
            start = time.perf_counter()
            self.prepared, self.collect = self.collect(), None
            # The host half runs ahead, so only the time that it kept the lane waiting has held this batch up.
            share(time.perf_counter() - start, self.prepared.elapsed, self.stages.elapsed)
            choose_scales(self.prepared, shop.settings.recipe)
        return self.prepared

    def _make(
        self, shop: Workshop, prepared: Prepared, lane: Lane, sources: DecodedImages | None = None
    ) -> RenderedBatch:
        assert prepared.inputs is not None
        tools = (shop.studio(lane), shop.supply(lane), self.stages)
        made = flow.make(prepared.inputs, shop.settings.recipe, self.place, *tools, prepared.order, sources)
        if shop.settings.can_rewind:  # else an interrupt would need them again
            prepared.inputs.file.clear()
            prepared.inputs.tensors.clear()
            prepared.order = None
        self._note(made.failures, shop.settings)
        return made

    def _stacked(
        self, shop: Workshop, prepared: Prepared, made: RenderedBatch
    ) -> tuple[Any, Iterable[Tensor]]:
        with self.stages.running("collate"):
            return (
                collate.stacked(made, prepared, shop.settings, shop.device) if made.inputs else (NOTHING, [])
            )

    def _note(self, failures: dict[int, ImageError], settings: Settings) -> None:
        if failures and not settings.skips:
            raise without_traceback(failures[min(failures)])
        self.failures |= failures


def _taken_from(prepared: Prepared) -> Exception:
    """An error that its own traceback leads to would keep the workers until the collector runs."""
    error, prepared.error = prepared.error, None
    assert error is not None
    return error


def _tensors_in(made: RenderedBatch) -> Iterator[Tensor]:
    yield from trees.tensors_in(made.images)
    yield from made.targets.tensors() if made.targets else ()
