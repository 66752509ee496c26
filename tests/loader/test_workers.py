"""The host half in workers: what they do, and that nothing else changes."""

import multiprocessing
import os

import numpy as np
import pytest
import torch
from torchvision import tv_tensors

import gpuaug
from gpuaug import _shared_memory
from gpuaug import transforms as T
from gpuaug._shared_memory import Inbox, Outbox
from gpuaug.pipeline import flow
from tests.loader.helpers import Files, Stream, assert_same, augment, encoded, picture, running, write_yolo
from tests.render.cases import CASES

pytestmark = [
    pytest.mark.every_device,
    pytest.mark.filterwarnings("ignore:This DataLoader will create", "error::gpuaug.GpuaugWarning"),
]

FORK = {"multiprocessing_context": "fork"}


def make(dataset, workers, **arguments):
    settings = {"batch_size": 3, "transform": augment(), "seed": 0, **arguments}
    return gpuaug.DataLoader(dataset, num_workers=workers, **settings)


@pytest.fixture
def planners(monkeypatch, journal):
    """The process of each planning call since the last look."""
    plan_pixels = flow.plan_pixels
    monkeypatch.setattr(flow, "plan_pixels", lambda *given: journal.note(os.getpid()) or plan_pixels(*given))
    return lambda: [int(entry) for entry in journal.take()]


@pytest.mark.parametrize("device", [None, "meta"])
def test_workers_plan_every_batch(tmp_path, paths, planners, device):
    for dataset in (
        write_yolo(tmp_path, 11),
        Files(paths, boxes=True),
        Stream([(path.read_bytes(), 0) for path in paths[:6] * 2]),
    ):
        assert len(list(make(dataset, 2, device=device, **FORK))) == len(found := planners()) == 4
        assert len(set(found)) == 2 and os.getpid() not in found


class OwnTypes(Files):
    """Every kind of value that must cross from a worker."""

    def __getitem__(self, index):
        image = picture(index)
        forms = (
            image,
            np.array(image),
            torch.rand(1, 24, 32, generator=torch.Generator().manual_seed(0)).half(),
        )
        target = {
            "boxes": tv_tensors.BoundingBoxes([[8, 6, 9, 9]], format="XYWH", canvas_size=(24, 32)),
            "masks": torch.ones(1, 24, 32, dtype=torch.bool),
            "mask": tv_tensors.Mask(torch.full((24, 32), index)),
            "weight": torch.tensor(index / 3, dtype=torch.bfloat16),
            "array": np.arange(6, dtype=">i2").reshape(2, 3).T[index % 3],
            "notes": {"name": f"n{index}", "none": None},
        }
        return forms[index % 3], target | ({"rare": 1} if index == 4 else {})


def test_every_kind_of_item_crosses_unchanged(paths):
    ours, expected = (list(make(OwnTypes(paths), workers)) for workers in (1, 0))
    for batches in (ours, expected):
        for target in (target for _, targets in batches for target in targets):
            target["array"] = (
                target["array"].tolist(),
                target["array"].dtype,
                target["array"].flags.writeable,
            )
    assert_same(ours, expected)


@pytest.mark.parametrize(
    "name", ["yolo", "mixup", "detection-mixup", "erase-noise", "jitter", "kornia-affine"]
)
def test_chains_with_several_stages_or_partners(paths, name):
    dataset, chain = Files(paths, boxes=not CASES[name].classes), [CASES[name].transform, T.Resize((6, 6))]
    assert_same(list(make(dataset, 1, transform=chain)), list(make(dataset, 0, transform=chain)))


def test_persistent_workers_take_a_new_transform_and_stay(paths, planners):
    loader, plain = make(Files(paths), 1, persistent_workers=True, **FORK), make(Files(paths), 0)
    workers = set()
    for size in (8, 16, 16):
        loader.transform = plain.transform = augment(size)
        expected = list(plain)
        planners()
        assert_same(list(loader), expected)
        workers.update(planners())
    assert len(workers) == 1 and os.getpid() not in workers
    loader.close()


def test_a_streams_forecasts_recover_after_a_short_batch(paths, planners):
    class Uneven(Stream):
        def __iter__(self):
            return iter(self.items[: 40 if torch.utils.data.get_worker_info().id else 1])

    items = [(gpuaug.read(paths[0]), 0)] * 41
    ours = torch.cat([images for images, _ in make(Uneven(items), 2, batch_size=2, **FORK)])
    assert 0 < planners().count(os.getpid()) <= 6
    assert_same(ours, torch.cat([images for images, _ in make(items, 0)]))


