"""What both DALI peers share: its own file reader, so that no Python feeds it, and torch tensors out."""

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


def define(job: Job, graph: Graph, threads: int, placement: str, device_id: int | None) -> Any:
    paths = [photo.path for photo in job.photos.samples]
    all_boxes, all_labels = pad_targets(job.photos.samples)
    pipeline = Pipeline(job.batch_size, threads, device_id, seed=0, exec_dynamic=True)
    with pipeline:
        files, number = fn.readers.file(
            files=paths, labels=list(range(len(paths))), shuffle_after_epoch=True, prefetch_queue_depth=2
        )
        corners = types.Constant(all_boxes.reshape(len(paths), -1, 2), device="cpu")[number[0]]
        labels = types.Constant(all_labels.astype("int32"), device="cpu")[number[0]]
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
            yield finish(torch.from_dlpack(images.as_tensor()), corners, labels.long())

    cores = share_of_cores()
    return [
        # The warm-up has DALI's queue of two batches to empty.
        Contender(key, f"{name}, {count} threads", "peer", partial(start, count), 1, 2, {"threads": count})
        for count in ([cores // 2, cores] if cores >= 4 else [cores])
    ]
