"""What the DALI peers share: its own file reader, so that no Python feeds it, and torch tensors out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from nvidia.dali import Pipeline, fn, types
from torch import Tensor

from benchmarks.peers.batched import pad_targets
from gpuaug.bench.contenders import Job
from gpuaug.bench.timing import Batch, Batches, Contender
from gpuaug.loader.ranks import share_of_cores

# (decoded images, their (width, height), box corners, the output's side) -> (CHW images, box corners)
Graph = Callable[[Any, Any, Any, int], tuple[Any, Any]]
# Where to decode, "cpu" or "mixed" -> the pipeline's outputs
Outputs = Callable[[str], list[Any]]


def read(job: Job) -> tuple[Any, Any]:
    """The photos' files, shuffled, and their numbers."""
    paths = [photo.path for photo in job.photos.samples]
    return fn.readers.file(
        files=paths, labels=list(range(len(paths))), shuffle_after_epoch=True, prefetch_queue_depth=2
    )


def detection_outputs(job: Job, graph: Graph, placement: str) -> list[Any]:
    (files, number), (all_boxes, all_labels) = read(job), pad_targets(job.photos.samples)
    corners = types.Constant(all_boxes.reshape(len(all_boxes), -1, 2), device="cpu")[number[0]]
    labels = types.Constant(all_labels.astype("int32"), device="cpu")[number[0]]
    shape = fn.peek_image_shape(files)
    extent = fn.stack(shape[1], shape[0]) * 1.0
    return [*graph(fn.decoders.image(files, device=placement), extent, corners, job.size), labels]


def define(job: Job, outputs: Outputs, threads: int, placement: str, device_id: int | None) -> Any:
    pipeline = Pipeline(job.batch_size, threads, device_id, seed=0, exec_dynamic=True)
    with pipeline:
        pipeline.set_outputs(*outputs(placement))
    return pipeline


def contenders(
    job: Job, key: str, name: str, graph: Graph, finish: Callable[[Tensor, Tensor, Tensor], Batch]
) -> list[Contender]:
    def as_tensors(images: Any, *targets: Any) -> Batch:
        # Through NumPy, because not every torch takes pinned host memory by DLPack.
        corners, labels = (torch.tensor(output.as_array()) for output in targets)
        return finish(torch.from_dlpack(images.as_tensor()), corners, labels.long())

    return pipelines(job, key, name, partial(detection_outputs, job, graph), as_tensors)


def pipelines(
    job: Job, key: str, name: str, outputs: Outputs, finish: Callable[..., Batch]
) -> list[Contender]:
    """A contender for each count of threads that is worth a try."""

    def start(threads: int) -> Batches:
        placement = "mixed" if job.device.type == "cuda" else "cpu"
        pipeline = define(job, outputs, threads, placement, job.device.index)
        pipeline.build()
        while True:
            yield finish(*pipeline.run())

    cores = share_of_cores()
    return [
        # The warm-up has DALI's queue of two batches to empty.
        Contender(key, f"{name}, {count} threads", "peer", partial(start, count), 1, 2, {"threads": count})
        for count in ([cores // 2, cores] if cores >= 4 else [cores])
    ]
