"""Augmentation alone, called on a batch that is already decoded and on the device."""

from argparse import Namespace
from typing import Any

import torch

import gpuaug
from benchmarks import peers
from benchmarks.peers.batched import decoded_batch
from gpuaug.bench.contenders import Job
from gpuaug.bench.race import Entry, race
from gpuaug.bench.timing import Batches, Contender, Protocol


def measure(job: Job, options: Namespace) -> dict[str, Any]:
    others, lacking = peers.installed_entries(peers.AUGMENTERS, job)
    entries = [
        *others,
        our_augmenter(job, "kornia", "gpuaug, Kornia backend"),
        our_augmenter(job, "fused", "gpuaug, fused backend"),
    ]
    protocol = Protocol(job.device, job.batch_size, options.seconds / 2)
    return {
        "contenders": race(entries, protocol, options.repeats, "kornia_modules"),
        "not_installed": lacking,
    }


def our_augmenter(job: Job, backend: str, label: str) -> Entry:
    def start() -> Batches:
        augment = gpuaug.presets.tiny_yolo(job.size, backend=backend)
        images, photos = decoded_batch(job)
        targets = [{"boxes": torch.tensor(p.boxes), "labels": torch.tensor(p.labels)} for p in photos]
        while True:
            yield augment(images, targets)

    return [Contender(backend, label, "ours", start)]
