import random

import numpy as np
import pytest
import torch
from PIL import ImageFilter, ImageOps
from torchvision import transforms as v1

import gpuaug
from gpuaug.loader import collate
from tests.loader.helpers import Files, Opened, augment, labels, to_tensor
from tests.loader.test_takeover import made_by

CHAINS = {
    "levels of 255 apart": to_tensor(),
    "with the randomness pinned": to_tensor(v1.RandomResizedCrop(8), v1.RandomHorizontalFlip()),
    "the same statistics": to_tensor(
        v1.RandomOrder([v1.RandomRotation(180), v1.RandomCrop(8)]),
        lambda image: image.filter(ImageFilter.GaussianBlur(random.random())),
    ),
}


@pytest.mark.parametrize("how", CHAINS)
def test_a_sound_loader_matches(paths, how, capsys):
    result = gpuaug.verify(gpuaug.DataLoader(Opened(paths * 4, CHAINS[how]), 4, shuffle=True))
    assert result and result.speedup > 0 and capsys.readouterr().out == f"{result}\n"
    assert "level 1" in str(result) and how in str(result) and "batch[1]  identical" in str(result)


FAULTS = {
    "darker": lambda batch: [batch[0] * 0.8, batch[1]],
    "BGR": lambda batch: [batch[0].flip(1), batch[1]],
    "dtype": lambda batch: [batch[0].double(), batch[1]],
    "labels": lambda batch: [batch[0], batch[1].flip(0)],
    "container": tuple,
    "missing": lambda batch: batch[:1],
    "size": lambda batch: [batch[0][..., 1:], batch[1]],
}


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("how", list(CHAINS)[:2])
def test_a_fault_is_found(paths, how, fault, monkeypatch):
    monkeypatch.setattr(collate, "finish", lambda batch, *_: FAULTS[fault](batch))
    result = gpuaug.verify(gpuaug.DataLoader(Opened(paths[:2] * 24, CHAINS[how]), 4), quiet=True)
    assert not result and "DO NOT MATCH" in str(result) and "DIFFERENT" in str(result)


def test_it_disturbs_nothing(paths):
    def epoch(verifies):
        torch.manual_seed(0)
        generator = torch.Generator().manual_seed(1)
        loader = gpuaug.DataLoader(Opened(paths, to_tensor()), 4, True, num_workers=1, generator=generator)
        assert not verifies or gpuaug.verify(loader, samples=4, quiet=True)
        return labels(loader), torch.rand(1)

    assert epoch(True) == epoch(False)


def test_what_has_no_twin_is_refused(paths):
    for loader in (torch.utils.data.DataLoader([0]), gpuaug.DataLoader(Files(paths), transform=augment())):
        with pytest.raises(gpuaug.ArgumentError):
            gpuaug.verify(loader)


class Mirror:
    """Flips one image in five, and notes that."""

    def __call__(self, image):
        self.flipped = self.draw() < 0.2
        return ImageOps.mirror(image) if self.flipped else image


def mirrored(paths, draw):
    (mirror := Mirror()).draw = draw
    chain = to_tensor(v1.ColorJitter(0.3), mirror)
    return made_by(lambda self, index: (self.transform(self.image(index)), mirror.flipped), paths * 4, chain)


@pytest.mark.parametrize("workers", [0, 1])
@pytest.mark.parametrize("draw", [random.random, lambda: torch.rand(1).item()], ids=["python", "torch"])
def test_a_random_label_must_belong_to_its_image(paths, draw, workers):
    class Shuffling(gpuaug.DataLoader):
        def __iter__(self):
            return ([images, flipped.roll(1)] for images, flipped in super().__iter__())

    assert gpuaug.verify(gpuaug.DataLoader(mirrored(paths, draw), 11, num_workers=workers), quiet=True)
    result = gpuaug.verify(Shuffling(mirrored(paths, draw), 11, num_workers=workers), quiet=True)
    assert not result and "have torch's picture, but another value" in str(result)


def test_a_label_that_is_random_by_itself_is_no_alarm(paths):
    dataset = made_by(lambda self, index: (self.transform(self.image(index)), random.randrange(5)), paths * 4)
    assert gpuaug.verify(gpuaug.DataLoader(dataset, 11), quiet=True)


def test_workers_that_repeat_their_draws_are_no_alarm(paths):
    A = pytest.importorskip("albumentations")
    chain = A.Compose([A.RandomResizedCrop((12, 16)), A.HorizontalFlip(), A.Normalize(), A.ToTensorV2()])
    dataset = made_by(
        lambda self, index: (chain(image=np.array(self.image(index)))["image"], index), paths * 4, chain
    )
    assert gpuaug.verify(gpuaug.DataLoader(dataset, 4, num_workers=1), quiet=True)
