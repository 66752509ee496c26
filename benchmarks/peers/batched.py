"""What the peers that work on whole batches share: padded boxes, and a decoded batch to augment."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from gpuaug.bench.contenders import Job, split_targets
from gpuaug.bench.photos import LongEpoch, Photo
from gpuaug.bench.timing import Batch, Batches, Contender
from gpuaug.bench.torchvision_recipe import open_with_pillow

NO_LABEL = -1
PHOTO_SIZE = (500, 375)


def pad_targets(photos: Sequence[Photo]) -> tuple[np.ndarray, np.ndarray]:
    most = max(1, *(len(photo.labels) for photo in photos))
    boxes = np.tile(np.array([0, 0, 2, 2], np.float32), (len(photos), most, 1))
    labels = np.full((len(photos), most), NO_LABEL)
    for row, photo in enumerate(photos):
        boxes[row, : len(photo.labels)] = photo.boxes
        labels[row, : len(photo.labels)] = photo.labels
    return boxes, labels


def visible_targets(corners: Tensor, labels: Tensor, size: int, device: torch.device) -> list[dict]:
    """Clip padded boxes, given by two opposite corners, and drop those that are left with no area."""
    low, high = corners.reshape(*labels.shape, 2, 2).clamp(0, size).aminmax(dim=2)
    keep = (labels != NO_LABEL) & ((high - low).amin(-1) >= 1)
    return split_targets(torch.cat([low, high], -1)[keep], labels[keep], keep.sum(1).tolist(), device)


def decoded_batch(job: Job) -> tuple[Tensor, list[Photo]]:
    """A uint8 batch on the device. Its images are of one size, because the peers take no other."""
    images, photos = [], []
    for index in LongEpoch(len(job.photos.samples), job.batch_size):
        photo = job.photos.samples[index]
        image = open_with_pillow(photo.path)
        stretch = np.tile(np.divide(PHOTO_SIZE, image.size, dtype=np.float32), 2)
        images.append(np.asarray(image.resize(PHOTO_SIZE)))
        photos.append(photo._replace(boxes=photo.boxes * stretch))
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous().to(job.device), photos


def padded_augmenter(
    job: Job, key: str, label: str, augment: Callable[[Tensor, Tensor, Tensor], Batch]
) -> list[Contender]:
    """Runs `augment(uint8 images, padded boxes, padded labels)` on one batch, again and again."""

    def start() -> Batches:
        images, photos = decoded_batch(job)
        boxes, labels = (torch.from_numpy(array).to(job.device) for array in pad_targets(photos))
        while True:
            yield augment(images, boxes, labels)

    return [Contender(key, label, "peer", start)]
