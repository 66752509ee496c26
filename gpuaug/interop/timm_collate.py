"""timm's `fast_collate` copies each image into a tensor on the host. Stacking does the same anywhere."""

from typing import Any

import torch
from torch.utils.data import default_collate


def is_fast_collate(function: Any, items: Any) -> bool:
    """Whether it is that function, and is given what `stacking_collate` serves: pairs with a class index."""
    name = getattr(function, "__module__", None), getattr(function, "__qualname__", None)
    if name != ("timm.data.loader", "fast_collate") or hasattr(function, "__wrapped__"):
        return False
    return all(type(item) is tuple and hasattr(item[0], "kind") and type(item[1]) is int for item in items)


def stacking_collate(items: list[tuple[Any, ...]]) -> tuple[Any, ...]:
    images, labels, *_ = zip(*items, strict=False)
    return torch.stack(images).to(torch.uint8), default_collate(list(labels))
