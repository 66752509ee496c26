"""What both DALI peers share: files and boxes in, and torch tensors out."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from nvidia.dali import Pipeline, fn
from torch import Tensor
from torch.utils.data import BatchSampler

from benchmarks.peers.batched import pad_targets
from gpuaug.bench.contenders import Job
from gpuaug.bench.timing import Batch, Batches, Contender
from gpuaug.loader.ranks import share_of_cores

# (decoded images, their (width, height), box corners, the output's side) -> (CHW images, box corners)
Graph = Callable[[Any, Any, Any, int], tuple[Any, Any]]


def define(job: Job, graph: Graph, threads: int, placement: str, device_id: int | None) -> Any:
    def source() -> Iterator[tuple]:
        for indices in BatchSampler(job.epoch(), job.batch_size, drop_last=True):
            photos = [job.photos.samples[index] for index in indices]
            boxes, labels = pad_targets(photos)
            files = [np.fromfile(photo.path, np.uint8) for photo in photos]
            yield files, boxes.reshape(len(photos), -1, 2), labels

    pipeline = Pipeline(job.batch_size, threads, device_id, exec_dynamic=True)
    with pipeline:
        files, corners, labels = fn.external_source(source(), num_outputs=3)
        shape = fn.peek_image_shape(files)
        extent = fn.stack(shape[1], shape[0]) * 1.0
        images, corners = graph(fn.decoders.image(files, device=placement), extent, corners, job.size)
        pipeline.set_outputs(images, corners, labels)
    return pipeline


def contenders(
    job: Job, key: str, name: str, graph: Graph, finish: Callable[[Tensor, Tensor, Tensor], Batch]
) -> list[Contender]:
    def start(threads: int) -> Batches:
        pipeline = define(
            job, graph, threads, "mixed" if job.device.type == "cuda" else "cpu", job.device.index
        )
        pipeline.build()
        while True:
            images, *targets = pipeline.run()
            # Through NumPy, because not every torch takes pinned host memory by DLPack.
            corners, labels = (torch.tensor(output.as_array()) for output in targets)
            yield finish(torch.from_dlpack(images.as_tensor()), corners, labels)

    cores = share_of_cores()
    return [
        # The warm-up has DALI's queue of two batches to empty.
        Contender(key, f"{name}, {count} threads", "peer", partial(start, count), 1, 2, {"threads": count})
        for count in ([cores // 2, cores] if cores >= 4 else [cores])
    ]
