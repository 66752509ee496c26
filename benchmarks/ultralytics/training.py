"""Does a detector learn as well with our trainer as with Ultralytics', and in what time?

    python -m benchmarks.ultralytics.training --data BCCD --seeds 0 1 2

Each run trains from scratch on the split "train", and is scored once, at the end, on "val".
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import gpuaug
from benchmarks.markdown import table
from benchmarks.ultralytics import setting


def write_boxes(data: Path, root: Path) -> Path:
    splits = {}
    for split in ("train", "val"):
        dataset, splits[split] = gpuaug.datasets.load(data, split), []
        for image, target in (dataset[index] for index in range(len(dataset))):
            size, corners = image.size[::-1], target["boxes"].view(-1, 2, 2).numpy()
            objects = zip(target["labels"].tolist(), corners, strict=True)
            rows = [[label, *setting.relative_box(box, size)] for label, box in objects]
            splits[split].append((Path(image.path), rows))
    return setting.write_dataset(root, splits, names=dataset.classes)


def run(whose: str, seed: int, data: Path, options: argparse.Namespace) -> list[str]:
    from ultralytics import YOLO

    model, start = YOLO(options.model), time.perf_counter()
    metrics = model.train(
        trainer=setting.trainer_class(whose, "detect"),
        **{name: getattr(options, name) for name in ("imgsz", "epochs", "close_mosaic", "batch", "device")},
        data=str(data),
        seed=seed,
        nbs=options.batch,  # a step for each batch, as there are so few
        augmentations=[],
        amp=False,  # whose check would download weights
        val=False,
        plots=False,
        save=False,
    )
    seconds = time.perf_counter() - start
    return [whose, str(seed), f"{metrics.box.map50:.3f}", f"{metrics.box.map:.3f}", f"{seconds:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, required=True, help="any dataset of boxes that gpuaug reads")
    parser.add_argument("--trainers", nargs="+", default=(both := ["ultralytics", "gpuaug"]), choices=both)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--model", default="yolov8n.yaml")
    parser.add_argument("--device", default="cpu")
    for name, default in {"imgsz": 128, "epochs": 15, "close-mosaic": 3, "batch": 8}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with TemporaryDirectory(prefix="gpuaug-bench-") as folder:
        setting.go_offline(Path(folder))
        data = write_boxes(options.data, Path(folder, "data"))
        rows = [run(whose, seed, data, options) for seed in options.seeds for whose in options.trainers]
    print(table(["trainer", "seed", "mAP50", "mAP50-95", "seconds"], rows))


if __name__ == "__main__":
    main()
