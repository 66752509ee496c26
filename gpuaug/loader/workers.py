"""Runs a source in torch's own machinery, with its workers or without, and brings the batches back.

torch tells a worker nothing but indices. So each batch of them travels as a `BatchRequest`, which on arrival
leaves the batch's position and the epoch's settings with the worker, and turns into the bare indices. The
answer comes back as a `SharedBatch`.
"""

import itertools
import pickle
import signal
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from gpuaug import _private
from gpuaug._shared_memory import Block, Inbox, Message, Outbox
from gpuaug.decode import DecodedCache, catalogue
from gpuaug.decode.opener import Opener
from gpuaug.errors import Error
from gpuaug.loader.host import Host, HostBatch, HostSettings, Unread
from gpuaug.loader.settings import NO_STEPS, Settings
from gpuaug.loader.source import Source, size_of
from gpuaug.pipeline import pictures
from gpuaug.pipeline.recipe import BatchPosition, Recipe


class Fetcher:
    """A stock `DataLoader` with the user's settings. With persistent workers it outlives an epoch."""

    def __init__(self, settings: Settings) -> None:
        sampling, source = settings.sampling, settings.source
        self.signature, self.is_persistent = self.signature_of(settings), sampling.persistent_workers
        self.worker = _Worker(source, settings.stock["worker_init_fn"])
        self._starts = 0
        own: dict[str, Any] = {"collate_fn": self.worker.fetch, "worker_init_fn": self.worker.start}
        self._loader = _private.FedLoader(
            _private.endless_like(source.dataset) if sampling.is_stream else _Indices(),
            num_workers=sampling.num_workers,
            persistent_workers=self.is_persistent,
            batch_size=None,
            **settings.stock | own,
        )

    @staticmethod
    def signature_of(settings: Settings) -> tuple[Any, ...]:
        """Persistent workers hold a copy of the source, which serves as long as this stays the same."""
        source = settings.source
        facts = (source.takes_all, source.runs_user_code, source.collates_at_fetch)
        return type(source), *facts, settings.sampling.num_workers

    @property
    def draws_base_seed(self) -> bool:
        """torch draws a seed for its workers at each `iter()`, but for persistent ones only at the first."""
        return not (self.is_persistent and self._starts)

    def start(
        self,
        settings: Settings,
        batches: Iterable[Any],
        first: BatchPosition,
        generator: torch.Generator | None,
        cache: DecodedCache | None,
    ) -> None:
        """Fetch `batches` of indices, the first of which stands at `first`. `generator` seeds new workers."""
        sampling, worker = settings.sampling, self.worker
        self._cache, self._inbox = cache, Inbox()
        self._starts, worker.host = self._starts + 1, Host(settings.host)
        if sampling.is_stream:
            batches = itertools.repeat([None] * (sampling.batch_size or 1) if sampling.batched else None)
            self._loader.expect_length(settings.promised_length)
        if not sampling.num_workers:
            settings.source.current()
            self._iterator = self._loader.iterate(lambda: iter(batches), generator)
            return
        shared = None if cache is None else cache.share_catalogue()
        if shared is not worker.catalogue:
            self._loader.stop_persistent_workers()
        worker.catalogue, worker.inherited, self._shift = shared, {self._starts: settings.host}, [0, 0]
        facts = (sampling.batched, first, self._shift, pickle.dumps((self._starts, _sendable(settings.host))))
        self._iterator = self._loader.iterate(lambda: _requests(iter(batches), *facts, cache), generator)

    def fetch(self, position: BatchPosition) -> HostBatch:
        """The next batch, which really stands at `position`. Without workers it may come `Unread`.

        torch's iterator gets it from `_Worker.fetch`, which it takes for its `collate_fn`.
        """
        if not self._loader.num_workers:
            opener = Opener(None if self._cache is None else self._cache.catalogue.listings)
            self.worker.position, self.worker.opener = position, opener
            with opener.answering_sizes():
                return _private.next_fetched(self._iterator)
        if type(answer := _private.next_fetched(self._iterator)) is not SharedBatch:
            return answer
        self._shift[:] = position.step - answer.nominal[0], position.start - answer.nominal[1]
        return answer.open(self._inbox, self.worker.host.settings.recipe)

    def stop(self, persistent_too: bool = False) -> None:
        self._inbox = Inbox()
        if self._starts:
            self.worker.host.readers.close()
        if persistent_too or not self.is_persistent:
            _private.stop_workers(getattr(self, "_iterator", None))
            self._loader.stop_persistent_workers()


class BatchRequest(NamedTuple):
    """It is sent as plain values, since each class in a pickle costs the training process an import.

    Attributes:
        nominal: The step and start that the batch would have if all before it were whole.
        settings: The epoch's, pickled.
        cached: How many entries the cache has.
    """

    indices: Any
    position: tuple[int, ...]
    nominal: tuple[int, int]
    settings: bytes
    cached: int

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, tuple(self)


