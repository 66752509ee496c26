"""The named stages of a batch, for profilers."""

import threading
import time
from collections.abc import Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any

from torch.profiler import record_function

from gpuaug import _private

HOST_STAGES = ("read", "plan")
STAGES = (*HOST_STAGES, "decode", "render", "collate")


@dataclass
class Meters:
    """Seconds over a loader's life, for `gpuaug.profile`.

    Attributes:
        waited: By stage, what the user's thread spent inside the loader.
        host_cpu: What the host half has cost the training process, and so could cost workers instead.
    """

    waited: dict[str, float] = field(default_factory=lambda: dict.fromkeys(STAGES, 0.0))
    host_cpu: float = 0.0


def share(seconds: float, elapsed: Mapping[str, float], totals: dict[str, float]) -> None:
    """Add a wait to `totals`, shared among a batch's stages by their length.

    Blaming the stage that ran during the wait would always blame the last.
    """
    if whole := sum(elapsed.values()):
        for name, part in elapsed.items():
            totals[name] = totals.get(name, 0.0) + seconds * part / whole


class Stages:
    """One batch's way through the stages: `with stages.running("plan"): ...`."""

    def __init__(self) -> None:
        self.elapsed: dict[str, float] = {}
        self._name, self._start = STAGES[0], 0.0
        self._span: Any = None
        self._passed = 0
        self._changed = threading.Condition() if _private.is_profiling() else None

    def running(self, name: str) -> "Stages":
        self._name = name
        return self

    def __enter__(self) -> None:
        if self._changed is not None:
            self._pass(STAGES.index(self._name))
            self._span = record_function(f"gpuaug.{self._name}").__enter__()
        self._start = time.perf_counter()

    def __exit__(self, *error: Any) -> None:
        self.elapsed[self._name] = self.elapsed.get(self._name, 0.0) + time.perf_counter() - self._start
        if self._span is not None:
            self._span.__exit__(*error)

    def end_with(self, work: Future[Any]) -> None:
        if self._changed is not None:
            work.add_done_callback(lambda _: self._pass(len(STAGES)))

    def follow(self) -> None:
        """Wait for the end under each stage's name: torch's profiler sees only the thread that started it."""
        if self._changed is None:
            return
        for index, name in enumerate(STAGES):
            with record_function(f"gpuaug.{name}"), self._changed:
                while self._passed <= index:
                    self._changed.wait()

    def _pass(self, count: int) -> None:
        if self._changed is not None:
            with self._changed:
                self._passed = max(self._passed, count)
                self._changed.notify_all()
