"""The fused backend against Kornia's modules, and its kernel against the time that its bytes take to move.

Each ratio has the same span on both sides. The first is of whole calls by the clock: draws, pixels and boxes,
until the device has finished. The second is of the device's time alone.
"""

import statistics
import time
from argparse import Namespace
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

import gpuaug
from benchmarks.peers import kornia_modules
from benchmarks.peers.batched import decoded_batch
from benchmarks.sections.augmentation import our_augmenter
from gpuaug.bench.contenders import Job
from gpuaug.bench.race import progress
from gpuaug.bench.timing import ratio, spread, synchronize
from gpuaug.loader.ranks import share_of_cores
from gpuaug.options import Options
from gpuaug.pipeline.recipe import Recipe
from gpuaug.pixels import Pixels
from gpuaug.plan.draws import draws_for
from gpuaug.plan.plan import Plan
from gpuaug.plan.program import Pass
from gpuaug.render.backends import choose_renderer, renderer
from gpuaug.render.canvas import Canvas
from gpuaug.render.threads import RenderThreads

# Both are larger than the caches, so that memory is what is measured.
GPU_BATCH_SIZE = 64
COPY_BYTES = 256 * 2**20
# About 30 ms, which is long enough for the host to queue one call.
STALL_CYCLES = 50_000_000


def measure(job: Job, options: Namespace) -> dict[str, Any]:
    device = job.device
    job = replace(job, batch_size=options.batch_size or GPU_BATCH_SIZE) if device.type == "cuda" else job
    name = choose_renderer("fused", device)
    draw, threads = renderer(name), RenderThreads(share_of_cores())
    # Channels last, as the decoder leaves them.
    images = decoded_batch(job)[0].contiguous(memory_format=torch.channels_last)
    plan = Plan(np.tile(images.shape[:1:-1], (len(images), 1)))
    recipe = Recipe.of(gpuaug.presets.tiny_yolo(job.size), Options())
    only_pass = recipe.plan(plan, draws_for(np.arange(len(images)), 0, 0)).final
    assert isinstance(only_pass, Pass)
    canvas, sources = Canvas.blank(only_pass.size, 3, torch.float32, device), Pixels.of(images.unbind())
    bytes_per_image = (images.nbytes + canvas.flat.nbytes) / len(images)
    original, copy = torch.ones(2, COPY_BYTES // 4, device=device)

    runs = defaultdict(list)
    microseconds_an_image = 1e6 / len(images)
    with (
        closing(threads),
        closing(kornia_modules.entry(job)[0].start()) as modules,
        closing(our_augmenter(job, "fused", "")[0].start()) as fused,
        progress(options.repeats) as say,
    ):
        for repeat in range(options.repeats):
            say(f"repeat {repeat + 1} of {options.repeats}: the {name} kernel")
            kernel = _device_seconds(lambda: draw(only_pass, sources, None, canvas, threads), device)
            bandwidth = 2 * COPY_BYTES / _device_seconds(lambda: copy.copy_(original), device)
            runs["kernel_us"].append(kernel * microseconds_an_image)
            for key, batches in (("call_us", fused), ("kornia_modules_us", modules)):
                seconds = _wall_seconds(partial(next, batches), device, 9 if device.type == "cuda" else 1)
                runs[key].append(seconds * microseconds_an_image)
            runs["gigabytes_per_second"].append(bandwidth / 1e9)
            runs["floor_us"].append(1e6 * bytes_per_image / bandwidth)

    figures = {key: spread(values) for key, values in runs.items()}
    return {
        "renderer": name,
        "batch_size": len(images),
        "bytes_per_image": bytes_per_image,
        **figures,
        "against_kornia_modules": ratio(figures["kornia_modules_us"], figures["call_us"]),
        "against_floor": ratio(figures["kernel_us"], figures["floor_us"]),
    }


def _wall_seconds(call: Callable[[], object], device: torch.device, calls: int) -> float:
    seconds = []
    for _ in range(1 + calls):
        start = time.perf_counter()
        call()
        synchronize(device)
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def _device_seconds(call: Callable[[], object], device: torch.device, calls: int = 7) -> float:
    """On a GPU the call is queued behind a stall, so that the host's time to launch it is left out."""
    if device.type != "cuda":
        return _wall_seconds(call, device, calls)
    seconds = []
    for _ in range(1 + calls):
        start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
        torch.cuda._sleep(STALL_CYCLES)
        start.record()
        call()
        end.record()
        end.synchronize()
        seconds.append(start.elapsed_time(end) / 1000)
    return statistics.median(seconds[1:])
