"""Kornia's augmentation modules, on a batch."""

import kornia.augmentation as K
import torch
from torch import Tensor

from benchmarks.peers.batched import padded_augmenter, visible_targets
from gpuaug.bench.contenders import Job, to_float
from gpuaug.bench.race import Entry
from gpuaug.bench.timing import Batch
from gpuaug.bench.torchvision_recipe import GAIN, HUE, SCALE, TRANSLATE


class KorniaChain:
    def __init__(self, size: int, *, resize: bool) -> None:
        self.size = size
        self.chain = K.AugmentationSequential(
            *([K.Resize((size, size))] if resize else []),
            K.RandomAffine(0, (TRANSLATE, TRANSLATE), SCALE, p=1),
            K.RandomHorizontalFlip(),
            K.ColorJitter(brightness=GAIN, saturation=GAIN, hue=HUE),
            data_keys=["input", "bbox_xyxy"],
        )

    @torch.no_grad()
    def __call__(self, images: Tensor, boxes: Tensor, labels: Tensor) -> Batch:
        images, boxes = self.chain(to_float(images), boxes)
        return images, visible_targets(boxes, labels, self.size, images.device)


def entry(job: Job) -> Entry:
    return padded_augmenter(job, "kornia_modules", "Kornia's modules", KorniaChain(job.size, resize=True))
