"""What a user feels: steps a second of the real tiny-YOLO, fed by each loader and by none, and GPU memory."""

import gc
import sys
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

import torch

import gpuaug
from benchmarks import peers
from gpuaug.bench.contenders import Job, count_of_workers, on_torch_loader, ours
from gpuaug.bench.loss import yolo_loss
from gpuaug.bench.model import TinyYolo
from gpuaug.bench.race import Entry, standings
from gpuaug.bench.timing import Batch, Batches, Contender, Protocol, Step, synchronize
from gpuaug.bench.torchvision_recipe import TorchvisionDataset
from gpuaug.bench.workloads import STRIDE, check_detector_size
from gpuaug.loader.ranks import share_of_cores

BATCH_SIZES = (18, 128)
NO_LOADING = "no_loading"
# What the manual and the example give a GPU.
OUR_WORKERS = 2
PEERS = {
    name: (peers.LOADERS | peers.GPU_LOADERS)[name]
    for name in ("opencv_by_hand", "dali_pipeline", "torchvision_on_device")
}
# Times `--seconds`: the target leaves 3%, so a window must be long.
WINDOW = 2


class Training(Protocol):
    """A training loop as people write it: the host runs ahead, and waits only at the ends of a window."""

    def take_turn(self, contender: Contender) -> dict[str, float]:
        memory = GpuMemory(self.device) if self.device.type == "cuda" else None
        with closing(contender.start()) as batches:
            # The start-up is taken without steps, so no stock of batches builds up to be timed later.
            self.take(batches, iter(range(contender.round_size)))
            self._train(batches, self.window(contender.round_size, share=0.4))
            start = time.perf_counter()
            steps = self._train(batches, self.window(contender.round_size))
            speed = steps / (time.perf_counter() - start)
            figures = {"steps_per_second": speed, "images_per_second": speed * self.batch_size}
            return figures | (memory.figures() if memory else {})

    def _train(self, batches: Batches, count: Iterator[int]) -> int:
        assert self.step is not None
        steps = 0
        for _ in count:
            batch = next(batches)
            self.step(*batch)
            steps += 1
        synchronize(self.device)
        return steps


class GpuMemory:
    """What is taken from now on. Decoders allocate outside torch, which only the driver sees."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        gc.collect()
        torch.cuda.synchronize(device)
        torch.cuda.empty_cache()
        if dali := sys.modules.get("nvidia.dali.backend"):
            dali.ReleaseUnusedMemory()  # Its pools outlive the loader whose turn came before.
        torch.cuda.reset_peak_memory_stats(device)
        self._outside_before = self._outside_torch()

    def figures(self) -> dict[str, float]:
        return {
            "tensor_megabytes": torch.cuda.max_memory_allocated(self._device) / 1e6,
            "reserved_megabytes": torch.cuda.max_memory_reserved(self._device) / 1e6,
            "outside_megabytes": (self._outside_torch() - self._outside_before) / 1e6,
        }

    def _outside_torch(self) -> int:
        free, total = torch.cuda.mem_get_info(self._device)
        return total - free - torch.cuda.memory_reserved(self._device)


def measure(job: Job, options: Namespace) -> Iterator[dict[str, Any]]:
    if job.device.type == "cpu" and not options.only:
        yield {"not_measured": "a step takes seconds on a CPU, so there it needs `--only training`"}
        return
    check_detector_size(job.size)
    done: list[dict[str, Any]] = []
    for batch_size in options.training_batch_size or (
        [options.batch_size] if options.batch_size else BATCH_SIZES
    ):
        for case in _case(replace(job, batch_size=batch_size), options):
            yield {"cases": [*done, case]}
        done.append(case)


def _case(job: Job, options: Namespace) -> Iterator[dict[str, Any]]:
    facts = {"batch_size": job.batch_size, "size": job.size, "handicap": job.handicap()}
    job = replace(job, workers=job.workers or [min(share_of_cores(), max(job.worker_counts()))])
    dataset = TorchvisionDataset(job.photos.samples, job.size)
    with closing(on_torch_loader(job, "", "", dataset, [0])[0].start()) as batches:
        ready = next(batches)
    others, facts["not_installed"] = peers.installed_entries(PEERS, job)
    entries = [
        [Contender(NO_LOADING, "no loading", "limit", lambda: _again_and_again(ready))],
        _ours(job, "fused", "gpuaug", OUR_WORKERS),
        on_torch_loader(job, "torchvision", "torchvision on PIL", dataset),
        _ours(job, "without_workers", "gpuaug", 0),
        _ours(job, "pillow", 'gpuaug, decoder="pillow"', OUR_WORKERS, decoder="pillow"),
        *others,
    ]
    protocol = Training(job.device, job.batch_size, WINDOW * options.seconds, step=training_step(job, ready))
    for standing in standings(entries, protocol, options.repeats, NO_LOADING, goes_on=True):
        yield facts | standing


def training_step(job: Job, example: Batch) -> Step:
    """Forward, loss, backward and the paper's SGD, already run so that cuDNN has chosen its kernels."""
    torch.backends.cudnn.benchmark = True
    model = TinyYolo(max(20, len(job.photos.dataset.classes)), job.size, job.size // STRIDE).to(job.device)
    # A small rate keeps the weights finite: a GPU is faster on NaNs.
    optimizer = torch.optim.SGD(model.parameters(), 1e-6, momentum=0.9, weight_decay=0.0005)

    def step(images: torch.Tensor, targets: list[dict]) -> None:
        optimizer.zero_grad()
        yolo_loss(model(images), targets, job.size).backward()
        optimizer.step()

    for _ in range(5 if job.device.type == "cuda" else 1):
        step(*example)
    return step


def _ours(job: Job, key: str, name: str, workers: int, **options: Any) -> Entry:
    options |= {"transform": gpuaug.presets.tiny_yolo(job.size), "num_workers": workers}
    return [ours(job, key, f"{name}, {count_of_workers(workers)}", job.photos.dataset, **options)]


def _again_and_again(batch: Batch) -> Batches:
    while True:
        yield batch
