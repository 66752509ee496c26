"""What version 0.1.0 left to torch stays on the host. The meta device stands in for a GPU."""

import pytest
import torch
from torchvision import transforms as v1
from torchvision.datasets import ImageFolder

import gpuaug
from gpuaug import _cuda

RELEASED = v1.Compose([v1.CenterCrop(16), v1.RandomApply([v1.RandomHorizontalFlip()]), v1.ToTensor()])
NEWER = v1.Compose([v1.RandomApply([v1.RandomOrder([v1.RandomHorizontalFlip()])]), RELEASED])


@pytest.fixture(autouse=True)
def with_a_device(monkeypatch):
    resolve = _cuda.resolve_device
    monkeypatch.setattr(_cuda, "resolve_device", lambda device: resolve("meta" if device is None else device))


@pytest.mark.parametrize(
    ("chain", "device", "expected"), [(RELEASED, None, "meta"), (NEWER, None, "cpu"), (NEWER, "meta", "meta")]
)
def test_where_the_batches_are(class_folders, chain, device, expected):
    loader = gpuaug.DataLoader(ImageFolder(class_folders, chain), 4, device=device, strict=True)
    assert [part.device.type for part in next(iter(loader))] == [expected] * 2
    assert "level 1" in str(loader) and ("pass device=" in str(loader)) == (expected == "cpu")


def test_host_batches_are_pinned_if_asked(class_folders, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "is_available", lambda: True)
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: f"pinned {tensor.ndim}")
    loader = gpuaug.DataLoader(ImageFolder(class_folders, NEWER), 4, pin_memory=True)
    assert next(iter(loader)) == ["pinned 4", "pinned 1"]


def test_a_collate_fn_that_needs_the_host_gets_it(class_folders, monkeypatch):
    def collate(items):
        return torch.tensor([image.numpy().size for image, _ in items])

    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: torch.zeros(tensor.shape))  # meta has no values
    loader = gpuaug.DataLoader(ImageFolder(class_folders, NEWER), 4, collate_fn=collate, device="meta")
    with pytest.warns(gpuaug.GpuaugWarning, match="copied to the host") as caught:
        assert [(len(batch), batch.is_meta) for batch in loader] == [(4, True), (4, True), (3, True)]
    assert len(caught) == 1
