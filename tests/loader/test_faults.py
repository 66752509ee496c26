"""No hang, nothing left running, and the original error."""

import gc
import multiprocessing
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import gpuaug
from tests.loader.helpers import Files, augment, encoded, labels, picture, run_python, running

pytestmark = [pytest.mark.every_device, pytest.mark.filterwarnings("ignore:This DataLoader will create")]


class Faulty(Files):
    def __getitem__(self, index):
        if index == 5:
            raise ZeroDivisionError("in the user's code")
        return super().__getitem__(index)


class Slow(Files):
    def __getitem__(self, index):
        time.sleep(0.3)


def make(dataset, **arguments):
    return gpuaug.DataLoader(
        dataset, 2, **{"transform": augment(), "threads": 4, "decoder": "pillow", **arguments}
    )


@pytest.fixture(autouse=True)
def nothing_is_left_running():
    before = running()
    yield
    assert not running() - before


@pytest.mark.parametrize("workers", [0, 2])
def test_a_datasets_error_comes_in_its_turn_even_when_skipping(paths, workers):
    iterator = iter(make(Faulty(paths), num_workers=workers, on_error="skip"))
    assert labels([next(iterator), next(iterator)]) == [[0, 1], [2, 3]]
    with pytest.raises(ZeroDivisionError, match="in the user's code"):
        next(iterator)
    assert labels(iterator) == [[6, 7], [8, 9], [10]]


def test_errors_from_a_step_and_from_collate_fn(paths):
    for arguments in ({"transform": [augment(), lambda images: 1 / 0]}, {"collate_fn": lambda items: 1 / 0}):
        with pytest.raises(ZeroDivisionError):
            list(make(Files(paths), **arguments))


@pytest.mark.parametrize(
    "bad", [b"", encoded(picture(0, 99, 99), quality=100)[:2000]], ids=["header", "scan"]
)
def test_a_bad_file_leaves_no_worker_behind(paths, bad, no_collector):
    with pytest.raises(gpuaug.ImageError):
        list(make(Files([bad, *paths]), num_workers=1))


@pytest.mark.parametrize("arguments", [{}, {"transform": None, "collate_fn": list}], ids=["ours", "torchs"])
def test_a_datasets_error_leaves_no_worker_behind(paths, arguments, no_collector):
    before = running()
    with pytest.raises(ZeroDivisionError, match="in the user's code"):
        list(make(Faulty(paths), num_workers=1, **arguments))
    assert not running() - before


def test_timeout(paths):
    with pytest.raises(RuntimeError, match="timed out"):
        list(make(Slow(paths[:1]), num_workers=1, timeout=0.05))


@pytest.mark.parametrize("workers", [0, 1])
def test_an_abandoned_iterator_stops_at_once(paths, workers, no_collector):
    before, loader = running(), make(Files(paths * 9), num_workers=workers)
    for _ in loader:
        assert running() - before
        break
    assert not running() - before


def test_close_ends_everything_and_the_loader_can_go_on(paths, no_collector):
    before, loader = running(), make(Files(paths), num_workers=1, persistent_workers=True)
    next(iterator := iter(loader))
    loader.close()
    assert not running() - before and list(iterator) == []
    assert len(list(loader)) == 6
    del loader, iterator
    assert not running() - before


@pytest.mark.cpu_only
def test_signals_forks_and_exit(class_folders):
    done = run_python("-m", "tests.loader.scripts.faults", class_folders)
    assert done.stdout.split() == ["killed", "interrupted", "forked", "exiting"]
    assert "Traceback" not in done.stderr and "Exception ignored" not in done.stderr, done.stderr


@pytest.mark.cpu_only
def test_a_forked_child_does_not_finalise_an_iterator_left_in_a_cycle(paths, no_collector):
    def collect():
        sys.unraisablehook = (errors := []).append
        gc.collect()
        sys.exit(len(errors))

    loader = make(Files(paths * 9), num_workers=1)
    cycle = [iter(loader)]
    cycle.append(cycle)
    next(cycle[0])
    del cycle
    (child := multiprocessing.get_context("fork").Process(target=collect)).start()
    child.join()
    loader.close()
    assert child.exitcode == 0


def test_two_threads_may_share_a_loader(paths, decoder):
    loader = make(Files(paths), decoder=decoder)
    with ThreadPoolExecutor(1) as other:
        abandoning = other.submit(lambda: [len(next(iter(loader))) for _ in range(40)])
        while not abandoning.done():
            assert labels(loader) == [[0, 1], [2, 3], [4, 5], [6, 7], [8, 9], [10]]
        assert abandoning.result() == [2] * 40
