"""One epoch's batches, fetched ahead and handed out in turn.

    Lookahead._fetch    order.py gives indices, and workers.py has source.py make a `HostBatch` of them
    Lookahead._prepare  host.py reads and plans it, unless a worker has done so
    Lookahead._start    device.py decodes and renders it, and collate.py fills in its placeholders
    Epoch._finish       takes it from device.py, and runs a `collate_fn` that comes after a `transform=`
    Epoch.next          hands it to the loop

The user's thread does the fetching, so datasets and samplers run where torch would run them, and there is no
coordinating thread that could hang. A batch counts as given only once the loop has it.
"""

import itertools
import math
import os
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from gpuaug import _cuda, _private
from gpuaug.decode import DecodedCache
from gpuaug.errors import DatasetError, Error, GpuaugWarning
from gpuaug.loader import collate, device
from gpuaug.loader.device import DeviceResources, PendingBatch
from gpuaug.loader.host import Empty, HostBatch, Samples, Unread
from gpuaug.loader.order import Order, checksum_after, seeded_generator
from gpuaug.loader.settings import Settings
from gpuaug.loader.skipping import SkipLog
from gpuaug.loader.source import Source, size_of
from gpuaug.loader.workers import Fetcher
from gpuaug.pipeline.decoded import UndecodableError
from gpuaug.pipeline.jobs import Job
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.pipeline.stages import Meters, share
from gpuaug.streams.progress import Replay
from gpuaug.targets import trees

# Without workers, the host half takes several batches at once, up to the first of these limits.
_GROUP_BATCHES, _GROUP_SAMPLES, _GROUP_BYTES = 32, 256, 8 << 20
# Work is ordered just as the loop takes a batch. Starting on it at once would hold the GIL right when the
# loop needs it to get the device going. So it waits for this share of the last step, up to these seconds.
_DELAY_SHARE, _MOST_DELAY = 1 / 16, 0.002


@dataclass(frozen=True)
class Services:
    """What the loader provides to an epoch.

    Attributes:
        resources: Is first called when there is something to render: torch's own batches need no device.
        cache: That of the resources, which the host half needs before then.
        observe: Is shown each batch, with its source, before it is handed out.
        review: Gives the source that is right for the next batch, which the script may have changed.
    """

    resources: Callable[[], DeviceResources]
    cache: DecodedCache | None
    meters: Meters
    skip_log: SkipLog
    observe: Callable[[Source, HostBatch], None]
    review: Callable[[Source], Source]


class LoaderIterator:
    """What `iter(loader)` gives. When the last reference to it goes, its work and its workers stop."""

    def serve(self, epoch: "Epoch", confirm: "Callable[[Epoch], Epoch] | None") -> None:
        """Take on an epoch. `confirm` may replace it, just before its first batch."""
        self._epoch, self._confirm = epoch, confirm

    def __iter__(self) -> "LoaderIterator":
        return self

    def __next__(self) -> Any:
        return self._give(Epoch.next)

    def next_and_whether_last(self) -> tuple[Any, bool]:
        return self._give(lambda epoch: (epoch.next(), epoch.is_exhausted()))

    def close(self) -> None:
        self._confirm = None
        self._epoch.close()

    __del__ = close

    def __len__(self) -> int:
        return len(self._epoch.ahead.settings.sampling.index_sampler)

    def __getstate__(self) -> None:
        raise NotImplementedError("a loader's iterator cannot be pickled; save loader.state_dict() instead")

    def _give(self, take: "Callable[[Epoch], Any]") -> Any:
        if self._confirm is not None:
            self._epoch, self._confirm = self._confirm(self._epoch), None
        progress = self._epoch.cursor.progress
        try:
            return take(self._epoch)
        except StopIteration:
            raise
        except BaseException as error:
            self._epoch.cursor.progress = progress  # A saved state must not count the batch.
            self._epoch.pause_after(error)
            raise


