"""Measure gpuaug beside every peer and against every target, on the GPU if there is one.

Writes comparison.md, comparison.json and comparison.png as it goes. With --only, the other sections already
in the folder are kept if they were measured on the same machine and data, with the same settings.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks import markdown
from benchmarks.sections import (
    augmentation,
    decoding,
    host_time,
    kernel,
    large_photos,
    loaders,
    memory,
    resnets,
    scripts,
    start,
    storage,
    training,
)
from benchmarks.targets import TARGETS, races_in
from gpuaug.bench import chart
from gpuaug.bench.command import describe_run
from gpuaug.bench.contenders import Job
from gpuaug.bench.options import ORIGINAL_STEP_MS, add_shared_flags, at_least, chosen_device, plain_errors
from gpuaug.bench.photos import real_or_synthetic
from gpuaug.bench.workloads import WORKLOADS, check_detector_size

SECTIONS = {
    "training": training,
    "resnets": resnets,
    "scripts": scripts,
    "decoding": decoding,
    "loaders": loaders,
    "augmentation": augmentation,
    "kernel": kernel,
    "host": host_time,
    "storage": storage,
    "large": large_photos,
    "memory": memory,
    "start": start,
}
WORKLOAD = WORKLOADS["detection"]
# Raised when a section's results change shape, so that --only keeps none that cannot be read.
FORMAT = 3


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.compare", description=__doc__)
    add = parser.add_argument
    add_shared_flags(parser, seconds=1.5)
    add("--out", type=Path, default=Path("runs/compare"), metavar="FOLDER", help="(default: runs/compare)")
    add("--only", nargs="+", choices=SECTIONS, metavar="SECTION", help=f"any of: {', '.join(SECTIONS)}")
    add(
        "--host-batch-size",
        type=at_least(1),
        nargs="+",
        default=host_time.BATCH_SIZES,
        metavar="N",
        help=f"for host (default: {' '.join(map(str, host_time.BATCH_SIZES))}, which have goals)",
    )
    add(
        "--training-batch-size",
        type=at_least(1),
        nargs="+",
        metavar="N",
        help=f"for training (default: --batch-size, else {' '.join(map(str, training.BATCH_SIZES))})",
    )
    add("--megapixels", type=at_least(0.1), default=12.0, help="for large (default: 12)")
    add("--epochs", type=at_least(1), default=30, metavar="N", help="for memory (default: 30)")
    options = parser.parse_args(arguments)
    with plain_errors(parser):
        results = compare(options)
    print(markdown.page(results))
    races = [race for name in options.only or SECTIONS for race in races_in(results["sections"][name])]
    if failed := {key for race in races for key in race.get("failed", ())}:
        parser.exit(1, f"{parser.prog}: error: these contenders failed: {', '.join(sorted(failed))}\n")


def compare(options: argparse.Namespace) -> dict[str, Any]:
    device, size = chosen_device(options), options.size or WORKLOAD.size
    if device.type == "cuda":
        check_detector_size(size)
    options.out.mkdir(parents=True, exist_ok=True)
    with real_or_synthetic(options.data, options.num_images, options.split, options.images) as (photos, _):
        photos.require_boxes()
        job = Job(photos, device, options.batch_size or WORKLOAD.batch_size, size, options.workers)
        run = {"format": FORMAT, **describe_run(job, options, WORKLOAD.recipe)}
        results = {**run, "sections": _earlier_sections(options.out, run) if options.only else {}}
        if "loaders" not in results["sections"]:
            (options.out / "comparison.png").unlink(missing_ok=True)
        for name in options.only or SECTIONS:
            found = SECTIONS[name].measure(job, options)
            # A long section yields what it has so far, so that a run which is cut short leaves that much.
            for section in [found] if isinstance(found, dict) else found:
                results["sections"][name] = section
                _write(results, options.out)
            if name == "loaders":
                steps = {"model": WORKLOAD.model, "simulated_step_ms": ORIGINAL_STEP_MS}
                chart.draw(results | steps | section, options.out / "comparison.png")
    return results


def _earlier_sections(folder: Path, run: dict[str, Any]) -> dict[str, Any]:
    path = folder / "comparison.json"
    earlier = json.loads(path.read_text()) if path.exists() else {}
    return earlier["sections"] if all(earlier.get(key) == value for key, value in run.items()) else {}


def _write(results: dict[str, Any], folder: Path) -> None:
    results["targets"] = [target.judge(results) for target in TARGETS]
    texts = {"comparison.json": json.dumps(results, indent=2) + "\n", "comparison.md": markdown.page(results)}
    for name, text in texts.items():
        (folder / "partial").write_text(text)  # Being stopped in mid-write must not cost the earlier figures.
        (folder / "partial").replace(folder / name)


if __name__ == "__main__":
    main()
