"""The making of one batch: read, decode, plan, render, collate."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from gpuaug import _cuda
from gpuaug.errors import ImageError, InputError
from gpuaug.loader import items, sources
from gpuaug.loader.engine import Engine, Lane
from gpuaug.loader.route import Route
from gpuaug.loader.sources import DecodedInParts, Sample, UndecodableError
from gpuaug.loader.stages import Stages
from gpuaug.plan.draws import draws_for
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Program
from gpuaug.render.backends import Draw
from gpuaug.render.execute import Sources, Studio, render
from gpuaug.transforms._recipe import Recipe

# A batch is ordered just as the user takes another. Starting on it at once would hold the GIL for
# milliseconds, right when the user's thread needs it to get the device going again.
_HEAD_START = 0.002


@dataclass(frozen=True)
class Context:
    """What all the batches of an epoch share."""

    engine: Engine
    route: Route
    recipe: Recipe
    draw: Draw
    dataset: Any
    """For items that are fetched on our threads."""
    seed: int
    epoch: int
    rank: int
    skips: bool
    collate_fn: Callable[[Any], Any] | None
    """The user's, or torch's `default_convert`; `None` for the default collation."""
    batched: bool

    @property
    def draws_in_background(self) -> bool:
        return not self.recipe.transform._uses_global_generator()


class Batch:
    def __init__(
        self, context: Context, step: int, start: int, indices: list[Any], fetched: list[Any] | None
    ) -> None:
        self._context, self._step, self._fetched = context, step, fetched
        self._all = self._samples = [Sample(index, position) for position, index in enumerate(indices, start)]
        self._drawn: Any = None
        self._ready: torch.cuda.Event | None = None
        self._not_before = time.perf_counter() + _HEAD_START
        self.stages = Stages()

    @property
    def failures(self) -> list[tuple[Any, ImageError]]:
        return [(sample.index, sample.error) for sample in self._all if sample.error]

    def prepare(self, mark: torch.cuda.Event | None) -> None:
        """All that can be done on one of our threads."""
        context, stream = self._context, self._context.engine.stream
        if (early := self._not_before - time.perf_counter()) > 0:
            time.sleep(early)
        with torch.no_grad(), stream.after(mark), context.engine.lane() as lane:
            with self.stages.running("read"):
                self._read()
            with self.stages.running("decode"):
                self._decode(lane)
            if context.draws_in_background:
                self._draw(lane)
            self._ready = stream.mark()

    def finish(self) -> Any:
        """The rest, on the user's thread. `None` if every sample was skipped."""
        context = self._context
        if context.draws_in_background:
            context.engine.stream.hand_over(self._ready, items.tensors_in(self._drawn))
        else:
            context.engine.stream.hand_over(
                self._ready, (s.pixels for s in self._samples if s.pixels is not None)
            )
            with torch.no_grad():
                self._draw(context.engine.callers_lane)
        result, self._drawn = self._drawn, None
        if result is None or context.collate_fn is None:
            return result
        with self.stages.running("collate"):
            collated = context.collate_fn(result if context.batched else result[0])
            return items.move(collated, context.engine.setup.device)

    def _read(self) -> None:
        context = self._context
        if not self._samples:
            raise InputError("the sampler gave a batch with no samples")
        if context.engine.setup.device.type == "cuda":  # the dataset may give tensors that are there already
            _cuda.keep_for_current_stream(items.tensors_in(self._fetched))
        for number, sample in enumerate(self._samples):
            try:
                fetched = context.dataset[sample.index] if self._fetched is None else self._fetched[number]
                sample.open(fetched, context.engine.cache)
            except ImageError as error:
                if not context.skips:
                    raise
                sample.error = ImageError(error.source, error.reason)  # its traceback would hold this batch
        self._fetched = None
        self._drop_failures()
        if context.engine.setup.reduces and self._samples:
            sizes = np.array([sample.header.size[::-1] for sample in self._samples])
            needs = context.recipe.transform._detail_needed(sizes)
            for sample, need in zip(
                self._samples, np.ones(len(sizes)) if needs is None else needs, strict=True
            ):
                sample.reduce(need)

    def _drop_failures(self) -> None:
        for sample in self._samples:
            if sample.error and not self._context.skips:
                raise ImageError(sample.error.source, sample.error.reason)
        self._samples = [sample for sample in self._samples if not sample.error]

    @property
    def _budget(self) -> int:
        return sources.DECODED_BYTES.get(self._context.engine.setup.device.type, sources.DECODED_BYTES["cpu"])

    def _decode(self, lane: Lane) -> None:
        engine = self._context.engine
        sources.upload(self._samples, engine.setup.device)
        waiting = [sample for sample in self._samples if sample.pixels is None]
        if waiting and sum(sample.bytes_to_decode for sample in waiting) <= self._budget:
            for sample, pixels in zip(
                waiting, sources.decode(waiting, lane.decoder, engine.cache), strict=True
            ):
                sample.pixels = pixels
            self._drop_failures()

    def _draw(self, lane: Lane) -> None:
        while self._samples and self._drawn is None:
            try:
                self._drawn = self._render(lane)
            except UndecodableError:  # draws depend on positions, so the others get the same ones again
                self._drop_failures()
        for sample in self._all:
            sample.pixels = sample.header = sample.item = sample.rest = sample.encoded = None

    def _render(self, lane: Lane) -> Any:
        context, samples = self._context, self._samples
        recipe, engine, device = context.recipe, context.engine, context.engine.setup.device
        with self.stages.running("plan"):
            plan, program = self._plan(samples)
            rests = [sample.rest for sample in samples]
            if context.route.moves_targets:
                names = [sample.header.name for sample in samples]
                rests = recipe.carry(plan, rests, names, device, guarded=context.route.translated is None)
        with self.stages.running("render"):
            layout = (plan.channels, recipe.dtype, recipe.options.memory_format == torch.channels_last)
            studio = Studio(context.draw, device, *layout, lane.crew, engine.memory.take)
            images = self._pixels(samples, program, studio, lane)
        with self.stages.running("collate"):
            return items.move(self._collate(images, rests), device)

    def _pixels(self, samples: list[Sample], program: Program, studio: Studio, lane: Lane) -> Any:
        """Float images between passes can be far larger than the files, so they have a budget too."""
        too_large = studio.channels * program.intermediate_pixels() > self._budget  # in floats, not bytes
        if too_large and len(samples) > 1 and not self._context.recipe.transform._depends_on_batch():
            halves = (samples[: len(samples) // 2], samples[len(samples) // 2 :])
            parts = [self._pixels(half, self._plan(half)[1], studio, lane) for half in halves]
            if all(isinstance(part, Tensor) and part.shape[1:] == parts[0][0].shape for part in parts):
                return torch.cat(parts)
            return [image for part in parts for image in part]
        pixels = [sample.pixels for sample in samples]
        if all(image is not None for image in pixels):
            return render(program, Sources(pixels), studio)
        return render(
            program, DecodedInParts(samples, lane, self._context.engine.cache, self._budget), studio
        )

    def _plan(self, samples: list[Sample]) -> tuple[Plan, Program]:
        context = self._context
        facts = np.array(
            [(s.header.width, s.header.height, s.header.orientation, s.reduction, s.route) for s in samples]
        )
        decoded = [None if sample.encoded else sample.pixels for sample in samples]
        plan = Plan(
            facts[:, :2],
            facts[:, 2],
            facts[:, 3],
            is_float=np.array([image is not None and image.is_floating_point() for image in decoded]),
            channels=max(3 if image is None else len(image) for image in decoded),
            epoch=context.epoch,
            step=self._step,
        )
        plan.route = facts[:, 4]
        draws = draws_for([sample.position for sample in samples], context.seed, context.epoch, context.rank)
        return plan, context.recipe.plan(plan, draws)

    def _collate(self, images: Tensor | list[Tensor], rests: list[dict[Any, Any]]) -> Any:
        context, samples, form = self._context, self._samples, self._context.route.translated
        if context.collate_fn is not None:
            # Not `unbind`, whose views autograd would forbid a collate_fn to change in place.
            views = [images[number] for number in range(len(samples))]
            if form is not None and form.container == "Image":
                from torchvision.tv_tensors import Image

                views = [view.as_subclass(Image) for view in views]
            return [
                items.rebuild(s.item, view, rest) for s, view, rest in zip(samples, views, rests, strict=True)
            ]
        if not isinstance(images, Tensor):
            other = next(number for number, image in enumerate(images) if image.shape != images[0].shape)
            found = " and ".join(
                f"{samples[n].header.name} is {images[n].shape[1]}x{images[n].shape[2]}" for n in (0, other)
            )
            raise InputError(
                f"a batch's images must end in one size, but {found}; add a resize, or pass a collate_fn"
            )
        per_box = context.recipe.options.per_box
        columns = items.collate(rests, per_box) if form is None else default_collate(rests)
        # Detached, or autograd would refuse changes in place to this view, which was made under `no_grad`.
        return items.rebuild(samples[0].item, images.detach(), columns, batched=True)
