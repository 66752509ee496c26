"""The tiny-YOLO recipe in torchvision v2: the baseline."""

from collections.abc import Callable
from typing import Any

import torch
from PIL import Image
from torchvision import tv_tensors
from torchvision.transforms import InterpolationMode, v2

from gpuaug.bench.contenders import RecipeDataset, Sample
from gpuaug.bench.photos import Photo

# The figures of `presets.tiny_yolo()`.
TRANSLATE = 0.2
SCALE = (0.8, 1.2)
HUE = 0.1
GAIN = (1 / 1.5, 1.5)


def torchvision_steps(size: int) -> list[v2.Transform]:
    return [
        v2.Resize((size, size)),
        v2.RandomAffine(0, (TRANSLATE, TRANSLATE), SCALE, interpolation=InterpolationMode.BILINEAR),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(brightness=GAIN, saturation=GAIN, hue=HUE),
        v2.SanitizeBoundingBoxes(),
    ]


def open_with_pillow(path: str) -> Image.Image:
    image = Image.open(path)
    return image if image.mode == "RGB" else image.convert("RGB")


class TorchvisionDataset(RecipeDataset):
    def __init__(
        self, samples: list[Photo], size: int, read: Callable[[str], Any] = open_with_pillow
    ) -> None:
        super().__init__(samples, size)
        self.read = read
        self.transform = v2.Compose([*torchvision_steps(size), v2.ToImage()])

    def __getitem__(self, index: int) -> Sample:
        photo = self.samples[index]
        return self.augment(self.read(photo.path), photo)

    def augment(self, image: Any, photo: Photo) -> Sample:
        height, width = v2.functional.get_size(image)
        boxes = tv_tensors.BoundingBoxes(photo.boxes, format="XYXY", canvas_size=(height, width))
        image, target = self.transform(image, {"boxes": boxes, "labels": torch.as_tensor(photo.labels)})
        return image.as_subclass(torch.Tensor), target["boxes"].as_subclass(torch.Tensor), target["labels"]
