"""The host's CPU time outside decode and render: what is left to cap a GPU once the pixels are on it.

It is the loader's own count for its other stages, plus all that the consumer's thread spends in `next`.
The process's CPU time less decode and render would wrongly include DALI's threads.
"""

import math
import time
from argparse import Namespace
from collections import defaultdict
from contextlib import closing
from typing import Any

import gpuaug
from gpuaug.bench.contenders import Job, on_torch_loader
from gpuaug.bench.race import progress
from gpuaug.bench.timing import Protocol, ratio, spread
from gpuaug.bench.torchvision_recipe import TorchvisionDataset

STAGES = ("read", "plan", "collate")
WARM_UP_BATCHES = 4
TIMED_BATCHES = 6


def measure(job: Job, options: Namespace) -> dict[str, Any]:
    dataset = TorchvisionDataset(job.photos.samples, job.size)
    baselines = on_torch_loader(job, "", "torchvision", dataset, [0, job.worker_counts()[0]])
    protocol = Protocol(job.device, job.batch_size, options.seconds / 2)
    stage_runs, baseline_runs = defaultdict(list), []
    with progress(options.repeats) as announce:
        for repeat in range(options.repeats):
            announce(f"repeat {repeat + 1} of {options.repeats}: host time")
            for name, microseconds in _stage_microseconds(job, options.host_batch_size).items():
                stage_runs[name].append(microseconds)
            # Whichever is cheaper: workers pay for sending batches, and without them torch's threads spin.
            costs = [protocol.take_turn(each).get("host_cpu_ms_per_image", math.inf) for each in baselines]
            baseline_runs.append(1000 * min(costs))
    outside = spread([sum(stages) for stages in zip(*stage_runs.values(), strict=True)])
    return {
        "batch_size": options.host_batch_size,
        "stage_us": {name: spread(runs) for name, runs in stage_runs.items()},
        "outside_us": outside,
        "torchvision_us": spread(baseline_runs),
        "share": ratio(outside, spread(baseline_runs)),
    }


def _stage_microseconds(job: Job, batch_size: int) -> dict[str, float]:
    recipe = gpuaug.presets.tiny_yolo(job.size)
    loader = gpuaug.DataLoader(
        job.photos.dataset, batch_size, sampler=job.epoch(), transform=recipe, device=job.device
    )
    with closing(loader):
        batches = iter(loader)
        for _ in range(WARM_UP_BATCHES):
            next(batches)
        # A batch's stages are added as it is handed out, so batches in flight do not blur the count.
        before, start = dict(loader._stage_seconds), time.thread_time()
        for _ in range(TIMED_BATCHES):
            next(batches)
        consumer = time.thread_time() - start
        seconds: dict[str, float] = {name: loader._stage_seconds[name] - before[name] for name in STAGES}
    seconds["the consumer's thread"] = consumer
    return {name: 1e6 * value / (TIMED_BATCHES * batch_size) for name, value in seconds.items()}
