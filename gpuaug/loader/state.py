"""The saved form of a loader: its fields, and whether it belongs to the loader that is to load it."""

import hashlib
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from gpuaug.errors import StateError
from gpuaug.loader.ranks import rank_and_world, samplers
from gpuaug.loader.settings import Sampling
from gpuaug.plan.draws import ALGORITHM

VERSION = 1

_FIELDS: dict[str, Any] = {
    "version": int,
    "draws": str,
    "dataset": str,
    "batch_size": int | None,
    "world_size": int,
    "rank": int,
    "seed": int | None,
    "seed_shuffles": bool,
    "epoch": int,
    "sampler_epoch": int | None,
    "batches": int,
    "samples": int,
    "checksum": int | None,
    "global_state": Tensor | None,
    "generator_state": Tensor | None,
}


def heading(sampling: Sampling) -> dict[str, Any]:
    """The fields that say whose state it is."""
    rank, world = rank_and_world(sampling.index_sampler)
    sizes = (getattr(holder, "batch_size", None) for holder in (sampling, *samplers(sampling.index_sampler)))
    return {
        "version": VERSION,
        "draws": ALGORITHM,
        "dataset": _fingerprint(sampling.dataset),
        "batch_size": next((size for size in sizes if isinstance(size, int)), None),
        "world_size": world,
        "rank": rank,
    }


def check(state: Mapping[str, Any], own: Mapping[str, Any]) -> None:
    """Raise unless a loader with the heading `own` can continue from `state`."""
    if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
        raise StateError("this is not the state_dict() of a gpuaug.DataLoader")
    if state["version"] != VERSION or state.get("draws") != ALGORITHM:
        raise StateError(
            f"the state has version {state['version']} with draws {state.get('draws')!r}, and this gpuaug "
            f"reads version {VERSION} with {ALGORITHM!r}; upgrade gpuaug"
        )
    for name, kind in _FIELDS.items():
        if name not in state or not isinstance(state[name], kind):
            raise StateError(f"the state is damaged: {name!r} is missing or has the wrong type")
    if min(state["epoch"], state["batches"], state["samples"]) < 0:
        raise StateError("the state is damaged: it holds a negative count")
    for name in ("dataset", "batch_size", "world_size"):
        if state[name] != own[name]:
            what = name.replace("_", " ")
            raise StateError(f"the state is from another {what}: {state[name]}, not {own[name]}")


def _fingerprint(dataset: Any) -> str:
    """What can be told of a dataset without loading a sample, and wherever its folder is."""
    if isinstance(dataset, IterableDataset):
        return "a stream"
    parts: list[Any] = []
    if isinstance(dataset, Subset):
        parts = [_fingerprint(dataset.dataset), np.asarray(dataset.indices).tolist()]
    elif isinstance(dataset, ConcatDataset):
        parts = [_fingerprint(part) for part in dataset.datasets]
    elif hasattr(dataset, "_fingerprint"):  # ours is a method, and Hugging Face's varies with its transform
        parts = [dataset._fingerprint()] if callable(dataset._fingerprint) else []
    elif any(base.__module__.startswith("torchvision.datasets") for base in type(dataset).__mro__):
        held = (getattr(dataset, name, None) for name in ("samples", "images", "ids"))
        files = next((entries for entries in held if isinstance(entries, list)), [])
        parts = [_portable(entry) for entry in files[:: len(files) // 1000 + 1]]
    count = f"{len(dataset)} samples" if hasattr(dataset, "__len__") else "no length"
    digest = f", digest {hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]}" if parts else ""
    return f"{type(dataset).__name__} with {count}{digest}"


def _portable(entry: Any) -> Any:
    if isinstance(entry, tuple | list):
        return [_portable(part) for part in entry]
    if isinstance(entry, str | os.PathLike):
        return os.path.basename(entry)
    return entry if isinstance(entry, int) else None
