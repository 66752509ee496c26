"""With workers, the training process makes a fixed number of calls a batch, and a few an image."""

import sys
import threading

import pytest

import gpuaug
from tests.decode.samples import needs_dali
from tests.loader.helpers import write_yolo

WARM_UP, COUNTED = 8, 8


def calls_a_batch(dataset, batch_size, **arguments):
    """Of Python's functions and C's, on every thread, from `iter()` to the epoch's end."""

    def count(batches):
        calls = [0]

        def note(frame, event, argument):
            calls[0] += event in ("call", "c_call")

        loader = gpuaug.DataLoader(
            dataset, batch_size, sampler=list(range(8)) * (batches * batch_size // 8), **arguments
        )
        list(loader)
        threading.setprofile(note)
        sys.setprofile(note)
        try:
            list(loader)
        finally:
            sys.setprofile(None)
            threading.setprofile(None)
        loader.close()
        return calls[0]

    return (count(WARM_UP + COUNTED) - count(WARM_UP)) / COUNTED


@needs_dali
@pytest.mark.parametrize("cache", [None, "1MB"])
def test_the_device_half_is_thin(tmp_path, cache):
    settings = {"transform": gpuaug.presets.tiny_yolo(16), "decoder": "dali", "threads": 1, "cache": cache}
    dataset = write_yolo(tmp_path, 8)
    few, many = (
        calls_a_batch(dataset, size, num_workers=1, persistent_workers=True, **settings) for size in (8, 136)
    )
    an_image = (many - few) / 128
    assert an_image <= 2 and few <= 800
