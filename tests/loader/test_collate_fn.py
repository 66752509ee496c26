"""A `collate_fn` that was written for torch's loader gives what it gives there, and runs once a batch."""

import dataclasses
import os

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.utils import data as stock
from torch.utils.data import default_collate
from torchvision import transforms as v1
from torchvision import tv_tensors
from torchvision.datasets import ImageFolder
from torchvision.transforms import v2

import gpuaug
from tests.decode.samples import with_missing_table
from tests.loader.helpers import Opened, assert_same, encoded, picture, to_tensor
from tests.loader.test_takeover import ROUNDING, unzip


def stacked(items):
    return torch.stack([image for image, _ in items])


def mixing(mixer):
    def collate(items):
        torch.manual_seed(len(items))
        images, labels = default_collate(items)
        return mixer(images, labels % 2)

    return collate


def changing_a_sample_after_stacking(items):
    batch = stacked(items)
    items[0][0].mul_(0)
    return batch, items[0][0]


def changing_the_stack(items):
    batch = stacked(items)
    batch[0, :, :4] = 0.5
    batch += 1
    return batch, stacked(items)


def changing_a_constant(items):
    weight = torch.ones(3, 1, 1)
    result = stacked(items) * weight
    weight.zero_()
    return result


def padding_by_hand(items):
    batch = torch.zeros(len(items), 3, 20, 20)
    for (image, _), slot in zip(items, batch, strict=True):
        slot[:, : image.shape[1], : image.shape[2]].copy_(image)
    return batch


@dataclasses.dataclass
class Named:
    images: torch.Tensor


class Own:
    def __init__(self, items):
        self.images = stacked(items)


def changing_an_index(items):
    order, array, batch = [*range(len(items))], np.arange(len(items)), stacked(items)
    first = batch[order], batch[array]
    order.reverse()
    array[:] = 0
    return first, batch[order]


class Listed(list):
    pass


def needing_gradients(items):
    (batch := stacked(items)).requires_grad = True
    return batch.requires_grad, (torch.nn.Parameter(torch.ones(1)) * stacked(items)).requires_grad