class Epoch:
    """Hands out the batches of a look-ahead, from the order's cursor to the epoch's end."""

    def __init__(self, ahead: "Lookahead") -> None:
        self.ahead, self._services, self.cursor = ahead, ahead.services, ahead.order.cursor
        self._pid, self._is_closed, self._was_interrupted = os.getpid(), False, False
        self._spare: HostBatch | None = None

    def next(self) -> Any:
        if self._pid != os.getpid():
            raise Error("an iterator cannot be used across a fork; call iter(loader) in the child")
        if self._is_closed:
            raise StopIteration
        if self._was_interrupted:
            self._recover()
        self.ahead.follow_source()
        cursor = self.cursor
        while True:
            self.ahead.order.handing_out(cursor.batches + 1)
            if (pending := self.ahead.get(cursor.batches)) is None:
                cursor.finished = True
                self.close()
                self._services.skip_log.check(cursor.samples, final=True)
                raise StopIteration
            batch = Empty.BATCH if pending.is_spent else self._deliver(pending)
            checksum = checksum_after(cursor.checksum, pending.indices)
            stream, mark = cursor.stream, pending.host.mark
            stream = stream.after(mark) if stream and mark else stream
            cursor.progress = cursor.batches + 1, cursor.samples + pending.host.size, checksum, stream
            if batch is not Empty.BATCH:
                return batch

    def is_exhausted(self) -> bool:
        return self.ahead.get(self.cursor.batches) is None

    def pause_after(self, error: BaseException) -> None:
        """The error's traceback may keep the iterator alive for long. Using it again restarts the threads."""
        self._was_interrupted |= not isinstance(error, Exception) or _private.is_dead_worker(error)
        if self._pid == os.getpid():
            self.ahead.rest(cancel=self._was_interrupted and not self.ahead.settings.sampling.is_stream)

    def close(self) -> None:
        if not self._is_closed and self._pid == os.getpid():
            self._is_closed = True
            self.ahead.close()

    def _deliver(self, pending: PendingBatch) -> Any:
        settings, host = self.ahead.settings, pending.host
        try:
            if pending.error is not None:
                raise pending.error
            began = time.perf_counter()
            device.wait(pending)
            waited = time.perf_counter() - began
            self.ahead.move_past(pending)
            batch = self._finish(pending, settings, waited)
            self._services.observe(settings.source, host)
            if host.failures:
                indices = pending.indices if settings.host.batched else [pending.indices]
                self._services.skip_log.note(pending.position.step, host.failures, indices, host.size)
                self._services.skip_log.check(self.cursor.samples + host.size, final=False)
            if settings.sampling.is_stream and settings.host.skips and settings.world > 1:
                self._spare = _sound_part(pending) or self._spare
            if batch is Empty.BATCH and settings.world > 1:
                batch = self._stand_in(pending)
        except Exception as error:
            if error is pending.error and _private.is_timeout(error):
                self.ahead.fetch_again(pending)
            # An error that its own traceback leads to would keep the workers until the collector runs.
            pending.is_spent, pending.error, host.error = True, None, None
            raise
        pending.is_spent = batch is Empty.BATCH
        return batch

    def _finish(self, pending: PendingBatch, settings: Settings, waited: float = 0) -> Any:
        """What is left for this thread."""
        host, began = pending.host, time.perf_counter()
        try:
            if host.is_finished:
                device.raise_fault(host, settings)
                return collate.finish(host.items, host, settings, None)
            batch = device.take(pending, settings, self._services.resources())
            share(waited + time.perf_counter() - began, pending.stages.elapsed, self._services.meters.waited)
            return batch
        except UndecodableError as error:  # A placeholder has been collated for which there is no image.
            host.failures, host.error = host.failures | error.errors, None
        if (source := settings.source.without(host.failures)) is None:  # A stream cannot give it again.
            device.raise_fault(host, settings)
            return Empty.BATCH
        batch, host.failures = self._out_of_turn(source, pending.indices, pending.position)
        return batch

    def _out_of_turn(self, source: Source, indices: Any, position: BatchPosition) -> tuple[Any, Any]:
        """One batch, fetched by itself, and its failures."""
        fetcher = Fetcher(settings := self.ahead.settings.for_one_batch(source))
        try:
            fetcher.start(settings, [indices], position, seeded_generator(*position), self._services.cache)
            host = fetcher.fetch(position)
        finally:
            fetcher.stop()
        return self._finish(PendingBatch(host, position, indices), settings), host.failures

    def _stand_in(self, pending: PendingBatch) -> Any:
        """Samples of a batch nearby, with new draws. Without a batch, the other ranks would wait for ever."""
        nearby = self._from_stream if self.ahead.settings.sampling.is_stream else self._from_neighbours
        for batch in nearby(pending, self.ahead.settings):
            if batch is not Empty.BATCH:
                return batch
        raise DatasetError(
            "no image of a batch, or of those around it, could be read, and the other ranks would wait for "
            f"it; the first was {pending.host.failures[min(pending.host.failures)]}"
        )

    def _from_neighbours(self, pending: PendingBatch, settings: Settings) -> Iterator[Any]:
        for indices in self.ahead.order.neighbours(pending.position.step):
            indices = [*indices][: pending.host.size] if settings.host.batched else indices
            yield self._out_of_turn(settings.source, indices, pending.position)[0]

    def _from_stream(self, pending: PendingBatch, settings: Settings) -> Iterator[Any]:
        later = (_sound_part(other) for other in [*self.ahead.pending.values()] if other is not pending)
        for spare in itertools.chain([self._spare], later):
            if spare and spare.inputs and type(spare.items) is Samples:
                rows = np.arange(min(len(spare.inputs), pending.host.size))
                spare = replace(spare, inputs=spare.inputs.take(rows))
            if spare and spare.inputs:
                yield self._finish(PendingBatch(spare, pending.position), settings)

    def _recover(self) -> None:
        """An interrupt may have left anything half done, and the workers dead."""
        if not self.ahead.settings.sampling.is_stream:
            self.ahead.restart()
        elif self.ahead.is_fetching:
            message = "a stream cannot be rewound, so samples that the interrupt caught may be missing"
            self.ahead.is_fetching = False
            warnings.warn(message, GpuaugWarning, stacklevel=4)
        self._was_interrupted = False


