"""Every loader on the tiny-YOLO recipe, and the limit that decoding sets."""

import threading
from argparse import Namespace
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from torch.utils.data import BatchSampler

import gpuaug
from benchmarks import peers
from gpuaug.bench.contenders import BASELINE, Job, on_torch_loader, our_backends, ours
from gpuaug.bench.options import ORIGINAL_STEP_MS
from gpuaug.bench.race import Entry, race
from gpuaug.bench.timing import Batches, Contender, Protocol
from gpuaug.bench.torchvision_recipe import TorchvisionDataset
from gpuaug.bench.workloads import detection_step
from gpuaug.decode import Decoder, choose_decoder, probe
from gpuaug.loader.ranks import share_of_cores


def measure(job: Job, options: Namespace) -> dict[str, Any]:
    dataset, recipe = job.photos.dataset, gpuaug.presets.tiny_yolo(job.size)
    others, lacking = peers.installed_entries(peers.LOADERS, job)
    entries = [
        on_torch_loader(
            job, BASELINE, "torchvision on PIL", TorchvisionDataset(job.photos.samples, job.size)
        ),
        *others,
        *our_backends(job, dataset, transform=recipe),
        [ours(job, "cached", "gpuaug, cache= (second epoch)", dataset, transform=recipe, cache="4GB")],
        decode_alone(job),
    ]
    if job.device.type == "cuda":
        protocol = Protocol(job.device, job.batch_size, options.seconds, step=detection_step(job))
    else:
        protocol = Protocol(job.device, job.batch_size, options.seconds, ORIGINAL_STEP_MS)
    return {"contenders": race(entries, protocol, options.repeats, BASELINE), "not_installed": lacking}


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