@dataclass
class SharedBatch:
    """A `HostBatch` in shared memory. Its files and decoded images stay there while they are needed."""

    message: Message
    nominal: tuple[int, int]

    @classmethod
    def of(cls, batch: HostBatch, outbox: Outbox, recipe: Recipe, nominal: tuple[int, int]) -> "SharedBatch":
        """The loader's own `recipe` is left out, for the training process has it."""
        bulk, layouts = [], {}
        if (inputs := batch.inputs) is not None:
            images = {row: _memory_of(image) for row, image in pictures.take_tensors(inputs).items()}
            bulk = [*inputs.file, *(data for data, _ in images.values())]
            layouts = {row: layout for row, (_, layout) in images.items()}
            batch.inputs = replace(inputs, file=[], tensors={})
        for job in batch.jobs:
            job.recipe = None if job.recipe is recipe else job.recipe  # type: ignore[assignment]
        return cls(outbox.pack((batch, layouts), bulk), nominal)

    def open(self, inbox: Inbox, recipe: Recipe) -> HostBatch:
        (batch, layouts), bulk = inbox.unpack(self.message)
        if (inputs := batch.inputs) is not None:
            inputs.file.extend(bulk[: len(inputs)])
            images = bulk[len(inputs) :]
            for data, (row, (dtype, shape, strides)) in zip(images, layouts.items(), strict=True):
                pictures.put_back(inputs, row, torch.frombuffer(data, dtype=dtype).as_strided(shape, strides))
        for job in batch.jobs:
            job.recipe = job.recipe or recipe
        return batch


class _Worker:
    """Our part of a worker process or, without workers, of the calling thread.

    Attributes:
        inherited: By its number, the settings of the epoch that made the workers. Only a fork gets them.
    """

    host: Host
    position: BatchPosition
    opener: Opener

    def __init__(self, source: Source, user_init: Callable[[int], None] | None) -> None:
        self._source, self._user_init = source, user_init
        self.catalogue: Block | None = None
        self.inherited: dict[int, HostSettings] = {}
        self._request: BatchRequest | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "inherited": {}, "host": None}

    def start(self, number: int) -> None:
        """The `worker_init_fn`."""
        global _current
        _current, self._number = self, number
        self._listings = None if self.catalogue is None else catalogue.Copy(self.catalogue)
        # A terminal sends Ctrl-C to the workers too, and a loop may go on after it. Ignoring the signal would
        # pass to subprocesses.
        if self._source.is_accelerated:
            signal.signal(signal.SIGINT, lambda *_: None)
        _private.show_workers_dataset(self._source.dataset)
        self._source.current()  # before the user's code can change the chain
        if self._user_init is not None:
            self._user_init(number)

    def receive(self, request: BatchRequest) -> None:
        if self._request is None or request.settings != self._request.settings:
            if self._request is not None:
                self.host.readers.close()
            start, settings = pickle.loads(request.settings)
            self.host = Host(self.inherited.get(start, settings))
            # Messages that an abandoned epoch never opened would keep their blocks for good.
            self._outbox = Outbox(self._number)
        self._request, self._began = request, time.perf_counter()
        self.position = BatchPosition(*request.position)
        self.opener = Opener(None if self._listings is None else self._listings.up_to(request.cached))
        self.opener.answer_sizes()

    def fetch(self, given: Any) -> HostBatch | SharedBatch:
        """The `collate_fn`. torch gives it a batch's indices, which a stream has no use for."""
        host, self._source = self.host, self._source.current() if self._request else self._source
        batch = self._source.fetch(given, host, self.position, self.opener)
        if self._request is None or batch.is_finished:
            return batch
        if type(batch.items) is Unread:
            host.prepare([(batch, self.position)])
        if batch.error is not None and not isinstance(batch.error, Error):
            raise batch.error  # torch brings it over with its traceback, even if it cannot be pickled
        planning = batch.elapsed.get("plan", 0)
        batch.elapsed = {"read": time.perf_counter() - self._began - planning, "plan": planning}
        return SharedBatch.of(batch, self._outbox, host.settings.recipe, self._request.nominal)


_current: _Worker


def _arrive(*fields: Any) -> Any:
    _current.receive(request := BatchRequest(*fields))
    return request.indices


def _requests(
    batches: Iterator[Any], batched: bool, first: BatchPosition, shift: list[int], settings: bytes, cache: Any
) -> Iterator[BatchRequest]:
    """A request's position is a forecast, which fails where a stream's shards end unevenly.

    Such batches are planned again, and the `shift` of their step and start mends the later forecasts.
    """
    seed, epoch, rank, first_step, start = first
    for step, indices in enumerate(batches, first_step):
        position = (seed, epoch, rank, step + shift[0], start + shift[1])
        cached = 0 if cache is None else len(cache.catalogue.listings)
        yield BatchRequest(indices, position, (step, start), settings, cached)
        start += size_of(indices, batched)


class _Indices(Dataset[Any]):
    """torch's loader gets this in place of the dataset, which only the source calls."""

    def __getitem__(self, indices: Any) -> Any:
        return indices


def _sendable(settings: HostSettings) -> HostSettings:
    """A user's class is not sent: a pickle has only its name, and a worker may know another by that name."""
    if settings.plans and settings.recipe.transform._is_all_ours():
        return settings
    return settings._replace(recipe=replace(settings.recipe, transform=NO_STEPS), plans=False)


def _memory_of(image: Tensor) -> tuple[memoryview, tuple[Any, ...]]:
    """A `(C, H, W)` image's bytes, and what it takes to make the image of them again."""
    image = image.cpu()
    image = image if image.permute(1, 2, 0).is_contiguous() else image.contiguous()
    flat = image.as_strided((image.numel(),), (1,)).view(torch.uint8)
    return flat.numpy().data, (image.dtype, tuple(image.shape), image.stride())
