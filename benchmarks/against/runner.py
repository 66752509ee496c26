"""The script that holds one version's loader. It answers each line of JSON on its input with one.

It runs on whichever gpuaug is first on its path, so it uses only the public interface, and none of this
checkout's helpers.
"""

import json
import os
import random
import sys
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from PIL import Image

import gpuaug


class Shuffles:
    """A sampler of seeded shuffles, end to end, that outlasts any run."""

    def __init__(self, images: int) -> None:
        self._images = images

    def __len__(self) -> int:
        return self._images * 10**7

    def __iter__(self) -> Iterator[int]:
        rng = random.Random(0)
        for _ in range(len(self) // self._images):
            yield from rng.sample(range(self._images), self._images)


class OwnDataset:
    """As scripts write them, with DeiT's chain."""

    def __init__(self, folder: str, size: int) -> None:
        from timm.data import create_transform

        policy = {"auto_augment": "rand-m9-mstd0.5-inc1", "re_prob": 0.25, "re_mode": "pixel"}
        self.transform = create_transform(size, is_training=True, interpolation="bicubic", **policy)
        self.paths = sorted(Path(folder).glob("*.jpg"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        return self.transform(Image.open(self.paths[index]).convert("RGB")), index


class Runner:
    def __init__(self) -> None:
        self._loader: Any = None
        self._small: dict[tuple[str, int], Iterator[Any]] = {}

    def where(self) -> str:
        return gpuaug.__file__

    def open(
        self,
        path: str,
        split: str | None,
        images: int,
        preset: str,
        round_size: int,
        folder: str | None = None,
        **options: Any,
    ) -> None:
        self.close()
        dataset, transform = (
            gpuaug.datasets.load(path, split=split, images=folder),
            getattr(gpuaug.presets, preset)(),
        )
        self._loader = gpuaug.DataLoader(dataset, sampler=Shuffles(images), transform=transform, **options)
        self._batches, self._round_size = iter(self._loader), round_size
        self._batch_size = options["batch_size"]
        for _ in range(-(-images // self._batch_size) if options.get("cache") else 1):
            self._next()

    def turn(self, seconds: float, step_ms: float | None) -> dict[str, float]:
        # Untimed, to use up what was prefetched since the last turn.
        for _ in self._window(seconds / 4, least_rounds=3):
            self._next()
        count, start = 0, time.perf_counter()
        for _ in self._window(seconds):
            self._next()
            count += 1
        figures = {"images_per_second": count * self._batch_size / (time.perf_counter() - start)}
        if step_ms:
            figures["wait_share"] = self._wait_share(seconds, step_ms)
        return figures

    def train(self, seconds: float, step_ms: float) -> None:
        """Hold as much memory as a training loop would."""
        for _ in self._window(seconds, least_rounds=3):
            self._next()
            self._images.sum().item()  # Pages count only once they are touched.
            time.sleep(step_ms / 1000)

    def host_cost(self, path: str, chain: str, batch_size: int) -> float:
        """The milliseconds that our Python threads spend on a batch of thumbnails."""
        if (batches := self._small.get((chain, batch_size))) is None:
            import torch

            torch.set_num_threads(1)
            dataset: Any = OwnDataset(path, 16) if chain == "deit" else gpuaug.datasets.load(path)
            own = {} if chain == "deit" else {"transform": gpuaug.presets.tiny_yolo(16)}
            loader = gpuaug.DataLoader(
                dataset, batch_size, None, Shuffles(len(dataset)), num_workers=1, **own
            )
            batches = self._small[chain, batch_size] = iter(loader)
        for count in (8, max(2048 // batch_size, 16)):  # The first few were fetched ahead.
            before = _python_seconds()
            for _ in range(count):
                next(batches)
        return 1000 * (_python_seconds() - before) / count

    def close(self) -> None:
        self._small.clear()
        if self._loader is not None:
            self._loader.close()

    def _wait_share(self, seconds: float, step_ms: float) -> float:
        waiting, start = 0.0, time.perf_counter()
        for _ in self._window(seconds):
            time.sleep(step_ms / 1000)
            stepped = time.perf_counter()
            self._next()
            waiting += time.perf_counter() - stepped
        return waiting / (time.perf_counter() - start)

    def _next(self) -> None:
        self._images = next(self._batches)[0]
        if self._images.is_cuda:
            self._images[0, 0, 0, 0].item()  # Waits for this batch, but not for prefetching on other streams.

    def _window(self, seconds: float, least_rounds: int = 1) -> Iterator[int]:
        end = time.perf_counter() + seconds
        yield from range(least_rounds * self._round_size)
        while time.perf_counter() < end:
            yield from range(self._round_size)


def _python_seconds() -> float:
    return sum(time.clock_gettime(time.pthread_getcpuclockid(t.ident or 0)) for t in threading.enumerate())


def main(answers: int) -> None:
    runner = Runner()
    for line in sys.stdin:
        method, arguments = json.loads(line)
        os.write(answers, json.dumps(getattr(runner, method)(**arguments)).encode() + b"\n")
    runner.close()


if __name__ == "__main__":
    main(int(sys.argv[1]))
