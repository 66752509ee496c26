"""Which epoch is next, which seed it has, and the saved form of both."""

import hashlib
import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, IterableDataset, Subset

from gpuaug.errors import GpuaugWarning, StateError
from gpuaug.loader.order import Cursor, generator_of
from gpuaug.loader.ranks import rank_and_world, samplers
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


class _Seen(int):
    """Marks a sampler's `epoch` as used. `sampler.set_epoch(n)` replaces it, even with the same number.

    Without this, a script that never calls `set_epoch` would get the same augmentation in every epoch.
    """

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (int(self),)


def _epoch_keeper(index_sampler: Any) -> Any:
    keepers = (s for s in samplers(index_sampler) if isinstance(getattr(s, "__dict__", {}).get("epoch"), int))
    return next(keepers, None)


def tell_sampler(index_sampler: Any, epoch: int) -> None:
    for sampler in samplers(index_sampler):
        if hasattr(sampler, "set_epoch"):
            sampler.set_epoch(epoch)


class Epochs:
    def __init__(self) -> None:
        self.seed: int | None = None
        """Of the draws; fixed when the first epoch starts, unless it was given or loaded."""
        self.seed_shuffles = False
        self._next = 0
        self._asked: int | None = None
        self._cursor: Cursor | None = None
        self._sampler_epoch: int | None = None
        self._resumes = False

    def set(self, epoch: int) -> None:
        self._asked = epoch

    def begin(self, loader: Any) -> Cursor:
        """The place at which this `iter()` starts."""
        if self.seed is None:
            self.seed_shuffles = loader.seed is not None
            self.seed = _draw_base_seed(loader.generator)[0] if loader.seed is None else loader.seed
        asked, saved = self._upcoming(loader), self._cursor if self._resumes else None
        epoch = self._next if asked is None else asked
        if saved is not None and asked is None and saved.batches and saved.batches == _length(loader):
            epoch = saved.epoch + 1  # saved after the last batch, before the loop had noticed
        if saved is not None and saved.epoch == epoch:
            self._cursor = saved
        else:
            if saved is not None and 0 < saved.batches != _length(loader):
                message = f"the state was saved in epoch {saved.epoch}, but epoch {epoch} was set, and starts afresh"
                warnings.warn(message, GpuaugWarning, stacklevel=3)
            self._cursor = Cursor(epoch)
        keeper = _epoch_keeper(loader._index_sampler)
        if keeper is not None:
            self._sampler_epoch, keeper.epoch = int(keeper.epoch), _Seen(keeper.epoch)
        self._next, self._asked, self._resumes = epoch + 1, None, False
        return self._cursor

    def _upcoming(self, loader: Any) -> int | None:
        """The epoch that someone has set since the last one began."""
        keeper = _epoch_keeper(loader._index_sampler)
        return keeper.epoch if keeper is not None and not isinstance(keeper.epoch, _Seen) else self._asked

    def state(self, loader: Any, draws_base_seed: bool) -> dict[str, Any]:
        cursor, asked, sampler_epoch = self._cursor, self._upcoming(loader), self._sampler_epoch
        generator, seed = (
            generator_of(loader._index_sampler),
            self.seed if loader.seed is None else loader.seed,
        )
        continues = (
            cursor is not None
            and not cursor.finished
            and (asked is None or (self._resumes and asked == cursor.epoch))
        )
        upcoming = None if generator is None else generator.get_state()
        if cursor is None or not continues:
            cursor = Cursor(self._next if asked is None else asked)
            keeper = _epoch_keeper(loader._index_sampler)
            sampler_epoch = None if keeper is None else int(keeper.epoch)
            if generator is not None and generator is loader.generator and draws_base_seed:
                upcoming = _draw_base_seed(generator)[1]
        rank, world = rank_and_world(loader._index_sampler)
        return {
            "version": VERSION,
            "draws": ALGORITHM,
            **_identity(loader, world),
            "rank": rank,
            "seed": seed if self.seed is None else self.seed,
            "seed_shuffles": loader.seed is not None if self.seed is None else self.seed_shuffles,
            "epoch": int(cursor.epoch),
            "sampler_epoch": sampler_epoch,
            "batches": cursor.batches,
            "samples": cursor.samples,
            "checksum": cursor.checksum,
            "global_state": cursor.global_state,
            "generator_state": upcoming if cursor.generator_state is None else cursor.generator_state,
        }

    def load(self, loader: Any, state: Mapping[str, Any]) -> None:
        rank, world = rank_and_world(loader._index_sampler)
        _check(state, _identity(loader, world))
        # `torch.load(map_location=)` may have moved these.
        states = {name: _on_host(state[name]) for name in ("global_state", "generator_state")}
        is_own = state["rank"] == rank
        checksum = state["checksum"] if is_own else None
        cursor = Cursor(state["epoch"], state["batches"], state["samples"], checksum, **states)
        unordered = loader.num_workers and not loader.in_order
        if cursor.batches and (isinstance(loader.dataset, IterableDataset) or unordered):
            what = "a loader with in_order=False" if unordered else "a stream"
            message = f"{what} cannot continue mid-epoch: epoch {cursor.epoch} restarts from its beginning"
            warnings.warn(message, GpuaugWarning, stacklevel=3)
            cursor.batches = cursor.samples = cursor.checksum = 0
        if state["seed"] is not None and (is_own or loader.seed is None):
            self.seed, self.seed_shuffles = state["seed"], state["seed_shuffles"]
        self._cursor, self._next, self._resumes, self._asked = cursor, cursor.epoch, True, None
        self._sampler_epoch = state["sampler_epoch"]
        if self._sampler_epoch is not None and (keeper := _epoch_keeper(loader._index_sampler)) is not None:
            tell_sampler(loader._index_sampler, self._sampler_epoch)
            keeper.epoch = _Seen(self._sampler_epoch)


