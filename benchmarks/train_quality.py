"""Does a detector learn as well from gpuaug's batches as from torchvision's?

    python -m benchmarks.train_quality --data BCCD

Trains the same small tiny-YOLO, from the same weights and for the same steps, with each pipeline and seed,
and scores each on the same held-out pixels. Every finished run is saved; a second call does only the rest.

To trace a gap, name the pipelines in between with --pipelines.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torchvision.transforms import InterpolationMode, v2

import gpuaug
from examples.train_tiny_yolo import make_optimizer, mean_average_precision, train_step
from gpuaug import transforms as T
from gpuaug.bench import machine
from gpuaug.bench.contenders import DetectionLoader
from gpuaug.bench.model import TinyYolo
from gpuaug.bench.options import at_least, chosen_device, output_file, plain_errors
from gpuaug.bench.photos import Photos
from gpuaug.bench.timing import synchronize
from gpuaug.bench.torchvision_recipe import GAIN, HUE, SCALE, TRANSLATE, TorchvisionDataset, torchvision_steps
from gpuaug.errors import ArgumentError
from gpuaug.loader.ranks import share_of_cores

BASELINE = "torchvision"
PIPELINES = {
    BASELINE: "torchvision",
    "torchvision-float": "torchvision, on floats after the resize",
    "translated": "gpuaug, running torchvision's chain step by step",
    "same-recipe": "gpuaug, with torchvision's geometry and colour",
    "same-geometry": "gpuaug, with torchvision's geometry",
    "same-colour": "gpuaug, with torchvision's colour",
    "gpuaug": "gpuaug",
    "none": "no augmentation (gpuaug's resize)",
}
SETTINGS = ("train_split", "test_split", "epochs", "batch_size", "learning_rate", "size", "grid", "width")


def augmentation(pipeline: str, size: int) -> T.Compose | v2.Compose:
    if pipeline == "translated":
        return v2.Compose(torchvision_steps(size))
    resize, translate, scale, flip, *colour = gpuaug.presets.tiny_yolo(size).transforms
    if pipeline == "none":
        return T.Compose([resize])
    geometry = [translate, scale]
    if pipeline in ("same-recipe", "same-geometry"):
        geometry = [
            T.RandomAffine(0, (TRANSLATE, TRANSLATE), SCALE, interpolation=InterpolationMode.BILINEAR)
        ]
    if pipeline in ("same-recipe", "same-colour"):
        colour = [T.ColorJitter(brightness=GAIN, saturation=GAIN, hue=HUE)]
    return T.Compose([resize, *geometry, flip, *colour])


def training_loader(pipeline: str, photos: Photos, device: torch.device, options: argparse.Namespace) -> Any:
    shared: dict[str, Any] = {
        "batch_size": options.batch_size,
        "device": device,
        "shuffle": True,
        "drop_last": True,
    }
    if not pipeline.startswith(BASELINE):
        return gpuaug.DataLoader(photos.dataset, transform=augmentation(pipeline, options.size), **shared)
    dataset = TorchvisionDataset(photos.samples, options.size)
    if pipeline == "torchvision-float":
        resize, *steps = torchvision_steps(options.size)
        # They stay in 0-1 until the end, where the loader expects 0-255.
        floats = v2.ToImage(), v2.ToDtype(torch.float32, scale=True)
        dataset.transform = v2.Compose([resize, *floats, *steps, v2.Normalize([0], [1 / 255])])
    workers = share_of_cores() if options.workers is None else options.workers
    return DetectionLoader(dataset, num_workers=workers, persistent_workers=workers > 0, **shared)


def held_out_batches(device: torch.device, options: argparse.Namespace) -> list:
    """Resized by torchvision for every run, so that no difference in resizing could favour gpuaug."""
    dataset = TorchvisionDataset(Photos.load(options.data, split=options.test_split).samples, options.size)
    dataset.transform = v2.Compose([v2.Resize((options.size, options.size)), v2.ToImage()])
    return list(DetectionLoader(dataset, options.batch_size, device))


def train_once(
    pipeline: str,
    seed: int,
    photos: Photos,
    held_out: Iterable,
    device: torch.device,
    options: argparse.Namespace,
) -> dict[str, Any]:
    torch.manual_seed(seed)
    model = TinyYolo(len(photos.dataset.classes), options.size, options.grid, options.width, "conv")
    model.to(device, memory_format=torch.channels_last if options.channels_last else torch.contiguous_format)
    start = time.perf_counter()
    loader = training_loader(pipeline, photos, device, options)
    steps = options.epochs * len(loader)
    _, schedule = make_optimizer(model, options.learning_rate, steps)
    for _ in range(options.epochs):
        for images, targets in loader:
            train_step(model, schedule, images, targets)
    synchronize(device)
    seconds = time.perf_counter() - start
    score = mean_average_precision(model, held_out)
    return {"pipeline": pipeline, "seed": seed, "steps": steps, "seconds": seconds, "map_50": score}


def table(runs: list[dict]) -> str:
    baseline = {run["seed"]: run["map_50"] for run in runs if run["pipeline"] == BASELINE}
    lines = [
        "| pipeline | mAP@0.5, mean ± s.d. | against torchvision, ± s.e. | by seed | wall time (range) |",
        "|---|---|---|---|---|",
    ]
    for pipeline, label in PIPELINES.items():
        if own := sorted((run for run in runs if run["pipeline"] == pipeline), key=lambda run: run["seed"]):
            scores, seconds = [run["map_50"] for run in own], [run["seconds"] for run in own]
            deviation = f" ± {statistics.stdev(scores):.3f}" if len(own) > 1 else ""
            each = ", ".join(f"{score:.3f}" for score in scores)
            wall = f"{statistics.median(seconds):.0f} s ({min(seconds):.0f}-{max(seconds):.0f})"
            gap = "" if pipeline == BASELINE else paired_gap(own, baseline)
            lines.append(f"| {label} | {statistics.mean(scores):.3f}{deviation} | {gap} | {each} | {wall} |")
    return "\n".join(lines)


def paired_gap(runs: list[dict], baseline: dict[int, float]) -> str:
    """Seed by seed, because runs with one seed start from the same weights."""
    gaps = [run["map_50"] - baseline[run["seed"]] for run in runs if run["seed"] in baseline]
    if len(gaps) < 2:
        return ""
    return f"{statistics.mean(gaps):+.3f} ± {statistics.stdev(gaps) / len(gaps) ** 0.5:.3f}"


def run_what_is_left(options: argparse.Namespace) -> list[dict]:
    device = chosen_device(options)
    settings = {"data": options.data.resolve().name, "device": device.type}
    settings |= {name: getattr(options, name) for name in (*SETTINGS, "channels_last")}
    results: dict[str, Any] = {"settings": settings, "machine": machine.describe(device), "runs": []}
    if options.json.exists():
        results = json.loads(options.json.read_text())
        if results["settings"] != settings:
            raise ArgumentError(f"{options.json} holds runs with other settings: {results['settings']}")
    photos = Photos.load(options.data, split=options.train_split)
    if len(photos.samples) < options.batch_size:
        raise ArgumentError(f"--batch-size is more than the {len(photos.samples)} training images")
    held_out = held_out_batches(device, options)
    done = {(run["pipeline"], run["seed"]) for run in results["runs"]}
    for seed in options.seeds:
        for pipeline in options.pipelines:
            if (pipeline, seed) not in done:
                print(f"{pipeline}, seed {seed}: ", end="", flush=True)
                run = train_once(pipeline, seed, photos, held_out, device, options)
                print(f"mAP@0.5 {run['map_50']:.3f} in {run['seconds']:.0f} s", flush=True)
                results["runs"].append(run)
                partial = options.json.with_suffix(".partial")
                partial.write_text(json.dumps(results, indent=2) + "\n")
                os.replace(partial, options.json)
    return results["runs"]


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.train_quality",
        description=__doc__,
        formatter_class=argparse.RawTextHelpFormatter,
    )
    add = parser.add_argument
    add("--data", type=Path, required=True)
    add("--json", type=output_file, default="train-quality.json", help="where the runs are kept")
    add("--pipelines", nargs="+", choices=PIPELINES, default=[BASELINE, "gpuaug", "none"])
    add("--seeds", nargs="+", type=at_least(0), default=[0, 1, 2])
    add("--train-split", default="train")
    add("--test-split", default="test")
    add("--epochs", type=at_least(1), default=60)
    add("--batch-size", type=at_least(1), default=8)
    add("--learning-rate", type=at_least(0.0), default=3e-3)
    add("--size", type=at_least(1), default=160)
    add("--grid", type=at_least(1), default=10)
    add("--width", type=at_least(0.0), default=0.25)
    add("--channels-last", action="store_true", help="the model's layout: the same sums, faster on a CPU")
    add("--workers", type=at_least(0), help="for torchvision's loader (default: one for each core)")
    add("--device")
    options = parser.parse_args(arguments)
    with plain_errors(parser):
        print(table(run_what_is_left(options)))


if __name__ == "__main__":
    main()
