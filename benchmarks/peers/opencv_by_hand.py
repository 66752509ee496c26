"""OpenCV by hand: one warp for all the geometry, and one table look-up for all the colour."""

import numpy as np
import torch

from gpuaug.bench.contenders import Job, RecipeDataset, Sample, on_torch_loader
from gpuaug.bench.opencv_recipes import jitter_to_rgb, move_boxes, new_generator, read_bgr, sides, warp
from gpuaug.bench.photos import Photo
from gpuaug.bench.race import Entry
from gpuaug.bench.torchvision_recipe import GAIN, HUE, SCALE, TRANSLATE


class OpenCVDataset(RecipeDataset):
    def __getitems__(self, indices: list[int]) -> list[Sample]:
        rng = new_generator()
        return [self._augment(self.decoded(index), self.samples[index], rng) for index in indices]

    def decoded(self, index: int) -> np.ndarray:
        return read_bgr(self.samples[index].path)

    def _augment(self, image: np.ndarray, photo: Photo, rng: np.random.Generator) -> Sample:
        extent = np.array(image.shape[1::-1])
        scale = self.size / extent * rng.uniform(*SCALE) * (1 if rng.random() < 0.5 else -1, 1)
        shift = self.size * (0.5 + rng.uniform(-TRANSLATE, TRANSLATE, 2)) - scale * extent / 2
        image = warp(image, scale, shift, self.size, fill=(0, 0, 0))
        pixels = jitter_to_rgb(image, rng.uniform(-HUE, HUE), *rng.uniform(*GAIN, 2))
        boxes = move_boxes(photo.boxes, scale, shift).clip(0, self.size)
        keep = sides(boxes).min(axis=1) >= 1
        return pixels, torch.from_numpy(boxes[keep]), torch.from_numpy(photo.labels[keep])


def entry(job: Job) -> Entry:
    return on_torch_loader(job, "opencv", "OpenCV by hand", OpenCVDataset(job.photos.samples, job.size))
