"""torch's own machinery, which samples, runs the workers and calls the user's dataset."""

import itertools
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset

from gpuaug import _private
from gpuaug._shared_memory import Block
from gpuaug.decode import DecodedCache, EncodedImage
from gpuaug.decode.opener import Opener
from gpuaug.errors import ImageError, without_traceback
from gpuaug.interop.torchvision import Pick
from gpuaug.loader import recorded, workers
from gpuaug.loader.items import image_of
from gpuaug.loader.parcels import Inbox
from gpuaug.loader.settings import Settings
from gpuaug.loader.workers import Sent, Ticket, Worker, briefing_for
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.takeover import causes
from gpuaug.takeover.jobs import Terms
from gpuaug.takeover.recorder import Recorder, Recording
from gpuaug.takeover.report import Report


@dataclass
class Raw:
    """A batch's items, fetched without workers."""

    items: list[Any]
    opener: Opener = field(init=False)


class Thinned(NamedTuple):
    """A batch that is not ours, collated without the samples that were skipped."""

    batch: Any
    errors: list[ImageError | None]


class Reported(NamedTuple):
    """A batch whose dataset's chains were recorded. `is_unfilled` if the device half has images to draw."""

    batch: Any
    report: Report
    is_unfilled: bool


@dataclass
class Triage:
    """Stands in for `collate_fn`: items that we render go to the host half, and others get the user's."""

    collate_fn: Callable[[Any], Any]
    batched: bool
    ours: bool
    is_indexed: bool
    in_worker: bool
    terms: Terms
    collates: bool
    place: BatchPosition = field(init=False)

    def __call__(self, fetched: Any) -> Any:
        return self._finish(fetched) if type(fetched) is Recording else self._sort(fetched)

    def _finish(self, recording: Recording) -> Reported:
        started, worker = time.perf_counter(), workers.current() if self.in_worker else None
        taken = recording.recorder.finish(recording, self.terms, worker.place if worker else self.place)
        if not taken.jobs:
            return Reported(self._sort(taken.fetched), taken.report, False)
        if recording.size == 1:
            taken = taken._replace(fetched=_copied(taken.fetched))
        prepared = recorded.prepare(taken, self.collates, started)
        try:
            return Reported(worker.post(prepared, recording.size) if worker else prepared, taken.report, True)
        except (pickle.PicklingError, TypeError, AttributeError):
            return self._finish(recording.recorder.give_up(recording, causes.UNSENDABLE))

    def _sort(self, fetched: Any) -> Any:
        items = fetched if self.batched else [fetched]
        if not self.ours and not isinstance(items, list):  # a `__getitems__` that collates
            return self.collate_fn(fetched)
        if self.ours or any(isinstance(image_of(item), EncodedImage) for item in items):
            items = [item if type(item) is Pick else _loaded(item) for item in items]
            if self.in_worker:
                return workers.current().send(items, self.is_indexed, self.batched)
            return Raw([_copied(items[0])] if len(items) == 1 else items)
        sound = [item for item in items if not isinstance(item, ImageError)]
        if len(sound) == len(items):
            return self.collate_fn(fetched)
        errors = [item if isinstance(item, ImageError) else None for item in items]
        return Thinned(self.collate_fn(sound) if sound else None, errors)


def _loaded(item: Any) -> Any:
    """A lazy PIL image is not safe to load on two of our threads at once."""
    if isinstance(image := image_of(item), Image.Image):
        try:
            image.load()
        except OSError as error:
            return ImageError(str(getattr(image, "filename", "") or "a PIL image"), str(error))
    return item


def _copied(item: Any) -> Any:
    """With batches of one, torch lets a dataset refill the same array for each item. We read ahead."""
    if isinstance(item, np.ndarray):
        return item.copy()
    if isinstance(item, Tensor):
        return item.clone()
    if type(item) is dict:
        return {key: _copied(value) for key, value in item.items()}
    return type(item)(map(_copied, item)) if type(item) in (tuple, list) else item


class Tolerant(Dataset[Any]):
    """Gives a bad image's error as its item, so that the rest of the batch survives."""

    def __init__(self, dataset: Any) -> None:
        vars(self)["_dataset"] = dataset

    def __getattr__(self, name: str) -> Any:  # for a `worker_init_fn` that looks at the worker's dataset
        if name.startswith("__") or name == "_dataset":
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        try:
            return self._dataset[index]
        except ImageError as error:
            return without_traceback(error)

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        if not getattr(self._dataset, "__getitems__", None):
            return [self[index] for index in indices]
        try:
            return self._dataset.__getitems__(indices)
        except ImageError:
            return [self[index] for index in indices]


class _Tickets:
    """Batches of indices, as tickets for the workers.

    A ticket's place is a forecast. It fails after a batch that comes back short or not at all, as where a
    stream's shards end unevenly. Such batches are planned again, and `shift` mends the later forecasts.
    """

    def __init__(
        self,
        batches: Iterable[Any],
        batched: bool,
        first: BatchPosition,
        briefing: bytes,
        cache: DecodedCache | None,
    ) -> None:
        self._batches, self._batched, self._first = batches, batched, first
        self._briefing, self._cache = briefing, cache
        self.shift = (0, 0)

    def __iter__(self) -> Iterator[Ticket]:
        return self._tickets(iter(self._batches))  # at once, for some samplers shuffle here

    def _tickets(self, batches: Iterator[Any]) -> Iterator[Ticket]:
        seed, epoch, rank, first_step, start = self._first
        for step, indices in enumerate(batches, first_step):
            place = (seed, epoch, rank, step + self.shift[0], start + self.shift[1])
            cached = 0 if self._cache is None else len(self._cache.catalogue.listings)
            yield Ticket(indices, place, (step, start), self._briefing, cached)
            start += size_of(indices, self._batched)


