"""Our loader, with the attributes and the batches that Ultralytics' training loop expects of its own."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, DistributedSampler

from gpuaug.decode import EncodedImage
from gpuaug.loader import DataLoader, ranks
from gpuaug.ultralytics import _settings
from gpuaug.ultralytics._tasks import Detection, Label, Target


class TrainingSet(Dataset[tuple[EncodedImage | Tensor, Target]]):
    """The files and labels that Ultralytics' dataset has found and checked, as our samples."""

    def __init__(self, source: Any, task: Detection) -> None:
        self.labels: list[Label] = source.labels
        self.im_files: list[str] = source.im_files
        self.task, self.mixes = task, True
        self._decoded_files = source.npy_files if source.cache == "disk" else None

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[EncodedImage | Tensor, Target]:
        return self._image(index), {**self.task.target(self.labels[index]), "position": index}

    def close_mosaic(self, hyp: Any) -> None:
        self.mixes = False

    def _image(self, index: int) -> EncodedImage | Tensor:
        if self._decoded_files is None:
            return EncodedImage(self.im_files[index], labelled_size=self.labels[index]["shape"])
        bgr = np.load(self._decoded_files[index])
        return torch.from_numpy(bgr.transpose(2, 0, 1)[::-1].copy())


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
        self.dataset, self._args, self._epoch = dataset, args, epoch
        sampler: Any = DistributedSampler(dataset, seed=args.seed) if is_distributed else None
        samples = len(sampler or dataset)
        self.batch_size = min(batch_size, samples)
        self.drop_last = bool(args.compile)  # a smaller batch would be compiled for again
        self.num_workers = min(args.workers, ranks.share_of_cores(), samples // self.batch_size)
        budget = _settings.cache_budget(device, sampler.num_replicas if sampler else 1)
        self._loader = DataLoader(
            dataset,
            self.batch_size,
            shuffle=sampler is None,
            sampler=sampler,
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,
            drop_last=self.drop_last,
            device=device,
            seed=args.seed,
            cache=budget if _settings.caches_in_memory(args) else None,
            dtype=torch.uint8,
        )
        self.sampler = self._loader.sampler
        self.reset()

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # A generator, because the trainer asks for an iterator before it closes the mosaic, and again after.
        self._loader.set_epoch(self._epoch())
        task, labels = self.dataset.task, self.dataset.labels
        for images, targets in self._loader:
            own = [labels[target["position"]] for target in targets]
            yield {
                "img": images[:, :1] if task.is_grey else images,
                **task.batch(targets),
                "im_file": tuple(label["im_file"] for label in own),
                "ori_shape": tuple(label["shape"] for label in own),
                "ratio_pad": tuple((task.size / max(label["shape"]),) * 2 for label in own),
                "resized_shape": (tuple(images.shape[2:]),) * len(own),
            }

    def reset(self) -> None:
        """Take up the dataset's settings again. The workers and the cache stay."""
        self._loader.transform = _settings.chain(self._args, self.dataset.task, self.dataset.mixes)

    def close(self) -> None:
        self._loader.close()
