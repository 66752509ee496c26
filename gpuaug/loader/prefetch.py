"""One epoch: takes items from torch on the user's thread, and has our threads make the next few batches.

Users' datasets and samplers therefore run where torch would run them, with the global generators to
themselves, and there is no coordinating thread that could hang.
"""

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch

from gpuaug.errors import DatasetError, Error, ImageError
from gpuaug.loader.batch import Batch, Context
from gpuaug.loader.fetch import Fetcher, Raw, Thinned, stop_workers
from gpuaug.loader.order import Cursor, Order, checksum_after
from gpuaug.loader.skipped import SkipLog
from gpuaug.loader.stages import Meters
from gpuaug.render.threads import limit_torch_threads

_NOTHING: Any = object()


@dataclass
class _Pending:
    indices: Any
    size: int = 0
    plain: Any = None
    """A batch that torch made."""
    failures: list[tuple[Any, ImageError]] = field(default_factory=list)
    work: tuple[Batch, Future[None]] | None = None
    error: Exception | None = None


@dataclass
class Prefetcher:
    fetched: Iterator[Any]
    fetcher: Fetcher
    order: Order
    cursor: Cursor
    make_context: Callable[[], Context]
    """Called for the first batch that is ours: a loader that only passes torch's on needs no device."""
    pass_on: Callable[[Any], Any]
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
            # The traceback may keep the iterator alive for long. Using it again restarts the threads.
            self._rest()
            raise
        return result

    def is_exhausted(self) -> bool:
        self._top_up()
        return not self._pending

    def _next(self) -> Any:
        if self._closed:
            raise StopIteration
        self.order.handing_out(self.cursor.batches + 1)
        if self.is_exhausted():
            self.cursor.finished = True
            self.close()
            self.skip_log.check(self.cursor.samples, final=True)
            raise StopIteration
        # Until the cursor moves, Ctrl-C leaves the batch in the queue, and in a saved state.
        if (entry := self._pending[0]).work is not None:
            self._await(*entry.work)
            self._top_up(spare=1)
        self._pending.popleft()
        self.cursor.batches += 1
        self.cursor.samples += entry.size
        self.cursor.checksum = checksum_after(self.cursor.checksum, entry.indices)
        try:
            return self._deliver(entry)
        finally:  # An error that its own traceback leads to would keep the workers until the collector runs.
            entry.error = entry.work = None

    def _deliver(self, entry: _Pending) -> Any:
        if entry.error is not None:
            raise entry.error
        if entry.work is None:
            return self.pass_on(entry.plain) if self._survives(entry.failures, entry.size) else _NOTHING
        entry.work[1].result()
        batch = entry.work[0]
        start = time.perf_counter()
        result = batch.finish()
        batch.stages.charge(self.meters, time.perf_counter() - start)
        return result if self._survives(batch.failures, entry.size) else _NOTHING

    def _await(self, batch: Batch, future: Future[None]) -> None:
        start = time.perf_counter()
        if torch.autograd._profiler_enabled():
            batch.stages.follow()
        future.exception()
        batch.stages.charge(self.meters, time.perf_counter() - start)

    def _survives(self, failures: list[tuple[Any, ImageError]], size: int) -> bool:
        self.skip_log.note(failures)
        self.skip_log.check(self.cursor.samples, final=False)
        if len(failures) < size or not failures:
            return True
        if self.world > 1:
            raise DatasetError(
                "no image of a batch could be read, and the other ranks would wait for it; "
                f"the first was {failures[0][1]}"
            )
        return False

    def _top_up(self, spare: int = 0) -> None:
        while not self._exhausted and self._has_room(spare):
            start = time.perf_counter()
            try:
                fetched = next(self.fetched)
            except StopIteration:
                self._exhausted = True
            except Exception as error:  # raised in its turn, after the batches before it
                self._pending.append(_Pending(self._take_indices(), error=error))
            else:
                self.meters.waited["read"] += time.perf_counter() - start
                self._pending.append(self._admit(fetched, self._take_indices()))
                self._position += self._pending[-1].size
            self._step += 1

    def _has_room(self, spare: int) -> bool:
        if not self._pending:
            return True
        # Nothing is read past an error: a dead worker would raise it again and again.
        if self._context is None or self._pending[-1].error is not None:
            return False
        return len(self._pending) <= self._context.engine.setup.lanes + spare

    def _take_indices(self) -> Any:
        indices = self.order.issued.popleft() if self.order.issued else None
        return indices if self.fetcher.in_order else None

    def _admit(self, fetched: Any, indices: Any) -> _Pending:
        if not isinstance(fetched, Raw | Thinned):
            size = len(indices) if self.fetcher.batched and hasattr(indices, "__len__") else 1
            return _Pending(indices, size, fetched)
        listed = [] if indices is None else list(indices) if self.fetcher.batched else [indices]
        items = fetched.items if isinstance(fetched, Raw) else fetched.errors
        if items is not None and len(items) != len(listed):
            listed = [None] * len(items)
        if isinstance(fetched, Thinned):
            failures = [(index, error) for index, error in zip(listed, fetched.errors, strict=True) if error]
            return _Pending(indices, len(listed), fetched.batch, failures)
        return _Pending(indices, len(listed), work=self._submit(listed, items))

    def _submit(self, indices: list[Any], items: list[Any] | None) -> tuple[Batch, Future[None]]:
        if self._context is None:
            self._context = self.make_context()
        engine = self._context.engine
        if self._pool is None:
            start = functools.partial(
                _start_thread, self._threads, engine.setup.threads // engine.setup.lanes
            )
            self._pool = ThreadPoolExecutor(engine.setup.lanes, "gpuaug-lane", start)
        batch = Batch(self._context, self._step, self._position, indices, items)
        future = self._pool.submit(batch.prepare, engine.stream.mark())
        future.add_done_callback(batch.stages.end)
        return batch, future

    def _rest(self, cancel: bool = False) -> None:
        pool, self._pool = self._pool, None
        # The collector may finalise an iterator on one of its own threads, which cannot wait for itself.
        can_wait = threading.get_ident() not in self._threads
        if pool is not None:
            pool.shutdown(wait=can_wait, cancel_futures=cancel)
        if self._context is not None and can_wait:
            self._context.engine.rest()

    def close(self) -> None:
        if self._closed or self._pid != os.getpid():
            return
        self._closed = self._exhausted = True
        self._rest(cancel=True)
        self._pending.clear()
        if self.owns_workers:
            stop_workers(self.fetched)


def _start_thread(threads: set[int], cores: int) -> None:
    threads.add(threading.get_ident())
    limit_torch_threads(cores)
