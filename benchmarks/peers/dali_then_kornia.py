"""DALI decodes and resizes, and Kornia's modules do the rest."""

from typing import Any

from nvidia.dali import fn
from torch import Tensor

from benchmarks.peers import dali_feed
from benchmarks.peers.kornia_modules import KorniaChain
from gpuaug.bench.contenders import Job
from gpuaug.bench.race import Entry
from gpuaug.bench.timing import Batch


def graph(images: Any, extent: Any, corners: Any, size: int) -> tuple[Any, Any]:
    images = fn.resize(images, size=(size, size))
    images = fn.transpose(images, perm=(2, 0, 1))
    return images, fn.coord_transform(corners, MT=fn.transforms.scale(scale=size / extent))


def entry(job: Job) -> Entry:
    chain = KorniaChain(job.size, resize=False)

    def finish(images: Tensor, corners: Tensor, labels: Tensor) -> Batch:
        return chain(images, corners.reshape(*labels.shape, 4).to(job.device), labels.to(job.device))

    return dali_feed.contenders(job, "dali_kornia", "DALI + Kornia's modules", graph, finish)
