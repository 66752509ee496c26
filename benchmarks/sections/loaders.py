"""Every loader on the tiny-YOLO recipe, and the limit that decoding sets."""

from argparse import Namespace
from collections.abc import Iterator
from functools import partial
from typing import Any

import gpuaug
from benchmarks import peers
from benchmarks.sections.decoding import decoded_batches
from gpuaug.bench.contenders import BASELINE, Job, count_of_workers, on_torch_loader, ours
from gpuaug.bench.options import ORIGINAL_STEP_MS
from gpuaug.bench.race import Entry, standings
from gpuaug.bench.timing import Batches, Contender, Protocol
from gpuaug.bench.torchvision_recipe import TorchvisionDataset
from gpuaug.bench.workloads import detection_step
from gpuaug.decode import Decoder, choose_decoder, probe
from gpuaug.loader.ranks import share_of_cores

# Tried for gpuaug on a GPU, where the host half is all of the cost. The peers' counts are tuned too.
OUR_WORKERS = (0, 2, 4)


def measure(job: Job, options: Namespace) -> Iterator[dict[str, Any]]:
    on_gpu = job.device.type == "cuda"
    others, lacking = peers.installed_entries(
        (peers.LOADERS | peers.GPU_LOADERS) if on_gpu else peers.LOADERS, job
    )
    entries = [
        on_torch_loader(
            job, BASELINE, "torchvision on PIL", TorchvisionDataset(job.photos.samples, job.size)
        ),
        _ours(job, "fused", "gpuaug", backend="fused"),
        _ours(job, "cached", "gpuaug, cache= (second epoch)", cache="4GB"),
        *others,
        _ours(job, "kornia", "gpuaug, Kornia backend", backend="kornia")[:1],
        decode_alone(job),
    ]
    if on_gpu:
        protocol = Protocol(job.device, job.batch_size, options.seconds, step=detection_step(job))
    else:
        protocol = Protocol(job.device, job.batch_size, options.seconds, ORIGINAL_STEP_MS)
    for standing in standings(entries, protocol, options.repeats, BASELINE, goes_on=True):
        yield {**standing, "not_installed": lacking, "handicap": job.handicap()}


def _ours(job: Job, key: str, name: str, **options: Any) -> Entry:
    options["transform"] = gpuaug.presets.tiny_yolo(job.size)
    if job.device.type == "cpu":
        return [ours(job, key, name, job.photos.dataset, **options)]
    return [
        ours(job, key, f"{name}, {count_of_workers(count)}", job.photos.dataset, num_workers=count, **options)
        for count in OUR_WORKERS
    ]


def decode_alone(job: Job) -> Entry:
    """Read and decode with gpuaug's decoder and do nothing else, on as many lanes as is fastest."""
    kind = choose_decoder("auto", job.device)

    def decode(decoder: Decoder, indices: list[int]) -> list:
        return decoder.decode([probe(gpuaug.read(job.photos.samples[index].path)) for index in indices])

    def start(lanes: int) -> Batches:
        return decoded_batches(
            job, lanes, partial(Decoder, kind, job.device, share_of_cores() // lanes), decode
        )

    cores = share_of_cores()
    return [
        Contender(
            "decode",
            f"decode alone, {n} batches at once",
            "limit",
            partial(start, n),
            n,
            details={"decoder": kind},
        )
        for n in sorted({min(2, cores), min(4, cores), cores})
    ]
