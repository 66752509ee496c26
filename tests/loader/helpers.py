"""Small datasets, in a module of their own so that spawned workers can import them."""

import io
import multiprocessing
import os
import subprocess
import sys
import threading
from collections.abc import Mapping
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils.data import Dataset, IterableDataset, get_worker_info

import gpuaug
from gpuaug import transforms as T

ROOT = Path(__file__).parents[2]

SLACK = SimpleNamespace(mean=0, most=0)
"""The 8-bit levels by which pictures may further differ while an `every_device` test runs on a GPU.

There the order of a sum follows the batch's shape, and nvJPEG's engines round unlike libjpeg and unlike each
other. Targets get no slack, and `test_gpu.py` compares pictures without any.
"""


def picture(number, height=24, width=32):
    """Smooth, so that JPEG and resampling keep it, and different for each number."""
    knots = np.random.default_rng(number).integers(0, 256, (3, 3, 3), np.uint8)
    return Image.fromarray(knots).resize((width, height), Image.Resampling.BILINEAR)


def encoded(image, kind="JPEG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def write_pictures(folder, count, height=24, width=32):
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:03}.jpg" for number in range(count)]
    for number, path in enumerate(paths):
        picture(number, height + number % 3, width + number % 5).save(path, quality=95)
    return paths


def augment(size=12):
    return T.Compose(
        [T.Resize((size, size)), T.RandomTranslate(0.2), T.RandomHorizontalFlip(), T.RandomExposure((0.5, 1))]
    )


class Files(Dataset):
    def __init__(self, paths, boxes=False):
        self.paths, self.boxes, self.asked = paths, boxes, []

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        self.asked.append(index)
        target = {"boxes": torch.tensor([[8.0, 6, 24, 18]]), "labels": torch.tensor([index]), "id": index}
        return gpuaug.read(self.paths[index]), target if self.boxes else index


class Opened(Dataset):
    """The usual hand-written dataset."""

    def __init__(self, paths, transform):
        self.paths, self.transform = paths, transform

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        return self.transform(self.image(index)), index

    def image(self, index):
        return Image.open(self.paths[index]).convert("RGB")


def to_tensor(*steps):
    from torchvision import transforms

    return transforms.Compose([transforms.Resize((12, 16)), *steps, transforms.ToTensor()])


class Stream(IterableDataset):
    def __init__(self, items):
        self.items = items

    def __iter__(self):
        worker = get_worker_info()
        return iter(self.items if worker is None else self.items[worker.id :: worker.num_workers])


def labels(loader):
    return [batch[1].tolist() for batch in loader]


def assert_same(ours, expected, atol=0.0):
    """The same types all the way down, and the same values."""
    assert type(ours) is type(expected)
    if isinstance(expected, torch.Tensor):
        assert_close(ours.cpu(), expected.cpu(), atol)
        for name in ("format", "canvas_size"):
            assert getattr(ours, name, None) == getattr(expected, name, None)
    elif isinstance(expected, Mapping):
        assert list(ours) == list(expected)
        for key in expected:
            assert_same(ours[key], expected[key], atol)
    elif isinstance(expected, list | tuple):
        for part, expected_part in zip(ours, expected, strict=True):
            assert_same(part, expected_part, atol)
    else:
        assert ours == expected


def assert_close(ours, expected, atol):
    if not (SLACK.most and is_picture(expected)):
        torch.testing.assert_close(ours, expected, rtol=0, atol=atol)
        return
    level = max(1, float(expected.amax() - expected.amin())) / 255 if expected.is_floating_point() else 1
    torch.testing.assert_close(ours, expected, rtol=0, atol=atol + SLACK.most * level)
    assert (ours.double() - expected.double()).abs().mean() <= atol + SLACK.mean * level


def is_picture(tensor):
    """RGB, and not the masks of three objects."""
    return tensor.shape[-3:-2] == (3,) and bool(((tensor != 0) & (tensor != 1)).any())


def running():
    """This process's children, and the threads that are ours."""
    threads = [thread for thread in threading.enumerate() if thread.name.startswith("gpuaug")]
    return {*threads, *multiprocessing.active_children()}


def run_python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def write_yolo(root, count):
    """A YOLO set, whose boxes need their image's size. Some images have none."""
    paths = write_pictures(root / "images", count)
    (root / "labels").mkdir()
    (root / "classes.txt").write_text("cup\njug\n")
    for number, path in enumerate(paths):
        rows = [f"{box % 2} 0.5 0.{4 + box} 0.4 0.3\n" for box in range(number % 4)]
        (root / "labels" / f"{path.stem}.txt").write_text("".join(rows))
    with pytest.warns(gpuaug.GpuaugWarning, match="kept as background"):
        return gpuaug.datasets.load(root)


class Journal:
    """What happened in this process and in its forks."""

    def __init__(self, path):
        self.path = path
        path.touch()

    def note(self, entry):
        with self.path.open("a") as file:
            file.write(f"{entry}\n")

    def take(self):
        entries = self.path.read_text().splitlines()
        self.path.write_text("")
        return entries
