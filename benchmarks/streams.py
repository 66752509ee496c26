"""A WebDataset script with ImageNet's chain: on torch's loader, and with only the import changed.

    python -m benchmarks.streams --data FOLDER_OF_JPEGS

Each loader tries each worker count, all take turns, and the best of each side are compared turn by turn.
"""

import argparse
import itertools
import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil
import torch
import webdataset as wds
from torchvision import transforms

import gpuaug
from gpuaug.bench import machine
from gpuaug.loader.ranks import share_of_cores

BATCH_SIZE, SHARDS = 64, 8


def script(folder: Path) -> Any:
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    chain = transforms.Compose([*steps, transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
    shards = wds.WebDataset([*map(str, folder.glob("*.tar"))], shardshuffle=SHARDS).repeat().shuffle(200)
    return shards.decode("pil").to_tuple("jpg", "cls").map_tuple(chain, None).batched(BATCH_SIZE)


def write_shards(photos: list[Path], folder: Path) -> None:
    for shard in range(SHARDS):
        with wds.TarWriter(str(folder / f"{shard}.tar")) as tar:
            for number, photo in enumerate(photos):
                tar.write({"__key__": f"{shard}-{number}", "jpg": photo.read_bytes(), "cls": number})


def images_a_second(batches: Iterator[Any], count: int) -> float:
    machine.wait_until_idle(10)
    take(batches, 10)  # what was made ahead
    start = time.perf_counter()
    take(batches, count)
    return count * BATCH_SIZE / (time.perf_counter() - start)


def take(batches: Iterator[Any], count: int) -> None:
    for _ in itertools.islice(batches, count):
        pass


def megabytes() -> float:
    return sum(each.memory_info().rss for each in [psutil.Process(), *psutil.Process().children()]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--batches", type=int, default=20, help="in a turn")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_shards(sorted(options.data.rglob("*.jpg")), folder := Path(scratch))
        counts = sorted({0, max(share_of_cores() // 2, 1), share_of_cores()})
        kinds = {"torch": torch.utils.data.DataLoader, "gpuaug": gpuaug.DataLoader}
        loaders = {
            (name, n): iter(kind(script(folder), None, num_workers=n))
            for name, kind in kinds.items()
            for n in counts
        }
        rates: dict[tuple[str, int], list[float]] = {key: [] for key in loaders}
        for _, (key, batches) in itertools.product(range(options.turns), loaders.items()):
            rates[key].append(images_a_second(batches, options.batches))
        for (name, workers), found in rates.items():
            print(f"{name:7} {workers} workers: {statistics.median(found):6.0f} images/s")
        theirs, ours = (
            max((k for k in rates if k[0] == name), key=lambda k: sum(rates[k])) for name in kinds
        )
        ratios = sorted(a / b for a, b in zip(rates[ours], rates[theirs], strict=True))
        print(f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})")
        before = megabytes()
        take(loaders[ours], 10 * options.batches)
        print(f"Memory over ten more turns: {megabytes() - before:+.0f} MB")


if __name__ == "__main__":
    main()
