"""Albumentations 2.0.8, the last release under the MIT licence."""

import os

import cv2
import numpy as np
import torch

from gpuaug.bench.contenders import Job, RecipeDataset, Sample, on_torch_loader
from gpuaug.bench.opencv_recipes import read_bgr
from gpuaug.bench.photos import Photo
from gpuaug.bench.race import Entry
from gpuaug.bench.torchvision_recipe import HUE, SCALE, TRANSLATE


class AlbumentationsDataset(RecipeDataset):
    def __init__(self, samples: list[Photo], size: int) -> None:
        # Otherwise the import asks the network for a newer release.
        os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
        import albumentations as A

        super().__init__(samples, size)
        self.transform = A.Compose(
            [
                A.Resize(size, size),
                A.Affine(scale=SCALE, keep_ratio=True, translate_percent=(-TRANSLATE, TRANSLATE), p=1),
                A.HorizontalFlip(),
                # One round trip through HSV, which is faster than ColorJitter's three steps.
                A.HueSaturationValue(round(HUE * 180), sat_shift_limit=50, val_shift_limit=50, p=1),
            ],
            bbox_params=A.BboxParams("pascal_voc", min_width=1, min_height=1, clip=True),
        )

    def __getitem__(self, index: int) -> Sample:
        photo = self.samples[index]
        image = cv2.cvtColor(read_bgr(photo.path), cv2.COLOR_BGR2RGB)
        result = self.transform(image=image, bboxes=np.column_stack([photo.boxes, photo.labels]))
        boxes = torch.as_tensor(result["bboxes"], dtype=torch.float32).reshape(-1, 5)
        return torch.from_numpy(result["image"]).permute(2, 0, 1), boxes[:, :4], boxes[:, 4].long()


def entry(job: Job) -> Entry:
    dataset = AlbumentationsDataset(job.photos.samples, job.size)
    return on_torch_loader(job, "albumentations", "Albumentations", dataset)
