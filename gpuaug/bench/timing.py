"""One contender's turn: start it, warm it up, time it in the steady state, stop it.

The warm-up takes batches as fast as they come, which empties the prefetch queue, so no timed batch was
ready beforehand. A timed window holds whole rounds (one batch from each worker), so as much work is in
flight at its end as at its start. A loader exists only during its turn.
"""

import gc
import statistics
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any, Literal, TypedDict

import torch

from gpuaug.bench import machine
from gpuaug.bench.python_step import LEAD_IN_STEPS, alone_ms, slowing

Batch = tuple[Any, Any]
Batches = Generator[Batch, None, None]
Step = Callable[[Any, Any], object]

# More rounds of batches than any contender prefetches.
REST_ROUNDS = 6
# A loader that takes longer for a batch is always behind the Python step.
SLOW_LOAD_MS = 150


@dataclass(frozen=True)
class Contender:
    """A way to load. `start` makes a new loader; closing its generator stops all of its work."""

    key: str
    label: str
    role: Literal["peer", "ours", "limit"]
    start: Callable[[], Batches]
    round_size: int = 1
    extra_warm_up: int = 0
    details: dict[str, Any] = field(default_factory=dict)


class Spread(TypedDict):
    median: float
    min: float
    max: float
    runs: list[float]


def spread(runs: Sequence[float]) -> Spread:
    return {"median": statistics.median(runs), "min": min(runs), "max": max(runs), "runs": list(runs)}


def ratio(above: Spread, below: Spread) -> Spread:
    """Taken repeat by repeat, so that a slow minute on the machine cancels out."""
    return spread([a / b for a, b in zip(above["runs"], below["runs"], strict=True)])


def synchronize(device: torch.device, *, spin: bool = True) -> None:
    """Wait for the caller's stream, but not for prefetching on others. Spinning is exact, and costs CPU."""
    if device.type == "cuda":
        event = torch.cuda.Event(blocking=not spin)
        event.record(torch.cuda.current_stream(device))
        event.synchronize()


@dataclass(frozen=True)
class Protocol:
    """What is timed in a turn, each for about `seconds`: loading alone, then loading beside each step.

    Args:
        step_count: Time this many real steps, rather than as many as fit in `seconds`.
        python_step: Timed in turn beside the loader, and with the loader at rest.
    """

    device: torch.device
    batch_size: int
    seconds: float
    simulated_step_ms: float | None = None
    step: Step | None = None
    step_count: int | None = None
    python_step: Step | None = None

    def take_turn(self, contender: Contender) -> dict[str, float]:
        with closing(contender.start()) as batches:
            for _ in range(contender.extra_warm_up):
                next(batches)
            figures = self._load_alone(batches, contender.round_size)
            if contender.role != "limit":  # A limit makes nothing that a model could take.
                figures |= self._load_beside_steps(batches, contender.round_size, figures["load_ms"])
        gc.collect()  # A pipeline that is part of a cycle would otherwise outlive its turn.
        return figures

    def _load_alone(self, batches: Batches, round_size: int) -> dict[str, float]:
        self._empty_queue(batches, round_size)
        cpu_before, start = machine.cpu_seconds(), time.perf_counter()
        count = self.take(batches, self.window(round_size))
        seconds, cpu_after = time.perf_counter() - start, machine.cpu_seconds()
        images = count * self.batch_size
        figures = {"images_per_second": images / seconds, "load_ms": 1000 * seconds / count}
        if cpu_before is not None and cpu_after is not None:
            figures["host_cpu_ms_per_image"] = 1000 * (cpu_after - cpu_before) / images
        return figures

    def _load_beside_steps(self, batches: Batches, round_size: int, load_ms: float) -> dict[str, float]:
        figures = {}
        if self.simulated_step_ms:
            simulated = self.beside(batches, self._sleep, self.window(round_size))
            figures["simulated_wait_share"] = simulated["wait_share"]
        if self.python_step:
            figures |= self._beside_and_alone(batches, self.python_step, round_size, load_ms)
        if self.step is None:
            return figures
        if self.step_count:  # Steps that are few because they are slow refill the queue anyway.
            return figures | self.beside(batches, self.step, iter(range(self.step_count)))
        if self.simulated_step_ms or self.python_step:
            self._empty_queue(batches, round_size)
        return figures | self.beside(batches, self.step, self.window(round_size))

    def _beside_and_alone(
        self, batches: Batches, step: Step, round_size: int, load_ms: float
    ) -> dict[str, float]:
        """Medians of the comparisons that fit in `seconds`. Within one, means: batches come in bursts."""
        found: list[dict[str, float]] = []
        # A slow loader's queue is empty already, and a second warm-up would double the time spent here.
        is_behind = load_ms > max(SLOW_LOAD_MS, self.simulated_step_ms or 0)
        for _ in self.window(1):
            if found or not is_behind:
                self._empty_queue(batches, round_size)  # Batches made beforehand would hide the waiting.
                self.beside(batches, step, iter(range(LEAD_IN_STEPS)))
            loop = self.beside(batches, step, self.window(round_size, share=0.2))
            machine.wait_until_idle(max(1.0, REST_ROUNDS * round_size * load_ms / 1000))
            found.append(slowing(alone_ms(step, self.window(1, share=0.1)), **loop))
        return {name: statistics.median(each[name] for each in found) for name in found[0]}

    def beside(self, batches: Batches, step: Step, count: Iterator[int]) -> dict[str, float]:
        waiting = stepping = 0.0
        steps = 0
        batch = next(batches)
        synchronize(self.device)
        for _ in count:
            start = time.perf_counter()
            step(*batch)
            synchronize(self.device)
            stepped = time.perf_counter()
            batch = next(batches)
            synchronize(self.device)
            waiting += time.perf_counter() - stepped
            stepping += stepped - start
            steps += 1
        return {"step_ms": 1000 * stepping / steps, "wait_share": waiting / (waiting + stepping)}

    def _empty_queue(self, batches: Batches, round_size: int) -> None:
        # The first round holds the start-up. By the end of the second, what piled up behind it is gone.
        self.take(batches, iter(range(round_size)))
        self.take(batches, self.window(round_size, share=0.2))

    def take(self, batches: Batches, count: Iterator[int]) -> int:
        taken = 0
        for _ in count:
            _held_as_in_a_training_loop = next(batches)
            synchronize(self.device, spin=False)
            taken += 1
        return taken

    def window(self, round_size: int, share: float = 1.0) -> Iterator[int]:
        """Counts whole rounds, at least one, until `share` of `seconds` has passed."""
        end = time.perf_counter() + share * self.seconds
        yield from range(round_size)
        while time.perf_counter() < end:
            yield from range(round_size)

    def _sleep(self, images: Any, targets: Any) -> None:
        time.sleep((self.simulated_step_ms or 0) / 1000)
