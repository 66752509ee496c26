"""The host half: from a dataset's items to a `HostBatch`, with its files read and its job planned.

Workers run it, or else one of our threads. It needs no device.
"""

import copy
import functools
import time
from collections.abc import Hashable, Mapping, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from gpuaug import _private
from gpuaug.decode import EncodedImage, probe
from gpuaug.decode.opener import Opener, Readers
from gpuaug.errors import ImageError, InputError, without_traceback
from gpuaug.interop.torchvision import Member, Pick, Routed
from gpuaug.interop.translator import Form
from gpuaug.pipeline import flow
from gpuaug.pipeline.inputs import Inputs
from gpuaug.pipeline.items import ItemReader, as_encoded, first_key
from gpuaug.pipeline.jobs import Job, choose_scales
from gpuaug.pipeline.pictures import weight_of
from gpuaug.pipeline.recipe import BatchPosition, Recipe
from gpuaug.pipeline.together import plan_together
from gpuaug.plan.plan import upright_size
from gpuaug.streams.reader import Mark, StreamStart
from gpuaug.takeover.report import Report
from gpuaug.takeover.requests import JobOptions
from gpuaug.targets.table import Table


class Empty(Enum):
    BATCH = "a batch of which every sample was skipped"


class Unread(NamedTuple):
    """A dataset's items, which `Host.prepare` has yet to see. `indices` is `None` if they are not known."""

    samples: list[Any]
    indices: Sequence[Any] | None
    opener: Opener


class Samples(NamedTuple):
    """The placeholder for all that a batch's one job gives: an image and its targets for each item.

    Attributes:
        shells: For each slot, the item with nothing in it.
        blanks: By slot, the items that have no image.
    """

    shells: list[Any]
    blanks: dict[int, Any]


@dataclass
class HostBatch:
    """What every source gives. A slot is a sample's place in it.

    Attributes:
        size: How many positions of the epoch it takes up.
        items: With a placeholder for what the `jobs` will make of the `inputs`: `Samples`, or a `Deferred`
            tree. If there is nothing to render it is the finished batch, and at first it may be `Unread`.
        failures: By slot, the samples that could not be read or decoded.
        error: To be raised in this batch's turn.
        cached: By slot, the images whose files were not read because the cache has them.
        weight: About how many bytes the inputs took.
        mark: Where it leaves its stream, if it is from one.
    """

    size: int
    items: Any = Empty.BATCH
    inputs: Inputs | None = None
    jobs: Sequence[Job] = ()
    failures: dict[int, ImageError] = field(default_factory=dict)
    error: Exception | None = None
    cached: dict[int, EncodedImage] | None = None
    report: Report = field(default_factory=Report)
    weight: int = 0
    mark: Mark | None = None
    elapsed: dict[str, float] = field(default_factory=dict)

    @property
    def is_finished(self) -> bool:
        return not self.jobs and type(self.items) not in (Unread, Samples)

    @property
    def is_pass(self) -> bool:
        """A worker has let its turn go to the one that is due in a resumed stream."""
        return not self.size and self.items is Empty.BATCH

    def pin_memory(self) -> "HostBatch":
        """torch calls this on its pinning thread."""
        return replace(self, items=_private.pinned(self.items)) if self.is_finished else self


class HostSettings(NamedTuple):
    """What the host half needs to know of an epoch.

    Attributes:
        plans: If not, `recipe` is planned where it is rendered. For a chain with a Kornia module or a
            callable, which use the global generators, that is the user's thread.
        form: What the dataset's own chain ends in, if that chain is the `recipe`.
        passes_blanks: An item without an image is left to the user's `collate_fn`, which may well drop it.
        takes_outlines: Our datasets may leave their instance masks undrawn.
    """

    recipe: Recipe
    plans: bool
    form: Form | None
    options: JobOptions
    batched: bool
    skips: bool
    passes_blanks: bool
    takes_outlines: bool
    stream: StreamStart | None = None


