"""The script that the start-up and memory sections run, importing no more than a user's would.

It reads its settings as JSON from its one argument, and prints the seconds since its imports after its
first batch and after each epoch.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch

import gpuaug


def make_loader(
    library: str,
    path: str,
    split: str | None,
    images: int,
    size: int,
    folder: str | None = None,
    **options: Any,
) -> Any:
    options["sampler"] = torch.utils.data.SubsetRandomSampler(range(images))
    if library == "gpuaug":
        dataset = gpuaug.datasets.load(path, split=split, images=folder)
        return gpuaug.DataLoader(dataset, transform=gpuaug.presets.tiny_yolo(size), **options)

    from gpuaug.bench.contenders import DetectionLoader
    from gpuaug.bench.photos import Photos
    from gpuaug.bench.torchvision_recipe import TorchvisionDataset

    options["device"] = torch.device(options["device"])
    samples = Photos.load(Path(path), images, split, Path(folder) if folder else None).samples
    return DetectionLoader(TorchvisionDataset(samples, size), persistent_workers=True, **options)


def main(epochs: int, step_ms: float, **settings: Any) -> None:
    start = time.perf_counter()
    loader = make_loader(**settings)
    for epoch in range(max(1, epochs)):
        for index, (images, _) in enumerate(loader):
            images.sum().item()  # Pages count only once they are touched, as a step would touch them.
            if epoch == index == 0:
                print(time.perf_counter() - start, flush=True)
            if not epochs:
                return
            time.sleep(step_ms / 1000)  # Lets the prefetch queue fill.
        print(time.perf_counter() - start, flush=True)


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
