"""A batch counts as given only once the loop has it."""

import contextlib
import itertools
import multiprocessing
import os
import signal
import sys
import time
from pathlib import Path

import pytest

import gpuaug
from tests.loader.helpers import Files, Stream, assert_same, augment, labels

pytestmark = pytest.mark.every_device

PACKAGE = str(Path(gpuaug.__file__).parent)


class Once:
    """Passes its argument on, but raises at the third call."""

    def __init__(self, error=KeyboardInterrupt, function=lambda given: given):
        self.error, self.function, self.calls = error, function, 0

    def __call__(self, given):
        self.calls += 1
        if self.calls == 3:
            raise self.error
        return self.function(given)


class Interrupted(Files):
    def __init__(self, paths, hook):
        super().__init__(paths)
        self.hook = hook

    def __getitem__(self, index):
        return super().__getitem__(self.hook(index))


def make(dataset, **arguments):
    settings = {"transform": augment(), "seed": 0, "decoder": "pillow", "threads": 1, **arguments}
    return gpuaug.DataLoader(dataset, 2, **settings)


def doubling_in_place(samples):
    return [(image.mul_(2), label) for image, label in samples]


PLACES = {
    "a step": lambda paths, hook: make(Files(paths), transform=[augment(), hook(lambda images: images)]),
    "collate_fn": lambda paths, hook: make(Files(paths), collate_fn=hook(list)),
    "collate_fn with a worker": lambda paths, hook: make(
        Files(paths), collate_fn=hook(list), num_workers=1, persistent_workers=True
    ),
    "the dataset": lambda paths, hook: make(Interrupted(paths, hook(int)), shuffle=True),
    "torch's own batches": lambda paths, hook: make(range(10), transform=None, collate_fn=hook(list)),
}


def until(error, batches):
    given = []
    with pytest.raises(error):
        for batch in batches:
            given.append(batch)
    return given


@pytest.mark.parametrize("place", PLACES)
def test_after_an_interrupt_each_batch_comes_once(paths, place):
    expected = list(PLACES[place](paths[:10], lambda function: function))
    loader = PLACES[place](paths[:10], lambda function: Once(function=function))
    given = until(KeyboardInterrupt, batches := iter(loader))
    (resumed := PLACES[place](paths[:10], lambda function: function)).load_state_dict(loader.state_dict())
    assert_same(given + list(resumed), expected)
    assert_same(given + list(batches), expected)


def test_a_profiled_loader_goes_on_too(paths):
    batches = iter(gpuaug.profile(make(Files(paths), collate_fn=Once())))
    assert_same(until(KeyboardInterrupt, batches) + list(batches), list(make(Files(paths), collate_fn=list)))


def test_after_an_error_the_iterator_moves_on_and_a_saved_state_does_not(paths):
    expected = list(make(Files(paths), collate_fn=list))
    until(MemoryError, batches := iter(loader := make(Files(paths), collate_fn=Once(MemoryError))))
    (resumed := make(Files(paths), collate_fn=list)).load_state_dict(loader.state_dict())
    assert_same(list(resumed), expected[2:])
    assert_same(list(batches), expected[3:])


def test_a_timeout_uses_up_no_batch(paths):
    loader = make(
        Interrupted(paths, lambda index: time.sleep(0.5 * (index == 4)) or index), num_workers=1, timeout=0.1
    )
    batches, given, timeouts = iter(loader), [], 0
    while len(given) < 6:
        try:
            given.append(next(batches))
        except RuntimeError as error:
            timeouts += "timed out" in str(error)
        assert loader.state_dict()["batches"] == len(given)
    assert timeouts
    assert_same(given, list(make(Files(paths))))


def test_unordered_workers_keep_the_interrupted_batch(paths):
    loader = make(Files(paths), transform=None, collate_fn=Once(), num_workers=1, in_order=False)
    given = until(KeyboardInterrupt, batches := iter(loader)) + list(batches)
    assert_same(given, list(make(Files(paths), transform=None, collate_fn=list)))


def test_ctrl_c_during_the_step_spares_the_workers(paths):
    before = set(multiprocessing.active_children())
    given = [next(batches := iter(make(Files(paths * 3), num_workers=1)))]
    for worker in set(multiprocessing.active_children()) - before:
        os.kill(worker.pid, signal.SIGINT)
    assert_same(given + list(batches), list(make(Files(paths * 3))))


def test_a_stream_draws_the_interrupted_batch_again(paths):
    stream, interrupt = Stream([Files(paths)[index] for index in range(10)]), Once()
    batches = iter(make(stream, collate_fn=lambda samples: interrupt(doubling_in_place(samples))))
    assert_same(
        until(KeyboardInterrupt, batches) + list(batches), list(make(stream, collate_fn=doubling_in_place))
    )


def test_a_stream_that_was_itself_interrupted_says_what_may_be_lost(paths):
    batches = iter(make(Stream(map(Once(), Files(paths)))))
    until(KeyboardInterrupt, batches)
    with pytest.warns(gpuaug.GpuaugWarning, match="cannot be rewound"):
        next(batches)


@contextlib.contextmanager
def interrupt_at(target, seen):
    """Raises on reaching the line `target`, and adds the package's other lines to `seen`."""

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event == "line":
            if (line := (frame.f_code.co_filename, frame.f_lineno)) == target:
                raise KeyboardInterrupt
            seen.add(line)
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(before)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interrupt_at_any_line(paths):
    def start():
        loader = make(Files(paths * 2), shuffle=True, transform=gpuaug.transforms.CenterCrop(4))
        return loader, iter(loader)

    def run(target, seen):
        loader, batches = start()
        given = list(itertools.islice(batches, 1))
        with contextlib.suppress(KeyboardInterrupt), interrupt_at(target, seen):
            given.append(next(batches))
        assert loader.state_dict()["batches"] == len(given), target
        assert labels([*given, *batches]) == expected, target

    expected = labels(start()[1])
    run(None, lines := set())
    assert len(lines) > 100
    for line in sorted(lines):
        run(line, set())
