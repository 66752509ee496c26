"""Every loader on the tiny-YOLO recipe, and the limit that decoding sets."""

import threading
from argparse import Namespace
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from torch.utils.data import BatchSampler

import gpuaug
from benchmarks import peers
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

    def start(lanes: int) -> Batches:
        decoders: dict[int, Decoder] = {}

        def decode(indices: list[int]) -> list:
            if threading.get_ident() not in decoders:
                decoders[threading.get_ident()] = Decoder(kind, job.device, share_of_cores() // lanes)
            files = [probe(gpuaug.read(job.photos.samples[index].path)) for index in indices]
            return decoders[threading.get_ident()].decode(files)

        pending: deque[Future] = deque()
        try:
            with ThreadPoolExecutor(lanes) as pool:
                for indices in BatchSampler(job.epoch(), job.batch_size, drop_last=True):
                    pending.append(pool.submit(decode, indices))
                    if len(pending) > 2 * lanes:
                        yield pending.popleft().result(), None
        finally:
            for decoder in decoders.values():
                decoder.close()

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
