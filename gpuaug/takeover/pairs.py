"""Two loaders that torch keeps in step, such as one for images and one for their masks.

With equal seeds their chains draw the same numbers, so each image meets its mask. Our draws would agree only
if both chains were taken over, and in the very same way. So neither is.
"""

import gc
import sys
import types
import weakref
from collections.abc import Sized
from enum import Enum
from pathlib import PurePath
from typing import Any

import numpy as np
import torch

from gpuaug.takeover.steps import Step, in_turn, is_albumentations
from gpuaug.takeover.survey import survey
from gpuaug.targets.trees import ATOMS

_DEEPEST = 8

candidates: "weakref.WeakSet[Any]" = weakref.WeakSet()
"""The loaders that have given no batch with our draws."""
paired: "weakref.WeakSet[Any]" = weakref.WeakSet()
_seeds: "weakref.WeakKeyDictionary[Any, set[Any]]" = weakref.WeakKeyDictionary()


def look_for_partner(loader: Any) -> bool:
    """Whether it is one of a pair. Call this just before torch would draw for it."""
    if loader not in paired and _partners(loader):
        gc.collect()  # A loader that its script has let go is no partner.
        if partners := _partners(loader):
            paired.update([loader, *partners])
    return loader in paired


def _partners(loader: Any) -> list[Any]:
    return [
        other
        for other in list(candidates)
        if other.dataset is not loader.dataset
        and _sampling(loader) is not None
        and _sampling(loader) == _sampling(other)
        and _share_seed(loader, other)
        and _draws((loader.dataset, loader.collate_fn), if_unknown=False)
        and _draws((other.dataset, other.collate_fn), if_unknown=True)
        and _differ(loader.dataset, other.dataset)
    ]


def _sampling(loader: Any) -> tuple[Any, ...] | None:
    """`None` for a loader that has asked for our draws."""
    if loader.seed is not None or loader.transform is not None or not isinstance(loader.dataset, Sized):
        return None
    return loader.batch_size, loader.num_workers, len(loader.dataset)


def _share_seed(loader: Any, other: Any) -> bool:
    # A loader's generator seeds its workers. Without them, chains draw from the global one.
    ours, theirs = (
        (each.generator if each.num_workers else None) or torch.default_generator for each in (loader, other)
    )
    if ours is not theirs and ours.initial_seed() == theirs.initial_seed():
        return True
    if ours is theirs and ours.get_state().equal(
        torch.Generator().manual_seed(ours.initial_seed()).get_state()
    ):
        return True  # It has just been seeded, as it may be again for the other.
    if loader.num_workers and loader.worker_init_fn and other.worker_init_fn:
        return True
    return "albumentations" in sys.modules and bool(_chain_seeds(loader) & _chain_seeds(other))


def _chain_seeds(loader: Any) -> set[Any]:
    if loader not in _seeds:
        chains = filter(is_albumentations, survey(loader.dataset).chains)
        _seeds[loader] = {getattr(chain, "seed", None) for chain in chains} - {None}
    return _seeds[loader]


def _draws(dataset: Any, if_unknown: bool) -> bool:
    found = survey(dataset)
    steps = [step for chain in found.chains for step in in_turn(chain)]
    if not steps:
        return found.makes_chains or (if_unknown and found.decodes)
    return any(is_albumentations(step) or Step(step).generators for step in steps)


def _differ(first: Any, second: Any, depth: int = 0) -> bool:
    """Whether two objects can be told apart. A dataset that was only built twice draws alike with us too."""
    if first is second or depth > _DEEPEST:
        return False
    if type(first).__qualname__ != type(second).__qualname__:
        return True
    if type(first) in ATOMS or isinstance(first, PurePath | Enum):
        return first != second
    if isinstance(first, np.ndarray | torch.Tensor):
        return first.shape != second.shape or first.dtype != second.dtype
    if isinstance(first, types.FunctionType | types.MethodType):
        return first.__code__ != second.__code__
    if isinstance(first, list | tuple):
        pairs = zip(first[:64], second[:64], strict=False)
        return len(first) != len(second) or any(_differ(a, b, depth + 1) for a, b in pairs)
    ours, theirs = (
        each if isinstance(each, dict) else getattr(each, "__dict__", {}) for each in (first, second)
    )
    return any(
        _differ(ours[key], theirs[key], depth + 1) for key in ours.keys() & theirs.keys() if key != "params"
    )
