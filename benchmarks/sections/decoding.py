"""Decoding alone: gpuaug's decoder with one setting changed at a time, beside DALI with its own reader."""

import threading
import warnings
from argparse import Namespace
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from torch.utils.data import BatchSampler

import gpuaug
from benchmarks import peers
from gpuaug.bench.contenders import Job
from gpuaug.bench.race import standings
from gpuaug.bench.timing import Batches, Contender, Protocol
from gpuaug.decode import Decoder, DecoderKind, Files, choice, probe
from gpuaug.decode.tuning import DEFAULT_TUNING, Tuning
from gpuaug.loader.ranks import share_of_cores
from gpuaug.pixels import Pixels

BATCH_SIZE = 64
DEFAULT = "default"
# As in the loader, which decodes one batch while it draws another.
AT_ONCE = 2
SWEEP = {
    "hw_decoder_load": (0.0, 0.4, 0.85, 1.0),
    "hybrid_huffman_threshold": (0,),
    "jpeg_fancy_upsampling": (False,),
    "most_threads": (1, 2, 4, 16),
}


def measure(job: Job, options: Namespace) -> Iterator[dict[str, Any]]:
    chosen = choice.choose_decoder("auto", job.device)
    if chosen == "pillow" or (job.device.type == "cpu" and not options.only):
        yield {"not_measured": "it needs DALI or nvImageCodec, and on a CPU also `--only decoding`"}
        return
    job = replace(job, batch_size=options.batch_size or BATCH_SIZE)
    screened = [probe(gpuaug.read(photo.path)) for photo in job.photos.samples]
    threads = max(1, share_of_cores() // AT_ONCE)

    def decode(decoder: Decoder, indices: list[int]) -> Pixels:
        pixels, files = Pixels(len(indices)), Files.of([screened[index] for index in indices])
        for error in decoder.decode_into(pixels, files).values():
            raise error
        return pixels

    def entry(key: str, kind: DecoderKind, tuning: Tuning, at_once: int = AT_ONCE) -> list[Contender]:
        new = partial(Decoder, kind, job.device, max(1, share_of_cores() // at_once), tuning)
        start = partial(decoded_batches, job, at_once, new, decode)
        return [Contender(key, f"gpuaug on {kind}, {key}", "limit", start, at_once)]

    entries = [
        entry(DEFAULT, chosen, DEFAULT_TUNING),
        entry("one batch at a time", chosen, DEFAULT_TUNING, 1),
    ]
    entries += [
        entry("its default", kind, DEFAULT_TUNING) for kind in choice.candidates(job.device) if kind != chosen
    ]
    for name, values in SWEEP.items():
        for value in values:
            # A limit above the threads that there are would only repeat the default.
            if name != "most_threads" or min(value, threads) != min(DEFAULT_TUNING.most_threads, threads):
                entries.append(entry(f"{name}={value}", chosen, replace(DEFAULT_TUNING, **{name: value})))
    others, lacking = peers.installed_entries({"dali_decoding": ("nvidia.dali",)}, job)
    protocol = Protocol(job.device, job.batch_size, options.seconds)
    # A setting under which Pillow has to step in must fail, and not be timed.
    with warnings.catch_warnings(action="error", category=gpuaug.GpuaugWarning):
        for standing in standings([*entries, *others], protocol, options.repeats, DEFAULT, goes_on=True):
            yield {"batch_size": job.batch_size, "not_installed": lacking} | standing


def decoded_batches(
    job: Job, at_once: int, new_decoder: Callable[[], Decoder], decode: Callable[[Decoder, list[int]], Any]
) -> Batches:
    """`decode` for each batch of the job's epoch, on so many threads, each with a decoder of its own."""
    decoders: dict[int, Decoder] = {}

    def run(indices: list[int]) -> Any:
        if threading.get_ident() not in decoders:
            decoders[threading.get_ident()] = new_decoder()
        return decode(decoders[threading.get_ident()], indices)

    pending: deque[Future] = deque()
    try:
        with ThreadPoolExecutor(at_once) as pool:
            for indices in BatchSampler(job.epoch(), job.batch_size, drop_last=True):
                pending.append(pool.submit(run, indices))
                if len(pending) > 2 * at_once:
                    yield pending.popleft().result(), None
    finally:
        for decoder in decoders.values():
            decoder.close()
