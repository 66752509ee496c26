"""OpenCV and Albumentations with masks or boxes: on torch's loader, and with only the import changed.

    python -m benchmarks.opencv_script --data DETECTION_SET

Each loader tries each worker count, all take turns, and the best of each side are compared turn by turn.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import albumentations as A
import cv2
import torch

import gpuaug
from benchmarks.recipes.entries import Segmented
from gpuaug.bench import machine
from gpuaug.bench.photos import Photos
from gpuaug.loader.ranks import share_of_cores

BATCH_SIZE = 32


def chain(size: int, **rules: Any) -> A.Compose:
    geometry = [A.RandomResizedCrop((size, size), scale=(0.5, 1)), A.HorizontalFlip(), A.Rotate(30)]
    colour = [A.RandomBrightnessContrast(), A.HueSaturationValue()]
    return A.Compose([*geometry, *colour, A.Normalize(), A.ToTensorV2()], **rules)


class WithMasks(torch.utils.data.Dataset):
    def __init__(self, pairs: list[tuple[str, str]], size: int) -> None:
        self.pairs, self.transform = pairs, chain(size)

    def __getitem__(self, index: int) -> Any:
        photo, mask = self.pairs[index % len(self.pairs)]
        image = cv2.cvtColor(cv2.imread(photo), cv2.COLOR_BGR2RGB)
        out = self.transform(image=image, mask=cv2.imread(mask, cv2.IMREAD_GRAYSCALE))
        return out["image"], out["mask"].long()


class WithBoxes(torch.utils.data.Dataset):
    def __init__(self, photos: Photos, size: int) -> None:
        self.rows = [(photo.path, photo.boxes.tolist(), photo.labels.tolist()) for photo in photos.samples]
        self.transform = chain(size, bbox_params=A.BboxParams("pascal_voc", ["labels"], min_visibility=0.3))

    def __getitem__(self, index: int) -> Any:
        photo, boxes, labels = self.rows[index % len(self.rows)]
        image = cv2.cvtColor(cv2.imread(photo), cv2.COLOR_BGR2RGB)
        out = self.transform(image=image, bboxes=boxes, labels=labels)
        return out["image"], torch.tensor(out["bboxes"]).reshape(-1, 4), torch.tensor(out["labels"])


def with_lists(items: list[Any]) -> Any:
    images, boxes, labels = zip(*items, strict=True)
    return torch.stack(images), boxes, labels


def images_a_second(batches: Iterator[Any], count: int) -> float:
    machine.wait_until_idle(10)
    for _ in itertools.islice(batches, 10):  # what was made ahead
        pass
    start = time.perf_counter()
    return sum(BATCH_SIZE for _ in itertools.islice(batches, count)) / (time.perf_counter() - start)


def race(dataset: Any, collate_fn: Any, turns: int, batches: int) -> None:
    kinds = {"torch": torch.utils.data.DataLoader, "gpuaug": gpuaug.DataLoader}
    counts = sorted({0, max(share_of_cores() // 2, 1), share_of_cores()})
    arguments = {"sampler": range(10**9), "collate_fn": collate_fn}
    loaders = {
        (name, workers): iter(kind(dataset, BATCH_SIZE, num_workers=workers, **arguments))
        for (name, kind), workers in itertools.product(kinds.items(), counts)
    }
    rates: dict[tuple[str, int], list[float]] = {key: [] for key in loaders}
    for _, (key, loader) in itertools.product(range(turns), loaders.items()):
        rates[key].append(images_a_second(loader, batches))
    for (name, workers), found in rates.items():
        print(f"{name:7} {workers} workers: {statistics.median(found):6.0f} images/s")
    theirs, ours = (max((k for k in rates if k[0] == name), key=lambda k: sum(rates[k])) for name in kinds)
    ratios = sorted(a / b for a, b in zip(rates[ours], rates[theirs], strict=True))
    print(f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--targets", choices=("masks", "boxes"), default="masks")
    parser.add_argument("--size", type=int, default=512)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--batches", type=int, default=15, help="in a turn")
    options = parser.parse_args()
    cv2.setNumThreads(0)  # as Albumentations advises, or each worker would start a thread for every core
    photos = Photos.load(options.data)
    if options.targets == "boxes":
        race(WithBoxes(photos, options.size), with_lists, options.turns, options.batches)
    else:
        files = Segmented(photos.samples)
        race(WithMasks(files.pairs, options.size), None, options.turns, options.batches)


if __name__ == "__main__":
    main()