class Host:
    """Serves one epoch in one process."""

    def __init__(self, settings: HostSettings) -> None:
        self.settings, self._shares_plans = settings, True
        self.readers = Readers()

    def prepare(self, batches: Sequence[tuple[HostBatch, BatchPosition]]) -> None:
        """Read and plan these `Unread` batches. A call costs nearly the same for any number of samples."""
        start = time.perf_counter()
        # All the files are opened in one go, so that slow reads overlap even in small batches.
        readings = [_Reading(batch, position, self.settings) for batch, position in batches]
        self.readers.each(_Reading.open, [(each, slot) for each in readings for slot in range(each.count)])
        for reading in readings:
            reading.finish()
        has_read = time.perf_counter()
        if self.settings.plans:
            self._plan(batches)
        shares = (has_read - start) / len(batches), (time.perf_counter() - has_read) / len(batches)
        for batch, _ in batches:
            batch.elapsed = dict(zip(("read", "plan"), shares, strict=True))

    def _plan(self, batches: Sequence[tuple[HostBatch, BatchPosition]]) -> None:
        """A batch whose plan raises is left unplanned, and raises when it is planned again in its turn."""
        for batch, _ in batches:
            reduce_scales(batch, self.settings)
        due = [(b.jobs[0], (b.inputs, position)) for b, position in batches if b.inputs and not b.error]
        orders = None
        if len(due) > 1 and self._shares_plans:
            with suppress(Exception):
                orders = plan_together([batch for _, batch in due], self.settings.recipe)
                self._shares_plans = orders is not None
        for (job, (inputs, position)), order in zip(due, orders or [None] * len(due), strict=True):
            with suppress(Exception):
                job.order = order or flow.plan(inputs, job.recipe, position)


def reduce_scales(batch: HostBatch, settings: HostSettings) -> None:
    """For `reduced_decode`. An image that was cached at another scale is read after all."""
    if settings.options.reduces and (inputs := batch.inputs):
        reduction = choose_scales(inputs, batch.jobs)
        batch.inputs = replace(inputs, reduction=reduction)
        read_cached(batch, inputs.reduction != reduction)


def read_cached(batch: HostBatch, chosen: np.ndarray | bool = True) -> Inputs:
    """Read the chosen rows' files, where the cache was to supply them."""
    inputs = batch.inputs
    assert inputs is not None
    stale, files, sound = (inputs.entry >= 0) & chosen, list(inputs.file), np.ones(len(inputs), bool)
    for row, slot in zip(np.flatnonzero(stale).tolist(), inputs.slot[stale].tolist(), strict=True):
        try:
            files[row] = probe((batch.cached or {})[slot]).data
        except ImageError as error:
            batch.failures[slot], sound[row] = without_traceback(error), False
    inputs = replace(inputs, entry=np.where(stale, -1, inputs.entry), file=files)
    batch.inputs = inputs if sound.all() else inputs.take(np.flatnonzero(sound))
    return batch.inputs


def count_images(batch: HostBatch) -> None:
    """For `print(loader)`, which says where they are decoded."""
    if inputs := batch.inputs:
        jpegs, decoded = int(np.count_nonzero(inputs.is_jpeg)), len(inputs.tensors)
        batch.report = batch.report._replace(images=(jpegs, len(inputs) - jpegs - decoded, decoded))


