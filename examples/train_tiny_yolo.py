"""Train tiny-YOLO v1 on any detection dataset that gpuaug reads.

    python examples/train_tiny_yolo.py VOCdevkit/VOC2007
    python examples/train_tiny_yolo.py BCCD --size 160 --grid 10 --width 0.25    # minutes on a CPU
    torchrun --nproc-per-node 4 examples/train_tiny_yolo.py VOCdevkit/VOC2007

Run it again with the same --out to go on from the last checkpoint. It needs `pip install ".[examples]"`.
The model and the loss are the benchmark's own, and not public: copy them if you build on this script.
"""

import argparse
import math
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch
from rich.console import Console
from rich.progress import Progress
from torch import distributed, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim.lr_scheduler import LambdaLR
from torch.utils.data import DistributedSampler
from torchmetrics.detection import MeanAveragePrecision
from torchvision.transforms.v2.functional import resize, to_dtype
from torchvision.utils import draw_bounding_boxes, save_image

import gpuaug
from gpuaug import transforms as T
from gpuaug.bench.loss import yolo_loss
from gpuaug.bench.model import TinyYolo, detect

# What a resumed run must keep.
SETTINGS = ("batch_size", "learning_rate", "size", "grid", "width", "head", "seed")


def make_optimizer(model: nn.Module, rate: float, steps: int) -> tuple[torch.optim.Optimizer, LambdaLR]:
    """AdamW, which needs far fewer steps from scratch than the paper's SGD; a warm-up, then a cosine."""
    optimizer = torch.optim.AdamW(model.parameters(), rate, weight_decay=0.05)

    def factor(step: int) -> float:
        return min(1, (step + 1) / (0.05 * steps)) * (1 + math.cos(math.pi * step / steps)) / 2

    return optimizer, LambdaLR(optimizer, factor)


def train_step(
    model: nn.Module, schedule: LambdaLR, images: torch.Tensor, targets: list[dict]
) -> torch.Tensor:
    loss = yolo_loss(model(images), targets, images.shape[-1])
    schedule.optimizer.zero_grad()
    loss.backward()
    schedule.optimizer.step()
    schedule.step()
    return loss.detach()


@torch.no_grad()
def mean_average_precision(model: nn.Module, batches: Iterable) -> float:
    """mAP at an IoU of 0.5. Stretching an image changes no IoU, so the boxes can stay at the model's size."""
    metric = MeanAveragePrecision(iou_thresholds=[0.5], sync_on_compute=False)
    model.eval()
    for images, targets in batches:
        truth = [{key: t[key] for key in ("boxes", "labels", "iscrowd") if key in t} for t in targets]
        metric.update(detect(model(images), images.shape[-1]), truth)
    model.train()
    return float(metric.compute()["map_50"])


@torch.no_grad()
def draw_detections(model: nn.Module, images: torch.Tensor, classes: list[str], path: Path) -> None:
    side, pictures = 448, []
    detections = detect(model.eval()(images), side, min_score=0.2)
    for image, found in zip(images, detections, strict=True):
        picture = resize(to_dtype(image.cpu(), torch.uint8, scale=True), [side, side])
        if len(found["boxes"]):
            labels = found["labels"].tolist()
            names = [f"{classes[k]} {score:.2f}" for k, score in zip(labels, found["scores"], strict=True)]
            colours: list[Any] = [("red", "blue", "green", "magenta", "darkorange")[k % 5] for k in labels]
            picture = draw_bounding_boxes(picture, found["boxes"].cpu(), names, colours, width=2)
        pictures.append(picture / 255)
    save_image(pictures, path, nrow=3)


def load_boxes(path: Path, split: str, images: Path | None) -> gpuaug.datasets.Dataset:
    dataset = gpuaug.datasets.load(path, split=split or None, images=images)
    if not (isinstance(target := dataset[0][1], dict) and "boxes" in target):
        raise gpuaug.DatasetError(f"{path} has no boxes")
    return dataset


def resume(checkpoint: Path, settings: dict[str, Any], parts: dict[str, Any]) -> None:
    saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
    try:
        for name, value in saved["settings"].items():
            if value != settings[name]:
                raise gpuaug.StateError(f"it has --{name.replace('_', '-')} {value}, not {settings[name]}")
        for name, part in parts.items():
            part.load_state_dict(saved[name])
    except gpuaug.StateError as error:
        raise gpuaug.StateError(f"{checkpoint} is another run's: {error}. Choose another --out.") from None


