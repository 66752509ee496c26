import sys
import threading
import time
from pathlib import Path

import pytest
import torch

from benchmarks.sections import host_time
from benchmarks.targets import TARGETS
from gpuaug.bench import machine
from gpuaug.bench.timing import Protocol, spread


def test_the_tiny_images_have_a_photos_file_size(tmp_path, monkeypatch):
    monkeypatch.setattr(host_time, "IMAGES", 2)
    image, target = host_time.write_tiny_set(tmp_path)[1]
    assert 60_000 < Path(image.path).stat().st_size < 62_000
    assert len(target["boxes"]) == 3


def test_a_turn_counts_the_refilling_of_the_queue(clock, monkeypatch):
    """A batch costs 2 ms of CPU, paid only after it is taken, and 1 ms of waiting. The step takes 20."""
    taken = made = 0

    def batches():
        nonlocal taken
        while True:
            clock.sleep(0.001)
            taken += 1
            yield None, None

    def refill(limit):
        nonlocal made
        made = taken

    monkeypatch.setattr(machine, "wait_until_idle", refill)
    monkeypatch.setattr(host_time, "python_cpu_seconds", lambda: 0.002 * made)
    found = host_time.take_turn(
        batches(), lambda *_: clock.sleep(0.02), Protocol(torch.device("cpu"), 4, 0.1)
    )
    assert found == pytest.approx({"step_ms": 20, "cpu_ms": 2, "share": 0.1, "slowed": 0.05})


@pytest.mark.skipif(sys.platform != "linux", reason="needs each thread's CPU time")
def test_cpu_time_includes_a_python_thread_that_has_ended():
    def burn():
        while time.thread_time() < 0.1:
            pass

    before, thread = host_time.python_cpu_seconds(), threading.Thread(target=burn)
    thread.start()
    thread.join()
    while Path(f"/proc/self/task/{thread.native_id}").exists():
        time.sleep(0.001)
    assert host_time.python_cpu_seconds() - before > 0.05


def test_each_goal_reads_its_own_case():
    cases = [
        {"batch_size": 64, "workers": workers, "share": spread([share]), "slowed": spread([slowed])}
        for workers, share, slowed in [(1, 0.08, 0.06), (0, 0.17, 0.3)]
    ]
    results = {"machine": {"gpu": None}, "sections": {"host": {"cases": cases}}}
    rows = [target.judge(results) for target in TARGETS if target.section == "host"]
    assert [(row["target"], row["measured"], row["met"]) for row in rows if row["figure"]] == [
        ("at most 7.0%", "8.0%", False),
        ("at most 18%", "17%", True),
        ("at most 8.0%", "6.0%", True),
    ]
