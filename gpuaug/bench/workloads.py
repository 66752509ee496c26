"""The three jobs that the benchmark can time: who competes, and which training step they feed."""

import importlib.util
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn
from torchvision.datasets import ImageFolder
from torchvision.models import resnet18
from torchvision.transforms import v2

import gpuaug
from gpuaug.bench.contenders import (
    BASELINE,
    WITHOUT_WORKERS,
    Job,
    RecipeDataset,
    on_plain_torch_loader,
    on_torch_loader,
    our_backends,
    ours_with_workers,
)
from gpuaug.bench.loss import yolo_loss
from gpuaug.bench.model import TinyYolo
from gpuaug.bench.photos import Photo
from gpuaug.bench.race import Entry
from gpuaug.bench.timing import Step, synchronize
from gpuaug.bench.torchvision_recipe import TorchvisionDataset
from gpuaug.errors import ArgumentError, UnavailableError
from gpuaug.presets import _IMAGENET_MEAN, _IMAGENET_STD
from gpuaug.transforms import Transform

STRIDE = 64


@dataclass(frozen=True)
class Workload:
    recipe: str
    model: str
    batch_size: int
    size: int
    cpu_steps: int
    entries: Callable[[Job, Path], list[Entry]]
    step: Callable[[Job], Step]


def detection_entries(job: Job, scratch: Path) -> list[Entry]:
    return _against(job, "torchvision", TorchvisionDataset, gpuaug.presets.tiny_yolo(job.size))


def mosaic_entries(job: Job, scratch: Path) -> list[Entry]:
    if importlib.util.find_spec("cv2") is None:
        raise UnavailableError("the mosaic baseline needs OpenCV: pip install opencv-python-headless")
    from gpuaug.bench.opencv_recipes import MosaicDataset

    return _against(job, "OpenCV by hand", MosaicDataset, gpuaug.presets.yolo(job.size))


def _against(job: Job, name: str, baseline: type[RecipeDataset], transform: Transform) -> list[Entry]:
    job.photos.require_boxes()
    dataset = baseline(job.photos.samples, job.size)
    return [
        on_torch_loader(job, WITHOUT_WORKERS, name, dataset, [0]),
        on_torch_loader(job, BASELINE, name, dataset),
        *our_backends(job, job.photos.dataset, transform=transform),
        ours_with_workers(job, job.photos.dataset, transform=transform),
    ]


def classification_entries(job: Job, scratch: Path) -> list[Entry]:
    dataset = image_folder(job, scratch / "classes", v2.ColorJitter(0.4, 0.4, 0.4, 0.1))
    return [
        on_plain_torch_loader(job, WITHOUT_WORKERS, "torchvision", dataset, [0]),
        on_plain_torch_loader(job, BASELINE, "torchvision", dataset, job.worker_counts(bytes_per_value=4)),
        *our_backends(job, dataset, strict=True),
        ours_with_workers(job, dataset, strict=True),
    ]


def image_folder(job: Job, root: Path, *colour: v2.Transform) -> ImageFolder:
    """The job's photos, copied to `root`, under ImageNet's usual chain."""
    transform = v2.Compose(
        [
            v2.RandomResizedCrop(job.size),
            v2.RandomHorizontalFlip(),
            *colour,
            v2.ToImage(),
            v2.ToDtype(torch.float32, scale=True),
            v2.Normalize(_IMAGENET_MEAN, _IMAGENET_STD),
        ]
    )
    write_class_folders(job.photos.samples, root)
    # Every file counts, whatever its extension, so that the sampler's indices all exist.
    return ImageFolder(root, transform, is_valid_file=bool)


def write_class_folders(samples: list[Photo], root: Path) -> None:
    """Copy each image into the folder of its first label."""
    for index, photo in enumerate(samples):
        folder = root / (str(photo.labels[0]) if len(photo.labels) else "empty")
        folder.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo.path, folder / f"{index}{Path(photo.path).suffix}")


def check_detector_size(size: int) -> None:
    if size % STRIDE or size == STRIDE:
        raise ArgumentError(f"tiny-YOLO needs a --size of {2 * STRIDE}, {3 * STRIDE}, ..., got {size}")


def detection_step(job: Job) -> Step:
    classes = max(20, len(job.photos.dataset.classes))
    model = TinyYolo(classes, job.size, job.size // STRIDE)
    boxes, labels = torch.tensor([[8.0, 8, 40, 40]], device=job.device), torch.tensor([0], device=job.device)
    targets = [{"boxes": boxes, "labels": labels}] * job.batch_size
    return _warm_step(job, model, lambda output, targets: yolo_loss(output, targets, job.size), targets)


def classification_step(job: Job) -> Step:
    model = resnet18(num_classes=max(1000, len(job.photos.dataset.classes) + 1))
    labels = torch.zeros(job.batch_size, dtype=torch.int64, device=job.device)
    return _warm_step(job, model, nn.functional.cross_entropy, labels)


def _warm_step(job: Job, model: nn.Module, loss: Callable[..., Tensor], example_targets: object) -> Step:
    """Forward, loss and backward, already run so that cuDNN has chosen its kernels."""
    torch.backends.cudnn.benchmark = True
    model.to(job.device)

    def step(images: Tensor, targets: object) -> None:
        model.zero_grad()
        loss(model(images), targets).backward()

    for _ in range(1 if job.device.type == "cpu" else 5):
        step(torch.rand(job.batch_size, 3, job.size, job.size, device=job.device), example_targets)
    synchronize(job.device)
    return step


WORKLOADS = {
    "detection": Workload("tiny-YOLO recipe", "tiny-YOLO v1", 18, 448, 1, detection_entries, detection_step),
    "classification": Workload(
        "ImageNet recipe", "ResNet-18", 64, 224, 0, classification_entries, classification_step
    ),
    "mosaic": Workload("YOLO mosaic recipe", "tiny-YOLO v1", 16, 640, 0, mosaic_entries, detection_step),
}
