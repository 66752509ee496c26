"""The named stages of a batch, for profilers and benchmarks."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from torch.profiler import record_function

STAGES = ("read", "decode", "plan", "render", "collate")


class Stages:
    """One batch's way through the stages."""

    def __init__(self) -> None:
        self.cpu_seconds: dict[str, float] = dict.fromkeys(STAGES, 0.0)
        self._passed = 0
        self._changed = threading.Condition()

    @contextmanager
    def running(self, name: str) -> Iterator[None]:
        self._pass(STAGES.index(name))
        start = time.thread_time()
        try:
            with record_function(f"gpuaug.{name}"):
                yield
        finally:
            self.cpu_seconds[name] += time.thread_time() - start

    def end(self) -> None:
        self._pass(len(STAGES))

    def wait(self, waited: Counter[str]) -> None:
        """Block until the end, and charge the time to the stages that were running.

        torch's profiler sees only the thread that started it, so the waits carry the stages' names too.
        """
        for index, name in enumerate(STAGES):
            start = time.perf_counter()
            with record_function(f"gpuaug.{name}"), self._changed:
                while self._passed <= index:
                    self._changed.wait()
            waited[name] += time.perf_counter() - start  # type: ignore[assignment]

    def _pass(self, count: int) -> None:
        with self._changed:
            self._passed = max(self._passed, count)
            self._changed.notify_all()
