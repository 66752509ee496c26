"""Who races in each recipe: its library with each way to read a file, and gpuaug."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

import gpuaug
from benchmarks.peers import torchvision_tensors
from benchmarks.recipes import chains, pictures, tiles
from benchmarks.recipes.late_floats import LateFloats
from gpuaug.bench.contenders import (
    BASELINE,
    Job,
    count_of_workers,
    on_plain_torch_loader,
    on_torch_loader,
    ours,
)
from gpuaug.bench.photos import Photo
from gpuaug.bench.race import Entry
from gpuaug.bench.torchvision_recipe import TorchvisionDataset, open_with_pillow
from gpuaug.presets import _IMAGENET_MEAN, _IMAGENET_STD

OURS = "gpuaug"

Readers = dict[str, Callable[[str], Any]]
TORCHVISION: Readers = {
    "torchvision on PIL": open_with_pillow,
    "torchvision on tensors": torchvision_tensors.read,
}


@dataclass(frozen=True)
class Labelled:
    """A dataset of each photo, through `read` and `transform`, and its position as a class."""

    samples: list[Photo]
    read: Callable[[str], Any]
    transform: Callable[[Any], Any] | None = None

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = self.read(self.samples[index].path)
        return image if self.transform is None else self.transform(image), index


def _ours(job: Job, dataset: Any, transform: Any) -> Entry:
    return [
        ours(job, OURS, f"gpuaug, {count_of_workers(count)}", dataset, transform=transform, num_workers=count)
        for count in (0, job.our_workers)
    ]


def _classifying(job: Job, readers: Readers, theirs: Callable[[Any], Any], transform: Any) -> list[Entry]:
    samples, counts = job.photos.samples, job.worker_counts(bytes_per_value=4)
    peers = [
        contender
        for name, read in readers.items()
        for contender in on_plain_torch_loader(job, BASELINE, name, Labelled(samples, read, theirs), counts)
    ]
    return [peers, _ours(job, Labelled(samples, gpuaug.read), transform)]


def resnet(job: Job) -> list[Entry]:
    chain = chains.resnet(job.size)
    return _classifying(job, TORCHVISION, chain, chain)


def deit(job: Job) -> list[Entry]:
    chain = chains.deit(job.size)
    return _classifying(job, {"timm on PIL": open_with_pillow}, chain, chain)


def dino(job: Job) -> list[Entry]:
    return _classifying(job, TORCHVISION, chains.Dino(job.size), gpuaug.presets.dino(job.size))


def ssd(job: Job) -> list[Entry]:
    job.photos.require_boxes()
    peers = []
    for name, read in TORCHVISION.items():
        dataset = TorchvisionDataset(job.photos.samples, job.size, read)
        dataset.transform = chains.ssd(job.size)
        peers += on_torch_loader(job, BASELINE, name, dataset)
    return [peers, _ours(job, job.photos.dataset, gpuaug.presets.ssd(job.size))]


def _read_with_opencv(path: str) -> np.ndarray:
    import cv2

    from gpuaug.bench.opencv_recipes import read_bgr

    return cv2.cvtColor(read_bgr(path), cv2.COLOR_BGR2RGB)


def _by_keyword(chain: Any, image: np.ndarray) -> Any:
    return chain(image=image)["image"]


def albumentations(job: Job) -> list[Entry]:
    chain = chains.albumentations(job.size)
    return _classifying(job, {"Albumentations": _read_with_opencv}, partial(_by_keyword, chain), chain)


class Segmented:
    """Each photo with a mask file, in which an ellipse in each of its boxes has that box's class."""

    def __init__(self, samples: list[Photo]) -> None:
        self._folder, self.pairs = TemporaryDirectory(prefix="gpuaug-masks-"), []
        for number, photo in enumerate(samples):
            mask = Image.new("L", gpuaug.read(photo.path).size[::-1])
            for box, label in zip(photo.boxes.tolist(), photo.labels.tolist(), strict=True):
                ImageDraw.Draw(mask).ellipse(box, label % 254 + 1)
            mask.save(path := f"{self._folder.name}/{number}.png")
            self.pairs.append((photo.path, path))


