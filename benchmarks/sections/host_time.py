"""What the loader costs the training process when the pixels cost nothing, as they nearly do on a GPU.

The images are tiny, in files of a photo's size, so only the host's work is left. It is weighed against a
step that is bound by Python, so that the machine's speed cancels out.
"""

import os
import sys
import threading
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from PIL import Image

import gpuaug
from gpuaug.bench import machine
from gpuaug.bench.contenders import Job, count_of_workers
from gpuaug.bench.photos import LongEpoch
from gpuaug.bench.python_step import CALLS, LEAD_IN_STEPS, alone_ms, python_step, slowing
from gpuaug.bench.race import frozen_heap, progress
from gpuaug.bench.synthetic import write_voc_sample
from gpuaug.bench.timing import Batches, Protocol, Step, spread

BATCH_SIZES = (18, 64, 256)
WORKERS = (1, 0)
IMAGES, SIDE, BOXES, PADDING_BYTES = 1024, 16, 3, 60_000
TURNS_A_REPEAT = 3
REST_LIMIT_SECONDS = 5


def measure(job: Job, options: Namespace) -> dict[str, Any]:
    if sys.platform != "linux":
        return {"not_measured": "this system does not report each thread's CPU time"}
    settings = [(size, workers) for workers in WORKERS for size in options.host_batch_size]
    cases = []
    with TemporaryDirectory(prefix="gpuaug-bench-") as folder, progress(len(settings)) as announce:
        dataset = write_tiny_set(Path(folder))
        for batch_size, workers in settings:
            announce(f"host time: batch {batch_size}, {count_of_workers(workers)}")
            protocol = Protocol(job.device, batch_size, options.seconds / 3)
            cases.append(_case(dataset, protocol, workers, TURNS_A_REPEAT * options.repeats))
    return {"side": SIDE, "file_kilobytes": PADDING_BYTES / 1000, "calls": CALLS, "cases": cases}


def write_tiny_set(root: Path) -> Any:
    rng, objects = np.random.default_rng(0), [("object", (2, 3, SIDE - 4, SIDE - 2))] * BOXES
    for index in range(IMAGES):
        image = Image.fromarray(rng.integers(256, size=(SIDE, SIDE, 3), dtype=np.uint8))
        image.info["comment"] = bytes(PADDING_BYTES)  # Read and carried, but skipped by the decoder.
        write_voc_sample(root, str(index), image, objects)
    return gpuaug.datasets.load(root)


def python_cpu_seconds() -> float:
    """The process's CPU time less that of native threads, such as DALI's. Ended threads stay counted."""
    python = {thread.native_id for thread in threading.enumerate()}
    native = 0.0
    for thread in set(map(int, os.listdir("/proc/self/task"))) - python:
        with suppress(OSError):  # It has just ended.
            native += time.clock_gettime(~thread << 3 | 6)  # Linux's name for that thread's CPU clock.
    return time.process_time() - native


def take_turn(batches: Batches, step: Step, protocol: Protocol) -> dict[str, float]:
    # The queue is full at both readings, so exactly as many batches were made as were taken.
    machine.wait_until_idle(REST_LIMIT_SECONDS)
    before = python_cpu_seconds()
    taken = protocol.take(batches, protocol.window(1))
    machine.wait_until_idle(REST_LIMIT_SECONDS)
    cpu_ms = 1000 * (python_cpu_seconds() - before) / taken

    step_ms = alone_ms(step, protocol.window(1, share=0.5))
    protocol.beside(batches, step, iter(range(LEAD_IN_STEPS)))
    loop = slowing(step_ms, **protocol.beside(batches, step, protocol.window(1)))
    slowed = loop["python_loop_slowdown"] - 1
    return {"step_ms": step_ms, "cpu_ms": cpu_ms, "share": cpu_ms / step_ms, "slowed": slowed}


def _case(dataset: Any, protocol: Protocol, workers: int, turns: int) -> dict[str, Any]:
    loader = gpuaug.DataLoader(
        dataset,
        protocol.batch_size,
        sampler=LongEpoch(IMAGES, length=10**9),
        num_workers=workers,
        transform=gpuaug.presets.tiny_yolo(SIDE),
        device=protocol.device,
    )
    with frozen_heap(), _one_torch_thread(), closing(loader):
        batches, step = iter(loader), python_step()
        next(batches)
        protocol.take(batches, protocol.window(1))
        found = [take_turn(batches, step, protocol) for _ in range(turns)]
    figures = {name: spread([turn[name] for turn in found]) for name in found[0]}
    return {"batch_size": protocol.batch_size, "workers": workers, **figures}


@contextmanager
def _one_torch_thread() -> Iterator[None]:
    """torch's idle threads spin after work on pixels, which a GPU would have done."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)
