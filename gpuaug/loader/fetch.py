"""torch's own machinery, which samples, runs the workers and calls the user's dataset."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, IterableDataset, get_worker_info

from gpuaug.decode import EncodedImage
from gpuaug.errors import ImageError
from gpuaug.interop.torchvision import Routed
from gpuaug.loader.items import ByValue, image_of, map_tensors
from gpuaug.loader.order import Order
from gpuaug.loader.route import Route


@dataclass
class Raw:
    """A batch's items on their way to us. `None` means that our threads will fetch them."""

    items: list[Any] | None


class Thinned(NamedTuple):
    """A batch that is not ours, collated without the samples that were skipped."""

    batch: Any
    errors: list[ImageError | None]


@dataclass
class Triage:
    """Stands in for `collate_fn`: items that we render pass uncollated, and others get the user's."""

    collate_fn: Callable[[Any], Any]
    batched: bool
    ours: bool

    def __call__(self, fetched: Any) -> Any:
        items = fetched if self.batched else [fetched]
        if not self.ours and not isinstance(items, list):  # a `__getitems__` that collates
            return self.collate_fn(fetched)
        if self.ours or any(isinstance(image_of(item), EncodedImage) for item in items):
            items = [_loaded(item) for item in items]
            if get_worker_info() is not None:
                return Raw(map_tensors(items, ByValue.if_small))
            return Raw([_copied(items[0])] if len(items) == 1 else items)
        sound = [item for item in items if not isinstance(item, ImageError)]
        if len(sound) == len(items):
            return self.collate_fn(fetched)
        errors = [item if isinstance(item, ImageError) else None for item in items]
        return Thinned(self.collate_fn(sound) if sound else None, errors)


def _loaded(item: Any) -> Any:
    """A lazy PIL image is not safe to load on two of our threads at once."""
    if isinstance(image := image_of(item), Image.Image):
        try:
            image.load()
        except OSError as error:
            return ImageError(str(getattr(image, "filename", "") or "a PIL image"), str(error))
    return item


def _copied(item: Any) -> Any:
    """With batches of one, torch lets a dataset refill the same array for each item. We read ahead."""
    if isinstance(item, np.ndarray):
        return item.copy()
    if isinstance(item, Tensor):
        return item.clone()
    if type(item) is dict:
        return {key: _copied(value) for key, value in item.items()}
    return type(item)(map(_copied, item)) if type(item) in (tuple, list) else item


class Tolerant(Dataset[Any]):
    """Gives a bad image's error as its item, so that the rest of the batch survives."""

    def __init__(self, dataset: Any) -> None:
        vars(self)["_dataset"] = dataset

    def __getattr__(self, name: str) -> Any:  # for a `worker_init_fn` that looks at the worker's dataset
        if name.startswith("__") or name == "_dataset":
            raise AttributeError(name)
        return getattr(self._dataset, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._dataset, name, value)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: Any) -> Any:
        try:
            return self._dataset[index]
        except ImageError as error:
            return ImageError(error.source, error.reason)

    def __getitems__(self, indices: list[Any]) -> list[Any]:
        if not getattr(self._dataset, "__getitems__", None):
            return [self[index] for index in indices]
        try:
            return self._dataset.__getitems__(indices)
        except ImageError:
            return [self[index] for index in indices]


class _Nothing(Dataset[Any]):
    def __getitem__(self, index: Any) -> None:
        return None

    def __getitems__(self, indices: Any) -> None:
        return None


def _unfetched(_: Any) -> Raw:
    return Raw(None)


class _Feed:
    """The sampler of a torch loader that may outlive an epoch."""

    order: Order

    def __iter__(self) -> Iterator[Any]:
        return iter(self.order)


class Fetcher:
    """A stock `DataLoader` with the user's settings."""

    def __init__(self, loader: Any, route: Route) -> None:
        self.signature = self.signature_of(loader, route)
        self._feed, self._started = _Feed(), False
        self._persistent, self._has_workers = loader.persistent_workers, loader.num_workers > 0
        self.on_threads = fetches_on_threads(loader, route)
        self.batched = batched = loader.batch_sampler is not None
        dataset = route.dataset
        if isinstance(dataset, IterableDataset):
            sampling = {"batch_size": loader.batch_size, "drop_last": loader.drop_last}
        else:
            sampling = (
                {"batch_sampler": self._feed} if batched else {"sampler": self._feed, "batch_size": None}
            )
            dataset = Tolerant(dataset) if loader.on_error == "skip" else dataset
        self.dataset = dataset
        if self.on_threads:
            timeout = 0 if self._has_workers else loader.timeout  # which torch refuses
            self._loader = DataLoader(_Nothing(), collate_fn=_unfetched, timeout=timeout, **sampling)
            return
        ours = route.transform is not None
        self._loader = DataLoader(
            dataset,
            collate_fn=Triage(loader.collate_fn, batched, ours),
            num_workers=loader.num_workers,
            pin_memory=loader.pin_memory and not ours,
            timeout=loader.timeout,
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
            prefetch_factor=(loader.prefetch_factor or 2) if loader.num_workers else None,
            persistent_workers=loader.persistent_workers and loader.num_workers > 0,
            pin_memory_device=loader.pin_memory_device,
            in_order=loader.in_order or ours,
            **sampling,
        )
        self._loader._IterableDataset_len_called = loader._IterableDataset_len_called

    @staticmethod
    def signature_of(loader: Any, route: Route) -> tuple[Any, ...]:
        """Persistent workers hold a copy of the dataset, which serves as long as this stays the same."""
        settings = (loader.on_error, loader.num_workers, fetches_on_threads(loader, route))
        return route.known, route.transform is None, *settings

    @property
    def in_order(self) -> bool:
        return self._loader.in_order or not self._loader.num_workers

    @property
    def draws_base_seed(self) -> bool:
        """torch draws a seed for its workers at each `iter()`, but for persistent ones only at the first."""
        return not (self._persistent and self._started)

    def start(self, order: Order, generator: torch.Generator | None) -> Iterator[Any]:
        self._feed.order = order
        self._loader.generator = generator if self.draws_base_seed else torch.Generator()
        fetched = iter(self._loader)
        if self.on_threads and self._has_workers:  # use the sampler as torch does when it starts workers
            if self.draws_base_seed:
                iter(order)
            order.fill()
        self._started = True
        return fetched

    def close(self) -> None:
        stop_workers(self._loader._iterator)
        self._loader._iterator = None


def fetches_on_threads(loader: Any, route: Route) -> bool:
    return not route.runs_user_code and (loader.worker_init_fn is None or not loader.num_workers)


def stop_workers(iterator: Any) -> None:
    if hasattr(iterator, "_shutdown_workers"):
        iterator._shutdown_workers()


def unroute(item: Any) -> tuple[Any, int]:
    return (item.item, item.route) if isinstance(item, Routed) else (item, 0)
