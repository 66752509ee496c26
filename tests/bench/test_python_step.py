import itertools

import pytest
import torch
from rich.console import Console
from torch.overrides import TorchFunctionMode

from gpuaug.bench import machine
from gpuaug.bench.python_step import python_step
from gpuaug.bench.report import COLUMNS, figures_table, percent, with_range
from gpuaug.bench.timing import Contender, Protocol, spread


def test_the_step_makes_as_many_calls_as_it_says():
    calls, step = [], python_step(30)

    class Counting(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            calls.append(function)
            return function(*args)

    with Counting():
        step(None, None)
    assert len(calls) == 30


def test_waiting_is_kept_apart_from_the_slowing_of_the_step(clock, monkeypatch):
    """A step of 10 ms takes 15 beside a loader that gives two batches for 10 ms of waiting."""
    ready, busy = 0, False

    def start():
        nonlocal ready, busy
        for wait in itertools.cycle([0.010, 0]):
            clock.sleep(0 if ready else wait)
            ready, busy = max(0, ready - 1), True
            yield None, None

    def rest(limit):
        nonlocal ready, busy
        ready, busy = 6, False

    monkeypatch.setattr(machine, "wait_until_idle", rest)
    protocol = Protocol(
        torch.device("cpu"), 1, 0.5, python_step=lambda *_: clock.sleep(0.015 if busy else 0.010)
    )
    found = protocol.take_turn(Contender("a", "a", "peer", start, round_size=2))

    assert {name: value for name, value in found.items() if "python" in name} == pytest.approx(
        {
            "python_step_alone_ms": 10,
            "python_step_slowdown": 1.5,
            "python_wait_share": 0.25,
            "python_loop_slowdown": 2,
        }
    )


@pytest.mark.parametrize(("busy_for", "idle", "waited"), [(0.3, True, 0.35), (9, False, 1)])
def test_rest_lasts_until_cpu_time_stands_still(busy_for, idle, waited, clock):
    assert machine.wait_until_idle(0.99, lambda: min(clock.now, busy_for)) == idle
    assert clock.now == pytest.approx(waited)


def test_a_range_below_zero_is_readable():
    assert with_range(spread([-0.12, 0.01, 0.03]), percent) == "1.0% (-12% to 3.0%)"


def test_eighty_columns_hold_a_gpus_figures_whole():
    labels = ["OpenCV by hand, 0 workers", "torchvision, 24 workers", "gpuaug, Kornia backend"]
    labels += ["gpuaug, fused backend", "gpuaug, fused backend, 12 workers"]
    figures = {name: spread([0.51, 0.62]) for name in COLUMNS}
    contenders = {
        label: {"label": label, **figures, "images_per_second": spread([11_000, 12_000])} for label in labels
    }
    console = Console(width=80)
    with console.capture() as captured:
        console.print(figures_table(contenders))
    text = captured.get()
    assert text.count("11,000-12,000") == len(labels)
    assert "torchvision" in text
    assert "…" not in text
