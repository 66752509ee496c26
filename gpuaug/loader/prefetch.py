"""One epoch: takes items from torch on the user's thread, and has our threads make the next few batches.

Users' datasets and samplers therefore run where torch would run them, with the global generators to
themselves, and there is no coordinating thread that could hang.
"""

import functools
import os
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import torch

from gpuaug.errors import DatasetError, Error
from gpuaug.loader import items
from gpuaug.loader.batch import Batch, Context
from gpuaug.loader.fetch import Fetcher, Raw, stop_workers
from gpuaug.loader.order import Cursor, Order, checksum_after
from gpuaug.loader.skipped import SkipLog
from gpuaug.render.threads import limit_torch_threads

_NOTHING: Any = object()


@dataclass
class _Pending:
    indices: Any = None
    plain: Any = None
    """A batch that torch made."""
    batch: Batch | None = None
    future: Future[None] | None = None
    error: Exception | None = None


@dataclass
class Meters:
    """Seconds by stage, over a loader's life."""

    cpu: Counter[str]
    waited: Counter[str]
    watched: bool = False


@dataclass
class Prefetcher:
    fetched: Iterator[Any]
    fetcher: Fetcher
    order: Order
    cursor: Cursor
    make_context: Callable[[], Context]
    """Called for the first batch that is ours: a loader that only passes torch's on needs no device."""
    plain_device: torch.device | None
    skip_log: SkipLog
    meters: Meters
    world: int
    owns_workers: bool

    def __post_init__(self) -> None:
        self._pending: deque[_Pending] = deque()
        self._context: Context | None = None
        self._pool: ThreadPoolExecutor | None = None
        self._threads: set[int] = set()
        self._pid, self._exhausted, self._closed = os.getpid(), False, False
        self._step, self._position = self.cursor.batches, self.cursor.samples

    def next(self) -> Any:
        if self._pid != os.getpid():
            raise Error("an iterator cannot be used across a fork; call iter(loader) in the child")
        try:
            while (result := self._next()) is _NOTHING:
                pass
        except BaseException:
            # The traceback may keep this iterator alive for long. The threads start again if it is used
            # again.
            self._rest()
            raise
        return result

    def _next(self) -> Any:
        if self._closed:
            raise StopIteration
        self.order.handing_out(self.cursor.batches + 1)
        self._top_up()
        if not self._pending:
            self.cursor.finished = True
            self.close()
            self.skip_log.check(self.cursor.samples, final=True)
            raise StopIteration
        entry = self._pending[0]
        if entry.future is not None and entry.batch is not None:
            if self.meters.watched or torch.autograd._profiler_enabled():
                entry.batch.stages.wait(self.meters.waited)
            entry.future.exception()  # Ctrl-C in this wait must leave the batch in the queue
        self._pending.popleft()
        self.cursor.batches += 1
        self.cursor.samples += 0 if entry.batch is None else len(entry.batch)
        self.cursor.checksum = checksum_after(self.cursor.checksum, entry.indices)
        if entry.error is not None:
            raise entry.error
        if entry.future is None or entry.batch is None:
            return entry.plain if self.plain_device is None else items.move(entry.plain, self.plain_device)
        entry.future.result()
        self._top_up()
        return self._deliver(entry.batch)

    def _deliver(self, batch: Batch) -> Any:
        result, failures = batch.finish(), batch.failures
        self.meters.cpu.update(batch.stages.cpu_seconds)
        self.skip_log.note(failures)
        self.skip_log.check(self.cursor.samples, final=False)
        if len(failures) < len(batch):
            return result
        if self.world > 1:
            cause = f"; the first was {failures[0][1]}" if failures else ""
            raise DatasetError(
                f"no image of a batch could be read, and the other ranks would wait for it{cause}"
            )
        return _NOTHING

    def _top_up(self) -> None:
        while not self._exhausted and len(self._pending) < self._depth():
            try:
                fetched = next(self.fetched)
            except StopIteration:
                self._exhausted = True
            except Exception as error:  # raised in its turn, after the batches before it
                self._pending.append(_Pending(self._take_indices(), error=error))
            else:
                indices = self._take_indices()
                self._pending.append(
                    self._submit(fetched, indices) if isinstance(fetched, Raw) else _Pending(indices, fetched)
                )
            self._step += 1

    def _depth(self) -> int:
        # Nothing is read past an error: a dead worker would raise it again and again.
        if self._context is None or (self._pending and self._pending[-1].error is not None):
            return 1
        return self._context.engine.setup.lanes + 1

    def _take_indices(self) -> Any:
        indices = self.order.issued.popleft() if self.order.issued else None
        return indices if self.fetcher.in_order else None

    def _submit(self, raw: Raw, indices: Any) -> _Pending:
        if self._context is None:
            self._context = self.make_context()
        context = self._context
        listed = None if indices is None else list(indices) if context.batched else [indices]
        if listed is None or (raw.items is not None and len(listed) != len(raw.items)):
            listed = [None] * len(raw.items or ())
        batch = Batch(context, self._step, self._position, listed, raw.items)
        self._position += len(batch)
        if self._pool is None:
            setup = context.engine.setup
            start = functools.partial(_start_thread, self._threads, setup.threads // setup.lanes)
            self._pool = ThreadPoolExecutor(setup.lanes, "gpuaug-lane", start)
        future = self._pool.submit(batch.prepare, context.engine.stream.mark())
        future.add_done_callback(functools.partial(_end, batch.stages))
        return _Pending(indices, batch=batch, future=future)

    def _rest(self, cancel: bool = False) -> None:
        pool, self._pool = self._pool, None
        # The collector may finalise an iterator on one of its own threads, which cannot wait for itself.
        can_wait = threading.get_ident() not in self._threads
        if pool is not None:
            pool.shutdown(wait=can_wait, cancel_futures=cancel)
        if self._context is not None and can_wait:
            self._context.engine.rest()

    def close(self) -> None:
        if self._pid != os.getpid() or self._closed:
            return
        self._closed = True
        self._rest(cancel=True)
        self._pending.clear()
        if self.owns_workers:
            stop_workers(self.fetched)


def _start_thread(threads: set[int], cores: int) -> None:
    threads.add(threading.get_ident())
    limit_torch_threads(cores)


def _end(stages: Any, _: Future[None]) -> None:
    stages.end()


class LoaderIterator:
    """What `iter(loader)` gives. When the last reference to it goes, its threads and workers stop."""

    def __init__(self, prefetcher: Prefetcher, index_sampler: Any) -> None:
        self.prefetcher, self._index_sampler = prefetcher, index_sampler

    def __iter__(self) -> "LoaderIterator":
        return self

    def __next__(self) -> Any:
        return self.prefetcher.next()

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> None:
        raise NotImplementedError("a loader's iterator cannot be pickled; save loader.state_dict() instead")

    def __del__(self) -> None:
        self.prefetcher.close()
