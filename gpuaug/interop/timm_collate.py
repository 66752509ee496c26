"""timm's `fast_collate` and `FastCollateMixup` fill a tensor on the host. Ours do the same on any device."""

import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import default_collate

from gpuaug.interop.patches import patch_in
from gpuaug.interop.translator import objection
from gpuaug.interop.versions import unsupported_version

Collate = Callable[[Any], Any]


def for_any_device(collate_fn: Any) -> Collate | None:
    """What stands in for it, if it is one of those two as timm ships them."""
    if (timm := sys.modules.get("timm.data.loader")) is None or unsupported_version("timm"):
        return None
    if collate_fn is timm.fast_collate and not patch_in(collate_fn):
        return functools.partial(_stacked, collate_fn)
    if type(collate_fn) is timm.FastCollateMixup and not objection(collate_fn):
        return functools.partial(_mixed, collate_fn)
    return None


def on_prefetchers_stream(batches: Any) -> Any:
    """timm's `PrefetchLoader` takes batches to be on the host, and reads them on a CUDA stream of its own.

    Ours are safe to read on the stream that was current when they were handed out, so that must be this one.
    Call this from the loader's `__iter__`, whose caller may be the prefetcher.
    """
    caller = inspect.currentframe().f_back.f_back  # type: ignore[union-attr]
    if caller is None:
        return batches
    is_prefetcher = caller.f_globals.get("__name__") == "timm.data.loader"
    context = caller.f_locals.get("stream_context") if is_prefetcher else None
    return batches if context is None else _each_within(context, batches)


def _each_within(context: Callable[[], Any], batches: Iterator[Any]) -> Iterator[Any]:
    while True:
        with context():
            try:
                taken = [next(batches)]
            except StopIteration:
                return
        yield taken.pop()  # The prefetcher alone holds it, and frees it when it has converted it.


def _stacked(fast_collate: Collate, items: Any) -> Any:
    """With AugMix, each item has a tuple of images, and the batch is all the first ones, then the second."""
    items = _with_tensors(items)
    has_splits = type(items[0][0]) is tuple
    splits = zip(*(item[0] if has_splits else (item[0],) for item in items), strict=True)
    if not _are_alike(images := [image for split in splits for image in split]):
        return fast_collate(items)
    blank = torch.empty(0, dtype=torch.uint8)
    _, labels = fast_collate([((blank,) * len(item[0]) if has_splits else blank, item[1]) for item in items])
    return torch.stack(images), labels


def _mixed(mixup: Any, items: Any) -> Any:
    """Its base class draws and mixes in the same way, on a batch of floats."""
    items = _with_tensors(items)
    if "half" in mixup.mode or not _are_alike(images := [item[0] for item in items]):
        return mixup(items)
    labels = default_collate([item[1] for item in items])
    mixed, labels = super(type(mixup), mixup).__call__(torch.stack(images).float(), labels)
    return mixed.round().byte(), labels


def _with_tensors(value: Any) -> Any:
    """The items, with a tensor for each image that is an array."""

    def converted(image: Any) -> Any:
        if type(image) is tuple:
            return tuple(map(converted, image))
        return torch.from_numpy(image) if type(image) is np.ndarray else image

    return [(converted(item[0]), *item[1:]) if type(item) is tuple else item for item in value]


def _are_alike(images: list[Any]) -> bool:
    are_bytes = all(isinstance(image, Tensor) and image.dtype == torch.uint8 for image in images)
    return are_bytes and len({image.shape for image in images}) == 1
