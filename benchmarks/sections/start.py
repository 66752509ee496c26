"""A warm start: seconds from the imports to the first batch, in a new process with the kernel cached."""

import json
import subprocess
import sys
from argparse import Namespace
from pathlib import Path
from typing import Any

from gpuaug.bench.contenders import Job
from gpuaug.bench.options import ORIGINAL_STEP_MS
from gpuaug.bench.race import progress
from gpuaug.bench.timing import spread

CHECKOUT = Path(__file__).parents[2]
WARM_UPS = 1


def measure(job: Job, options: Namespace) -> dict[str, Any]:
    seconds = []
    with progress(WARM_UPS + options.repeats) as announce:
        for repeat in range(1 - WARM_UPS, 1 + options.repeats):
            announce(
                f"warm start {repeat} of {options.repeats}" if repeat > 0 else "filling the kernel cache"
            )
            command = fresh_process(job, "gpuaug", epochs=0)
            seconds.append(float(subprocess.check_output(command, cwd=CHECKOUT)))
    return {"seconds_to_first_batch": spread(seconds[WARM_UPS:])}


def fresh_process(job: Job, library: str, **more: Any) -> list[str]:
    photos = job.photos
    settings: dict[str, Any] = {"path": str(photos.path.resolve()), "split": photos.split}
    settings["folder"] = photos.images and str(photos.images.resolve())
    settings |= {"images": len(photos.samples)}
    settings |= {"size": job.size, "batch_size": job.batch_size, "device": str(job.device)}
    settings |= {"library": library, "step_ms": ORIGINAL_STEP_MS, **more}
    return [sys.executable, "-m", "benchmarks.fresh_process", json.dumps(settings)]
