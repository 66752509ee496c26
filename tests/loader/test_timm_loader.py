"""timm's `create_loader`, with its collate functions and its prefetcher."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
import torch
from torch.utils import data as stock
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

import gpuaug
from tests.loader.helpers import Opened, assert_same

timm = pytest.importorskip("timm.data")
fast_collate, ToNumpy = timm.loader.fast_collate, timm.transforms.ToNumpy
CPU = torch.device("cpu")


def made(folder, splits=0, **arguments):
    dataset = timm.ImageDataset(str(folder))
    dataset = timm.AugMixDataset(dataset, splits) if splits else dataset
    arguments |= {"num_aug_splits": splits, "auto_augment": "augmix-m3"} if splits else {}
    return timm.create_loader(dataset, (3, 16, 16), 4, device=CPU, num_workers=1, **arguments)


def ours(loader):
    return gpuaug.DataLoader.from_torch(
        loader, strict=True, num_workers=0, persistent_workers=False, prefetch_factor=None
    )


@pytest.mark.parametrize("kind", ["plain", "mixup", "AugMix"])
def test_create_loader_gives_bytes_on_the_gpu(class_folders, gpu, kind):
    mixup = timm.FastCollateMixup(1.0, 1.0, num_classes=2) if kind == "mixup" else None
    loader = made(class_folders, 3 * (kind == "AugMix"), is_training=True, collate_fn=mixup).loader
    (images, labels), expected = next(iter(ours(loader))), loader.collate_fn([loader.dataset[0]] * 4)
    assert (images.device.type, labels.device.type) == (gpu, "cpu")
    assert [(each.shape, each.dtype) for each in (images, labels)] == [(e.shape, e.dtype) for e in expected]


def test_the_prefetcher_gives_timms_batches(class_folders):
    prefetcher = made(class_folders)
    expected, prefetcher.loader = (
        list(prefetcher),
        gpuaug.DataLoader.from_torch(prefetcher.loader, strict=True),
    )
    assert_same(list(prefetcher), expected, atol=2.5 / 255 / 0.22)


def test_batches_are_handed_out_on_the_prefetchers_stream(class_folders, monkeypatch):
    current, seen, hand_over = [], [], gpuaug._cuda.SideStream.hand_over

    @contextmanager
    def stream(stream):
        current.append(stream)
        yield
        current.pop()

    prefetcher, own = made(class_folders), mock.Mock()
    prefetcher.loader, prefetcher.is_cuda = ours(prefetcher.loader), True
    for name, value in {"Stream": lambda **_: own, "stream": stream, "current_stream": mock.Mock()}.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(
        gpuaug._cuda.SideStream, "hand_over", lambda *a: seen.append([*current]) or hand_over(*a)
    )
    assert len(list(prefetcher)) == 3 and seen == [[own]] * 3


@pytest.mark.parametrize("mode", ["batch", "elem", "pair", "half"])
@pytest.mark.parametrize("alphas", [(1.0, 0.0), (0.0, 1.0)], ids=["mixup", "cutmix"])
def test_fast_collate_mixup_draws_and_mixes_as_timm_does(class_folders, mode, alphas):
    dataset = ImageFolder(class_folders, v1.Compose([v1.CenterCrop(16), v1.PILToTensor()]))
    collate, batches = timm.FastCollateMixup(*alphas, mode=mode, num_classes=2), []
    for library in (stock, gpuaug):
        np.random.seed(0)
        batches.append(list(library.DataLoader(dataset, 4, collate_fn=collate, drop_last=True)))
    for (images, labels), (our_images, our_labels) in zip(*batches, strict=True):
        assert_same(our_images, images, atol=1)
        assert_same(our_labels, labels)


def test_augmixs_splits_keep_their_order_and_their_crop(class_folders):
    dataset = timm.AugMixDataset(timm.ImageDataset(str(class_folders)), 2)
    inverted = v1.Compose([v1.RandomInvert(1)])
    dataset.transform = v1.Compose([v1.RandomResizedCrop(16)]), inverted, v1.Compose([ToNumpy()])
    images, labels = next(iter(gpuaug.DataLoader(dataset, 8, collate_fn=fast_collate, strict=True)))
    assert torch.equal(images[8:], 255 - images[:8]) and labels.tolist() == ([0] * 6 + [1] * 2) * 2


@pytest.mark.parametrize("kind", [ImageFolder, timm.ImageDataset])
def test_a_chain_that_ends_in_an_array(class_folders, kind):
    dataset = kind(str(class_folders), transform=v1.Compose([v1.CenterCrop(16), ToNumpy()]))
    loader = gpuaug.DataLoader(dataset, 4, collate_fn=fast_collate, strict=True)
    assert_same(list(loader), list(stock.DataLoader(dataset, 4, collate_fn=fast_collate)), atol=1)
    assert "11 taken over" in str(loader)


def test_the_users_own_dataset_gets_its_array(paths):
    chain, kinds = v1.Compose([v1.CenterCrop(16), ToNumpy()]), set()
    dataset = Opened(paths, lambda image: kinds.add(type(result := chain(image))) or result)
    with pytest.warns(gpuaug.GpuaugWarning, match="ToNumpy"):
        list(gpuaug.DataLoader(dataset, 4, collate_fn=fast_collate))
    assert kinds == {np.ndarray}


def test_labels_of_any_kind_are_timms(paths):
    class Labelled(Opened):
        def __getitem__(self, index):
            return self.transform(self.image(index)), np.int32(index)

    dataset = Labelled(paths, v1.Compose([v1.CenterCrop(16), v1.PILToTensor()]))
    loader = gpuaug.DataLoader(dataset, 4, collate_fn=fast_collate)
    assert_same(list(loader), list(stock.DataLoader(dataset, 4, collate_fn=fast_collate)), atol=1)
    assert "needs the pixels" not in str(loader)
