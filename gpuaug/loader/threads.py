"""An epoch's threads: the lanes, which run the device half, and without workers one for the host half."""

import functools
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import torch

from gpuaug import _cuda
from gpuaug.loader.batch import Batch, Workshop, give_head_start
from gpuaug.loader.host import Host
from gpuaug.loader.reading import Fetched, Prepared
from gpuaug.loader.stages import Meters
from gpuaug.render.threads import limit_torch_threads
from gpuaug.targets import trees


class Threads:
    """They start when first needed, and again after `rest`."""

    def __init__(self, shop: Workshop, meters: Meters) -> None:
        self.shop, self._meters = shop, meters
        settings, self.lanes = shop.settings, shop.engine.setup.lanes
        self._host = Host(settings.rules, settings.recipe if settings.draws_in_background else None)
        self._host_thread: ThreadPoolExecutor | None = None
        self._lane_threads: ThreadPoolExecutor | None = None

    def prepare(self, batches: Sequence[Batch]) -> None:
        """Start the host half of these batches, in one call."""
        self._host_thread = self._host_thread or ThreadPoolExecutor(1, "gpuaug-host", _start_thread, (1,))
        fetched = [batch.fetched for batch in batches if batch.fetched]
        group = self._host_thread.submit(
            self._prepare, fetched, time.perf_counter(), self.shop.engine.stream.mark()
        )
        for number, batch in enumerate(batches):
            batch.collect, batch.fetched = functools.partial(_collect, group, number), None

    def make(self, batch: Batch) -> None:
        """Start the device half."""
        setup = self.shop.engine.setup
        if self._lane_threads is None:
            cores = setup.threads // setup.lanes
            self._lane_threads = ThreadPoolExecutor(setup.lanes, "gpuaug-lane", _start_thread, (cores,))
        batch.work = self._lane_threads.submit(
            batch.run, self.shop, time.perf_counter(), self.shop.engine.stream.mark()
        )
        batch.stages.end_with(batch.work)

    def rest(self, cancel: bool) -> None:
        pools, self._lane_threads, self._host_thread = (self._lane_threads, self._host_thread), None, None
        # The collector may finalise an iterator on one of its own threads, which cannot wait for itself.
        can_wait = not threading.current_thread().name.startswith("gpuaug-")
        for pool in filter(None, pools):
            pool.shutdown(wait=can_wait, cancel_futures=cancel)
        if can_wait:
            self._host.readers.close()
            self.shop.engine.rest()

    def _prepare(
        self, fetched: list[Fetched], ordered: float, mark: torch.cuda.Event | None
    ) -> dict[int, Prepared]:
        give_head_start(ordered)
        start = time.thread_time()
        with self.shop.engine.stream.after(mark):
            if mark is not None and self.shop.settings.route.runs_user_code:  # it may give CUDA tensors
                _cuda.keep_for_current_stream(trees.tensors_in([batch.items for batch in fetched]))
            results = dict(enumerate(self._host.prepare(fetched)))
        self._meters.host_cpu += time.thread_time() - start
        return results


def _start_thread(cores: int) -> None:
    limit_torch_threads(cores)
    torch.set_grad_enabled(False)


def _collect(group: Future[dict[int, Prepared]], number: int) -> Prepared:
    return group.result().pop(number)
