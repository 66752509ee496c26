"""Our loader, with the attributes and the batches that Ultralytics' training loop expects of its own."""

import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import BatchSampler, DistributedSampler, RandomSampler

from gpuaug.loader import DataLoader, ranks
from gpuaug.ultralytics import _settings
from gpuaug.ultralytics._dataset import TrainingSet
from gpuaug.ultralytics._tasks import Target

_FEWEST_PARTNERS = 8
"""Images are mixed within a group of at least this many. Ultralytics' buffer has as many at batch 1."""
EPOCHS_A_RETRY = 1 << 20


class _Groups(BatchSampler):
    """An epoch's first `count` samples. A last group that is too small is filled up with earlier ones."""

    def __init__(self, sampler: Any, size: int, count: int) -> None:
        super().__init__(sampler, size, drop_last=False)
        self.count = count

    def __len__(self) -> int:
        return math.ceil(self.count / self.batch_size)

    def __iter__(self) -> Iterator[list[int]]:
        order = list(self.sampler)[: self.count]
        for start in range(0, self.count, self.batch_size):
            group = order[start : start + self.batch_size]
            yield [*group, *itertools.islice(itertools.cycle(order), max(_FEWEST_PARTNERS - len(group), 0))]


class TrainingLoader:
    """`epoch` gives the trainer's epoch, so that a resumed run gets the batches of an unbroken one."""

    def __init__(
        self,
        dataset: TrainingSet,
        args: Any,
        batch_size: int,
        device: torch.device,
        is_distributed: bool,
        epoch: Callable[[], int],
    ) -> None:
        self.dataset, self._epoch = dataset, epoch
        self._finished: list[int] = []
        self.sampler: Any = (
            DistributedSampler(dataset, seed=args.seed) if is_distributed else RandomSampler(dataset)
        )
        self.batch_size = min(batch_size, len(self.sampler))
        self.drop_last = bool(args.compile)  # a smaller batch would be compiled for again
        self._count = len(self.sampler) - self.drop_last * (len(self.sampler) % self.batch_size)
        group_size = math.ceil(_FEWEST_PARTNERS / self.batch_size) * self.batch_size
        groups = _Groups(self.sampler, group_size, self._count)
        self.num_workers = min(args.workers, ranks.share_of_cores(), len(groups))
        budget = _settings.cache_budget(device, getattr(self.sampler, "num_replicas", 1))
        self._loader = DataLoader(
            dataset,
            batch_sampler=groups,
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,
            transform=dataset.chain,
            device=device,
            seed=args.seed,
            cache=budget if _settings.caches_in_memory(args) else None,
            dtype=torch.uint8,
        )

    def __len__(self) -> int:
        return math.ceil(self._count / self.batch_size)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # A generator, because the trainer asks for an iterator before it closes the mosaic, and again after.
        epoch, left = self._epoch(), self._count
        # After a NaN the trainer repeats an epoch, which the same batches would only spoil again.
        self._loader.set_epoch(epoch + EPOCHS_A_RETRY * self._finished.count(epoch))
        self._loader.transform = self.dataset.chain
        for images, targets in self._loader:
            count = min(len(images), left)
            left -= count
            for start in range(0, count, self.batch_size):
                part = slice(start, min(start + self.batch_size, count))
                yield self._batch(images[part], targets[part])
        self._finished.append(epoch)

    def reset(self) -> None:
        """Nothing is left to do, because each epoch takes up the dataset's chain."""

    def close(self) -> None:
        self._loader.close()

    def _batch(self, images: Tensor, targets: list[Target]) -> dict[str, Any]:
        task, labels = self.dataset.task, [self.dataset.labels[target["position"]] for target in targets]
        return {
            "img": images[:, :1] if task.is_grey else images,
            **task.batch(targets),
            "im_file": tuple(label["im_file"] for label in labels),
            "ori_shape": tuple(label["shape"] for label in labels),
            "ratio_pad": tuple((task.size / max(label["shape"]),) * 2 for label in labels),
            "resized_shape": (tuple(images.shape[2:]),) * len(labels),
        }
