"""Common scripts: on torch's loader with a worker on every core, and with only the import changed."""

from argparse import Namespace
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import torch
from PIL import Image
from torch.utils.data import Dataset
from torchvision.transforms import v2

import gpuaug
from benchmarks import peers
from benchmarks.recipes import chains
from gpuaug.bench.contenders import BASELINE, Job, count_of_workers
from gpuaug.bench.race import standings
from gpuaug.bench.timing import Batches, Contender, Protocol
from gpuaug.bench.workloads import image_folder
from gpuaug.loader.ranks import share_of_cores

BATCH_SIZE, SIZE = 64, 224
OURS = "import"


class WithPillow(Dataset):
    def __init__(self, job: Job, transform: Any) -> None:
        self.paths, self.transform = [photo.path for photo in job.photos.samples], transform

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index


class WithOpenCV(WithPillow):
    def __getitem__(self, index: int) -> tuple[Any, int]:
        import cv2

        image = cv2.cvtColor(cv2.imread(self.paths[index]), cv2.COLOR_BGR2RGB)
        return self.transform(image=image)["image"], index


def _own(job: Job, folder: Path) -> Dataset:
    return WithPillow(job, image_folder(job, folder, v2.ColorJitter(0.4, 0.4, 0.4, 0.1)).transform)


def _timm(job: Job, folder: Path) -> Dataset:
    from timm.data import ImageDataset

    return ImageDataset(image_folder(job, folder).root, transform=chains.deit(job.size))


def _albumentations(job: Job, folder: Path) -> Dataset:
    import cv2

    cv2.setNumThreads(0)  # as Albumentations advises, or each worker would start a thread for every core
    return WithOpenCV(job, chains.albumentations(job.size))


class WithProcessor(WithPillow):
    def __getitem__(self, index: int) -> tuple[Any, int]:
        image = Image.open(self.paths[index]).convert("RGB")
        return self.transform(image, return_tensors="pt")["pixel_values"][0], index


def _vit_processor(job: Job, folder: Path) -> Dataset:
    from transformers import ViTImageProcessor

    return WithProcessor(job, ViTImageProcessor(size={"height": job.size, "width": job.size}))


class Script(NamedTuple):
    dataset: Callable[[Job, Path], Dataset]
    needs: tuple[str, ...] = ()


SCRIPTS = {
    "an own dataset": Script(_own),
    "`ImageFolder` with RandAugment": Script(lambda job, folder: image_folder(job, folder, v2.RandAugment())),
    "timm": Script(_timm, ("timm",)),
    "a ViT processor": Script(_vit_processor, ("transformers",)),
    "OpenCV with Albumentations": Script(_albumentations, peers.LOADERS["albumentations_pipeline"]),
}


def measure(job: Job, options: Namespace) -> Iterator[dict[str, Any]]:
    job = replace(job, batch_size=options.batch_size or BATCH_SIZE, size=options.size or SIZE)
    protocol, workers = Protocol(job.device, job.batch_size, options.seconds), on_every_core(job)
    # A script has its model on the GPU by now, and that is how the loader knows where to draw.
    _model = torch.zeros(1, device=job.device)
    done: list[dict[str, Any]] = []
    for name, script in SCRIPTS.items():
        case = facts = {
            "name": name,
            "batch_size": job.batch_size,
            "size": job.size,
            "handicap": handicap(job),
        }
        if lacking := peers.not_installed(script.needs):
            case = facts | {"contenders": {}, "not_installed": {name: lacking}}
        else:
            with TemporaryDirectory(prefix="gpuaug-script-") as folder:
                dataset = script.dataset(job, Path(folder))
                entries = [[as_a_script(job, key, dataset, workers)] for key in (BASELINE, OURS)]
                for standing in standings(entries, protocol, options.repeats, BASELINE, goes_on=True):
                    yield {"cases": [*done, case := facts | standing]}
        done.append(case)
    yield {"cases": done}


def on_every_core(job: Job) -> int:
    """The workers for torch's loader, as far as /dev/shm has room for their batches of floats."""
    return (
        max(job.workers) if job.workers else min(share_of_cores(), max(job.worker_counts(bytes_per_value=4)))
    )


def handicap(job: Job) -> str | None:
    if job.workers or (workers := on_every_core(job)) == share_of_cores():
        return None
    return f"/dev/shm has room for the batches of only {count_of_workers(workers)}"


def as_a_script(job: Job, key: str, dataset: Dataset, workers: int) -> Contender:
    """The loop of a classification script, on torch's loader for the baseline and else on gpuaug's."""
    library = torch.utils.data if key == BASELINE else gpuaug
    details: dict[str, Any] = {"workers": workers}

    def start() -> Batches:
        options = {"sampler": job.epoch(), "num_workers": workers, "pin_memory": job.device.type == "cuda"}
        loader = library.DataLoader(dataset, job.batch_size, **options)
        try:
            for images, labels in loader:
                details["arrives_on"] = str(images.device)
                yield images.to(job.device, non_blocking=True), labels.to(job.device, non_blocking=True)
        finally:
            if library is gpuaug:
                loader.close()

    name, role = (
        ("torch's loader", "peer") if key == BASELINE else ("gpuaug, only the import changed", "ours")
    )
    return Contender(
        key, f"{name}, {count_of_workers(workers)}", role, start, max(workers, 2), details=details
    )
