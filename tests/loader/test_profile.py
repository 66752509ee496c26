import re
import time

import pytest
import torch

import gpuaug
from tests.loader.helpers import Files, assert_same, augment


class Clock:
    """Stands still unless it is told to move."""

    def __init__(self):
        self.now = 0.0

    def perf_counter(self):
        return self.now

    def batches(self, *waits):
        for wait in waits:
            self.now += wait
            yield wait


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("gpuaug.diagnostics.profile.time", clock := Clock())
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: False)
    return clock


def milliseconds(report):
    return {name: float(value) for name, value in re.findall(r"(\S+) +([\d.]+) ms", str(report))}


@pytest.mark.parametrize(
    ("wait", "step", "verdict"),
    [
        (0.3, 0.1, r"is the bottleneck.* 75% .* at most 4\.00 times"),
        (0.002, 0.098, r"is not the bottleneck.* 2% .* at most 1\.02 times"),
        (0.1, 0, "is the bottleneck: the loop only waits"),
    ],
)
def test_waiting_against_computing_with_start_up_apart(clock, capsys, wait, step, verdict):
    profiled = gpuaug.profile(clock.batches(5, wait, wait, wait))
    for number, _ in enumerate(profiled):
        clock.now += step if number else 60
    assert milliseconds(profiled) == {"start-up": 5000, "waiting": wait * 1000, "computing": step * 1000}
    assert re.search(verdict, str(profiled).splitlines()[-1])
    assert capsys.readouterr().out == f"{profiled}\n"


def test_a_loader_that_is_slow_to_restart_is_the_bottleneck(clock):
    class RespawnsWorkers:
        def __iter__(self):
            clock.now += 2
            return clock.batches(1, 0, 0)

    profiled = gpuaug.profile(RespawnsWorkers())
    for _ in range(3):
        for _ in profiled:
            clock.now += 0.25
        clock.now += 100  # validation, which is neither
    # Eight batches follow the first: two restarts of 3 s beside 2 s of steps.
    assert milliseconds(profiled) == {"start-up": 3000, "waiting": 0, "restarting": 750, "computing": 250}
    assert re.search(r"is the bottleneck.* 75% .* at most 4\.00 times", str(profiled))


def test_a_look_at_one_batch_uses_up_neither_the_warm_up_nor_the_report(clock, capsys):
    class Loader:
        def __iter__(self):
            return clock.batches(1, 1, 1)

    profiled = gpuaug.profile(Loader())
    next(iter(profiled))
    for number, _ in enumerate(profiled):
        clock.now += 0.25 if number else 600
    assert milliseconds(profiled) == {"start-up": 1000, "waiting": 1000, "computing": 250}
    assert capsys.readouterr().out == f"{profiled}\n"


def test_the_wait_for_a_loop_to_end_counts(clock):
    class JoinsWorkers:
        num_workers, persistent_workers = 2, False

        def __iter__(self):
            yield from clock.batches(1, 0, 0)
            clock.now += 2

    profiled = gpuaug.profile(JoinsWorkers())
    for _ in profiled:
        clock.now += 1
    assert milliseconds(profiled) == {"start-up": 1000, "waiting": 0, "restarting": 1000, "computing": 1000}
    assert re.search(r"persistent_workers=True.*\n.*is the bottleneck.* 50% .*restarts inc", str(profiled))


@pytest.mark.parametrize(("start_up", "is_doubtful"), [(2, True), (0.1, False)])
def test_a_verdict_that_restarts_could_overturn_says_so(clock, start_up, is_doubtful):
    profiled = gpuaug.profile(clock.batches(start_up, 0, 0))
    for _ in profiled:
        clock.now += 1
    assert ("If every epoch starts this slowly, the loop waits 50%" in str(profiled)) == is_doubtful
    assert ("If every epoch" in str(profiled)) == is_doubtful


def test_a_loader_that_accelerate_would_have_sharded_is_refused(monkeypatch):
    whole = torch.utils.data.DataLoader(range(4))
    shard = torch.utils.data.DataLoader(range(4), sampler=torch.utils.data.DistributedSampler(range(4), 2, 0))
    accelerator = pytest.importorskip("accelerate").Accelerator(cpu=True)
    monkeypatch.setenv("WORLD_SIZE", "2")
    try:
        assert len(list(gpuaug.profile(shard))) == 2
        with pytest.raises(gpuaug.ArgumentError, match="each of the 2 ranks would get all"):
            iter(accelerator.prepare(gpuaug.profile(whole)))
    finally:
        accelerator.state._reset_state(reset_partial_state=True)
    assert len(list(gpuaug.profile(whole))) == 4  # as it would be without the profile


