"""With workers, the training process makes a fixed number of calls a batch, and a few an image."""

import sys
import threading
from pathlib import Path

import pytest
from torchvision.datasets import ImageFolder

import gpuaug
from tests.decode.samples import needs_dali
from tests.loader.helpers import Opened, to_tensor, write_yolo

WARM_UP, COUNTED = 8, 8
LOADER = Path(gpuaug.loader.__file__).parent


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


@pytest.mark.parametrize("source", ["ours", "ImageFolder", "recorded"])
def test_a_batch_crosses_at_most_eight_of_the_loaders_files(tmp_path, class_folders, paths, source):
    dataset, transform = {
        "ours": lambda: (write_yolo(tmp_path, 8), gpuaug.presets.tiny_yolo(16)),
        "ImageFolder": lambda: (ImageFolder(class_folders, to_tensor()), None),
        "recorded": lambda: (Opened(paths, to_tensor()), None),
    }[source]()
    files, is_steady = set(), False

    def note(frame, event, argument):
        if is_steady and (path := Path(frame.f_code.co_filename)).parent == LOADER:
            files.add(path.name)

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        for step, _ in enumerate(gpuaug.DataLoader(dataset, 64, sampler=[0] * 64 * 40, transform=transform)):
            is_steady = 1 <= step < 20
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    assert {"source.py", "device.py", "collate.py"} <= files and len(files) <= 8, files


@needs_dali
@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("source", ["ours", "recorded"])
def test_a_new_epoch_builds_no_thread_decoder_stream_or_kernel(tmp_path, paths, source, workers):
    costly = {"Thread", "Decoder", "Pipeline", "SideStream", "DeviceResources", "DeviceWorker", "Dispatcher"}
    dataset = write_yolo(tmp_path, 8) if source == "ours" else Opened(paths, to_tensor())
    given = {"transform": gpuaug.presets.tiny_yolo(16)} if source == "ours" else {}
    persistent = {"num_workers": workers, "persistent_workers": workers > 0}
    loader = gpuaug.DataLoader(dataset, 2, decoder="dali", threads=1, **persistent, **given)
    built = []

    def note(frame, event, argument):
        if event == "call" and frame.f_code.co_name == "__init__":
            built.append(frame.f_code.co_qualname.removesuffix(".__init__"))

    threading.setprofile(note)
    sys.setprofile(note)
    try:
        list(loader)
        first, built[:] = set(built), []
        list(loader)
    finally:
        sys.setprofile(None)
        threading.setprofile(None)
    loader.close()
    assert {"Decoder", "Pipeline", "SideStream"} <= first
    assert costly & set(built) == set()
