"""ImageNet's usual recipe, all in DALI, which decodes only the crop."""

from typing import Any

import torch
from nvidia.dali import fn, math, types

from benchmarks.peers import dali_feed
from gpuaug.bench.contenders import Job
from gpuaug.bench.race import Entry
from gpuaug.bench.timing import Batch
from gpuaug.presets import _IMAGENET_MEAN, _IMAGENET_STD


def outputs(job: Job, placement: str) -> list[Any]:
    files, number = dali_feed.read(job)
    images = fn.decoders.image_random_crop(files, device=placement, random_area=(0.08, 1.0))
    images = fn.crop_mirror_normalize(
        fn.resize(images, size=(job.size, job.size)),
        mean=[255 * mean for mean in _IMAGENET_MEAN],
        std=[255 * std for std in _IMAGENET_STD],
        mirror=fn.random.coin_flip(),
        dtype=types.DALIDataType.FLOAT,
        output_layout="CHW",
    )
    labels = fn.cast(math.min(number[0], 999), dtype=types.DALIDataType.INT64)  # any of the model's classes
    return [images, labels.gpu() if placement == "mixed" else labels]


def entry(job: Job) -> Entry:
    def finish(images: Any, labels: Any) -> Batch:
        return torch.from_dlpack(images.as_tensor()), torch.from_dlpack(labels.as_tensor())

    return dali_feed.pipelines(job, "dali", "all in DALI", lambda placement: outputs(job, placement), finish)