class _Feed:
    """The sampler of a torch loader that may outlive an epoch."""

    batches: Any

    def __iter__(self) -> Iterator[Any]:
        return iter(self.batches)


def size_of(indices: Any, batched: bool) -> int:
    return len(indices) if batched and hasattr(indices, "__len__") else 1


class Run:
    """One pass of torch's iterator."""

    def __init__(
        self, iterator: Iterator[Any], batches: Any, fetcher: "Fetcher", cache: DecodedCache | None
    ) -> None:
        self._iterator, self._batches, self._fetcher, self._cache = iterator, batches, fetcher, cache
        self._inbox = Inbox()

    def fetch(self, place: BatchPosition) -> Any:
        """The next batch, which really stands at `place`.

        It is torch's own, `Thinned`, `Raw` or `Sent`; or `Reported`, with one of those or a `Prepared`.
        """
        if type(self._batches) is _Tickets:
            fetched = next(self._iterator)
            if type(sent := fetched.batch if type(fetched) is Reported else fetched) is Sent:
                self._batches.shift = place.step - sent.nominal[0], place.start - sent.nominal[1]
                sent.parcel = self._inbox.receive(sent.parcel)
            return fetched
        self._fetcher.triage.place = place
        opener = Opener(None if self._cache is None else self._cache.catalogue.listings)
        with opener.answering_sizes():
            fetched = next(self._iterator)
        if type(raw := fetched.batch if type(fetched) is Reported else fetched) is Raw:
            raw.opener = opener
        return fetched

    def stop(self, persistent_too: bool = False) -> None:
        self._inbox = Inbox()
        if not self._fetcher.is_persistent:
            _private.stop_workers(self._iterator)
        elif persistent_too:
            self._fetcher.close()


class Fetcher:
    """A stock `DataLoader` with the user's settings. With persistent workers it outlives an epoch."""

    def __init__(self, settings: Settings) -> None:
        sampling, route = settings.sampling, settings.route
        self.signature, self.is_persistent = self.signature_of(settings), sampling.persistent_workers
        self._briefings = 0
        self._catalogue: Block | None = None
        ours, has_workers = route.transform is not None, sampling.num_workers > 0
        stock = {**settings.stock, "pin_memory": settings.stock["pin_memory"] and not ours}
        if sampling.is_stream:
            stock |= {"batch_size": sampling.batch_size, "drop_last": sampling.drop_last}
        else:
            stock |= {"batch_sampler": []} if sampling.batched else {"sampler": [], "batch_size": None}
        dataset = route.dataset
        if route.survey is not None:
            dataset = Recorder(dataset, route.survey, settings.skips)
        elif settings.skips and not sampling.is_stream:
            dataset = Tolerant(dataset)
        facts = (sampling.batched, ours, not sampling.is_stream, has_workers)
        self.triage = Triage(settings.collate_fn, *facts, settings.terms, settings.own_collate_fn is None)
        self._loader = _private.FedLoader(
            dataset,
            collate_fn=self.triage,
            num_workers=sampling.num_workers,
            persistent_workers=self.is_persistent,
            in_order=settings.in_order,
            **stock,
        )
        self._loader.feed = self._feed = _Feed()

    @staticmethod
    def signature_of(settings: Settings) -> tuple[Any, ...]:
        """Persistent workers hold a copy of the dataset, which serves as long as this stays the same."""
        route = settings.route
        return (
            route.known,
            route.transform is None,
            route.survey and settings.terms,
            route.runs_user_code,
            settings.skips,
            settings.sampling.num_workers,
        )

    @property
    def draws_base_seed(self) -> bool:
        """torch draws a seed for its workers at each `iter()`, but for persistent ones only at the first."""
        return not (self.is_persistent and self._briefings)

    def start(
        self,
        settings: Settings,
        batches: Iterable[Any],
        first: BatchPosition,
        generator: torch.Generator | None,
        cache: DecodedCache | None,
    ) -> Run:
        """Fetch `batches` of indices, the first of which stands at `first`. `generator` seeds new workers."""
        sampling, loader = settings.sampling, self._loader
        self._briefings += 1
        if sampling.is_stream:
            batches = itertools.repeat([None] * (sampling.batch_size or 1) if sampling.batched else None)
            loader.expect_length(settings.promised_length)
        if sampling.num_workers:
            batches = _Tickets(batches, sampling.batched, first, self._brief(settings, cache), cache)
        self._feed.batches, loader.generator = batches, generator
        return Run(iter(loader), batches, self, cache)

    def _brief(self, settings: Settings, cache: DecodedCache | None) -> bytes:
        """Set up the workers that are about to start, and give the epoch's news for those that have."""
        catalogue = None if cache is None else cache.share_catalogue()
        if catalogue is not self._catalogue:
            self.close()
        self._catalogue, recipe = catalogue, settings.recipe if settings.draws_in_background else None
        self._loader.worker_init_fn = Worker(
            settings.stock["worker_init_fn"],
            catalogue,
            outlives_ctrl_c=settings.route.is_ours,
            inherited={self._briefings: recipe},
        )
        return briefing_for(self._briefings, settings.rules, recipe)

    def close(self) -> None:
        self._loader.stop_persistent_workers()