def test_what_cannot_be_profiled_or_prepared_is_refused():
    with pytest.raises(gpuaug.ArgumentError, match="not NoneType"):
        gpuaug.profile(None)
    accelerator = pytest.importorskip("accelerate").Accelerator
    with pytest.raises(gpuaug.ArgumentError, match="prepare the loader first"):
        gpuaug.prepare(accelerator, gpuaug.profile(gpuaug.DataLoader(range(4))))


def test_it_prints_once_even_after_a_break_and_never_when_quiet(capsys):
    profiled = gpuaug.profile(torch.utils.data.DataLoader(range(9)))
    assert "nothing is timed" in str(profiled)
    for batch in profiled:
        if batch == 4:
            break
    assert "3 batches" in capsys.readouterr().out
    assert len(list(profiled)) == len(profiled) == 9 and "12 batches" in str(profiled)
    assert list(gpuaug.profile([], quiet=True)) == []
    assert capsys.readouterr().out == ""


def test_it_stands_in_for_the_loader(paths):
    loader = gpuaug.DataLoader(Files(paths), 4, seed=0, transform=augment())
    profiled, expected = gpuaug.profile(loader), list(loader)
    profiled.set_epoch(0)
    assert_same(list(profiled), expected)
    profiled.transform = steps = augment(8)
    assert loader.transform is steps and profiled.dataset is loader.dataset


class Slow(Files):
    def __getitem__(self, index):
        time.sleep(0.1)
        return super().__getitem__(index)


def slow_step(images):
    time.sleep(0.1)
    return images


def test_the_wait_is_put_down_to_the_slow_stage(paths):
    for stage, dataset, steps in (("read", Slow, [augment()]), ("render", Files, [augment(), slow_step])):
        profiled = gpuaug.profile(gpuaug.DataLoader(dataset(paths[:7]), transform=steps, threads=1))
        list(profiled)
        times = milliseconds(profiled)
        parts = {name: times[name] for name in ("read", "decode", "plan", "render", "collate")}
        assert max(parts, key=parts.get) == stage
        assert sum(parts.values()) == pytest.approx(times["waiting"], abs=0.5)


def test_our_stages_are_named_in_torchs_profiler(paths):
    with torch.profiler.profile() as profiler:
        list(gpuaug.DataLoader(Files(paths), 4, transform=augment()))
    names = {event.key for event in profiler.key_averages()}
    assert {"gpuaug.read", "gpuaug.decode", "gpuaug.plan", "gpuaug.render"} <= names


@pytest.mark.parametrize(
    ("slow", "workers", "advice"),
    [
        ("read", 0, r"More workers would help: .* num_workers=[12]\."),
        ("read", 1, r"More workers would help: .* num_workers=2\."),
        ("render", 0, "More workers would not help"),
    ],
)
def test_it_says_whether_more_workers_would_help(paths, slow, workers, advice):
    dataset, steps = (Slow, [augment()]) if slow == "read" else (Files, [augment(), slow_step])
    profiled = gpuaug.profile(gpuaug.DataLoader(dataset(paths[:8]), transform=steps, num_workers=workers))
    list(profiled)
    assert re.search(advice, str(profiled))


def test_it_says_when_the_host_half_competes_with_the_step(paths, clock):
    for step, competes in ((1e-3, True), (100, False)):
        profiled = gpuaug.profile(gpuaug.DataLoader(Files(paths * 4), 2, transform=augment()))
        for _ in profiled:
            clock.now += step
        assert ("If your step is bound by Python" in str(profiled)) == competes


def test_torchs_loader_is_told_of_idle_cores(clock, monkeypatch):
    class Loader:
        def __init__(self, workers):
            self.num_workers = workers

        def __iter__(self):
            return clock.batches(1, 1, 1)

    monkeypatch.setattr("gpuaug.diagnostics.profile.share_of_cores", lambda: 8)
    for workers in (2, 8):
        list(profiled := gpuaug.profile(Loader(workers)))
        assert ("More workers would help" in str(profiled)) == (workers == 2)
