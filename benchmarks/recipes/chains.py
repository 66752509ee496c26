"""Each recipe as its own library writes it."""

import os
import random
from typing import Any

import torch
from PIL import Image, ImageFilter
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from gpuaug.presets import _IMAGENET_MEAN, _IMAGENET_STD


def _normalised() -> list[v2.Transform]:
    return [v2.ToImage(), v2.ToDtype(torch.float32, scale=True), v2.Normalize(_IMAGENET_MEAN, _IMAGENET_STD)]


def resnet(size: int) -> v2.Compose:
    """What torchvision's ResNet-50 V2 weights were trained with."""
    return v2.Compose(
        [
            v2.RandomResizedCrop(size),
            v2.RandomHorizontalFlip(),
            v2.TrivialAugmentWide(interpolation=InterpolationMode.BILINEAR),
            *_normalised(),
            v2.RandomErasing(0.1),
            v2.ToPureTensor(),
        ]
    )


def deit(size: int) -> Any:
    from timm.data import create_transform

    return create_transform(
        size,
        is_training=True,
        auto_augment="rand-m9-mstd0.5-inc1",
        interpolation="bicubic",
        re_prob=0.25,
        re_mode="pixel",
    )


def _pillow_blur(image: Image.Image) -> Image.Image:
    return image.filter(ImageFilter.GaussianBlur(random.uniform(0.1, 2)))


class Dino:
    """Two global views and eight local ones. Pillow's images get Pillow's blur, as in DINO's own code."""

    def __init__(self, size: int) -> None:
        self.on_pillow = self._views(size, v2.Lambda(_pillow_blur))
        self.on_tensors = self._views(size, v2.GaussianBlur(13))

    def __call__(self, image: Any) -> list[torch.Tensor]:
        return [view(image) for view in (self.on_tensors if torch.is_tensor(image) else self.on_pillow)]

    @staticmethod
    def _views(size: int, blur: v2.Transform) -> list[v2.Compose]:
        def view(side: int, scale: tuple[float, float], blurs: float, *last: v2.Transform) -> v2.Compose:
            return v2.Compose(
                [
                    v2.RandomResizedCrop(side, scale, interpolation=InterpolationMode.BICUBIC),
                    v2.RandomHorizontalFlip(),
                    v2.RandomApply([v2.ColorJitter(0.4, 0.4, 0.2, 0.1)], 0.8),
                    v2.RandomGrayscale(0.2),
                    v2.RandomApply([blur], blurs),
                    *last,
                    *_normalised(),
                    v2.ToPureTensor(),
                ]
            )

        return [
            view(size, (0.4, 1), 1.0),
            view(size, (0.4, 1), 0.1, v2.RandomSolarize(128, 0.2)),
            *[view(size * 3 // 7, (0.05, 0.4), 0.5)] * 8,
        ]


def ssd(size: int) -> v2.Compose:
    """The preset of torchvision's references, and the resize that its model would do. It gives uint8."""
    return v2.Compose(
        [
            v2.RandomPhotometricDistort(),
            v2.RandomZoomOut({tv_tensors.BoundingBoxes: 0, "others": (123, 117, 104)}),
            v2.RandomIoUCrop(),
            v2.RandomHorizontalFlip(),
            v2.Resize((size, size)),
            v2.SanitizeBoundingBoxes(),
            v2.ToImage(),
        ]
    )


def _albumentations() -> Any:
    os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # or the import asks the network for a newer release
    import albumentations

    return albumentations


def segmentation(size: int) -> Any:
    A = _albumentations()
    return A.Compose(
        [
            A.RandomResizedCrop((size, size), scale=(0.25, 1)),
            A.Rotate(30, fill_mask=255, p=1),
            A.HorizontalFlip(),
            A.RandomBrightnessContrast(),
            A.Normalize(),
            A.ToTensorV2(),
        ]
    )


def albumentations(size: int) -> Any:
    A = _albumentations()
    return A.Compose(
        [
            A.RandomResizedCrop((size, size)),
            A.HorizontalFlip(),
            A.HueSaturationValue(),
            A.RandomBrightnessContrast(),
            A.GaussianBlur(p=0.2),
            A.GaussNoise(p=0.2),
            A.CLAHE(p=0.1),
            A.CoarseDropout(),
            A.Normalize(),
            A.ToTensorV2(),
        ]
    )
