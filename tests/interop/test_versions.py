"""Outside the versions that we follow, a step is left to its library or refused by name."""

import re
from pathlib import Path

import albumentations as A
import pytest
import timm
import torch
import torchvision
from albumentations.pytorch import ToTensorV2
from timm.data.transforms import RandomResizedCropAndInterpolation
from torchvision import transforms as v1

import gpuaug
from gpuaug import transforms as T
from gpuaug.interop.versions import VERSIONS, unsupported_version
from tests.interop.helpers import Pictures

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("library", "make", "inside", "outside"),
    [
        (A, A.GaussianBlur, ["2.0.6", "2.0.8"], ["1.3.1", "1.4.24", "2.0.0", "2.0.9", "2.5.1", "unknown"]),
        (A, A.ChannelShuffle, ["2.0.6"], ["1.4.24", "2.0.5"]),
        (A, A.MotionBlur, ["2.0.8"], ["2.0.0", "2.0.7"]),
        (timm, lambda: RandomResizedCropAndInterpolation(8), ["0.9.2", "1.0.99.dev0"], ["0.6.13", "1.1.0"]),
        (torchvision, v1.ToTensor, ["0.26.0a0+git1234", "0.29.2+cu130"], ["0.25.0", "0.30.0"]),
    ],
)
def test_the_range(monkeypatch, library, make, inside, outside):
    for version in inside:
        monkeypatch.setattr(library, "__version__", version)
        T.Compose([make()])
    for version in outside:
        monkeypatch.setattr(library, "__version__", version)
        message = f"{type(make()).__name__} is from {library.__name__} {version}, but gpuaug follows only"
        with pytest.raises(gpuaug.ArgumentError, match=message):
            T.Compose([make()])


def steps():
    return [A.CenterCrop(16, 16), A.HorizontalFlip(p=1), A.Normalize(), ToTensorV2()]


def held():
    chain = A.Compose(steps())
    return lambda image: chain(image=image)["image"]


def made_each_time():
    return lambda image: A.Compose(steps())(image=image)["image"]


def beside_torchvision():
    chain, last = A.Compose(steps()), v1.Pad(1)
    return lambda image: last(chain(image=image)["image"])


@pytest.mark.parametrize("make", [held, made_each_time, beside_torchvision])
def test_one_import_leaves_another_version_to_itself_and_says_why(monkeypatch, make):
    """`make oldest` also runs this on real versions that are out of range."""
    if not unsupported_version("albumentations"):
        monkeypatch.setattr(A, "__version__", "1.4.18")
    dataset = Pictures(make())
    with pytest.warns(gpuaug.GpuaugWarning, match="cannot be accelerated") as caught:
        ((images, _),) = gpuaug.DataLoader(dataset, 4)
    assert torch.equal(images, torch.stack([dataset[index][0] for index in range(4)]))
    assert f"is from albumentations {A.__version__}, but" in str(caught.pop(gpuaug.GpuaugWarning).message)


@pytest.mark.parametrize("rest", [[], [A.Resize(8, 8)]], ids=["alone", "first"])
def test_color_jitter_in_a_datasets_chain_is_taken_over(rest):
    chain = A.Compose([A.ColorJitter((0.5, 0.5), 0, 0, 0, p=1), *rest, A.ToFloat(), ToTensorV2()])
    dataset = Pictures(lambda image: chain(image=image)["image"])
    ((images, _),) = loader = gpuaug.DataLoader(dataset, 4, strict=True)
    assert "batch-wise: ColorJitter" in str(loader)
    assert (images - torch.stack([dataset[index][0] for index in range(4)])).abs().max() < 2 / 255


def test_the_manual_and_the_makefile_name_the_same_versions():
    manual, makefile = ((ROOT / name).read_text() for name in ("docs/compatibility.md", "Makefile"))
    for package, (first, last) in VERSIONS.items():
        (row,) = re.findall(rf"(?im)^\| {package} \|(.*?)\|", manual)
        assert first in row and last in row
        assert re.search(rf"{package}[\w-]*=={first}", makefile)
