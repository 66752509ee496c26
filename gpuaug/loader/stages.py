"""The named stages of a batch, for profilers and benchmarks."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from torch.profiler import record_function

STAGES = ("read", "decode", "plan", "render", "collate")


def _zeros() -> dict[str, float]:
    return dict.fromkeys(STAGES, 0.0)


@dataclass
class Meters:
    """Seconds by stage, over a loader's life."""

    cpu: dict[str, float] = field(default_factory=_zeros)
    waited: dict[str, float] = field(default_factory=_zeros)
    """What the user's thread spent inside the loader."""


class Stages:
    """One batch's way through the stages."""

    def __init__(self) -> None:
        self._cpu, self._elapsed = _zeros(), _zeros()
        self._passed = 0
        self._changed = threading.Condition()

    @contextmanager
    def running(self, name: str) -> Iterator[None]:
        self._pass(STAGES.index(name))
        cpu, wall = time.thread_time(), time.perf_counter()
        try:
            with record_function(f"gpuaug.{name}"):
                yield
        finally:
            self._cpu[name] += time.thread_time() - cpu
            self._elapsed[name] += time.perf_counter() - wall

    def end(self, _: object = None) -> None:
        self._pass(len(STAGES))

    def follow(self) -> None:
        """Wait for the end under each stage's name: torch's profiler sees only the thread that started it."""
        for index, name in enumerate(STAGES):
            with record_function(f"gpuaug.{name}"), self._changed:
                while self._passed <= index:
                    self._changed.wait()

    def charge(self, meters: Meters, waited: float) -> None:
        """Book the stages so far, and share a wait among them by their length.

        Blaming the stage that ran during the wait would always blame the last.
        """
        total = sum(self._elapsed.values())
        for name in STAGES if total else ():
            meters.cpu[name] += self._cpu[name]
            meters.waited[name] += waited * self._elapsed[name] / total
        self._cpu, self._elapsed = _zeros(), _zeros()

    def _pass(self, count: int) -> None:
        with self._changed:
            self._passed = max(self._passed, count)
            self._changed.notify_all()
