"""Run by torchrun. The arguments are the class folders, a scratch folder, and the libraries to try."""

import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.utils.data import DistributedSampler

import gpuaug
from tests.loader import training
from tests.loader.helpers import Files, assert_same, augment, labels

PATHS, SCRATCH = sorted(Path(sys.argv[1]).glob("*/*.jpg")), Path(sys.argv[2])


def from_all(value):
    values = [None, None]
    dist.all_gather_object(values, value)
    return values


def plain_ddp():
    def make():
        files = [b"", *PATHS[:1] * 11]
        sampler = DistributedSampler(files)
        return gpuaug.DataLoader(Files(files), 2, sampler=sampler, transform=augment(), on_error="skip")

    torch.manual_seed(0)
    loader, batches = make(), []
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Conv2d(3, 1, 1))
    for epoch in range(2):
        loader.sampler.set_epoch(epoch)
        for batch in loader:
            model(batch[0]).sum().backward()
            batches.append(batch)
            if len(batches) == 4:
                state = from_all(loader.state_dict())[0]
        assert [n for batch in labels(batches[-3:]) for n in batch] == [n for n in loader.sampler if n]
    assert len(torch.cat(from_all(torch.cat([images for images, _ in batches]))).unique(dim=0)) == 22
    (resumed := make()).load_state_dict(state)
    assert_same(list(resumed), batches[4:])


def accelerate():
    from accelerate import Accelerator

    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    assert accelerator.num_processes == 2
    training.accelerate_treats_ours_as_its_own(accelerator, PATHS)
    training.accelerates_checkpoints_continue(accelerator, PATHS, SCRATCH / "accelerate")


def lightning():
    def make(**order):
        order = order or {"shuffle": True}
        return gpuaug.DataLoader(Files(PATHS), 2, transform=augment(), seed=1, collate_fn=halved, **order)

    def halved(items):
        images, numbers = torch.utils.data.default_collate(items)
        return [images / 2, numbers]

    own, expected = make(sampler=DistributedSampler(PATHS)), []
    for epoch in range(2):
        own.set_epoch(epoch)
        expected += own
    settings = {"epochs": 2, "strategy": "ddp", "devices": 2}
    assert_same(training.fit(make, SCRATCH, **settings), expected)
    for name, done in {"step=1": 1, "epoch=0": 3}.items():
        resumed = training.fit(make, SCRATCH / name, checkpoint=SCRATCH / f"{name}.ckpt", **settings)
        assert_same(resumed, expected[done:])
    with pytest.raises(gpuaug.ArgumentError, match="would get all"):
        training.fit(lambda: gpuaug.profile(make()), SCRATCH / "profiled", **settings)


dist.init_process_group("gloo")
for check in (plain_ddp, accelerate, lightning):
    if check is plain_ddp or check.__name__ in sys.argv[3:]:
        check()
        (SCRATCH / f"passed-{check.__name__}-{dist.get_rank()}").touch()
dist.barrier()
dist.destroy_process_group()
