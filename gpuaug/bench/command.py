"""Time gpuaug's loader against torch's doing the same augmentations, on this machine."""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gpuaug.bench import machine, report
from gpuaug.bench.contenders import BASELINE, Job
from gpuaug.bench.options import (
    ORIGINAL_STEP_MS,
    add_shared_flags,
    at_least,
    chosen_device,
    output_file,
    plain_errors,
)
from gpuaug.bench.photos import real_or_synthetic
from gpuaug.bench.python_step import CALLS, python_step
from gpuaug.bench.race import race
from gpuaug.bench.timing import Protocol
from gpuaug.bench.workloads import WORKLOADS, check_detector_size, detection_step

PICTURE_FORMATS = (".png", ".svg", ".pdf")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = _parser()
    options = parser.parse_args(arguments)
    with plain_errors(parser):
        results = _run(options)
        report.show(results)
        if options.json:
            options.json.write_text(json.dumps(results, indent=2) + "\n")
        if options.plot:
            from gpuaug.bench.chart import draw

            draw(results, options.plot)


def _run(options: argparse.Namespace) -> dict[str, Any]:
    workload = WORKLOADS[options.workload]
    device = chosen_device(options)
    on_cpu = device.type == "cpu"
    step_ms = ORIGINAL_STEP_MS if on_cpu and options.step_ms is None else options.step_ms
    cpu_steps = workload.cpu_steps if options.cpu_steps is None else options.cpu_steps
    size, batch_size = options.size or workload.size, options.batch_size or workload.batch_size
    has_step = not on_cpu or cpu_steps > 0
    if has_step and workload.step is detection_step:
        check_detector_size(size)

    with real_or_synthetic(options.data, options.num_images, options.split, options.images) as (
        photos,
        scratch,
    ):
        job = Job(photos, device, batch_size, size, options.workers, options.gpuaug_workers)
        entries = workload.entries(job, scratch)
        step = workload.step(job) if has_step else None
        step_count = cpu_steps if on_cpu else None
        small_step = python_step(options.python_calls) if options.python_calls else None
        protocol = Protocol(device, batch_size, options.seconds, step_ms, step, step_count, small_step)
        return {
            "workload": options.workload,
            **describe_run(job, options, workload.recipe),
            "model": workload.model if has_step else None,
            "simulated_step_ms": step_ms or None,
            "python_step_calls": options.python_calls or None,
            "contenders": race(entries, protocol, options.repeats, BASELINE),
        }


def describe_run(job: Job, options: argparse.Namespace, recipe: str) -> dict[str, Any]:
    name = options.data.resolve().name if options.data else "generated photos"
    return {
        "recipe": recipe,
        "machine": machine.describe(job.device),
        "device": str(job.device),
        "data": {"name": name, **job.photos.describe()},
        "batch_size": job.batch_size,
        "size": job.size,
        "epoch_length": len(job.epoch()),
        "repeats": options.repeats,
        "seconds": options.seconds,
    }


def _picture_file(text: str) -> Path:
    if Path(text).suffix.lower() not in PICTURE_FORMATS:
        raise argparse.ArgumentTypeError(f"must end in one of {', '.join(PICTURE_FORMATS)}, got {text}")
    return output_file(text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m gpuaug.bench", description=__doc__)
    add = parser.add_argument
    add(
        "--workload",
        choices=WORKLOADS,
        default="detection",
        help="detection: tiny-YOLO v1 against torchvision (default); classification: an ImageFolder script "
        "with only the import changed; mosaic: today's YOLO recipe against OpenCV by hand",
    )
    add_shared_flags(parser, seconds=1.5)
    add(
        "--gpuaug-workers",
        type=at_least(1),
        default=1,
        metavar="N",
        help="workers for the gpuaug loader that has them (default: 1)",
    )
    add(
        "--python-calls",
        type=at_least(0),
        default=CALLS,
        metavar="N",
        help=f"tiny torch calls in the step that is bound by Python; 0 for no such step (default: {CALLS})",
    )
    add(
        "--step-ms",
        type=at_least(0.0),
        metavar="MS",
        help=f"also wait beside a simulated accelerator step this long; 0 for none (default on a CPU: "
        f"{ORIGINAL_STEP_MS}, tiny-YOLO v1 on a GTX 1070 Ti)",
    )
    add(
        "--cpu-steps",
        type=at_least(0),
        metavar="N",
        help="real steps a loader on a CPU, where one takes seconds (default: 1 for detection, else 0)",
    )
    add("--json", type=output_file, metavar="FILE", help="write every figure here")
    add("--plot", type=_picture_file, metavar="FILE.png", help="draw a chart here")
    return parser
