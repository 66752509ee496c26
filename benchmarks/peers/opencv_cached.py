"""OpenCV by hand on photos that are held decoded in RAM: the peer of gpuaug's `cache=`."""

from dataclasses import replace

import numpy as np

from benchmarks.peers.opencv_by_hand import OpenCVDataset
from gpuaug.bench.contenders import Job, on_torch_loader
from gpuaug.bench.opencv_recipes import one_thread_in_workers, read_bgr
from gpuaug.bench.photos import Photo
from gpuaug.bench.race import Entry


class CachedDataset(OpenCVDataset):
    """It decodes before the workers are forked, so they share one copy."""

    def __init__(self, samples: list[Photo], size: int) -> None:
        super().__init__(samples, size)
        self.images = [read_bgr(photo.path) for photo in samples]

    def decoded(self, index: int) -> np.ndarray:
        one_thread_in_workers()
        return self.images[index]


def entry(job: Job) -> Entry:
    dataset = CachedDataset(job.photos.samples, job.size)
    settings = on_torch_loader(job, "opencv_cached", "OpenCV by hand, cached in RAM", dataset)
    return [replace(each, details=each.details | {"cached": True}) for each in settings]
