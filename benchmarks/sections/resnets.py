"""Steps a second of ResNet-18 and ResNet-50 under autocast, fed by each loader and by none."""

import itertools
from argparse import Namespace
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torchvision.models import resnet18, resnet50

from benchmarks import peers
from benchmarks.sections import scripts
from benchmarks.sections.training import NO_LOADING, OUR_WORKERS, WINDOW, Training
from gpuaug.bench.contenders import BASELINE, Job
from gpuaug.bench.race import standings
from gpuaug.bench.timing import Batch, Contender, Step
from gpuaug.bench.workloads import image_folder

BATCH_SIZE, SIZE = 128, 224
MODELS = {"ResNet-18": resnet18, "ResNet-50": resnet50}


def measure(job: Job, options: Namespace) -> Iterator[dict[str, Any]]:
    if job.device.type == "cpu" and not options.only:
        yield {"not_measured": "a step takes seconds on a CPU, so there it needs `--only resnets`"}
        return
    job = replace(job, batch_size=options.batch_size or BATCH_SIZE, size=options.size or SIZE)
    images = torch.randn(job.batch_size, 3, job.size, job.size, device=job.device)
    ready = images, torch.zeros(job.batch_size, dtype=torch.int64, device=job.device)
    others, lacking = peers.installed_entries({"dali_classification": ("nvidia.dali",)}, job)
    facts = {"batch_size": job.batch_size, "size": job.size, "not_installed": lacking}
    facts["handicap"] = scripts.handicap(job)
    done: list[dict[str, Any]] = []
    with TemporaryDirectory(prefix="gpuaug-resnets-") as folder:
        dataset = image_folder(job, Path(folder))
        entries = [
            [Contender(NO_LOADING, "no loading", "limit", lambda: (ready for _ in itertools.count()))],
            [scripts.as_a_script(job, scripts.OURS, dataset, OUR_WORKERS)],
            *others,
            [scripts.as_a_script(job, BASELINE, dataset, scripts.on_every_core(job))],
        ]
        for name, build in MODELS.items():
            step = training_step(build(num_classes=max(1000, len(dataset.classes))), ready)
            protocol = Training(job.device, job.batch_size, WINDOW * options.seconds, step=step)
            for standing in standings(entries, protocol, options.repeats, NO_LOADING, goes_on=True):
                yield {"cases": [*done, case := {"name": name} | facts | standing]}
            done.append(case)


def training_step(model: torch.nn.Module, example: Batch) -> Step:
    """Forward, loss, backward and SGD, already run so that cuDNN has chosen its kernels."""
    device = example[0].device
    torch.backends.cudnn.benchmark = True
    model.to(device, memory_format=torch.channels_last)
    # A small rate keeps the weights finite: a GPU is faster on NaNs.
    optimizer = torch.optim.SGD(model.parameters(), 1e-6, momentum=0.9, weight_decay=1e-4)

    def step(images: torch.Tensor, labels: torch.Tensor) -> None:
        optimizer.zero_grad()
        with torch.autocast(device.type):  # with no scaler, which would wait for the device at each step
            loss = torch.nn.functional.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()

    for _ in range(5 if device.type == "cuda" else 1):
        step(*example)
    return step