def train(options: argparse.Namespace, device: torch.device) -> None:
    is_distributed = distributed.is_initialized()
    is_first = not is_distributed or distributed.get_rank() == 0
    torch.manual_seed(options.seed)
    torch.backends.cudnn.benchmark = True

    train_set = load_boxes(options.data, options.train_split, options.images)
    val_set = load_boxes(options.data, options.val_split, options.images)
    # On a GPU the step is bound by Python, so the loader's Python is better off in other processes.
    workers = (2 if device.type == "cuda" else 0) if options.workers is None else options.workers
    loader = gpuaug.DataLoader(
        train_set,
        options.batch_size,
        shuffle=not is_distributed,
        sampler=DistributedSampler(train_set, seed=options.seed) if is_distributed else None,
        num_workers=workers,
        persistent_workers=workers > 0,
        transform=gpuaug.presets.tiny_yolo(options.size),
        device=device,
        seed=options.seed,
    )
    stretch = T.Resize((options.size, options.size))
    val_loader = gpuaug.DataLoader(val_set, options.batch_size, transform=stretch, device=device)

    model = TinyYolo(len(train_set.classes), options.size, options.grid, options.width, options.head)
    model.to(device)
    steps = options.epochs * len(loader)
    optimizer, schedule = make_optimizer(model, options.learning_rate, steps)
    # The loader comes first, because it is the one to notice another dataset.
    parts: dict[str, Any] = {"loader": loader, "model": model, "optimizer": optimizer, "schedule": schedule}
    settings = {name: getattr(options, name) for name in SETTINGS}
    checkpoint = options.out / "checkpoint.pt"
    options.out.mkdir(parents=True, exist_ok=True)
    console = Console(quiet=not is_first)
    if checkpoint.exists():
        resume(checkpoint, settings, parts)
        console.print(f"Resuming after step {schedule.last_epoch}")
    trained = DistributedDataParallel(model) if is_distributed else model

    def save() -> None:
        if is_first:
            # By way of another name, so that an interrupted write does not cost the last checkpoint.
            states = {name: part.state_dict() for name, part in parts.items()}
            torch.save({"settings": settings, **states}, options.out / "partial.pt")
            os.replace(options.out / "partial.pt", checkpoint)

    step = schedule.last_epoch
    last_step = min(steps, options.stop_after or steps)
    with Progress(console=console) as progress:
        task = progress.add_task("Training", total=steps, completed=step)
        while step < last_step:
            # Each pass is the next epoch or, after `load_state_dict`, the rest of the saved one.
            for images, targets in loader:
                loss = train_step(trained, schedule, images, targets)
                step += 1
                progress.advance(task)
                if step % 20 == 0:  # Reading the loss makes the host wait for the GPU.
                    progress.update(task, description=f"Loss {loss.item():.2f}")
                if step % options.save_every == 0 or step == last_step:
                    save()
                    if is_first:
                        console.print(f"Step {step}: mAP@0.5 {mean_average_precision(model, val_loader):.3f}")
                if step == last_step:
                    break

    if is_first:
        images, _ = next(iter(val_loader))
        draw_detections(model, images[:6], list(train_set.classes), options.out / "detections.png")
        console.print(f"The checkpoint and a picture of its detections are in {options.out}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("data", type=Path, help="a dataset with boxes, in any format that gpuaug reads")
    add("--images", type=Path, help="its images, if they are not where its labels say")
    add("--train-split", default="train", help='"" if the dataset has no splits')
    add("--val-split", default="val", help="likewise")
    add("--out", type=Path, default=Path("runs/tiny-yolo"))
    add("--epochs", type=int, default=100)
    add("--batch-size", type=int, default=18, help="for each process")
    add("--learning-rate", type=float, default=2e-3)
    add("--size", type=int, default=448)
    add("--grid", type=int, default=7)
    add("--width", type=float, default=1.0, help="a factor on the number of filters")
    add(
        "--head",
        choices=("conv", "linear"),
        default="conv",
        help="linear is the paper's, and needs more data",
    )
    add("--workers", type=int, help="processes that read and plan batches (default: 2 on a GPU, else 0)")
    add("--seed", type=int, default=0)
    add("--save-every", type=int, default=500, metavar="STEPS", help="also how often to validate")
    add("--stop-after", type=int, metavar="STEP", help="save and stop early, as on a time-limited queue")
    options = parser.parse_args(arguments)
    if min(options.epochs, options.save_every) < 1:
        parser.error("--epochs and --save-every must be 1 or more")

    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
    if distributed.is_torchelastic_launched():
        distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        train(options, device)
    except gpuaug.Error as error:
        hints = {"split=": '--train-split and --val-split, and "" leaves it out', "images=": "--images"}
        advice = "".join(f"Here {word} is {flags}.\n" for word, flags in hints.items() if word in str(error))
        parser.exit(1, f"error: {error}\n{advice}")
    finally:
        if distributed.is_initialized():
            distributed.destroy_process_group()


if __name__ == "__main__":
    main()
