"""Satellite tiles: uncompressed TIFFs of thirteen 16-bit bands, each with a mask."""

from collections.abc import Callable
from dataclasses import dataclass
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import tifffile
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2

import gpuaug
from benchmarks.recipes.chains import _albumentations
from gpuaug.bench.photos import Photo

BANDS, _MOST_FILES = 13, 128
MEAN, STD = np.linspace(1000, 2500, BANDS) / 65535, np.linspace(400, 1000, BANDS) / 65535


class Files:
    """Tiles of 12-bit values that are made from the photos, and masks of their brightness."""

    def __init__(self, samples: list[Photo], side: int) -> None:
        self._folder, pairs = TemporaryDirectory(prefix="gpuaug-tiles-"), []
        mixture = np.random.default_rng(0).dirichlet(np.ones(3), BANDS).T * 16
        for number, photo in enumerate(samples[:_MOST_FILES]):
            with Image.open(photo.path) as file:
                picture = file.convert("RGB").resize((side, side))
            tile, mask = f"{self._folder.name}/{number}.tif", f"{self._folder.name}/{number}.png"
            values = (np.asarray(picture) @ mixture).astype(np.uint16)
            tifffile.imwrite(tile, values, photometric="minisblack", planarconfig="contig")
            coarse = picture.convert("L").resize((8, 8)).resize(picture.size, Image.Resampling.BICUBIC)
            Image.fromarray(np.asarray(coarse) // 32).save(mask)
            pairs.append((tile, mask))
        self.pairs = [pairs[index % len(pairs)] for index in range(len(samples))]


@dataclass(frozen=True)
class Tiles:
    files: Files
    load: Callable[[str, str], tuple[Any, Any]]

    def __len__(self) -> int:
        return len(self.files.pairs)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        return self.load(*self.files.pairs[index])


def albumentations_chain(size: int, floats: bool = True) -> Any:
    A = _albumentations()
    normalise = A.Normalize(MEAN.tolist(), STD.tolist(), max_pixel_value=65535)
    crop = A.RandomResizedCrop((size, size), scale=(0.5, 1))
    return A.Compose([crop, A.HorizontalFlip(), A.VerticalFlip(), *[normalise] * floats, A.ToTensorV2()])


def torchvision_chain(size: int) -> v2.Compose:
    return v2.Compose(
        [
            v2.ToDtype(torch.float32, scale=True),  # it cannot resize or flip uint16
            v2.RandomResizedCrop(size, (0.5, 1), antialias=False),
            v2.RandomHorizontalFlip(),
            v2.RandomVerticalFlip(),
            v2.Normalize(MEAN.tolist(), STD.tolist(), inplace=True),
            v2.ToPureTensor(),
        ]
    )


def by_albumentations(chain: Any, tile: str, mask: str) -> tuple[Any, Any]:
    result = chain(image=tifffile.imread(tile), mask=np.asarray(Image.open(mask)))
    return result["image"], result["mask"]


def by_torchvision(chain: v2.Compose, tile: str, mask: str) -> tuple[Any, Any]:
    image = tv_tensors.Image(torch.from_numpy(tifffile.imread(tile)).permute(2, 0, 1))
    return chain(image, tv_tensors.Mask(np.array(Image.open(mask))))


def undecoded(tile: str, mask: str) -> tuple[Any, Any]:
    return gpuaug.read(tile), {"mask": gpuaug.read(mask)}
