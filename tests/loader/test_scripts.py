"""The scripts that `benchmarks.scripts` times, with their batches going to a GPU."""

import itertools
import os

import pytest
from PIL.JpegImagePlugin import JpegImageFile

import gpuaug
from gpuaug.bench.photos import Photos, write_synthetic_set
from gpuaug.takeover import tape, undecoded_arrays
from gpuaug.targets.trees import tensors_in

scripts = pytest.importorskip("benchmarks.scripts", exc_type=ImportError)
NEEDS = {"webdataset": ["webdataset"], "vit": ["datasets", "transformers"], "masks": [], "boxes": []}


@pytest.mark.parametrize("name", NEEDS)
def test_no_jpeg_is_decoded_in_a_worker(name, gpu, tmp_path, journal, monkeypatch):
    for package in NEEDS[name]:
        pytest.importorskip(package, exc_type=ImportError)
    monkeypatch.setattr(scripts, "BATCH_SIZE", 2)
    monkeypatch.setattr(scripts, "SIDE", 32)
    write_synthetic_set(tmp_path / "photos", 3)
    arguments = scripts.SCRIPTS[name](Photos.load(tmp_path / "photos"), tmp_path)
    for owner, call in (
        (JpegImageFile, "load_prepare"),
        (undecoded_arrays, "_decoded"),
        (tape, "render_on_host"),
    ):
        real = getattr(owner, call)
        monkeypatch.setattr(owner, call, lambda *args, real=real: journal.note(os.getpid()) or real(*args))
    loader = gpuaug.DataLoader(**arguments, num_workers=1, multiprocessing_context="fork", strict=True)
    for batch in itertools.islice(loader, 2):
        assert max(tensors_in(batch), key=lambda tensor: tensor.numel()).device.type == gpu
    files, *others = loader._tally.images
    assert files >= 4 and others == [0, 0] and set(journal.take()) <= {str(os.getpid())}
