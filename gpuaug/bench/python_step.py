"""A training step that is bound by Python, as a small model's is on a fast GPU.

A step that sleeps, or that sits in one large kernel, hides a loader's fight for the GIL.
"""

import time
from collections.abc import Callable, Iterable

import torch

CALLS = 12_000
# Untimed, so that the loader has settled into the step's pace.
LEAD_IN_STEPS = 2


def python_step(calls: int = CALLS) -> Callable[..., None]:
    """It ignores the batch and needs one core, so it is the same work beside every loader."""
    values = torch.ones(64)

    def step(*batch: object) -> None:
        for _ in range(0, calls, 3):
            values.mul(2).add(1).relu()

    return step


def alone_ms(step: Callable[..., object], count: Iterable[int]) -> float:
    step(None, None)  # The core has just been idle.
    steps, start = 0, time.perf_counter()
    for _ in count:
        step(None, None)
        steps += 1
    return 1000 * (time.perf_counter() - start) / steps


def slowing(alone: float, step_ms: float, wait_share: float) -> dict[str, float]:
    """The figures of one comparison, from the step's milliseconds alone and what it did beside a loader."""
    return {
        "python_step_alone_ms": alone,
        "python_step_slowdown": step_ms / alone,
        "python_wait_share": wait_share,
        "python_loop_slowdown": step_ms / (1 - wait_share) / alone,
    }
