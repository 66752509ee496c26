import re
import time

import kornia.augmentation as K
import pytest
import torch
from torch.utils._pytree import tree_leaves

import gpuaug
from gpuaug import transforms as T
from gpuaug.pipeline import decoded
from tests.loader.helpers import Files, assert_same, augment, picture

pytestmark = pytest.mark.gpu


def make(paths, **arguments):
    settings = {"transform": augment(32), "seed": 0, "shuffle": True, "decoder": "pillow", **arguments}
    return gpuaug.DataLoader(Files(paths, boxes=True), 4, **settings)


def keep_the_gpu_busy(seconds):
    torch.cuda._sleep(int(seconds * 1.5e9))


@pytest.mark.parametrize("backend", ["fused", "kornia"])
@pytest.mark.parametrize(
    "arguments", [{}, {"num_workers": 1, "pin_memory": True}, {"collate_fn": list}], ids=str
)
def test_the_whole_batch_is_on_the_gpu_and_equals_the_cpus(paths, backend, arguments):
    batches = list(make(paths, backend=backend, **arguments))
    assert all(leaf.is_cuda for leaf in tree_leaves(batches) if isinstance(leaf, torch.Tensor))
    assert_same(batches, list(make(paths, device="cpu", **arguments)), atol=1 / 255)


def test_decoders_nearly_agree(paths, decoder):
    for (images, _), (expected, _) in zip(make(paths, decoder=decoder), make(paths), strict=True):
        assert (images - expected).abs().mean() < 2 / 255


@pytest.mark.parametrize("workers", [0, 2])
def test_a_resumed_epoch_has_the_same_bits(paths, decoder, workers):
    loader, resumed = (make(paths * 4, decoder=decoder, num_workers=workers) for _ in range(2))
    next(batches := iter(loader))
    resumed.load_state_dict(loader.state_dict())
    assert_same(list(resumed), list(batches))


def test_decoded_images_from_the_host_and_from_the_gpu():
    on_host = [picture(0), torch.rand(3, 20, 9), torch.rand(3, 9, 20)]
    ours, expected = (
        list(gpuaug.DataLoader(items, 3, transform=augment(), seed=0, device=device))
        for items, device in (([*on_host[:2], on_host[2].cuda()], "cuda"), (on_host, "cpu"))
    )
    assert_same(ours, expected, atol=1 / 255)


def test_torchs_batches_move_only_if_asked():
    assert next(iter(gpuaug.DataLoader(range(4), 2))).is_cpu
    assert next(iter(gpuaug.DataLoader(range(4), 2, device="cuda"))).is_cuda


@pytest.mark.parametrize("arguments", [{}, {"cache": "9MB"}, {"backend": "kornia"}], ids=str)
def test_the_host_never_waits_in_the_steady_state(paths, decoder, arguments):
    loader = make(paths * 3, transform=gpuaug.presets.tiny_yolo(32), decoder=decoder, **arguments)
    list(loader)
    torch.cuda.set_sync_debug_mode("error")
    try:
        list(loader)
    finally:
        torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("last_step", [T.RandomHue(0.1), K.RandomGaussianNoise(p=1)], ids=["ours", "kornia"])
def test_a_slow_consumer_on_another_stream(paths, decoder, last_step):
    def checksums(delay):
        sums = []
        for images, targets in make(paths * 6, transform=[augment(64), last_step], decoder=decoder):
            keep_the_gpu_busy(delay) if delay else torch.cuda.synchronize()
            sums.append(images.sum() + sum(target["boxes"].sum() for target in targets))
        return torch.stack(sums).cpu()

    expected = checksums(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_same(checksums(0.02), expected)


def test_the_cache_changes_nothing_and_is_freed_by_close(paths, decoder):
    cached, plain = make(paths, cache="32MB", decoder=decoder), make(paths, decoder=decoder)
    for _ in range(3):
        assert_same(list(cached), list(plain))
    before = torch.cuda.memory_allocated()
    cached.close()
    assert before - torch.cuda.memory_allocated() > 30e6


def test_a_batch_over_the_budget(paths, decoder, monkeypatch):
    expected = list(make(paths, decoder=decoder))
    monkeypatch.setitem(decoded.DECODED_BYTES, "cuda", 6000)
    assert_same(list(make(paths, decoder=decoder)), expected, atol=1 / 255)


def test_a_wait_during_which_the_gpu_is_busy_is_not_waiting():
    def batches():
        for _ in range(6):
            time.sleep(0.02)
            yield torch.empty(1, device="cuda")

    profiled = gpuaug.profile(batches())
    for _ in profiled:
        keep_the_gpu_busy(0.2)
    assert re.search("timed on cuda.*is not the bottleneck", str(profiled), re.DOTALL)
