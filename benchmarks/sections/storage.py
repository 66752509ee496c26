"""One ImageFolder script on torch's loader and on ours, where every open of an image file is slow."""

import multiprocessing
from argparse import Namespace
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from benchmarks.slow_opens import SlowOpens
from gpuaug.bench.contenders import BASELINE, FUSED_WITH_WORKERS, Job, on_plain_torch_loader, ours
from gpuaug.bench.race import race
from gpuaug.bench.timing import Batches, Contender, Protocol
from gpuaug.bench.workloads import WORKLOADS, image_folder
from gpuaug.errors import UnavailableError

OPEN_MS = 50
WORKERS = 8
# More than any loader has in flight, so that none gains by reading a repeated file once.
BATCHES_OF_FILES = 64


def measure(job: Job, options: Namespace) -> dict[str, Any]:
    if "fork" not in multiprocessing.get_all_start_methods():
        return {"not_measured": "only forked workers inherit the delay, and this system cannot fork"}
    copies = -(-BATCHES_OF_FILES * job.batch_size // len(job.photos.samples))
    photos = replace(job.photos, samples=job.photos.samples * copies)
    job = replace(job, photos=photos, size=options.size or WORKLOADS["classification"].size)
    with (
        TemporaryDirectory(prefix="gpuaug-bench-") as folder,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
    ):
        found = process.submit(_race, job, Path(folder).resolve(), options.seconds, options.repeats).result()
    return {"open_ms": OPEN_MS, "batch_size": job.batch_size, "size": job.size, "contenders": found}


def _race(job: Job, folder: Path, seconds: float, repeats: int) -> dict[str, dict]:
    # No colour steps, which would make torch's workers wait for cores rather than for files.
    dataset = image_folder(job, folder)
    opens = SlowOpens((path for path, _ in dataset.samples), OPEN_MS / 1000)
    forked = {"multiprocessing_context": "fork"}
    label = f"gpuaug, {WORKERS} workers"
    contenders = [
        *on_plain_torch_loader(job, BASELINE, "torch", dataset, [WORKERS], **forked),
        ours(job, FUSED_WITH_WORKERS, label, dataset, strict=True, num_workers=WORKERS, **forked),
        ours(job, "fused", "gpuaug, 0 workers", dataset, strict=True),
    ]
    entries = [[checked(each, opens, job.batch_size)] for each in contenders]
    return race(entries, Protocol(job.device, job.batch_size, seconds), repeats, BASELINE)


def checked(contender: Contender, opens: SlowOpens, batch_size: int) -> Contender:
    """A loader that opened its files where the hook cannot see, as in C, would win without a race."""

    def start() -> Batches:
        before = opens.count
        with closing(contender.start()) as batches:
            for taken, batch in enumerate(batches, 1):
                if opens.count - before < taken * batch_size / 2:
                    raise UnavailableError(f"the delay does not reach the files of {contender.label}")
                yield batch

    return replace(contender, start=start)
