import itertools
import multiprocessing
import threading
import time

import pytest
import torch

from gpuaug.bench import machine
from gpuaug.bench.contenders import Job
from gpuaug.bench.race import race, standings
from gpuaug.bench.timing import Contender, Protocol, ratio, spread
from gpuaug.bench.workloads import detection_entries

CPU = torch.device("cpu")


def counter(key, log, round_size=1):
    def start():
        log.append(f"start {key}")
        try:
            for index in range(10**9):
                yield index, None
        finally:
            log.append(f"stop {key}")

    return Contender(key, key, "peer", start, round_size)


def test_turns_alternate_and_never_overlap():
    log = []
    results = race([[counter("a", log)], [counter("b", log)]], Protocol(CPU, 1, 0), repeats=3, baseline="a")
    assert log == [f"{event} {key}" for key in "abbaab" for event in ("start", "stop")]
    assert results["a"]["speedup"]["runs"] == [1, 1, 1]


def test_a_contender_that_fails_is_named_and_the_race_can_go_on(capsys):
    def start():
        if next(turns):
            raise MemoryError("the second time")
        yield from counter("b", []).start()

    turns, protocol = itertools.count(), Protocol(CPU, 1, 0)
    entries = [[counter("a", [])], [Contender("b", "b", "peer", start)], [counter("c", [])]]
    found = list(standings(entries, protocol, 2, "a", goes_on=True))
    assert [("".join(each["contenders"]), each["repeats"]) for each in found] == [
        *(("a", 0), ("ab", 0), ("abc", 0)),
        *(("abc", 1), ("ac", 2)),
    ]
    assert found[-1]["failed"] == {"b": "MemoryError: the second time"}
    assert "Traceback" in capsys.readouterr().err
    with pytest.raises(MemoryError):
        race(entries, protocol, 1, "a")


def test_steps_come_in_whole_rounds_after_the_prefetched_batches():
    stepped = []
    Protocol(CPU, 1, 0, step=lambda index, _: stepped.append(index)).take_turn(counter("a", [], round_size=3))
    assert stepped == [9, 10, 11]


def test_ratios_pair_runs_of_the_same_repeat():
    assert ratio(spread([10, 40, 9]), spread([1, 4, 3])) == spread([10, 10, 3])


def test_a_turn_leaves_no_worker_or_loader_thread(rectangles, device, tmp_path):
    def alive():
        threads = {thread for thread in threading.enumerate() if thread.name != "QueueFeederThread"}
        return threads | set(multiprocessing.active_children())

    before = alive()
    for (contender,) in detection_entries(Job(rectangles, device, 2, 64, workers=[1]), tmp_path):
        Protocol(device, 2, 0).take_turn(contender)
        assert alive() <= before, contender.label


def burn_then_wait(burnt, leave):
    while time.process_time() < 0.3:
        pass
    burnt.set()
    leave.wait()


def test_host_cpu_includes_workers():
    burnt, leave = multiprocessing.Event(), multiprocessing.Event()
    worker = multiprocessing.Process(target=burn_then_wait, args=(burnt, leave))
    worker.start()
    try:
        assert burnt.wait(60)
        total = machine.cpu_seconds()
    finally:
        leave.set()
        worker.join()
    if total is None:
        pytest.skip("this system has no /proc")
    assert total - time.process_time() > 0.2