@dataclass(frozen=True)
class Masked:
    """With a `chain` it is Albumentations' dataset, and without one ours."""

    files: Segmented
    chain: Any = None

    def __len__(self) -> int:
        return len(self.files.pairs)

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        photo, mask = self.files.pairs[index]
        if self.chain is None:
            return gpuaug.read(photo), {"mask": gpuaug.read(mask)}
        import cv2

        result = self.chain(image=_read_with_opencv(photo), mask=cv2.imread(mask, cv2.IMREAD_UNCHANGED))
        return result["image"], result["mask"]


def segmentation(job: Job) -> list[Entry]:
    files, counts = Segmented(job.photos.samples), job.worker_counts(bytes_per_value=5)
    theirs = Masked(files, chain := chains.segmentation(job.size))
    peers = on_plain_torch_loader(job, BASELINE, "Albumentations", theirs, counts)
    return [peers, _ours(job, Masked(files), chain)]


def satellite(job: Job) -> list[Entry]:
    files, chain = tiles.Files(job.photos.samples, job.size * 8 // 7), tiles.albumentations_chain(job.size)
    loads = {
        "Albumentations": partial(tiles.by_albumentations, chain),
        "torchvision": partial(tiles.by_torchvision, tiles.torchvision_chain(job.size)),
    }
    counts, peers = job.worker_counts(bytes_per_value=4 * tiles.BANDS // 3 + 1), []
    for name, load in loads.items():
        peers += on_plain_torch_loader(job, BASELINE, name, tiles.Tiles(files, load), counts)
    integers = tiles.Tiles(
        files, partial(tiles.by_albumentations, tiles.albumentations_chain(job.size, False))
    )
    late = LateFloats(tiles.MEAN, tiles.STD)
    peers += map(late.after, on_plain_torch_loader(job, BASELINE, "Albumentations", integers, counts))
    return [peers, _ours(job, tiles.Tiles(files, tiles.undecoded), chain)]


def _several(
    job: Job, dataset: Callable[..., Any], late: LateFloats, v2: Any, albumentations: Any, transform: Any
) -> list[Entry]:
    """The last three make each side's chain."""
    ways = {name: (read, v2) for name, read in TORCHVISION.items()}
    ways["Albumentations"] = _read_with_opencv, albumentations
    counts, peers = job.worker_counts(bytes_per_value=4 * pictures.FRAMES), []  # a clip's
    for name, (read, chain) in ways.items():
        floats, integers = (
            on_plain_torch_loader(job, BASELINE, name, dataset(read, chain(job.size, floats)), counts)
            for floats in (True, False)
        )
        peers += [*floats, *map(late.after, integers)]
    return [peers, _ours(job, dataset(gpuaug.read), transform(job.size))]


def super_resolution(job: Job) -> list[Entry]:
    dataset = partial(pictures.Pairs, pictures.pair_files(job.photos.samples, job.size))
    makers = (pictures.torchvision_pairs, pictures.albumentations_pairs, pictures.our_pairs)
    return _several(job, dataset, LateFloats(is_pair=True), *makers)


def clips(job: Job) -> list[Entry]:
    dataset = partial(pictures.Clips, pictures.frame_files(job.photos.samples))
    makers = (pictures.torchvision_clips, pictures.albumentations_clips, pictures.our_clips)
    return _several(job, dataset, LateFloats(_IMAGENET_MEAN, _IMAGENET_STD), *makers)


@dataclass(frozen=True)
class Recipe:
    """`goal` is how many times as fast as its library gpuaug should be. It `needs` these modules."""

    title: str
    batch_size: int
    size: int
    goal: float
    entries: Callable[[Job], list[Entry]]
    needs: tuple[str, ...] = ()


RECIPES = {
    "resnet": Recipe("ResNet-50 V2", 64, 176, 2, resnet),
    "deit": Recipe("DeiT", 64, 224, 2, deit, ("timm",)),
    "dino": Recipe("DINO", 16, 224, 3, dino),
    "satellite": Recipe("13-band tiles with masks", 16, 224, 2, satellite, ("albumentations",)),
    "ssd": Recipe("SSD", 32, 300, 2, ssd),
    "albumentations": Recipe("Albumentations", 64, 224, 1.5, albumentations, ("albumentations",)),
    "super-resolution": Recipe("Super-resolution pairs", 32, 192, 2, super_resolution, ("albumentations",)),
    "clips": Recipe("Clips of 16 JPEG frames", 4, 224, 2, clips, ("albumentations",)),
    "segmentation": Recipe("Semantic segmentation", 16, 512, 2, segmentation, ("albumentations",)),
}
