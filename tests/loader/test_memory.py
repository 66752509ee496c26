"""The cache, reduced decoding, huge batches, and the memory of batches."""

import os
import tracemalloc

import numpy as np
import pytest
import torch

import gpuaug
from gpuaug import transforms as T
from gpuaug.pipeline import decoded
from gpuaug.render.memory import BatchMemory
from tests.loader.helpers import SLACK, Files, assert_same, augment, encoded, picture, write_pictures

pytestmark = pytest.mark.every_device


def make(files, batch_size=4, **arguments):
    settings = {"transform": augment(), "seed": 0, "shuffle": True, **arguments}
    return gpuaug.DataLoader(Files(files, boxes=True), batch_size, **settings)


def blank_unnoticed(path):
    """Only a cache can still deliver this file."""
    status = path.stat()
    path.write_bytes(bytes(status.st_size))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(("budget", "held"), [("1MB", {11}), ("20KB", {4, 5}), (0, {0})])
def test_a_cache_changes_nothing_and_holds_what_fits(tmp_path, decoder, budget, held):
    files = write_pictures(tmp_path, 11)
    plain = make(files, decoder=decoder)
    cached = make(files, decoder=decoder, cache=budget, on_error="skip", max_skipped=1.0)
    for _ in range(2):
        assert_same(list(cached), list(plain))
    for path in files:
        blank_unnoticed(path)
    assert sum(len(images) for images, _ in cached) in held
    cached.close()
    assert list(cached) == []


def test_the_cache_follows_files_and_not_indices(tmp_path):
    files = write_pictures(tmp_path, 4)
    cached, plain = make(files, cache="1MB"), make(files)
    for _ in range(2):
        assert_same(list(cached), list(plain))
        picture(99, 40, 40).save(files[0])
        files.reverse()


def test_changing_a_batch_leaves_the_cache_alone(paths):
    loader = make(paths[:1], transform=None, cache="1MB", dtype=torch.uint8)
    for _ in range(3):
        ((images, _),) = loader
        assert_same(images[0], gpuaug.read(paths[0]).decode())
        images.zero_()


@pytest.mark.parametrize("cache", [None, "9MB"])
def test_reduced_decoding_keeps_the_boxes_and_nearly_the_pixels(decoder, cache):
    files = [encoded(picture(n, 150 * n + 37, 200 * n + 41), quality=95) for n in range(4)]
    files.append(encoded(picture(5, 300, 300), "PNG"))
    whole = make(files, 5, transform=augment(32), decoder=decoder)
    reduced = make(files, 5, transform=augment(32), decoder=decoder, reduced_decode=True, cache=cache)
    for size in (32, 32, 200):
        whole.transform = reduced.transform = augment(size)
        ((expected, expected_targets),), ((images, targets),) = whole, reduced
        assert_same(targets, expected_targets, atol=1e-4)
        assert 0 < (images - expected).abs().mean() * 255 < 1 + SLACK.mean
    reduced.reduced_decode = False
    assert_same(list(reduced), list(whole))


CHAINS = {
    "one pass": augment(),
    "mosaic": T.Compose([T.Resize((16, 16)), T.Mosaic()]),
    "several passes": T.Compose([T.ColorJitter(contrast=0.5), augment(), torch.sqrt]),
}


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("cache", [None, "15KB"])
def test_a_batch_over_the_budget_is_decoded_in_parts(
    paths, monkeypatch, decoder, chain, cache, default_device
):
    whole = encoded(picture(0, 99, 99), quality=100)
    files = [*paths, whole[: len(whole) // 2]]
    settings = {"transform": CHAINS[chain], "decoder": decoder, "on_error": "skip", "cache": cache}
    expected = list(make(files, 12, **settings))
    monkeypatch.setitem(decoded.DECODED_BYTES, default_device, 6000)
    assert_same(list(loader := make(files, 12, **settings)), expected)
    assert [entry.index for entry in loader.skipped] == [11]
    with pytest.raises(gpuaug.ImageError):
        list(make(files, 12, **{**settings, "on_error": "raise"}))


def test_batches_are_never_overwritten_while_a_view_lives(paths):
    kept = [
        (images[1, :, ::9], images[1, :, ::9].clone())
        for images, _ in make(paths * 4, transform=augment(160))
    ]
    assert_same(*zip(*kept, strict=True))


@pytest.mark.cpu_only
def test_batch_memory_is_reused_levels_off_and_is_freed_by_close(paths, no_collector):
    large = encoded(picture(0, 400, 600))
    loader = make([*paths[:7], large], transform=augment(160), decoder="pillow", cache="2MB", threads=2)
    list(loader)
    loader.close()
    batch_bytes, held, addresses = 4 * 3 * 160 * 160 * 4, [], set()
    tracemalloc.start()  # It sees NumPy's blocks, which batches and the cache are made of.
    try:
        for _ in range(30):
            addresses.update(images.data_ptr() for images, _ in loader)
            held.append(tracemalloc.get_traced_memory()[0])
        loader.close()
        left = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert len(addresses) <= 6
    assert 2 * batch_bytes < max(held) < 7 * batch_bytes + 2e6
    assert left < batch_bytes / 2


@pytest.mark.cpu_only
def test_masks_that_a_dataset_casts_use_batch_memory_and_are_never_overwritten(monkeypatch):
    A = pytest.importorskip("albumentations")

    class Segmented(torch.utils.data.Dataset):
        chain = A.Compose([A.Resize(192, 192), A.Normalize(), A.ToTensorV2()])

        def __len__(self):
            return 48

        def __getitem__(self, index):
            out = self.chain(image=np.zeros((9, 9, 3), np.uint8), mask=np.full((9, 9), index, np.uint8))
            return out["image"], out["mask"].long()

    dtypes, take = [], BatchMemory.take
    monkeypatch.setattr(BatchMemory, "take", lambda *given: dtypes.append(given[2]) or take(*given))
    corners = [masks[:, 0, 0] for _, masks in gpuaug.DataLoader(Segmented(), 4, strict=True)]
    assert torch.cat(corners).tolist() == list(range(48))
    assert dtypes.count(torch.int64) == 12


@pytest.mark.parametrize("ragged", [False, True])
def test_full_size_images_between_passes_are_drawn_a_few_at_a_time(
    paths, monkeypatch, ragged, default_device
):
    chain = [T.ColorJitter(contrast=0.5), T.Resize(6 if ragged else (6, 6))]
    settings = {
        "transform": chain,
        "collate_fn": list if ragged else None,
        "memory_format": torch.channels_last,
    }
    expected, sizes, take = list(make(paths, 12, **settings)), [], BatchMemory.take
    monkeypatch.setitem(decoded.DECODED_BYTES, default_device, 8000)
    monkeypatch.setattr(
        BatchMemory, "take", lambda self, count, *rest: sizes.append(count) or take(self, count, *rest)
    )
    assert_same(list(make(paths, 12, **settings)), expected, atol=1e-6)
    assert max(sizes) <= 8000


def test_a_stream_may_refill_one_array_for_batches_of_one():
    class Camera(torch.utils.data.IterableDataset):
        def __iter__(self):
            frame = np.zeros((4, 4, 3), np.uint8)
            for level in range(8):
                frame[:] = level
                yield frame, level

    batches = gpuaug.DataLoader(Camera(), transform=T.RandomHorizontalFlip(), dtype=torch.uint8)
    assert [int(images.max()) for images, _ in batches] == list(range(8))
