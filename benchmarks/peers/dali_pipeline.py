"""Everything in DALI: one warp for the geometry, one colour matrix, and one cast."""

from typing import Any

from nvidia.dali import fn, types
from torch import Tensor

from benchmarks.peers import dali_feed
from benchmarks.peers.batched import visible_targets
from gpuaug.bench.contenders import Job
from gpuaug.bench.race import Entry
from gpuaug.bench.timing import Batch
from gpuaug.bench.torchvision_recipe import GAIN, HUE, SCALE, TRANSLATE


def graph(images: Any, extent: Any, corners: Any, size: int) -> tuple[Any, Any]:
    zoom = fn.random.uniform(range=SCALE)
    mirror = fn.random.uniform(values=[-1.0, 1.0])
    shift = fn.random.uniform(range=(-TRANSLATE * size, TRANSLATE * size), shape=[2])
    matrix = fn.transforms.translation(offset=-0.5 * extent)
    matrix = fn.transforms.scale(matrix, scale=fn.stack(zoom * mirror, zoom) * size / extent)
    matrix = fn.transforms.translation(matrix, offset=shift + size / 2)
    images = fn.warp_affine(images, matrix=matrix, size=(size, size), inverse_map=False, fill_value=0)
    images = fn.hsv(
        images,
        hue=fn.random.uniform(range=(-360 * HUE, 360 * HUE)),
        saturation=fn.random.uniform(range=GAIN),
        value=fn.random.uniform(range=GAIN),
    )
    images = fn.crop_mirror_normalize(images, std=255.0, dtype=types.DALIDataType.FLOAT, output_layout="CHW")
    return images, fn.coord_transform(corners, MT=matrix)


def entry(job: Job) -> Entry:
    def finish(images: Tensor, corners: Tensor, labels: Tensor) -> Batch:
        return images, visible_targets(corners, labels, job.size, job.device)

    return dali_feed.contenders(job, "dali", "all in DALI", graph, finish)
