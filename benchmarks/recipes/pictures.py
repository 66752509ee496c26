"""Samples of several pictures: super-resolution pairs, and clips of JPEG frames."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional

from benchmarks.recipes import chains
from gpuaug import transforms as T
from gpuaug.bench.photos import Photo
from gpuaug.presets import _IMAGENET_MEAN, _IMAGENET_STD

SCALE, FRAMES = 4, 16
_FRAME_SIZE = (340, 256)  # as Kinetics' and UCF101's frames are usually stored

Read = Callable[[str], Any]


class Resized:
    """For each photo, a JPEG of each of the `sizes` that its own size gives."""

    def __init__(self, samples: list[Photo], sizes: Callable[[np.ndarray], list[Any]]) -> None:
        self._folder, self.paths = TemporaryDirectory(prefix="gpuaug-pictures-"), []
        for number, photo in enumerate(samples):
            with Image.open(photo.path) as image:
                self.paths.append([])
                for size in sizes(np.array(image.size)):
                    self.paths[-1].append(f"{self._folder.name}/{number}-{len(self.paths[-1])}.jpg")
                    image.convert("RGB").resize(tuple(size)).save(self.paths[-1][-1], quality=90)


def pair_files(samples: list[Photo], size: int) -> Resized:
    return Resized(samples, lambda own: [small := np.maximum(own, size) // SCALE, small * SCALE])


def frame_files(samples: list[Photo]) -> Resized:
    return Resized(samples, lambda _: [_FRAME_SIZE])


@dataclass(frozen=True)
class Pairs:
    files: Resized
    read: Read
    augment: Callable[[Any, Any], Any] | None = None

    def __len__(self) -> int:
        return len(self.files.paths)

    def __getitem__(self, index: int) -> Any:
        pair = tuple(map(self.read, self.files.paths[index]))
        return pair if self.augment is None else self.augment(*pair)


@dataclass(frozen=True)
class Clips:
    """A clip is a run of the photos."""

    files: Resized
    read: Read
    augment: Callable[[list[Any]], Any] = list

    def __len__(self) -> int:
        return len(self.files.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        paths = (self.files.paths[(index + frame) % len(self)][0] for frame in range(FRAMES))
        return self.augment([*map(self.read, paths)]), index


def our_pairs(size: int) -> T.Compose:
    flips = [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
    return T.Compose([T.RandomCrop(size // SCALE), *flips], kinds={1: "image"})


def torchvision_pairs(size: int, floats: bool) -> Callable[[Any, Any], Any]:
    """Neither library crops at two resolutions, so their users do that by hand."""
    flips = [v2.RandomHorizontalFlip(), v2.RandomVerticalFlip()]
    values = [v2.ToDtype(torch.float32, scale=True)] * floats
    rest = v2.Compose([v2.ToImage(), *flips, *values, v2.ToPureTensor()])
    return partial(_torchvision_pair, rest, size // SCALE)


def _torchvision_pair(rest: Any, side: int, small: Any, large: Any) -> Any:
    box = v2.RandomCrop.get_params(small, (side, side))
    return rest(functional.crop(small, *box), functional.crop(large, *(SCALE * each for each in box)))


def albumentations_pairs(size: int, floats: bool) -> Callable[[Any, Any], Any]:
    A = chains._albumentations()
    steps = [A.HorizontalFlip(), A.VerticalFlip(), *[A.ToFloat()] * floats, A.ToTensorV2()]
    rest = A.Compose(steps, additional_targets={"large": "image"}, is_check_shapes=False)
    return partial(_albumentations_pair, rest, size // SCALE)


def _albumentations_pair(rest: Any, side: int, small: np.ndarray, large: np.ndarray) -> Any:
    top, left = (random.randint(0, length - side) for length in small.shape[:2])
    large = large[SCALE * top : SCALE * (top + side), SCALE * left : SCALE * (left + side)]
    result = rest(image=small[top : top + side, left : left + side], large=large)
    return result["image"], result["large"]


def our_clips(size: int) -> T.Compose:
    steps = [T.RandomResizedCrop(size), T.RandomHorizontalFlip(), T.Normalize(_IMAGENET_MEAN, _IMAGENET_STD)]
    return T.Compose(steps, kinds={0: "clip"})


def torchvision_clips(size: int, floats: bool) -> Callable[[list[Any]], Any]:
    values = chains._normalised() if floats else [v2.ToImage()]
    steps = [v2.RandomResizedCrop(size), v2.RandomHorizontalFlip(), *values, v2.ToPureTensor()]
    return partial(_torchvision_clip, v2.Compose(steps))


def _torchvision_clip(chain: Any, frames: list[Any]) -> Any:
    if isinstance(frames[0], Image.Image):
        return torch.stack(chain(frames))
    # Its resize is quickest with the channels last, as its decoder leaves them.
    video = torch.stack([frame.permute(1, 2, 0) for frame in frames]).permute(0, 3, 1, 2)
    return chain(tv_tensors.Video(video))


def albumentations_clips(size: int, floats: bool) -> Callable[[list[Any]], Any]:
    A = chains._albumentations()
    steps = [A.RandomResizedCrop((size, size)), A.HorizontalFlip(), *[A.Normalize()] * floats, A.ToTensorV2()]
    return partial(_albumentations_clip, A.Compose(steps))


def _albumentations_clip(chain: Any, frames: list[np.ndarray]) -> Any:
    return chain(images=np.stack(frames))["images"]
