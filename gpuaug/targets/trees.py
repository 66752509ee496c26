"""Values inside lists, tuples, dicts and dataclasses: found, replaced, and moved to a device."""

import copy
import dataclasses
import operator
from collections import UserDict
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gpuaug import _cuda

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes, range})
_DEEPEST = 16


def replaced(tree: Any, kinds: Any, replace: Callable[[Any], Any], depth: int = 0) -> Any:
    """`tree` with each leaf of these `kinds` replaced. Only the containers that hold one are copied."""
    if (kind := type(tree)) in ATOMS or depth > _DEEPEST:
        return tree
    if issubclass(kind, kinds):
        return replace(tree)
    is_sequence = kind is tuple or kind is list or (issubclass(kind, tuple) and hasattr(kind, "_fields"))
    values = tree if is_sequence else _entries(tree).values()
    if ATOMS.issuperset(map(type, values)):
        return tree
    new = [replaced(value, kinds, replace, depth + 1) for value in values]
    if all(map(operator.is_, new, values)):
        return tree
    if is_sequence:
        return kind(new) if kind in (tuple, list) else kind._make(new)
    entries = _entries(twin := copy.copy(tree))
    for key, value, old in zip(list(entries), new, values, strict=True):
        if value is not old:
            entries[key] = value
    return twin


def copied(tree: Any) -> Any:
    """With copies of its arrays. Unlike `deepcopy`, it does not copy all that a view is a view of."""
    return replaced(replaced(tree, np.ndarray, copy.copy), Tensor, _cloned)


def _cloned(tensor: Tensor) -> Tensor:
    vars(twin := tensor.clone()).update(vars(tensor))
    return twin


def _entries(value: Any) -> dict[Any, Any]:
    if isinstance(value, dict | UserDict):
        return value if isinstance(value, dict) else value.data
    return getattr(value, "__dict__", {}) if dataclasses.is_dataclass(type(value)) else {}


def leaves(tree: Any) -> list[Any]:
    """Breadth first, through lists, tuples and dicts."""
    found, branches = [], [tree]
    for branch in branches:
        if type(branch) in (list, tuple) or isinstance(branch, dict):
            branches += branch.values() if isinstance(branch, dict) else branch
        else:
            found.append(branch)
    return found


def tensors_in(tree: Any) -> list[Tensor]:
    found: list[Tensor] = []
    replaced(tree, Tensor, lambda tensor: found.append(tensor) or tensor)  # type: ignore[func-returns-value]
    return found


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
    return replaced(
        tree,
        Tensor,
        lambda tensor: moved[id(tensor)] if id(tensor) in moved else _cuda.upload(tensor, device),
    )


def is_small(tensor: Tensor) -> bool:
    is_ordinary = type(tensor) is Tensor and tensor.is_cpu and tensor.layout == torch.strided
    return is_ordinary and not tensor.requires_grad and tensor.numel() <= 4096 and not vars(tensor)
