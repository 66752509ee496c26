"""How fast does each trainer's loader deliver, and are its batches alike?

    python -m benchmarks.ultralytics.loaders --data COCO

COCO is a folder with `train2017/` and `annotations/`. Its labels are rewritten for each task in a temporary
folder, where the photos are repeated, so that Ultralytics' buffer of recent images cannot hold them all.
"""

import argparse
import copy
import itertools
import json
from collections import defaultdict
from contextlib import closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import torch

from benchmarks.markdown import table
from benchmarks.ultralytics import setting
from gpuaug.bench.race import race
from gpuaug.bench.timing import Batches, Contender, Protocol, Spread
from gpuaug.loader.ranks import share_of_cores

BATCH_SIZE = 16
EPOCH_LENGTH = 1600
CENSUS_BATCHES = 2 * EPOCH_LENGTH // BATCH_SIZE  # the count for a part of an epoch varies by a tenth
COCO_MIRROR_ORDER = [0, *(point for left in range(1, 17, 2) for point in (left + 1, left))]


def row_of(task: str, annotation: dict[str, Any], size: tuple[int, int]) -> list[float]:
    """An outline is its longest part, and a rotated box the smallest rectangle around that."""
    left, top, width, height = annotation["bbox"]
    box = setting.relative_box(np.array([[left, top], [left + width, top + height]]), size)
    if task == "pose":
        return [0, *box, *(np.reshape(annotation["keypoints"], (-1, 3)) / (*size, 1)).ravel()]
    points = np.reshape(max(annotation["segmentation"], key=len), (-1, 2)).astype(np.float32)
    points = cv2.boxPoints(cv2.minAreaRect(points)) if task == "obb" else points
    return [annotation["category_id"], *(box if task == "detect" else (points / size).clip(0, 1).ravel())]


def write_coco(coco: Path, task: str, root: Path) -> Path:
    kind = "person_keypoints" if task == "pose" else "instances"
    labels = json.loads((coco / f"annotations/{kind}_train2017.json").read_text())
    objects = defaultdict(list)
    for annotation in labels["annotations"]:
        if not annotation["iscrowd"]:
            objects[annotation["image_id"]].append(annotation)
    samples = [
        (
            coco / "train2017" / image["file_name"],
            [row_of(task, each, (image["width"], image["height"])) for each in objects[image["id"]]],
        )
        for image in labels["images"][:EPOCH_LENGTH]
    ]
    splits = {"train": itertools.islice(itertools.cycle(samples), EPOCH_LENGTH), "val": samples[:1]}
    pose = {"nc": 1, "kpt_shape": [17, 3], "flip_idx": COCO_MIRROR_ORDER}
    return setting.write_dataset(root, splits, **(pose if task == "pose" else {"nc": 91}))


def make_trainer(whose: str, task: str, data: Path, options: argparse.Namespace) -> Any:
    model = f"yolo26n{setting.MODEL_SUFFIXES[task]}.yaml"
    # Without `augmentations`, the work would depend on whether Albumentations is installed.
    fixed = {"data": str(data), "model": model, "task": task, "augmentations": [], "device": options.device}
    trainer = setting.trainer_class(whose, task)(overrides={**fixed, **options.settings})
    trainer.setup_model()
    return trainer


def batches_of(trainer: Any, workers: int) -> Batches:
    trainer = copy.copy(trainer)
    trainer.args = copy.copy(trainer.args)
    trainer.args.workers = workers  # only now, because on a CPU the constructor sets it to 0
    with closing(trainer.get_dataloader(trainer.data["train"], BATCH_SIZE, rank=-1)) as loader:
        for trainer.epoch in itertools.count():
            for batch in loader:
                yield batch["img"].to(trainer.device, non_blocking=True), batch


def census(trainer: Any) -> list[str]:
    """Objects an image, and the quartiles of their sizes as a share of the image's side."""
    with closing(batches_of(trainer, 0)) as batches:
        boxes = torch.cat([batch["bboxes"] for _, batch in itertools.islice(batches, CENSUS_BATCHES)])
    quartiles = np.quantile(boxes[:, 2:4].prod(dim=1).sqrt().cpu(), (0.25, 0.5, 0.75))
    return [f"{len(boxes) / CENSUS_BATCHES / BATCH_SIZE:.1f}", ", ".join(f"{q:.3f}" for q in quartiles)]


def shown(figure: Spread, digits: int) -> str:
    return "{median:.{0}f} ({min:.{0}f}-{max:.{0}f})".format(digits, **figure)


def compare(task: str, options: argparse.Namespace, folder: Path) -> list[list[str]]:
    data = write_coco(options.data, task, folder / task)
    trainers = {whose: make_trainer(whose, task, data, options) for whose in ("ultralytics", "gpuaug")}
    cores, warm_up = share_of_cores(), EPOCH_LENGTH // BATCH_SIZE if options.settings.get("cache") else 0
    counts = {"ultralytics": sorted({0, max(cores - 1, 1), cores}), "gpuaug": [options.workers]}
    entries = [
        [
            Contender(
                whose,
                f"{whose}, {workers} workers",
                "ours" if whose == "gpuaug" else "peer",
                partial(batches_of, trainer, workers),
                round_size=max(workers, 2),
                extra_warm_up=warm_up if whose == "gpuaug" else 0,
            )
            for workers in counts[whose]
        ]
        for whose, trainer in trainers.items()
    ]
    protocol = Protocol(trainers["gpuaug"].device, BATCH_SIZE, options.seconds)
    return [
        [
            *(task, result["label"], shown(result["images_per_second"], 0), shown(result["speedup"], 2)),
            *census(trainers[whose]),
        ]
        for whose, result in race(entries, protocol, options.repeats, "ultralytics").items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, metavar="COCO")
    parser.add_argument("--tasks", nargs="+", choices=setting.TRAINERS, default=list(setting.TRAINERS))
    parser.add_argument("--settings", type=json.loads, default={}, help='for both, as in {"degrees": 10}')
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--workers", type=int, default=0, help="ours; Ultralytics gets its best count")
    parser.add_argument("--seconds", type=float, default=2.0, help="of each timing")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory(prefix="gpuaug-bench-") as folder:
        setting.go_offline(Path(folder))
        rows = [row for task in options.tasks for row in compare(task, options, Path(folder))]
    print(table(["task", "loader", "images/s", "speed-up", "objects an image", "their sizes"], rows))


if __name__ == "__main__":
    main()
