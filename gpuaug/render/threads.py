"""Threads for the CPU kernel. It is serial because Numba's pool survives neither forks nor two callers."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait

import torch
from threadpoolctl import ThreadpoolController


def limit_torch_threads(count: int) -> None:
    """Keep torch's operations on this thread to `count` cores. Unlike `set_num_threads`, this thread only."""
    torch.get_num_threads()  # torch sets a new thread's limit on first use, which would undo ours
    _thread_pools().limit(limits=count, user_api="openmp")


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Finding them means a look at every loaded library, which is too slow for each new thread."""
    return ThreadpoolController()


class RenderThreads:
    """The calling thread and `size - 1` helpers, which start when first needed."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._helpers = ThreadPoolExecutor(size - 1, "gpuaug-render") if size > 1 else None

    def share(self, count: int, work: Callable[[int, int], object]) -> None:
        """Call `work(start, stop)` over `range(count)`, and return only when no thread is still in it."""
        hands = min(self.size, count)
        if self._helpers is None or hands == 1:
            work(0, count)
            return
        bounds = [count * hand // hands for hand in range(hands + 1)]
        others = [self._helpers.submit(work, *bounds[hand : hand + 2]) for hand in range(1, hands)]
        try:
            work(*bounds[:2])
        finally:
            wait(others)
        for future in others:
            future.result()

    def close(self) -> None:
        if self._helpers is not None:
            self._helpers.shutdown()