ON_THE_GPU = {
    "powers": lambda items: (
        (stacked(items) ** 2).__ipow__(1.5) + 2 ** stacked(items) / (3 // 2 - stacked(items) / 9)
    ),
    "a list's subclass": lambda items: torch.stack(Listed(image for image, _ in items)),
    "by keyword": lambda items: torch.stack(tensors=[image for image, _ in items]),
    "changing_an_index": changing_an_index,
    "unzip": unzip,
    "stack": stacked,
    "default_collate": lambda items: default_collate([{"x": image, "y": label} for image, label in items]),
    "diffusers": lambda items: stacked(items).to(memory_format=torch.contiguous_format).float(),
    "reversed": lambda items: stacked(items[::-1]),
    "cat": lambda items: torch.cat([image[None] for image, _ in items] * 2),
    "multi-scale": lambda items: F.interpolate(stacked(items), size=len(items) * 2, mode="bilinear"),
    "pad": lambda items: [F.pad(image, (0, 20 - image.size(2))) for image, _ in items],
    "arithmetic": lambda items: (1 - stacked(items) / 2).permute(0, 2, 3, 1).flip(0),
    "MixUp": mixing(v2.MixUp(num_classes=2)),
    "CutMix": mixing(v2.CutMix(num_classes=2)),
    "a dataclass": lambda items: Named(stacked(items)),
    **{f.__name__: f for f in (changing_a_sample_after_stacking, changing_the_stack, changing_a_constant)},
}
ON_THE_HOST = {
    "gradients": needing_gradients,
    "exact type": lambda items: stacked(items) if type(items[0][0]) is torch.Tensor else None,
    "as_subclass": lambda items: stacked(items).as_subclass(tv_tensors.Image),
    "torch.Tensor": lambda items: torch.Tensor(stacked(items)),
    "numpy": lambda items: torch.from_numpy(np.stack([image.numpy() for image, _ in items])),
    "numpy later": lambda items: [batch := stacked(items).mul_(2), torch.from_numpy(batch.numpy().copy())],
    "a value": lambda items: stacked([item for item in items if item[0].max() > 0]),
    "torch.tensor": lambda items: torch.tensor(stacked(items)),
    "noise": lambda items: stacked(items) + 0 * torch.randn_like(stacked(items)),
    "by hand": padding_by_hand,
    "own class": Own,
}
EVERY = ON_THE_GPU | ON_THE_HOST


@pytest.fixture(params=["folder", "own"])
def dataset(request, class_folders, paths):
    return (
        ImageFolder(class_folders, to_tensor()) if request.param == "folder" else Opened(paths, to_tensor())
    )


def opened(batch):
    return vars(batch) if isinstance(batch, Named | Own) else batch


@pytest.mark.every_device
@pytest.mark.filterwarnings("ignore:To copy construct")
@pytest.mark.parametrize("name", EVERY)
def test_the_result_is_torchs(dataset, name):
    ours, theirs = (
        kind(dataset, 4, collate_fn=EVERY[name]) for kind in (gpuaug.DataLoader, stock.DataLoader)
    )
    assert_same([*map(opened, ours)], [*map(opened, theirs)], 2 * ROUNDING)
    assert ("needs the pixels" in str(ours)) == (name in ON_THE_HOST)


@pytest.mark.every_device
@pytest.mark.parametrize(
    "name", ["unzip", "default_collate", "CutMix", "multi-scale", "powers", "numpy", "own class"]
)
def test_it_runs_once_a_batch_in_the_worker(dataset, name, journal):
    def collate(items):
        journal.note(stock.get_worker_info() and os.getpid())
        return EVERY[name](items)

    batches = [*map(opened, gpuaug.DataLoader(dataset, 4, collate_fn=collate, num_workers=1))]
    assert len(calls := journal.take()) == 3 and "None" not in calls
    assert_same(batches, [*map(opened, stock.DataLoader(dataset, 4, collate_fn=EVERY[name]))], 2 * ROUNDING)


@pytest.mark.parametrize("name", ["stack", "MixUp", "CutMix", "diffusers", "multi-scale", "numpy", "by hand"])
def test_the_images_reach_the_gpu_unless_it_needs_them(dataset, name, gpu):
    batch = next(iter(gpuaug.DataLoader(dataset, 4, collate_fn=EVERY[name])))
    assert (batch[0] if name[-2:] in ("Up", "ix") else batch).device.type == (
        gpu if name in ON_THE_GPU else "cpu"
    )
    assert next(iter(gpuaug.DataLoader(dataset, 4, collate_fn=EVERY[name], device=gpu)))[0].device.type == gpu


def test_what_it_keeps_is_real(dataset):
    kept = []
    list(gpuaug.DataLoader(dataset, 4, collate_fn=lambda items: kept.extend(items) or len(items)))
    assert_same(kept, [dataset[index] for index in range(11)], ROUNDING)


def test_unequal_sizes_raise_torchs_error(class_folders, paths):
    for dataset in (Opened(paths, v1.ToTensor()), ImageFolder(class_folders, v1.ToTensor())):
        with pytest.raises(RuntimeError, match="stack expects each tensor to be equal size"):
            list(gpuaug.DataLoader(dataset, 4, collate_fn=stacked))


@pytest.mark.parametrize("workers", [0, 1])
def test_it_may_need_pixels_that_the_cache_holds(class_folders, workers):
    def collate(items):
        return ON_THE_HOST["numpy"](items) if looks else stacked(items)

    dataset, seen = ImageFolder(class_folders, to_tensor()), []
    loader = gpuaug.DataLoader(dataset, 4, collate_fn=collate, cache="1MB", num_workers=workers)
    for looks in (False, True):  # noqa: B007
        seen.append(list(loader))
    assert_same(*seen, atol=ROUNDING)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("name", ["stack", "numpy"])
def test_a_file_that_fails_after_it_was_collated(tmp_path, name, workers):
    (tmp_path / "a").mkdir()
    for number in range(4):
        (tmp_path / f"a/{number}.jpg").write_bytes(encoded(picture(number, 200, 200), quality=100))

    def make(**arguments):
        dataset = ImageFolder(tmp_path, to_tensor(v1.RandomRotation(90)))
        return gpuaug.DataLoader(dataset, 4, collate_fn=EVERY[name], seed=0, num_workers=workers, **arguments)

    (expected,) = make()
    (tmp_path / "a/1.jpg").write_bytes(with_missing_table((tmp_path / "a/1.jpg").read_bytes()))
    with pytest.raises(gpuaug.ImageError, match=r"1\.jpg"):
        list(make())
    assert_same(list(loader := make(on_error="skip")), [expected[[0, 2, 3]]], atol=1e-6)
    assert [entry.index for entry in loader.skipped] == [1]