def nudge(most):
    """A new class of the same name each time, as when a notebook's cell is run again."""
    global Nudge

    class Nudge(T.GeometricTransform):
        def matrix(self, width, height, draws):
            return T.affine_matrix(translate=(draws.uniform(0, most), 0))

    return T.Compose([T.Resize((8, 8)), Nudge()])


def test_a_users_class_is_never_stale_in_persistent_workers(paths, planners):
    loader, plain = make(Files(paths), 1, persistent_workers=True, **FORK), make(Files(paths), 0)
    for most, is_inherited in ((1, True), (5, False)):
        loader.transform = plain.transform = nudge(most)
        expected = list(plain)
        planners()
        assert_same(list(loader), expected)
        assert (os.getpid() not in planners()) == is_inherited
    assert "forked for this epoch" in str(loader)
    loader.close()


def count_batches(folder):
    return len(list(make(gpuaug.datasets.load(folder), 2, decoder="pillow", device="cpu")))


def test_a_daemon_loads_our_datasets_on_threads(class_folders):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply(count_batches, (class_folders,)) == 4


def test_a_fork_does_not_give_back_its_parents_block():
    outbox = Outbox(0)
    message = outbox.pack(None, [b"a file"])
    held = [Inbox().unpack(message)]
    (child := multiprocessing.get_context("fork").Process(target=held.clear)).start()
    child.join()
    assert outbox.pack(None, []).address != message.address
    held.clear()
    assert outbox.pack(None, []).address == message.address


@pytest.mark.parametrize("side", [0, 3, 600])
def test_arrays_of_any_size_are_copied_out_of_their_block(side):
    grid = np.arange(side * side).reshape(side, side)
    frozen = np.broadcast_to(grid, grid.shape)
    arrays = [grid, grid.T, frozen, grid > 4, grid.astype(">u2"), (grid * 1j).T, np.array(1.5)]
    outbox, inbox = Outbox(0), Inbox()
    first = outbox.pack((arrays, torch.from_numpy(grid)), [b"a file"])
    (received, tensor), files = inbox.unpack(first)
    assert [bytes(file) for file in files] == [b"a file"]
    del files
    second = outbox.pack(None, [b"\xff" * first.pickle_stop])
    assert second.address == first.address and second.block is None
    for found, array in zip([*received, tensor.numpy()], [*arrays, grid], strict=True):
        np.testing.assert_array_equal(found, array, strict=True)
        assert found.flags.writeable


def test_spawned_workers_with_a_cache_and_a_mixer(tmp_path):
    dataset, chain = write_yolo(tmp_path, 7), [gpuaug.presets.yolo(16), T.DetectionMixUp()]
    spawn = {"multiprocessing_context": "spawn", "persistent_workers": True, "cache": "1MB"}
    loader, plain = make(dataset, 1, transform=chain, **spawn), make(dataset, 0, transform=chain)
    assert_same([*loader, *loader], [*plain, *plain])
    loader.close()


def test_a_workers_errors_reach_the_user_as_they_are(paths, tmp_path):
    posed = [(picture(0), {"keypoints": torch.ones(2, 2)})]
    with pytest.raises(gpuaug.InputError, match="without swapping sides"):
        list(make(posed, 1, transform=T.RandomHorizontalFlip(1)))
    with pytest.raises(gpuaug.ImageError) as caught:
        list(make(Files([tmp_path / "gone.jpg"]), 1))
    assert caught.value.source == str(tmp_path / "gone.jpg")
    for item, message in (
        (("a.jpg", 0), "expected an image"),
        ((picture(0), torch.ones(2, 4)), ".* would not move"),
    ):
        with pytest.raises(gpuaug.InputError, match=f"^sample 0: {message}"):
            list(make([item], 1))


@pytest.mark.parametrize("has_memfd", [True, False])
def test_shared_memory_is_reused_though_the_user_keeps_every_batch(paths, monkeypatch, decoder, has_memfd):
    if not has_memfd:
        monkeypatch.delattr(_shared_memory.os, "memfd_create", raising=False)
    before, blocks, unpack = running(), set(), Inbox.unpack
    monkeypatch.setattr(
        Inbox, "unpack", lambda self, message: blocks.add(message.address) or unpack(self, message)
    )
    dataset = Files([*paths * 9, *[encoded(picture(0, 300, 300))] * 6, *paths], boxes=True)
    kept = list(make(dataset, 1, decoder=decoder, threads=2, **FORK))
    assert len(kept) == 39 and len(blocks) <= 9
    assert_same(kept, list(make(dataset, 0, decoder=decoder)))
    assert not running() - before
