"""Our loader in place of one that Ultralytics has built for classification, with its dataset and sampler."""

import copy
from collections.abc import Callable, Iterator
from pathlib import PurePath
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import Dataset, RandomSampler, default_collate
from torchvision.transforms.functional import pil_to_tensor

from gpuaug.decode import EncodedImage
from gpuaug.errors import ArgumentError
from gpuaug.interop.chains import translate_chain
from gpuaug.interop.translator import Form, UntranslatableError
from gpuaug.loader import DataLoader, ranks
from gpuaug.transforms import Transform
from gpuaug.ultralytics import _settings, _stock
from gpuaug.ultralytics._loader import EPOCHS_A_RETRY


class _Files(Dataset[tuple[EncodedImage | Tensor, int]]):
    """Its JPEGs undecoded. Ultralytics loads all else, since OpenCV has its own way with depth and alpha."""

    def __init__(self, source: Any) -> None:
        self._source = copy.copy(source)
        self._source.torch_transforms = pil_to_tensor
        self._loads_all = source.cache_disk or source.cache_ram or _stock.change_in(source, "imread")

    def __len__(self) -> int:
        return len(self._source)

    def __getitem__(self, index: int) -> tuple[EncodedImage | Tensor, int]:
        file, label, *_ = self._source.samples[index]
        if self._loads_all or PurePath(file).suffix.lower() not in (".jpeg", ".jpg"):
            return self._source[index]["img"], label
        return EncodedImage(file), label


class ClassificationLoader:
    """`epoch` gives the trainer's epoch, so that a resumed run gets the batches of an unbroken one."""

    def __init__(self, stock: Any, args: Any, device: torch.device, epoch: Callable[[], int]) -> None:
        self.dataset, self.sampler, self._epoch = stock.dataset, stock.sampler, epoch
        if type(self.sampler) is RandomSampler:  # Without its generator, it follows the seed and the epoch.
            self.sampler = RandomSampler(self.dataset)
        self.batch_size, self.drop_last = stock.batch_size, stock.drop_last
        changes = [_stock.change_in(self.dataset, name) for name in ("__getitem__", "__getitems__")]
        if change := next(
            filter(None, [*changes, stock.collate_fn is not default_collate and "a collate_fn"]), None
        ):
            raise ArgumentError(
                f"gpuaug's trainers cannot honour {change}. Undo that, or leave out trainer=."
            )
        self._finished: list[int] = []
        self.num_workers = min(args.workers, ranks.share_of_cores(), len(stock))
        # The training and the validation loader share the budget.
        budget = _settings.cache_budget(device, getattr(self.sampler, "num_replicas", 1)) // 2
        self._loader = DataLoader(
            _Files(self.dataset),
            self.batch_size,
            sampler=self.sampler,
            drop_last=self.drop_last,
            num_workers=self.num_workers,
            persistent_workers=self.num_workers > 0,
            transform=self._chain(),
            device=device,
            seed=args.seed,
            cache=budget if _settings.caches_in_memory(args) else None,
        )

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Tensor]]:
        epoch = self._epoch()
        self._loader.set_epoch(epoch + EPOCHS_A_RETRY * self._finished.count(epoch))
        self._loader.transform = self._chain()
        for images, labels in self._loader:
            yield {"img": images, "cls": labels}
        self._finished.append(epoch)

    def reset(self) -> None:
        """Nothing is left to do, because each epoch takes up the dataset's chain."""

    def close(self) -> None:
        self._loader.close()

    def _chain(self) -> Transform:
        try:
            return translate_chain(self.dataset.torch_transforms, Form("PIL", torch.uint8))[0]
        except UntranslatableError as error:
            raise ArgumentError(
                f"In the dataset's torch_transforms, {error}. Replace that step, or leave out trainer=."
            ) from None