class _Reading:
    """One batch. `open` may be called for several slots at once, and `finish` follows."""

    def __init__(self, batch: HostBatch, position: BatchPosition, settings: HostSettings) -> None:
        self._batch, self._start, self._settings = batch, position.start, settings
        self._items, self._indices, self._opener = batch.items
        self.count = count = len(self._items)
        self._samples = Samples([()] * count, {})
        self._reader = ItemReader(settings.recipe.options, self._opener.open)
        self._errors: dict[int, Exception] = {}
        self._encoded: list[Any] = [None] * count
        self._images: list[Any] = [None] * count
        self._routes: list[Any] = [0] * count
        self._rests: list[Any] = [None] * count
        # Our own datasets make no items: they hand over their columns when the images' sizes are known.
        self._gathers = all(type(item) is Pick and item.member.gathers for item in self._items)

    def open(self, slot: int) -> None:
        item = self._items[slot]
        try:
            if self._gathers:
                image = item.member.dataset._image(item.position)
                self._encoded[slot], self._images[slot] = image, self._opener.open(image)
            else:
                self._take_apart(slot, item)
        except ImageError as error:
            self._batch.failures[slot], self._images[slot] = without_traceback(error), None
        except Exception as error:
            self._errors[slot] = error

    def finish(self) -> None:
        batch, settings = self._batch, self._settings
        batch.items = self._samples
        try:
            if not self.count:
                raise InputError("the sampler gave a batch with no samples")
            if self._errors:
                batch.error = self._errors.pop(min(self._errors))
            elif slots := [slot for slot, image in enumerate(self._images) if image is not None]:
                batch.inputs = inputs = self._gathered(slots) if self._gathers else self._collected(slots)
                batch.jobs, batch.weight = [Job(settings.recipe)], weight_of(inputs)
                if settings.recipe.options.record_source and self._indices is not None:
                    inputs.index[:] = [self._indices[slot] for slot in inputs.slot.tolist()]
                if settings.options.reduces or settings.form is not None:
                    batch.cached = {
                        slot: self._encoded[slot] for slot in inputs.slot[inputs.entry >= 0].tolist()
                    }
                count_images(batch)
        except Exception as error:
            batch.error = error

    def _take_apart(self, slot: int, item: Any) -> None:
        if isinstance(item, ImageError):
            raise without_traceback(item)
        if type(item) is Pick:
            with self._opener.answering_sizes():
                item = item.member.item(item.position)
        if type(item) is Routed:
            item, self._routes[slot] = item
        if type(item) is tuple and len(item) == 2 and type(item[0]) is EncodedImage:  # the usual case
            self._encoded[slot], self._images[slot] = item[0], self._opener.open(item[0])
            self._rests[slot] = self._reader.read_rest({1: item[1]}, self._images[slot].name)
            return
        if self._settings.passes_blanks and _is_blank(item):
            self._samples.blanks[slot] = item
            return
        indices = self._indices
        name = f"sample {self._start + slot} of the epoch" if indices is None else f"sample {indices[slot]}"
        rest, self._samples.shells[slot] = _rest_of(item, name), _shell_of(item)
        image = self._encoded[slot] = as_encoded(image_of(item), name)
        is_clip = isinstance(item, Mapping) and first_key(item) == "images"
        self._images[slot], self._rests[slot] = self._reader.read(image, rest, name, is_clip)

    def _collected(self, slots: list[int]) -> Inputs:
        table = Table.of([self._rests[slot] for slot in slots])
        # What is packed goes to the device, so the labels beside a dataset's chain are not.
        table = table.packed() if self._settings.recipe.moves_targets else table
        return Inputs.of([self._images[s] for s in slots], table, slots, [self._routes[s] for s in slots])

    def _gathered(self, slots: list[int]) -> Inputs:
        picks: list[Pick] = [self._items[slot] for slot in slots]
        inputs = Inputs.of(
            [self._images[slot] for slot in slots], None, slots, [p.member.route for p in picks]
        )
        sizes, positions = upright_size(inputs.size, inputs.orientation), [pick.position for pick in picks]
        members: dict[int, Member] = {pick.member.route: pick.member for pick in picks}
        tables, order, sound = [], [], np.ones(len(slots), bool)
        for route, member in members.items():
            order.append(rows := np.flatnonzero(inputs.route == route))
            table, errors = member.dataset._gather(
                np.array(positions, np.int64)[rows], sizes[rows], self._settings.takes_outlines
            )
            tables.append(table)
            for row, error in errors.items():
                self._batch.failures[slots[rows[row]]], sound[rows[row]] = error, False
        if len(tables) > 1:
            table = Table.joined(tables) or Table.of([row for table in tables for row in table.rows()])
            table = table.take(np.concatenate(order).argsort())
        inputs = replace(inputs, targets=table)
        return inputs if sound.all() else inputs.take(np.flatnonzero(sound))


def image_of(item: Any) -> Any:
    if isinstance(item, tuple | list):
        return item[0] if item else None
    return item.get(first_key(item)) if isinstance(item, Mapping) else item


def _rest_of(item: Any, name: str) -> dict[Any, Any]:
    """All but the image, by key or by position."""
    if isinstance(item, tuple | list):
        return dict(enumerate(item[1:], 1))
    if not isinstance(item, Mapping):
        return {}
    if (first := first_key(item)) not in item:
        raise InputError(
            f'{name}: a dict must have its image under the key "image", but its keys are {list(item)}'
        )
    return {key: value for key, value in item.items() if key != first}


def _is_blank(item: Any) -> bool:
    """`None`, or an item with `None` for its image, as datasets give for what they could not load."""
    if isinstance(item, Mapping):
        return item.get("image", ...) is None
    return bool(item) and item[0] is None if isinstance(item, tuple | list) else item is None


def _shell_of(item: Any) -> Any:
    """All that it takes to make such an item again."""
    if isinstance(item, MutableMapping) and type(item) is not dict:
        (shell := copy.copy(item)).update(dict.fromkeys(item))
        return shell
    if isinstance(item, Mapping):
        return _dict_shell(tuple(item))
    if hasattr(item, "_fields"):
        return type(item)(*[None] * len(item))
    return () if isinstance(item, tuple) else [] if isinstance(item, list) else None


@functools.lru_cache(64)
def _dict_shell(keys: tuple[Hashable, ...]) -> dict[Hashable, None]:
    """One object for all the items that have these keys."""
    return dict.fromkeys(keys)
