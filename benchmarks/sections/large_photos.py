"""12-megapixel photos, made by enlarging the data's own and adding a camera's grain."""

from argparse import Namespace
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

import gpuaug
from gpuaug.bench.contenders import BASELINE, Job, Sample, on_torch_loader, ours
from gpuaug.bench.photos import Photo, Photos
from gpuaug.bench.race import race
from gpuaug.bench.synthetic import add_grain, write_voc_sample
from gpuaug.bench.timing import Protocol
from gpuaug.bench.torchvision_recipe import TorchvisionDataset, open_with_pillow

PHOTOS = 4
# Small, so that a few rounds of the slowest loader take seconds and not minutes.
BATCH_SIZE = 4


class DraftDataset(TorchvisionDataset):
    """torchvision with Pillow's own reduced decode, which few scripts use but any could."""

    def __init__(self, samples: list[Photo], size: int) -> None:
        super().__init__(samples, size)
        self.size = size

    def __getitem__(self, index: int) -> Sample:
        photo = self.samples[index]
        image = Image.open(photo.path)
        full_width = image.width
        image.draft("RGB", (self.size, self.size))
        return self.augment(image, photo._replace(boxes=photo.boxes * (image.width / full_width)))


def measure(job: Job, options: Namespace) -> dict[str, Any]:
    with TemporaryDirectory(prefix="gpuaug-bench-") as folder:
        photos = enlarge(job.photos, options.megapixels, Path(folder))
        job = replace(job, photos=photos, batch_size=BATCH_SIZE)
        our = partial(ours, job, dataset=photos.dataset, transform=gpuaug.presets.tiny_yolo(job.size))
        draft = DraftDataset(photos.samples, job.size)
        entries = [
            on_torch_loader(
                job, BASELINE, "torchvision on PIL", TorchvisionDataset(photos.samples, job.size)
            ),
            on_torch_loader(job, "draft", "torchvision with Pillow's draft()", draft),
            [our("full", "gpuaug")],
            [our("reduced", "gpuaug, reduced_decode=True", reduced_decode=True)],
        ]
        results = race(entries, Protocol(job.device, BATCH_SIZE, options.seconds), options.repeats, BASELINE)
        work = {"megapixels": options.megapixels, "batch_size": BATCH_SIZE, "data": photos.describe()}
        return {**work, "contenders": results}


def enlarge(photos: Photos, megapixels: float, root: Path) -> Photos:
    height = round((megapixels * 1e6 * 3 / 4) ** 0.5)
    size = (height * 4 // 3, height)
    for index, photo in enumerate(photos.samples[:PHOTOS]):
        image = open_with_pillow(photo.path)
        boxes = (photo.boxes * np.tile(np.divide(size, image.size), 2)).round().tolist()
        large = add_grain(image.resize(size), 5, np.random.default_rng(index))
        write_voc_sample(root, str(index), large, [("object", box) for box in boxes])
    return Photos.load(root)
