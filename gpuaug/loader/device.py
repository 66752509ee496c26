"""The device half: a `HostBatch` is decoded and rendered on one of our threads, and handed to the user's."""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor

from gpuaug import _cuda
from gpuaug.decode import DecodedCache, Decoder, choose_decoder
from gpuaug.errors import without_traceback
from gpuaug.loader import collate
from gpuaug.loader.host import Empty, Host, HostBatch, Unread, reduce_scales
from gpuaug.loader.settings import Settings
from gpuaug.pipeline import jobs
from gpuaug.pipeline.decoded import DecodeContext, DecodedImages, UndecodableError
from gpuaug.pipeline.recipe import BatchPosition
from gpuaug.pipeline.stages import Stages, share
from gpuaug.render.backends import choose_renderer, renderer
from gpuaug.render.context import RenderContext
from gpuaug.render.memory import BatchMemory
from gpuaug.render.threads import RenderThreads, limit_torch_threads


@dataclass
class PendingBatch:
    """A batch that has been fetched and is not yet handed out.

    Attributes:
        indices: `None` where they are not known.
        error: What fetching it raised.
        preparing: Its task on the host thread, if it came unread.
        work: Its task on a device worker, once it has been given to one.
        is_spent: It has raised, or had nothing to give, and the epoch goes on after it.
    """

    host: HostBatch
    position: BatchPosition
    indices: Any = None
    error: Exception | None = None
    preparing: Future[None] | None = None
    work: "Future[_Work] | None" = None
    is_spent: bool = False
    stages: Stages = field(default_factory=Stages)


@dataclass
class _Work:
    """What a device worker leaves: the batch or, if it must be rendered on the user's thread, its pixels.

    Attributes:
        tensors: What the user's stream may read, once it has waited for `ready`.
    """

    batch: Any = Empty.BATCH
    decoded: DecodedImages | None = None
    tensors: Iterable[Tensor] = ()
    ready: torch.cuda.Event | None = None


def start(pending: PendingBatch, settings: Settings, resources: "DeviceResources", delay: float) -> None:
    """Have one of our threads render it."""
    pending.work = resources.submit("device", delay, partial(_work, pending, settings, resources))
    pending.stages.end_with(pending.work)


def wait(pending: PendingBatch) -> None:
    if pending.work is not None:
        pending.stages.follow()
        pending.work.exception()


def take(pending: PendingBatch, settings: Settings, resources: "DeviceResources") -> Any:
    """The finished batch, on the user's thread. From here on we hold nothing of it."""
    future, pending.work, batch = pending.work, None, pending.host
    try:
        work = future.result() if future else _work(pending, settings, resources)
    finally:
        del future  # which its error's traceback would lead back to
    raise_fault(batch, settings)
    resources.stream.hand_over(work.ready, work.tensors)
    if not settings.host.plans:
        with resources.worker() as worker, torch.no_grad():
            work.batch, _ = _render(pending, settings, *resources.contexts(worker, settings), work.decoded)
    raise_fault(batch, settings)
    with pending.stages.running("collate"):
        return collate.finish(work.batch, batch, settings, resources.setup.device)


def raise_fault(batch: HostBatch, settings: Settings) -> None:
    if batch.error is not None:
        raise batch.error
    if batch.failures and not settings.host.skips:
        raise without_traceback(batch.failures[min(batch.failures)])


def _work(pending: PendingBatch, settings: Settings, resources: "DeviceResources") -> _Work:
    """All that can be done ahead of the batch's turn."""
    batch, work, after = pending.host, _Work(), None
    if pending.preparing is not None:
        began = time.perf_counter()
        pending.preparing.result()
        # The host half runs ahead, so only the time that it kept us waiting has held this batch up.
        share(time.perf_counter() - began, batch.elapsed, pending.stages.elapsed)
    elif type(batch.items) is Unread:
        Host(settings.host).prepare([(batch, pending.position)])
        after = resources.stream.mark()  # The dataset may have given CUDA tensors.
    if batch.cached is not None and any(job.order is None for job in batch.jobs):
        reduce_scales(batch, settings.host)
    if batch.error or (batch.failures and not settings.host.skips):
        return work
    with resources.worker() as worker, worker.stream.working(after), torch.no_grad():
        rendering, decoding = resources.contexts(worker, settings)
        if settings.host.plans:
            work.batch, work.tensors = _render(pending, settings, rendering, decoding)
        elif batch.inputs:
            with pending.stages.running("decode"), suppress(UndecodableError):  # `_render` will meet it again
                work.decoded = DecodedImages(batch.inputs, decoding)
                work.tensors = work.decoded.pixels.buffers
        work.ready = worker.stream.mark()
    return work


