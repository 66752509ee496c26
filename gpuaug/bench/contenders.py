"""How contenders are made: gpuaug's loader, and torch's with any dataset."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader

import gpuaug
from gpuaug.bench import machine
from gpuaug.bench.photos import LongEpoch, Photo, Photos
from gpuaug.bench.timing import Batch, Batches, Contender
from gpuaug.diagnostics.describe import engines
from gpuaug.loader.ranks import share_of_cores

BASELINE = "baseline"
WITHOUT_WORKERS = "without_workers"
FUSED_WITH_WORKERS = "fused_with_workers"
# Two prefetched, and one that the consumer holds.
BATCHES_PER_WORKER = 3
# With more threads than this, a window holds so many batches that whole rounds no longer matter.
MAX_THREAD_ROUND = 8

Sample = tuple[Tensor, Tensor, Tensor]


@dataclass(frozen=True)
class Job:
    """The work that every contender does. `workers` are the counts to try for torch's loader."""

    photos: Photos
    device: torch.device
    batch_size: int
    size: int
    workers: Sequence[int] | None = None
    our_workers: int = 1

    def epoch(self) -> LongEpoch:
        return LongEpoch(len(self.photos.samples))

    def worker_counts(self, bytes_per_value: int = 1) -> Sequence[int]:
        if self.workers:
            return self.workers
        cores = share_of_cores()
        counts = {cores, cores + max(1, cores // 2)} | ({cores // 2} if cores >= 4 else set())
        worker_bytes = BATCHES_PER_WORKER * self.batch_size * 3 * self.size**2 * bytes_per_value
        return sorted({int(min(count, machine.free_shared_memory() / worker_bytes)) for count in counts})

    def handicap(self) -> str | None:
        """Why a win over torch's workers would mean nothing here."""
        most = max(self.worker_counts())
        if self.workers or most >= share_of_cores():
            return None
        return f"/dev/shm has room for the batches of only {count_of_workers(most)}"


class RecipeDataset(torch.utils.data.Dataset):
    """A peer's dataset: the photos, augmented to `size` by a subclass."""

    def __init__(self, samples: list[Photo], size: int) -> None:
        self.samples = samples
        self.size = size

    def __len__(self) -> int:
        return len(self.samples)


def ours(job: Job, key: str, label: str, dataset: Any, **options: Any) -> Contender:
    workers = options.get("num_workers", 0)
    details: dict[str, Any] = {"workers": workers} if workers else {}

    def start() -> Batches:
        loader = gpuaug.DataLoader(dataset, job.batch_size, sampler=job.epoch(), device=job.device, **options)
        with closing(loader):
            batches = iter(loader)
            yield next(batches)
            details["decoder"], details["renderer"] = engines(loader)
            yield from batches

    first_epoch = -(-len(job.photos.samples) // job.batch_size) if options.get("cache") else 0
    return Contender(key, label, "ours", start, max(thread_round(), workers), first_epoch, details)


def our_backends(job: Job, dataset: Any, **options: Any) -> list[list[Contender]]:
    return [
        [ours(job, "kornia", "gpuaug, Kornia backend", dataset, backend="kornia", **options)],
        [ours(job, "fused", "gpuaug, fused backend", dataset, backend="fused", **options)],
    ]


def ours_with_workers(job: Job, dataset: Any, **options: Any) -> list[Contender]:
    label = f"gpuaug, fused backend, {count_of_workers(job.our_workers)}"
    options |= {"backend": "fused", "num_workers": job.our_workers}
    return [ours(job, FUSED_WITH_WORKERS, label, dataset, **options)]


def count_of_workers(count: int) -> str:
    return f"{count} worker{'' if count == 1 else 's'}"


def thread_round() -> int:
    return min(share_of_cores(), MAX_THREAD_ROUND)


def with_workers(
    key: str, name: str, start: Callable[[int], Batches], counts: Iterable[int]
) -> list[Contender]:
    return [
        Contender(
            key,
            f"{name}, {count_of_workers(count)}",
            "peer",
            partial(start, count),
            round_size=max(1, count),
            details={"workers": count},
        )
        for count in counts
    ]


def on_torch_loader(
    job: Job, key: str, name: str, dataset: Any, counts: Iterable[int] | None = None
) -> list[Contender]:
    """`dataset`'s items are (uint8 CHW image, boxes, labels)."""

    def start(workers: int) -> Batches:
        options = {"sampler": job.epoch(), "num_workers": workers}
        yield from DetectionLoader(dataset, job.batch_size, job.device, **options)

    return with_workers(key, name, start, job.worker_counts() if counts is None else counts)


def on_plain_torch_loader(
    job: Job, key: str, name: str, dataset: Any, counts: Iterable[int], **options: Any
) -> list[Contender]:
    """`dataset`'s items are (float image, label), as in a classification script, or hold a list of views."""

    def send(tensor: Tensor) -> Tensor:
        return tensor.to(job.device, non_blocking=True)

    def start(workers: int) -> Batches:
        pin = job.device.type == "cuda"
        for images, labels in DataLoader(
            dataset, job.batch_size, sampler=job.epoch(), num_workers=workers, pin_memory=pin, **options
        ):
            yield list(map(send, images)) if isinstance(images, list) else send(images), send(labels)

    return with_workers(key, name, start, counts)


class DetectionLoader:
    """torch's loader at its best, giving the batches that gpuaug's gives.

    Pixels cross from the workers as uint8, and a batch's boxes as one tensor: each tensor that crosses
    costs a file in shared memory.
    """

    def __init__(self, dataset: Any, batch_size: int, device: torch.device, **options: Any) -> None:
        pin = device.type == "cuda"
        self._loader = DataLoader(dataset, batch_size, collate_fn=_collate, pin_memory=pin, **options)
        self._device = device

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Batch]:
        for images, boxes, labels, counts in self._loader:
            images = images.to(self._device, non_blocking=True)
            yield to_float(images), split_targets(boxes, labels, counts, self._device)


def to_float(images: Tensor) -> Tensor:
    if images.device.type != "cpu":
        return images / 255
    # Half the cost of torch's, because NumPy asks for huge pages.
    return torch.from_numpy(np.multiply(images.numpy(), np.float32(1 / 255)))


def split_targets(boxes: Tensor, labels: Tensor, counts: list[int], device: torch.device) -> list[dict]:
    each_boxes = boxes.to(device, non_blocking=True).split(counts)
    each_labels = labels.to(device, non_blocking=True).split(counts)
    return [{"boxes": b, "labels": c} for b, c in zip(each_boxes, each_labels, strict=True)]


def _collate(samples: list[Sample]) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    images, boxes, labels = zip(*samples, strict=True)
    stacked = torch.utils.data.default_collate(list(images))
    return stacked, torch.cat(boxes), torch.cat(labels), [len(each) for each in labels]
