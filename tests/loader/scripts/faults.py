import multiprocessing
import os
import signal
import sys
import threading
from pathlib import Path

import pytest

import gpuaug
from tests.loader.helpers import Files, assert_same, augment, running

PATHS = sorted(Path(sys.argv[1]).glob("*/*.jpg"))


class Dies(Files):
    fatal = 6

    def __getitem__(self, index):
        if index == self.fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return super().__getitem__(index)


def make(dataset, **arguments):
    return gpuaug.DataLoader(dataset, 2, transform=augment(), threads=4, seed=0, device="cpu", **arguments)


def report(what):
    assert not running(), running()
    print(what, flush=True)


def a_worker_dies():
    given, batches = [], iter(make(dataset := Dies(PATHS), num_workers=1))
    with pytest.raises(RuntimeError, match="DataLoader worker"):
        for batch in batches:
            given.append(batch)
    dataset.fatal = None  # for the workers that replace it
    assert_same(given + list(batches), list(make(Files(PATHS))))


def ctrl_c():
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for workers in (0, 1):
        loader = make(Files(PATHS * 10_000), num_workers=workers)
        with pytest.raises(KeyboardInterrupt):
            for step, _ in enumerate(loader):
                if step == 2:
                    threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        assert loader.state_dict()["batches"] >= 3
        next(iter(loader))


def fork_after_use():
    def in_the_child():
        with pytest.raises(gpuaug.Error, match="fork"):
            next(iterator)
        loader.set_epoch(0)
        assert_same(list(loader), expected)
        loader.close()
        sys.exit()

    for workers in (0, 1):
        loader = make(Files(PATHS), cache="1MB", num_workers=workers, persistent_workers=bool(workers))
        expected = list(loader)
        loader.set_epoch(0)
        next(iterator := iter(loader))
        # After a bare fork, multiprocessing's exit handler would kill the parent's workers, torch's too.
        if workers:
            (child := multiprocessing.get_context("fork").Process(target=in_the_child)).start()
            child.join()
            assert child.exitcode == 0
        else:
            assert os.waitpid(os.fork() or in_the_child(), 0)[1] == 0
        assert_same(list(iterator), expected[1:])
        loader.close()


a_worker_dies()
report("killed")
ctrl_c()
report("interrupted")
fork_after_use()
report("forked")
left_open = [iter(make(Files(PATHS * 99), num_workers=workers)) for workers in (1, 0)]
for iterator in left_open:
    next(iterator)
print("exiting")