def _render(
    pending: PendingBatch,
    settings: Settings,
    rendering: RenderContext,
    decoding: DecodeContext,
    decoded: DecodedImages | None = None,
) -> tuple[Any, Iterable[Tensor]]:
    batch, rendered = pending.host, []
    if batch.inputs:
        if decoded is not None:
            decoded.decoding = decoding
        rendered = jobs.render(
            batch.inputs, batch.jobs, pending.position, rendering, decoding, pending.stages, decoded
        )
        if not settings.sampling.is_stream:  # else an interrupt would need them again
            batch.inputs.file.clear()
            batch.inputs.tensors.clear()
            for job in batch.jobs:
                job.order = None
    with pending.stages.running("collate"):
        filled = collate.fill(batch, rendered, settings, rendering)
    for result in rendered:
        batch.failures |= result.failures
    return filled


@dataclass(frozen=True)
class DeviceSetup:
    """With `shares_stream`, all workers use one CUDA stream, for tensors pass from one batch to another."""

    device: torch.device
    decoder: str
    threads: int
    cache: int | str | None
    reduces: bool
    shares_stream: bool

    @cached_property
    def workers(self) -> int:
        """Batches made at once. Two overlap each other's serial parts; more fight for the GIL."""
        return min(self.threads, 2 if self.device.type != "cpu" else max(2, min(4, self.threads // 2)))

    @cached_property
    def share(self) -> int:
        """Each one's threads."""
        return -(-self.threads // self.workers)


class DeviceWorker:
    """The tools for one batch at a time."""

    def __init__(self, setup: DeviceSetup, threads: int, stream: _cuda.SideStream) -> None:
        self._setup, self.threads = setup, RenderThreads(threads)
        self.stream = stream if setup.shares_stream else _cuda.SideStream(setup.device)

    @cached_property
    def decoder(self) -> Decoder:
        device = self._setup.device
        return Decoder(choose_decoder(self._setup.decoder, device), device, self.threads.size)

    def rest(self, for_good: bool) -> None:
        self.threads.close()
        self.threads = RenderThreads(self.threads.size)
        if "decoder" in vars(self):
            (self.decoder.close if for_good else self.decoder.rest)()


class DeviceResources:
    """What a loader keeps between epochs: threads, decoders, streams, the cache and batch memory."""

    def __init__(self, setup: DeviceSetup) -> None:
        self.setup, self.stream, count = setup, _cuda.SideStream(setup.device), setup.workers
        self.cache = None if setup.cache is None else DecodedCache(setup.cache, setup.device)
        self._memory = BatchMemory(spares=2 * count + 2)
        self._scratch = BatchMemory(spares=4 * count, is_scratch=True)
        self._idle: dict[int, deque[DeviceWorker]] = defaultdict(deque)
        self._pools: dict[str, ThreadPoolExecutor] = {}
        self._lock = threading.RLock()

    def submit(self, pool: str, delay: float, task: Callable[[], Any]) -> Future[Any]:
        """To the "device" threads or to the one "host" thread. They start when needed, also after `rest`."""
        with self._lock:
            if pool not in self._pools:
                count, cores = (self.setup.workers, self.setup.share) if pool == "device" else (1, 1)
                self._pools[pool] = ThreadPoolExecutor(count, f"gpuaug-{pool}", limit_torch_threads, (cores,))
            return self._pools[pool].submit(_run_at, time.perf_counter() + delay, task)

    @contextmanager
    def worker(self, threads: int | None = None) -> Iterator[DeviceWorker]:
        """One that nobody else is using. Our threads share the cores, and the user's has them all."""
        threads = threads or (self.setup.share if _is_our_thread() else self.setup.threads)
        try:
            worker = self._idle[threads].popleft()
        except IndexError:
            worker = DeviceWorker(self.setup, threads, self.stream)
        try:
            yield worker
        finally:
            self._idle[threads].append(worker)

    def contexts(self, worker: DeviceWorker, settings: Settings) -> tuple[RenderContext, DecodeContext]:
        device = self.setup.device
        name = choose_renderer(settings.host.options.backend, device)
        memory = {"allocator": self._memory.take, "scratch": self._scratch.take}
        return (
            RenderContext(renderer(name), device, threads=worker.threads, **memory),  # type: ignore[arg-type]
            DecodeContext(device, lambda: worker.decoder, self.cache, takes_regions=name != "kornia"),
        )

    def rest(self, for_good: bool = False) -> None:
        """End the threads, when they have done their tasks."""
        with self._lock:
            pools, self._pools = self._pools, {}
        for pool in pools.values():  # The collector may call this on a thread that cannot wait for itself.
            pool.shutdown(wait=not _is_our_thread())
        for threads in [threads for threads, idle in list(self._idle.items()) for _ in range(len(idle))]:
            with self.worker(threads) as worker:
                worker.rest(for_good)
        if for_good:
            self._memory.clear()
            self._scratch.clear()
            if self.cache is not None:
                self.cache.clear()


def _run_at(moment: float, task: Callable[[], Any]) -> Any:
    if (early := moment - time.perf_counter()) > 0:
        time.sleep(early)
    return task()


def _is_our_thread() -> bool:
    return threading.current_thread().name.startswith("gpuaug-")
