"""A script as people write it: on torch's loader, and with only the import changed.

    python -m benchmarks.scripts webdataset --data DETECTION_SET

    webdataset   shards, with ImageNet's chain
    vit          a Hugging Face dataset, with ViT's processor in `with_transform`
    vit-pillow   the same, with the processor that has Pillow behind it
    masks        OpenCV and Albumentations, with masks
    boxes        the same, with boxes

Each loader tries each worker count, all take turns, and the best of each side are compared turn by turn.
"""

import argparse
import functools
import itertools
import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import albumentations as A
import cv2
import psutil
import torch
from torchvision import transforms

import gpuaug
from benchmarks.recipes.entries import Segmented
from gpuaug.bench import machine
from gpuaug.bench.photos import Photos
from gpuaug.loader.ranks import share_of_cores

BATCH_SIZE, SHARDS, SIDE = 32, 8, 512
Arguments = dict[str, Any]
"""A loader's, for batches without end."""


def webdataset(photos: Photos, scratch: Path) -> Arguments:
    import webdataset as wds

    shards = [str(scratch / f"{number}.tar") for number in range(SHARDS)]
    for shard in shards:
        with wds.TarWriter(shard) as tar:
            for number, photo in enumerate(photos.samples):
                tar.write({"__key__": str(number), "jpg": Path(photo.path).read_bytes(), "cls": number})
    steps = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    chain = transforms.Compose([*steps, transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))])
    stream = wds.WebDataset(shards, shardshuffle=SHARDS).repeat().shuffle(200).decode("pil")
    stream = stream.to_tuple("jpg", "cls").map_tuple(chain, None).batched(BATCH_SIZE)
    return {"dataset": stream, "batch_size": None}


def vit(photos: Photos, scratch: Path, name: str = "ViTImageProcessor") -> Arguments:
    import datasets
    import transformers

    processor = getattr(transformers, name)()

    def transform(rows: dict[str, Any]) -> Any:
        inputs = processor([image.convert("RGB") for image in rows["image"]], return_tensors="pt")
        inputs["labels"] = rows["label"]
        return inputs

    files = [Path(photo.path).read_bytes() for photo in photos.samples]
    table = datasets.Dataset.from_dict({"image": files, "label": range(len(files))})
    dataset = table.cast_column("image", datasets.Image()).with_transform(transform)
    return endless(dataset, collate_fn=transformers.default_data_collator)


def albumentations_chain(**rules: Any) -> A.Compose:
    geometry = [A.RandomResizedCrop((SIDE, SIDE), scale=(0.5, 1)), A.HorizontalFlip(), A.Rotate(30)]
    colour = [A.RandomBrightnessContrast(), A.HueSaturationValue()]
    return A.Compose([*geometry, *colour, A.Normalize(), A.ToTensorV2()], **rules)


class WithMasks(torch.utils.data.Dataset):
    def __init__(self, pairs: list[tuple[str, str]]) -> None:
        self.pairs, self.chain = pairs, albumentations_chain()

    def __len__(self) -> int:
        return len(self.pairs)

    def __getitem__(self, index: int) -> Any:
        photo, mask = self.pairs[index]
        image = cv2.cvtColor(cv2.imread(photo), cv2.COLOR_BGR2RGB)
        out = self.chain(image=image, mask=cv2.imread(mask, cv2.IMREAD_GRAYSCALE))
        return out["image"], out["mask"].long()


def masks(photos: Photos, scratch: Path) -> Arguments:
    files = Segmented(photos.samples)
    return endless(WithMasks([(photo, shutil.copy(mask, scratch)) for photo, mask in files.pairs]))


class WithBoxes(torch.utils.data.Dataset):
    def __init__(self, photos: Photos) -> None:
        self.rows = [(photo.path, photo.boxes.tolist(), photo.labels.tolist()) for photo in photos.samples]
        rules = A.BboxParams("pascal_voc", ["labels"], min_visibility=0.3)
        self.chain = albumentations_chain(bbox_params=rules)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        photo, boxes, labels = self.rows[index]
        image = cv2.cvtColor(cv2.imread(photo), cv2.COLOR_BGR2RGB)
        out = self.chain(image=image, bboxes=boxes, labels=labels)
        return out["image"], torch.tensor(out["bboxes"]).reshape(-1, 4), torch.tensor(out["labels"])


def boxes(photos: Photos, scratch: Path) -> Arguments:
    def with_lists(items: list[Any]) -> Any:
        images, *targets = zip(*items, strict=True)
        return torch.stack(images), *targets

    return endless(WithBoxes(photos), collate_fn=with_lists)


def endless(dataset: Any, **more: Any) -> Arguments:
    sampler = torch.utils.data.RandomSampler(dataset, num_samples=10**9)
    return {"dataset": dataset, "batch_size": BATCH_SIZE, "sampler": sampler, **more}


SCRIPTS: dict[str, Callable[[Photos, Path], Arguments]] = {
    "webdataset": webdataset,
    "vit": vit,
    "vit-pillow": functools.partial(vit, name="ViTImageProcessorPil"),
    "masks": masks,
    "boxes": boxes,
}


def take(batches: Iterator[Any], count: int) -> None:
    for _ in itertools.islice(batches, count):
        pass


def images_a_second(batches: Iterator[Any], count: int) -> float:
    machine.wait_until_idle(10)
    take(batches, 10)  # what was made ahead
    start = time.perf_counter()
    take(batches, count)
    return count * BATCH_SIZE / (time.perf_counter() - start)


def race(arguments: Arguments, turns: int, count: int) -> Iterator[Any]:
    """Prints the rates, and gives the batches of our fastest loader."""
    kinds: dict[str, Any] = {
        "torch": torch.utils.data.DataLoader,
        "gpuaug": functools.partial(gpuaug.DataLoader, strict=True),
    }
    counts = sorted({0, max(share_of_cores() // 2, 1), share_of_cores()})
    loaders = {
        (name, workers): iter(kind(**arguments, num_workers=workers))
        for (name, kind), workers in itertools.product(kinds.items(), counts)
    }
    rates: dict[tuple[str, int], list[float]] = {key: [] for key in loaders}
    for _, (key, batches) in itertools.product(range(turns), loaders.items()):
        rates[key].append(images_a_second(batches, count))
    for (name, workers), found in rates.items():
        print(f"{name:7} {workers} workers: {statistics.median(found):6.0f} images/s")
    theirs, ours = (max((k for k in rates if k[0] == name), key=lambda k: sum(rates[k])) for name in kinds)
    ratios = sorted(a / b for a, b in zip(rates[ours], rates[theirs], strict=True))
    print(f"{statistics.median(ratios):.2f}x ({ratios[0]:.2f}-{ratios[-1]:.2f})")
    return loaders[ours]


def megabytes() -> float:
    return sum(each.memory_info().rss for each in [psutil.Process(), *psutil.Process().children()]) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("script", choices=SCRIPTS)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--batches", type=int, default=30, help="in a turn")
    options = parser.parse_args()
    cv2.setNumThreads(0)  # as Albumentations advises, or each worker would start a thread for every core
    with tempfile.TemporaryDirectory() as scratch:
        arguments = SCRIPTS[options.script](Photos.load(options.data), Path(scratch))
        batches = race(arguments, options.turns, options.batches)
        before = megabytes()
        take(batches, 10 * options.batches)
        print(f"Memory over ten more turns: {megabytes() - before:+.0f} MB")
        del batches  # which ends its workers while their files are still there


if __name__ == "__main__":
    main()
