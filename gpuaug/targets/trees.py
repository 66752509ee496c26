"""Tensors inside lists, tuples and dicts, found and moved to a device."""

import copy
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

import torch
from torch import Tensor

from gpuaug import _cuda

_SEQUENCES = (list, tuple)
_MAPPINGS = (dict, Mapping)  # dict first, because an abstract class is slow to test


def tensors_in(tree: Any, in_lists: bool = True) -> Iterator[Tensor]:
    branches = [tree]
    for branch in branches:
        if isinstance(branch, Tensor):
            yield branch
        elif isinstance(branch, _SEQUENCES):
            branches += branch if in_lists else ()
        elif isinstance(branch, _MAPPINGS):
            branches += branch.values()


def map_tensors(tree: Any, function: Callable[[Tensor], Any]) -> Any:
    if isinstance(tree, Tensor):
        return function(tree)
    if isinstance(tree, MutableMapping):
        (mapped := copy.copy(tree)).update({key: map_tensors(value, function) for key, value in tree.items()})
        return mapped
    if type(tree) in (list, tuple) or (isinstance(tree, tuple) and hasattr(tree, "_fields")):
        values = [map_tensors(value, function) for value in tree]
        return type(tree)(*values) if hasattr(tree, "_fields") else type(tree)(values)
    return tree


def move(tree: Any, device: torch.device) -> Any:
    """`tree` with its tensors on `device`. Small ones of one dtype share an upload."""
    away = [tensor for tensor in tensors_in(tree) if tensor.device != device]
    if not away:
        return tree
    small: dict[torch.dtype, list[Tensor]] = {}
    for tensor in away:
        if is_small(tensor):
            small.setdefault(tensor.dtype, []).append(tensor)
    moved = {}
    for group in small.values():
        joined = _cuda.upload(torch.cat([tensor.reshape(-1) for tensor in group]), device)
        parts = joined.split_with_sizes([tensor.numel() for tensor in group])
        moved.update({id(tensor): part.view(tensor.shape) for tensor, part in zip(group, parts, strict=True)})
    return map_tensors(
        tree, lambda tensor: moved[id(tensor)] if id(tensor) in moved else _cuda.upload(tensor, device)
    )


def is_small(tensor: Tensor) -> bool:
    is_ordinary = type(tensor) is Tensor and tensor.is_cpu and tensor.layout == torch.strided
    return is_ordinary and not tensor.requires_grad and tensor.numel() <= 4096