class Lookahead:
    """The batches that are on their way, from the one at `first` on. `generator` seeds new workers.

    Attributes:
        pending: By step.
        is_fetching: Still true after an interrupt that came in mid-fetch.
    """

    def __init__(
        self,
        settings: Settings,
        services: Services,
        fetcher: Fetcher,
        order: Order,
        first: BatchPosition,
        generator: torch.Generator | None,
    ) -> None:
        self.settings, self.services, self._fetcher, self.order = settings, services, fetcher, order
        self._begin(first, generator)

    def restart(self) -> None:
        """Drop what is on its way, and fetch again from the cursor."""
        self.close(persistent_too=True)
        self._fetcher = self._fetcher if self._fetcher.is_persistent else Fetcher(self.settings)
        self.order, cursor = self.order.rewound(), self.order.cursor
        position = self._next._replace(step=cursor.batches, start=cursor.samples)
        self._begin(position, seeded_generator(*position))

    def follow_source(self) -> None:
        """Without workers, torch's very next batch would show a changed chain, or a new global seed."""
        before = self.settings.source
        if not self.settings.sampling.num_workers and (source := self.services.review(before)) is not before:
            self.settings = replace(self.settings, source=source)
            self.restart()

    def _begin(self, first: BatchPosition, generator: torch.Generator | None) -> None:
        self._next = first
        self.pending: dict[int, PendingBatch] = {}
        self.is_fetching = self._is_exhausted = False
        self._resources: DeviceResources | None = None
        self._delay, self._step_began = 0.0, math.inf
        self._depth, self._group, self._reserve = 0, 1, 0  # torch's own batches are not read ahead
        saved, start = self.order.cursor.stream, self.settings.host.stream
        self._replay = Replay(saved if start and start.replayed else None, first)
        self._fetcher.start(self.settings, self.order, self._replay.first, generator, self.services.cache)

    def get(self, step: int) -> PendingBatch | None:
        """`None` after the last. It and the next few have been started, and those before it are dropped."""
        self._delay = min(_DELAY_SHARE * (time.perf_counter() - self._step_began), _MOST_DELAY)
        for earlier in [*itertools.takewhile(lambda other: other < step, self.pending)]:
            del self.pending[earlier]
        self._fetch_until(step + 1)  # which may show that there is something to work ahead on
        self._start(step, step + self._depth)
        return self.pending.get(step)

    def move_past(self, pending: PendingBatch) -> None:
        """This batch is about to be handed out, so start another."""
        if not self._depth:
            return
        self._step_began, end = time.perf_counter(), pending.position.step + 1 + self._depth
        self._start(pending.position.step + 1, end)
        if pending.preparing is None or self.settings.sampling.is_stream:
            return
        # How far we read ahead never depends on timing, so that a run can be repeated.
        size, weight = max(pending.host.size, 1), pending.host.weight or _GROUP_BYTES
        self._group = max(min(_GROUP_BATCHES, _GROUP_SAMPLES // size, _GROUP_BYTES // weight), 1)
        if self.settings.source.runs_user_code:  # which may be slow, so no one step waits for many batches
            self._reserve = min(2 * self._group - 2, self._reserve + 1)
            self._fetch_until(end + self._reserve)
        elif self._next.step < end + self._group // 2:
            self._fetch_until(self._next.step + self._group)
        while len(unread := self._unread()) >= self._group or (unread and self._is_exhausted):
            self._prepare(unread[: self._group])

    def fetch_again(self, pending: PendingBatch) -> None:
        """The last one was not a batch after all."""
        self._next = self.pending.pop(pending.position.step).position

    def rest(self, cancel: bool = False) -> None:
        """End the threads. What they have been given is finished first, or with `cancel` dropped."""
        for pending in self.pending.values() if cancel else ():
            for task in (task for task in (pending.work, pending.preparing) if task):
                task.cancel()
        if self._resources is not None:
            self._resources.rest()
        self._fetcher.worker.host.readers.close()

    def close(self, persistent_too: bool = False) -> None:
        self._is_exhausted = True
        if any(pending.work or pending.preparing for pending in self.pending.values()):
            self.rest(cancel=True)  # After a whole epoch the threads are idle, and stay for the next.
        self.pending.clear()
        self._fetcher.stop(persistent_too)

    def _fetch_until(self, end: int) -> None:
        while (position := self._next).step < end and not self._is_exhausted:
            # Nothing is read past an error: a dead worker would raise it again and again.
            if (last := self.pending.get(position.step - 1)) and last.error is not None:
                return
            self.is_fetching = True
            if (pending := self._fetch(position)) is None:
                self._is_exhausted, self.is_fetching = True, False
                return
            following = position._replace(step=position.step + 1, start=position.start + pending.host.size)
            self.pending[position.step], self._next, self.is_fetching = pending, following, False

    def _fetch(self, position: BatchPosition) -> PendingBatch | None:
        began, settings = time.perf_counter(), self.settings
        try:
            pending = PendingBatch(self._replay.fetch(self._fetcher.fetch, position), position)
        except StopIteration:
            return None
        except Exception as error:  # raised in its turn, after the batches before it
            _private.untie(error)
            indices = self.order.issued(position.step)
            return PendingBatch(HostBatch(size_of(indices, settings.host.batched)), position, indices, error)
        pending.indices = self.order.issued(position.step)
        share(time.perf_counter() - began, pending.host.elapsed or {"read": 1}, self.services.meters.waited)
        if self._resources is None and not pending.host.is_finished:
            self._resources = self.services.resources()
            self._depth = 1 + self._resources.setup.workers if settings.reads_ahead else 0
        return pending

    def _unread(self) -> list[PendingBatch]:
        return [p for p in self.pending.values() if not p.preparing and type(p.host.items) is Unread]

    def _prepare(self, group: list[PendingBatch]) -> None:
        """Have the host thread read and plan these batches, in one call."""
        host, resources, meters = self._fetcher.worker.host, self.services.resources(), self.services.meters
        batches = [(pending.host, pending.position) for pending in group]
        mark = resources.stream.mark() if self.settings.source.runs_user_code else None

        def prepare() -> None:
            began = time.thread_time()
            given = trees.tensors_in([batch.items.samples for batch, _ in batches]) if mark else ()
            on_gpu = [tensor for tensor in given if tensor.is_cuda]  # Only they need the user's stream.
            with resources.stream.working(after=mark if on_gpu else None):
                _cuda.keep_for_current_stream(on_gpu)
                host.prepare(batches)
            meters.host_cpu += time.thread_time() - began

        task = resources.submit("host", self._delay, prepare)
        for pending in group:
            pending.preparing = task

    def _start(self, first: int, end: int) -> None:
        """Give these steps' batches to the device half."""
        for step in range(first, end):
            self._fetch_until(step + 1)
            if (pending := self.pending.get(step)) is None or pending.work or pending.is_spent:
                continue
            if not pending.preparing and type(pending.host.items) is Unread:
                self._prepare(self._unread()[: self._group])
            if not pending.host.is_finished:
                device.start(pending, self.settings, self.services.resources(), self._delay)


def _sound_part(pending: PendingBatch) -> HostBatch | None:
    """A stream's batch, less the samples that are known to be bad, and yet to be planned."""
    device.wait(pending)
    if not (inputs := pending.host.inputs) or type(pending.host.items) is not Samples:
        return None if pending.host.failures else pending.host
    rows = np.flatnonzero([slot not in pending.host.failures for slot in inputs.slot.tolist()])
    jobs = [Job(job.recipe) for job in pending.host.jobs]
    return replace(pending.host, inputs=inputs.take(rows), jobs=jobs, failures={}) if len(rows) else None