def _on_host(state: Tensor | None) -> Any:
    return None if state is None else state.cpu().clone()


def _draw_base_seed(generator: torch.Generator | None) -> tuple[int, Tensor]:
    """The seed that torch is about to draw for its workers, and the state after. The generator is not touched."""
    copy = (generator or torch.default_generator).clone_state()
    seed = torch.empty((), dtype=torch.int64, device=copy.device).random_(generator=copy)
    return int(seed), copy.get_state()


def _length(loader: Any) -> int | None:
    is_sized = not isinstance(loader.dataset, IterableDataset)
    return (
        len(loader)
        if is_sized and all(hasattr(s, "__len__") for s in samplers(loader._index_sampler))
        else None
    )


def _identity(loader: Any, world: int) -> dict[str, Any]:
    sizes = (getattr(holder, "batch_size", None) for holder in (loader, *samplers(loader._index_sampler)))
    batch_size = next((size for size in sizes if isinstance(size, int)), None)
    return {"dataset": _fingerprint(loader.dataset), "batch_size": batch_size, "world_size": world}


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
        files: Any = next(
            (vars(dataset)[name] for name in ("samples", "images", "ids") if name in vars(dataset)), []
        )
        parts = [_portable(entry) for entry in files[:: len(files) // 1000 + 1]]
    count = f"{len(dataset)} samples" if hasattr(dataset, "__len__") else "no length"
    digest = f", digest {hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]}" if parts else ""
    return f"{type(dataset).__name__} with {count}{digest}"


def _portable(entry: Any) -> Any:
    if isinstance(entry, tuple | list):
        return [_portable(part) for part in entry]
    return (
        os.path.basename(entry)
        if isinstance(entry, str | os.PathLike)
        else entry
        if isinstance(entry, int)
        else None
    )


def _check(state: Mapping[str, Any], identity: dict[str, Any]) -> None:
    if not isinstance(state, Mapping) or not isinstance(state.get("version"), int):
        raise StateError("this is not the state_dict() of a gpuaug.DataLoader")
    if state["version"] != VERSION or state.get("draws") != ALGORITHM:
        raise StateError(
            f"the state has version {state['version']} with draws {state.get('draws')!r}, and this gpuaug reads "
            f"version {VERSION} with {ALGORITHM!r}; upgrade gpuaug"
        )
    for name, kind in _FIELDS.items():
        if name not in state or not isinstance(state[name], kind):
            raise StateError(f"the state is damaged: {name!r} is missing or has the wrong type")
    for name, own in identity.items():
        if state[name] != own:
            raise StateError(f"the state is from another {name.replace('_', ' ')}: {state[name]}, not {own}")
