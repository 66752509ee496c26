"""The images that every contender loads, and the order in which it loads them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

from gpuaug import datasets
from gpuaug.bench.synthetic import write_synthetic_set
from gpuaug.datasets._load import open_source
from gpuaug.decode import probe
from gpuaug.errors import DatasetError

SYNTHETIC_IMAGES = 100
MAX_IMAGES = 1000


class Photo(NamedTuple):
    path: str
    boxes: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class Photos:
    """The first images of a gpuaug dataset, also as plain paths and arrays for the other libraries."""

    path: Path
    split: str | None
    dataset: Any
    samples: list[Photo]
    images: Path | None = None

    @classmethod
    def load(
        cls, path: Path, limit: int | None = None, split: str | None = None, images: Path | None = None
    ) -> "Photos":
        dataset: Any = datasets.load(path, split=split, images=images)
        samples = []
        for index in range(min(len(dataset), limit or len(dataset))):
            image, target = dataset[index]
            probe(image)  # Names a bad file now, and leaves every file in the page cache.
            found = target if isinstance(target, dict) else {"labels": [target]}
            boxes = np.asarray(found.get("boxes", []), np.float32).reshape(-1, 4)
            samples.append(Photo(image.path, boxes, np.asarray(found.get("labels", []), np.int64)))
        return cls(path, split, dataset, samples, images)

    def require_boxes(self) -> None:
        if not any(len(photo.boxes) for photo in self.samples):
            raise DatasetError("the data has no boxes, so it suits only --workload classification")

    def describe(self) -> dict[str, Any]:
        sizes = [Path(photo.path).stat().st_size for photo in self.samples]
        boxes = sum(len(photo.boxes) for photo in self.samples)
        return {"images": len(sizes), "boxes": boxes, "mean_kilobytes": float(np.mean(sizes)) / 1000}


@contextmanager
def real_or_synthetic(
    path: Path | None, limit: int | None, split: str | None, images: Path | None = None
) -> Iterator[tuple[Photos, Path]]:
    """The photos at `path`, or generated ones; and a scratch folder that lives as long as they do."""
    with TemporaryDirectory(prefix="gpuaug-bench-") as scratch:
        if path is None:
            path = Path(scratch, "synthetic")
            write_synthetic_set(path, limit or SYNTHETIC_IMAGES)
        if split is None:
            split = open_source(path, images=images)[0].training_split()
        yield Photos.load(path, limit or MAX_IMAGES, split, images), Path(scratch)


class LongEpoch:
    """A sampler of seeded shuffles, end to end. An epoch of 100 images would time only its start."""

    LENGTH = 1_000_000

    def __init__(self, images: int, length: int = LENGTH) -> None:
        self._images = images
        self._length = length

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[int]:
        rng = np.random.default_rng(0)
        for start in range(0, self._length, self._images):
            yield from rng.permutation(self._images)[: self._length - start].tolist()
